"""Messages that an actor sends to itself later."""

import math
from typing import Any

from .._address import Cancel, nothing
from .._checks import check_seconds
from .._context import Handle
from .._worker.worker import run_item
from .cell import ENDING, Cell, Life
from .handles import Owned
from .system import TIMER


class Timer(Owned):
    """A repeating one is set again only when its tick is handled, so ticks never pile up."""

    __slots__ = ("count", "message", "period", "start", "undo")

    noun = "a timer"

    def __init__(self, cell: Cell, delay: float, msg: Any, repeat: bool) -> None:
        self.message = msg
        self.own(cell, TIMER, None, False)
        self.period = delay if repeat else 0.0
        self.start = cell.system.clock.now() if repeat else 0.0
        self.count = 1
        self.undo: Cancel = nothing
        self._set(delay)

    def describe(self) -> str:
        return f"timer {type(self.message).__name__}"

    def stop(self) -> None:
        """Fire no more. A tick that is already queued is still handled."""
        if self.undo is not nothing:
            self.withdraw()

    def arrive(self, result: None) -> None:
        self.undo = nothing
        if self._too_late():
            self.withdraw()
        else:
            self.cell.signal(self)

    def run(self, cell: Cell, /) -> None:
        life = self.life
        if life is None or self.cancelled or life.stage >= ENDING:
            return
        msg = self.message
        if self.period:
            elapsed = cell.system.clock.now() - self.start
            self.count = max(self.count, math.floor(elapsed / self.period)) + 1
            self._set(max(0.0, self.count * self.period - elapsed))
        else:
            self.release(life)
        run_item(cell, False, msg)

    def enqueued(self) -> None:
        """A tick is held like a message."""

    def give_up(self) -> None:
        self.undo()

    def release(self, life: Life) -> None:
        self.message = None
        super().release(life)

    def _set(self, delay: float) -> None:
        if self._too_late():
            self.withdraw()
        else:
            self.undo = self.cell.system.clock.timer(delay, self._fire)

    def _fire(self) -> None:
        self.complete(None)

    def _too_late(self) -> bool:
        return self.life is None or self.life.stopping or self.cell.system.draining


def start_timer(cell: Cell, delay: float, msg: Any, repeat: bool, /) -> Handle:
    cell.system.need("TIMERS", "a timer")
    check_seconds("period" if repeat else "delay", delay)
    if repeat:
        cell.system.need("TIME", "send_every")
        if not delay:
            raise ValueError("period must be more than zero")
    return Timer(cell, delay, msg, repeat)


def stop_timers(life: Life) -> None:
    """Stop an incarnation's timers."""
    for handle in list(life.handles):
        if isinstance(handle, Timer):
            handle.stop()


def now(cell: Cell, /) -> float:
    cell.system.need("TIME", "now()")
    return cell.system.clock.now()
