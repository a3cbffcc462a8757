"""Names and groups. Both belong to the address, so they last across restarts."""

from collections.abc import Hashable
from typing import Any

from .._address import Address
from .cell import Cell, Life
from .system import System


def members(system: System, group: Hashable) -> list[Address[Any]]:
    with system.actors.lock:
        return list(system.groups.get(group, {}).values())


def join_group(cell: Cell, group: Hashable, /) -> None:
    life = cell.enliven()
    with cell.system.actors.lock:
        cell.system.groups.setdefault(group, {})[cell] = cell.address()
    if life.groups is None:
        life.groups = {}
    life.groups[group] = None


def leave_group(cell: Cell, group: Hashable, /) -> None:
    joined = cell.life and cell.life.groups
    if joined and group in joined:
        del joined[group]
        groups = cell.system.groups
        with cell.system.actors.lock:
            del groups[group][cell]
            if not groups[group]:
                del groups[group]


def forget(cell: Cell, life: Life) -> None:
    """Take an actor that has ended out of every shared table."""
    system = cell.system
    with system.actors.lock:
        for group in list(life.groups or ()):
            leave_group(cell, group)
        if life.name is not None:
            del system.names[life.name]
        del system.actors.pools[cell.worker.index][cell]
