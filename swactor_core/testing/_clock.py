"""Time that passes only when a test says so."""

import math
from collections.abc import Callable

from ..lowlevel import Cancel, Capability, TimerHeap, check_seconds


def _nanoseconds(seconds: float) -> float:
    # Whole numbers add up exactly, so ten steps of 0.1 s reach a deadline of 1 s.
    return round(seconds * 1e9, 0)


class VirtualClock:
    """A `Clock` that starts at zero and counts in whole nanoseconds."""

    capabilities = Capability.TIME | Capability.TIMERS

    def __init__(self) -> None:
        self._now = 0.0
        self._timers = TimerHeap()

    def now(self) -> float:
        """The seconds advanced so far."""
        return self._now / 1e9

    def timer(self, delay: float, callback: Callable[[], object]) -> Cancel:
        """Call back from the `advance` that reaches the deadline."""
        return self._timers.add(self._now + _nanoseconds(delay), callback)

    def advance(self, seconds: float, step: Callable[[], object] | None = None) -> None:
        """Let time pass, and fire each timer at its deadline.

        Pass `runtime.tick` or `engine.step` as `step` for actors to run meanwhile: it is called
        until it returns false, first and then at each deadline. Without it they sleep through the
        whole span, and `send_every`, which is set again when its tick is handled, ticks once.
        """
        check_seconds("seconds", seconds)
        end = self._now + _nanoseconds(seconds)
        if end == math.inf:
            raise ValueError(f"a clock cannot advance by {seconds} seconds")
        while True:
            while step is not None and step():
                pass
            deadline = self._timers.next_deadline()
            self._now = max(self._now, min(deadline, end))
            if deadline > end:
                return
            while (callback := self._timers.pop_due(self._now)) is not None:
                callback()
