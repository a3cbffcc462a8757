"""Messages put aside for later."""

from contextvars import copy_context

from .._address import Address
from .._events import DeadLetterReason
from .._fields import replies_in
from .._stages import CHILDREN, ENDING, GONE, RESTART, Moment
from .._worker.mailbox import Entry
from .asks import Ask, Taken
from .carrying import Carried
from .cell import Cell, Record


class Stash(Record):
    __slots__ = ("entries",)

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def end(self, cell: Cell, moment: Moment) -> None:
        if moment is RESTART:
            self.put_back(cell)
        elif moment is CHILDREN or moment is GONE:  # A child may wait for a request in here.
            entries, self.entries, reason = self.entries, [], DeadLetterReason.STASHED
            for is_signal, item in entries:
                if is_signal and type(item) is Carried:
                    is_signal, item = item.is_signal, item.item
                if is_signal:
                    item.discard(cell, reason)
                else:
                    cell.system.reports.dead_letter(Address(cell), item, reason, cell.error)

    def put_back(self, cell: Cell) -> None:
        if self.entries:
            entries, self.entries = self.entries, []
            cell.put_back(entries)

    def involves_others(self) -> bool:
        return bool(self.entries)


def stash(cell: Cell, msg: object) -> None:
    entries = (cell.find(Stash) or cell.keep(Stash())).entries
    if ask := _ask_behind(cell, msg):
        ask.set_aside(cell, msg)  # So a restart does not fail it.
    entry = (True, ask) if ask else (False, msg)
    entries.append(entry if cell.worker.wrap is None else (True, Carried(copy_context(), *entry)))


def unstash(cell: Cell) -> None:
    if (record := cell.find(Stash)) and cell.stage < ENDING:  # Else its end sees to them.
        record.put_back(cell)


def _ask_behind(cell: Cell, msg: object) -> Ask | None:
    current = cell.worker.current
    if isinstance(current, Ask) and current.message is msg:
        return current
    taken = record.asks if (record := cell.find(Taken)) else ()
    for reply in replies_in(msg) if taken or current else ():
        route = reply._route
        if isinstance(route, Ask) and (route is current or route in taken):
            return route
    return None
