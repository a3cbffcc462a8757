"""Messages that an actor sends to itself later.

No timer fires once its actor is stopping or the runtime is draining. It stays on the record all the
same, since the actor may yet cancel it. If it is still there when the incarnation ends, the message
of a `send_after` becomes a dead letter.
"""

import math
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from .._address import Cancel, nothing
from .._context import Handle
from .._fields import replies_near
from .._stages import DRAIN, RUNNING, STOPPED, Moment
from .._worker.mailbox import Signal
from .._worker.worker import run_item
from .carrying import Carried
from .cell import Cell, Record


class Timer(Handle[None], Signal):
    """It is its own callback for the clock, since an application may have very many."""

    __slots__ = ("_cancel_alarm", "cancelled", "cell", "message")

    is_message = True  # A tick that is discarded stays on the record, and is reported from there.

    def __init__(self, cell: Cell, delay: float, msg: object) -> None:
        self.cell = cell
        self.message = msg
        self.cancelled = False
        self._cancel_alarm: Cancel = cell.system.clock.timer(delay, self._alarm())
        (cell.find(Timers) or cell.keep(Timers())).add(self)

    def __call__(self, signal: Signal | None = None) -> None:
        self.cell.worker.call(self._fire, signal or self)

    @property
    def wanted(self) -> bool:  # type: ignore[override]
        return not self.cancelled

    def cancel(self) -> None:
        self.cancelled = True
        self.cell.worker.call(type(self)._remove, self)

    def run(self, cell: Cell, /) -> None:
        if not self.cancelled:
            msg = self.message
            self._remove()
            run_item(cell, False, msg)

    def drop(self) -> None:
        """Give up a timer that will never fire."""
        msg, lost, system = self.message, not self.cancelled, self.cell.system
        self._remove()
        if lost:
            system.reports.dropped_timer(self.cell, msg, system.graceful)

    def _alarm(self) -> Callable[[], None]:
        if self.cell.worker.wrap is None:
            return self
        return partial(self, Carried(copy_context(), True, self))

    def _fire(self, signal: Signal) -> None:
        if not (self.cancelled or _too_late(self.cell)):
            self.cell.signal(signal)

    def _remove(self) -> None:
        self.cancelled, self.message = True, None
        self._cancel_alarm()
        if timers := self.cell.find(Timers):
            timers.discard(self)


class Ticker(Timer):
    """It is set again only when its tick is handled, so ticks never pile up."""

    __slots__ = ("_again", "_count", "_period", "_start")

    def __init__(self, cell: Cell, period: float, msg: object) -> None:
        self._period, self._start, self._count = period, cell.system.clock.now(), 1
        super().__init__(cell, period, msg)
        self._again: Callable[[], None] = self._alarm()

    def run(self, cell: Cell, /) -> None:
        if not self.cancelled:
            clock = cell.system.clock
            elapsed = clock.now() - self._start
            self._count = max(self._count, math.floor(elapsed / self._period)) + 1
            delay = max(0.0, self._count * self._period - elapsed)
            self._cancel_alarm = clock.timer(delay, self._again)
            run_item(cell, False, self.message)

    def drop(self) -> None:
        self._remove()

    def _remove(self) -> None:
        self._again = nothing  # It refers to this timer.
        super()._remove()


class Timers(Record):
    """An incarnation's timers. Most actors have one, and a dict would double its cost."""

    __slots__ = ("_first", "_others")

    def __init__(self) -> None:
        self._first: Timer | None = None
        self._others: dict[Timer, None] | None = None

    def all(self) -> list[Timer]:
        first = self._first
        return [*((first,) if first else ()), *(self._others.copy() if self._others else ())]

    def add(self, timer: Timer) -> None:
        if self._others:
            self._others[timer] = None
        elif self._first is None:
            self._first = timer
        else:
            self._others = {timer: None}

    def discard(self, timer: Timer) -> None:
        if self._first is timer:
            self._first = None
        elif self._others:
            self._others.pop(timer, None)

    def end(self, cell: Cell, moment: Moment) -> None:
        if moment is STOPPED:
            if self._first is not None:
                self._first.drop()
            for timer in self.all() if self._others else ():
                timer.drop()
        elif moment is DRAIN and cell.system.asks_pending():
            for timer in self.all():
                _drop_if_awaited(timer)


def start_timer(cell: Cell, delay: float, msg: object, repeat: bool) -> Handle[None]:
    cell.system.check_delay("period" if repeat else "delay", delay, "a timer")
    if cell.stage is not RUNNING:
        cell.check_may_start("a timer")
    if repeat:
        cell.system.need("TIME", "send_every")
        if not delay:
            raise ValueError("period must be more than zero")
    timer = (Ticker if repeat else Timer)(cell, delay, msg)
    if _too_late(cell):
        _drop_if_awaited(timer)
    return timer


def now(cell: Cell) -> float:
    cell.system.need("TIME", "now()")
    return cell.system.clock.now()


def _too_late(cell: Cell) -> bool:
    return cell.closed or cell.system.draining


def _drop_if_awaited(timer: Timer) -> None:
    """Whoever waits for a `Reply` in the message may be what the actor's end waits for."""
    if replies_near(timer.message):
        timer.drop()
