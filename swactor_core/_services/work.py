"""What an incarnation has started and will hear back from: asks, tasks, watches and hooks.

A piece of `Work` counts for its actor from the moment that it is made until it is released, which
happens exactly once: just before its continuation runs, or when it is withdrawn. Only `complete`
and `cancel` may be called off the actor's worker.

A continuation takes its place behind the messages that wait. If none do, or they are held by a
pause, it goes straight to the ready queue, so a pause costs no more than a flag.
"""

from collections.abc import Iterable
from threading import get_ident
from types import MethodType
from typing import Any, ClassVar

from outcome import Error, Value

from .._address import ReplyRoute
from .._checks import check_finished, check_plain
from .._context import Fn, Handle
from .._stages import CANCEL, CUT, DRAINING, ENDING, RUNNING, Moment, Place
from .._system import DUE
from .._worker.mailbox import Signal
from .._worker.worker import Runnable
from .cell import Cell, Record


class Work(Handle, Runnable):
    """One thing that an actor waits for. With `pause`, its messages are held meanwhile."""

    cell: Cell

    noun: ClassVar[str]
    gives_outcome: ClassVar[bool] = True
    """Whether `then` is given an outcome, and not the bare value."""

    def __init__(self, cell: Cell, weight: int, then: Fn | None, pause: bool) -> None:
        if cell.stage is not RUNNING and not self.allowed_in_on_stop(then, pause):
            cell.check_may_start(self.noun)
        # The check costs as much as an ask, and an actor mostly passes one method again and again.
        if type(then) is not MethodType or then.__func__ is not cell.kind.checked_then:
            self.check(cell, then)
        self.cell = cell
        self.weight = weight
        self.then = then
        self.pause = pause
        self.cancelled = False
        self.value: object = None
        self.error: Exception | None = None
        pending: Pending = cell.work or Pending(cell)
        self.pending: Pending | None = pending  # None once it is released.
        pending.all[self] = None
        pending.tally[weight] += 1
        if pause:
            pending.begin_pause(self)

    def allowed_in_on_stop(self, then: Fn | None, pause: bool) -> bool:
        return False

    def check(self, cell: Cell, then: Any) -> None:
        check_plain("`then`", then)
        cell.kind.checked_then = getattr(then, "__func__", None)

    def waits_for(self) -> str:
        """Say what it is, for reports."""
        raise NotImplementedError

    def certain_asks(self) -> Iterable[ReplyRoute]:
        """The asks that it cannot end without, since no timeout will end them."""
        return ()

    def cancel(self) -> None:
        self.cancelled = True
        self.cell.worker.call(type(self).withdraw, self)

    def complete(self, value: object, error: Exception | None = None) -> None:
        """Take the result, and queue the continuation."""
        cell, pending = self.cell, self.pending
        if cell.worker.thread != get_ident():
            cell.worker.post(self._complete_here, (value, error))
        elif pending is not None:
            self.value = value
            self.error = error
            if not self.weight:
                self.reweigh(DUE)
            if cell.has_mail_due():
                pending.in_line[self] = None
                cell.signal(InLine(self))
            else:
                cell.worker.schedule(self)

    def _complete_here(self, result: tuple[object, Exception | None]) -> None:
        self.complete(*result)

    def resume(self) -> None:
        """Run the continuation. User code is called from here, so Ctrl-C can land here."""
        cell, then = self.cell, self.then
        if then is None or self.cancelled or (cell.stage is not RUNNING and cell.stage >= ENDING):
            return
        result = self.value
        if self.gives_outcome:
            result = Value(result) if self.error is None else Error(self.error)
        self.release()
        try:
            returned = then(cell.ctx, result)
            if returned is not None:
                check_finished("`then`", returned)
        except Exception as error:
            held, then, result = [then, result], None, None
            cell.system.lifecycle.fail(cell, error, Place.CONTINUATION, held)

    def at(self, moment: Moment) -> None:
        """Take note of a moment in its actor's end."""
        if moment is CUT or moment is CANCEL:
            self.withdraw()

    def withdraw(self) -> None:
        """Cancel, on the actor's worker."""
        self.cancelled = True
        if self.pending is not None:
            self.give_up()
            self.release()

    def give_up(self) -> None:
        """Stop whatever it waits for. No continuation will see its result."""

    def reweigh(self, weight: int) -> None:
        if (pending := self.pending) is not None:
            pending.tally[self.weight] -= 1
            pending.tally[weight] += 1
            self.weight = weight

    def release(self) -> None:
        cell, pending = self.cell, self.pending
        assert pending is not None
        self.pending = self.then = self.value = self.error = None
        del pending.all[self]
        if pending.in_line:
            pending.in_line.pop(self, None)
        pending.tally[self.weight] -= 1
        if self.pause:
            pending.end_pause(self)
        if cell.stage is not RUNNING and cell.stage >= DRAINING and not pending.busy(cell):
            cell.system.lifecycle.progress(cell)


class InLine(Signal):
    """A continuation's place among the messages."""

    __slots__ = ("work",)

    def __init__(self, work: Work) -> None:
        self.work = work

    def run(self, cell: Cell, /) -> None:
        self.work.resume()


class Pending(Record):
    """An actor's work."""

    __slots__ = ("_awaited", "all", "in_line", "pauses", "tally")

    def __init__(self, cell: Cell) -> None:
        self.all: dict[Work, None] = {}
        self._awaited: list[Work] = []
        self.pauses: dict[Work, None] = {}
        self.in_line: dict[Work, None] = {}  # Whose continuation waits among the messages.
        self.tally = cell.system.tallies[cell.worker.index]
        cell.work = cell.keep(self)

    def busy(self, cell: Cell) -> bool:
        if cell.stage is not DRAINING:
            return bool(self.all)
        # What was found last time is looked at first, so that finishing takes linear time.
        while self._awaited and not (self._awaited[-1].pending and self._awaited[-1].weight):
            self._awaited.pop()
        self._awaited = self._awaited or [work for work in self.all if work.weight]
        return bool(self._awaited)

    def end(self, cell: Cell, moment: Moment) -> None:
        if self.all:
            for work in list(self.all):
                work.at(moment)

    def involves_others(self) -> bool:
        return bool(self.all)

    def begin_pause(self, work: Work) -> None:
        self.pauses[work] = None
        work.cell.hold()
        if self.in_line:  # A pause holds no continuation. Each leaves a spent signal behind.
            for waiting in self.in_line:
                work.cell.worker.schedule(waiting)
            self.in_line.clear()

    def end_pause(self, work: Work) -> None:
        del self.pauses[work]
        if not self.pauses and work.cell.stage < ENDING:
            work.cell.release()


def work_of(cell: Cell) -> list[Work]:
    """A snapshot of an actor's work, from any thread."""
    pending = cell.work
    return list(pending.all) if pending else []


def pauses_of(cell: Cell) -> list[Work]:
    """A snapshot of the work that holds an actor's messages, from any thread."""
    pending = cell.work
    return list(pending.pauses) if pending else []
