"""Noticing a forgotten `Reply` that a sleeping thread has made.

Without the GIL, an object that another thread lets go of is freed only when the thread that made it
runs, or by a collection. A thread that waits for `ask_future` does not run, so its ask would hang.
So when such an ask is slow, and the runtime has nothing left to do, this runs the collector. It
waits twice as long each time, since the ask may well be answered later.
"""

import gc
from concurrent.futures import Future
from functools import partial
from typing import Any

from swactor_core import Runtime, lowlevel

from ._portal import Portal

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 60.0


class Collector:
    """`watch` is safe from any thread."""

    def __init__(self, runtime: Runtime, clock: lowlevel.Clock, portal: Portal) -> None:
        self._runtime, self._clock, self._portal = runtime, clock, portal
        self._pending: dict[Future[Any], None] = {}
        self._watching = False
        self._stop_waiting: lowlevel.Cancel = bool

    def watch(self, future: Future[Any]) -> None:
        self._pending[future] = None
        future.add_done_callback(self._pending.pop)
        if not self._watching:
            self._watching = True
            self._portal.soon(self._look, future, None)

    def _look(self, oldest: Future[Any], waited: float | None) -> None:
        wait = _FIRST_WAIT
        self._stop_waiting()
        if waited is not None and not oldest.done():
            self._stop_waiting = lowlevel.when_idle(self._runtime, gc.collect, despite_asks=True)
            wait = min(2 * waited, _LONGEST_WAIT)
        self._watching = False  # First, so that a future which comes just now is not missed.
        for future in self._pending.copy():
            self._watching = True
            self._clock.timer(wait, partial(self._look, future, wait))
            break
