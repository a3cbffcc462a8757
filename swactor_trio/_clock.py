"""Trio's time, for the core.

All timers share one heap and one task, because Trio wakes sleepers with equal deadlines in random
order. The task sleeps until the alarm, and a timer that is due sooner moves the alarm forward.
"""

import contextvars
import math
import threading
from collections.abc import Callable
from contextlib import suppress

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Cancel, Capability, TimerHeap

from ._portal import Portal

_TIMERS_PER_SLICE = 512


class TrioClock:
    """A `Clock` on Trio's own, virtual or not. One task fires all timers, until `nursery` is
    cancelled.
    """

    capabilities = Capability.TIME | Capability.TIMERS

    def __init__(self, nursery: trio.Nursery) -> None:
        self._now = trio.lowlevel.current_clock().current_time  # It works on any thread.
        self._portal = Portal()
        self._heap = TimerHeap()
        self._lock = threading.Lock()
        self._alarm = math.inf  # The task looks at the heap no later than this.
        self._sleep = trio.CancelScope()
        self._nursery = nursery
        self._context = contextvars.copy_context()
        self._has_task = False

    def now(self) -> float:
        return self._now()

    @enable_ki_protection
    def timer(self, delay: float, callback: Callable[[], object]) -> Cancel:
        deadline = self._now() + delay
        cancel = self._heap.add(deadline, callback)
        if deadline >= self._alarm:
            return cancel
        with self._lock:
            sooner = deadline < self._alarm
            if sooner:
                self._alarm = deadline
        if sooner:
            self._portal.call(self._set_alarm)
        return cancel

    def _set_alarm(self) -> None:
        self._sleep.deadline = self._alarm
        if not self._has_task:  # Not before the first timer, since many runtimes never set one.
            self._has_task = True
            with suppress(RuntimeError):  # The nursery has closed, so no timer is to fire.
                self._context.run(
                    lambda: self._nursery.start_soon(self._fire, name="swactor timers")
                )

    @enable_ki_protection
    async def _fire(self) -> None:
        while True:
            now = self._now()
            for _ in range(_TIMERS_PER_SLICE):
                if (callback := self._heap.pop_due(now)) is None:
                    break
                callback()
            callback = None
            with self._lock:
                self._alarm = math.inf  # So that a timer which comes just now takes the lock.
                self._alarm = self._heap.next_deadline()
                self._sleep = trio.CancelScope(deadline=self._alarm)
            with self._sleep:
                await trio.sleep_forever()
