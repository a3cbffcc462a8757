"""Letting other threads have the GIL while actors keep Trio's thread busy.

A thread that waits for the GIL demands it only after a whole switch interval in which nobody
released it. Trio releases it at every poll, and takes it back before the waiting thread has woken,
so beside busy actors that thread could wait for ever. Trio's thread therefore sleeps for an
instant after each switch interval of work. Other threads then get their turns as often as they
would beside any other Python code.
"""

import math
import sys
import threading
import time

_LONG_ENOUGH_TO_WAKE = 20e-6
_INTERVALS_WHEN_ALONE = 10


def has_gil() -> bool:
    """Whether only one thread at a time runs Python."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


class GilSharing:
    """Call `share` from the busy thread whenever `perf_counter()` has passed `due`."""

    def __init__(self) -> None:
        self.due = time.perf_counter() + sys.getswitchinterval() if has_gil() else math.inf
        self._worked = time.thread_time()

    def share(self) -> None:
        """Sleep for an instant, unless this thread has been asleep for much of the time anyway."""
        interval, worked = sys.getswitchinterval(), time.thread_time()
        # Threads that C code started are not counted, so it sleeps even when it seems to be alone.
        enough = interval / 2 if threading.active_count() > 1 else interval * _INTERVALS_WHEN_ALONE
        if worked - self._worked > enough:
            self._worked = worked
            time.sleep(_LONG_ENOUGH_TO_WAKE)
        self.due = time.perf_counter() + interval
