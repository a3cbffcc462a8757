"""Names and groups. Both belong to the address, so they last across restarts."""

from collections.abc import Hashable
from typing import Any

from .._address import Address
from .._stages import GONE, Moment
from .._system import System
from .cell import Cell, Record


class Listing(Record):
    """Where an actor can be found: by its name, if it has one, and in these groups."""

    __slots__ = ("groups",)

    def __init__(self) -> None:
        self.groups: dict[Hashable, None] = {}

    def end(self, cell: Cell, moment: Moment) -> None:
        if moment is GONE:
            with cell.system.actors.lock:
                for group in list(self.groups):
                    leave_group(cell, group)
                if cell.name is not None:
                    del cell.system.names[cell.name]


def register(cell: Cell, name: str) -> None:
    """List a new actor under its name. Hold the lock."""
    cell.keep(Listing())
    cell.system.names[name] = Address(cell)


def members(system: System[Cell], group: Hashable) -> list[Address[Any]]:
    with system.actors.lock:
        return list(system.groups.get(group, ()))


def join_group(cell: Cell, group: Hashable) -> None:
    with cell.system.actors.lock:
        cell.system.groups.setdefault(group, {})[Address(cell)] = None
    (cell.find(Listing) or cell.keep(Listing())).groups[group] = None


def leave_group(cell: Cell, group: Hashable) -> None:
    listing, groups = cell.find(Listing), cell.system.groups
    if listing and group in listing.groups:
        del listing.groups[group]
        with cell.system.actors.lock:
            del groups[group][Address(cell)]
            if not groups[group]:
                del groups[group]
