"""Functions through which tasks, threads and callbacks send."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._address import Address, route_of
from .._events import DeadLetterReason
from .._stages import CUT, ENDING, STOPPED, Moment
from .._system import System
from .._worker.mailbox import Signal
from .._worker.worker import run_item
from .cell import Cell, Record


class Lease(Record):
    """An incarnation's deliver functions work for as long as their `term` is not empty."""

    __slots__ = ("term",)

    def __init__(self) -> None:
        self.term: list[None] = []

    def end(self, cell: Cell, moment: Moment) -> None:
        if CUT <= moment <= STOPPED:
            self.term.clear()


class Copy(Signal):
    """A message that its sender still has, so that nothing is lost if it is discarded."""

    __slots__ = ("message",)

    is_message = True

    def __init__(self, message: object) -> None:
        self.message = message

    def run(self, cell: Cell, /) -> None:
        run_item(cell, False, self.message)


def send_copy(cell: Cell, msg: object) -> None:
    if (wrap := cell.worker.wrap) is not None:
        wrap(cell, True, Copy(msg))
    else:
        cell.worker.call(cell.signal, Copy(msg))


def deliver_to(cell: Cell, address: Address[Any]) -> Callable[[Any], None]:
    lease = cell.find(Lease) or cell.keep(Lease())
    if not lease.term and cell.stage < ENDING:
        lease.term = [None]
    return deliverer(cell.system, address, lease.term)


def deliverer(system: System[Cell], to: Address[Any], term: list[None]) -> Callable[[Any], None]:
    """Return a function that sends for as long as `term` is not empty, and never raises."""
    route_of(to)
    return partial(deliver, system, to, term)


def deliver(system: System[Cell], to: Address[Any], term: list[None], msg: object) -> None:
    if not term:
        system.reports.dead_letter(to, msg, DeadLetterReason.SENDER_ENDED)
        return
    try:
        to._route.deliver(msg)
    except Exception as error:
        system.reports.refusal(to, msg, error)
