"""Virtual time, and how long things take in it."""

import math
from collections.abc import Callable
from random import Random

import trio

from swactor_core.lowlevel import TimerHeap

from ._trio_internals import has_callbacks, has_idle_waiters

_FREE_PASSES = 1000
_PASS = 100e-6
_SHORTEST = 10e-6


def duration(random: Random, longest: float) -> float:
    """Draw no time at all, or a time that is as likely to be of any order of magnitude."""
    return 0.0 if random.random() < 0.15 else _SHORTEST * (longest / _SHORTEST) ** random.random()


class Timeline(trio.abc.Clock, trio.abc.Instrument):
    """Trio's clock, which jumps to the next deadline or event whenever every task waits.

    Work takes no time, unless it goes on for so many passes of the scheduler that it might be
    waiting for a timer.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self.busy = 0
        """How many passes there have been since time last moved."""
        self.on_pass: Callable[[], object] = lambda: None
        self.on_idle: Callable[[float], bool] = lambda _: False
        """Takes the time to jump to, and returns `True` to have the jump put off."""
        self._events = TimerHeap()
        self._next_event = math.inf

    def at(self, time: float, callback: Callable[[], object]) -> None:
        """Call back between two passes, outside any task. Ties keep their order."""
        self._events.add(time, callback)
        self._next_event = min(self._next_event, time)

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self.now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        # Trio asks only when no task can run.
        target = min(deadline, self._next_event)
        if target <= self.now or has_callbacks():
            return 0
        if has_idle_waiters():
            return math.inf
        if not self.on_idle(target):
            self.now, self.busy = target, 0
        return 0

    def before_io_wait(self, timeout: float) -> None:
        self.busy += 1
        if self.busy > _FREE_PASSES:
            self.now += _PASS
        if self._next_event <= self.now:
            while (callback := self._events.pop_due(self.now)) is not None:
                callback()
            self._next_event = self._events.next_deadline()
        self.on_pass()
