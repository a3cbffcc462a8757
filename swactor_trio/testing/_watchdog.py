"""Notices that a run will never end.

Links beat and redial for ever, so a deadlock need not be silent. It is one when nothing else
has a deadline, and nothing else has run for longer than a link could take to bring news.
"""

import gc
import math
from collections.abc import Callable, Iterator
from typing import Any

import trio
from trio.lowlevel import Task

from ..cluster._driver import ALARM
from ..net._link import Link
from ..net._node import LINKS
from ._timeline import Timeline
from ._trio_internals import age_of, scopes_of

_QUIET = 60.0  # Room for a handshake to time out, and for the next redial.
_TRIPS = 10  # A dial, a handshake and a lookup take fewer trips than this.
_MOST_BUSY = 1_000_000
_PASSES_PER_COLLECTION = 20_000


def all_tasks() -> list[Task]:
    """Every task of this run, oldest first."""
    root = trio.lowlevel.current_root_task()
    assert root is not None
    tasks = [root]
    for task in tasks:
        tasks += (child for nursery in task.child_nurseries for child in nursery.child_tasks)
    return sorted(tasks, key=age_of)


class Watchdog(trio.abc.Instrument):
    """Calls `stuck` with the reason, and again for as long as that does not help."""

    def __init__(self, timeline: Timeline, time_limit: float, stuck: Callable[[str], None]) -> None:
        self.longest_delay: Callable[[], float] = lambda: 0.0
        self._timeline = timeline
        self._time_limit = time_limit
        self._stuck = stuck
        self._upkeep: dict[Task, bool] = {}
        self._last_progress = 0.0
        self._look_after = _QUIET
        self._collected = False
        self._passes = 0
        timeline.on_pass, timeline.on_idle = self._on_pass, self._on_idle

    def progress(self) -> None:
        """Take note that the program itself has done something."""
        self._last_progress = now = self._timeline.now
        self._look_after = now + _QUIET
        self._collected = False

    def before_task_step(self, task: Task) -> None:
        if not self._is_upkeep(task):
            self.progress()

    def task_exited(self, task: Task) -> None:
        self._upkeep.pop(task, None)

    def _is_upkeep(self, task: Task) -> bool:
        """Whether it is one of a node's own tasks. A durable timer is the program's."""
        found = self._upkeep.get(task)
        if found is None and task.name != ALARM:
            nursery = task.eventual_parent_nursery or task.parent_nursery
            self._upkeep[task] = found = task.name == LINKS or (
                nursery is not None and self._is_upkeep(nursery.parent_task)
            )
        return bool(found)

    def _on_pass(self) -> None:
        self._passes += 1
        if self._passes % _PASSES_PER_COLLECTION == 0:
            gc.collect()
        if self._timeline.busy > _MOST_BUSY:
            self._timeline.busy = 0
            self._stuck(f"livelock: something ran for {_MOST_BUSY:,} passes without a pause")

    def _on_idle(self, target: float) -> bool:
        if target > self._look_after or target == math.inf:
            tasks = all_tasks()
            waits = (self._deadline(task) for task in tasks if not self._is_upkeep(task))
            self._look_after = min(waits, default=math.inf)
            if self._look_after == math.inf:
                timeouts = [link.session.ours.timeout or 0.0 for link in _links(tasks)]
                patience = _QUIET + 2 * max(timeouts, default=0) + _TRIPS * self.longest_delay()
                self._look_after = self._last_progress + patience
                if target > self._look_after:
                    self._deadlock()
                    return True
        if target > self._time_limit:
            limit, self._time_limit = self._time_limit, target + _QUIET  # Time to clean up.
            self._stuck(f"main has not returned within time_limit={limit:g} simulated seconds")
            return True
        return False

    def _deadlock(self) -> None:
        if self._collected:
            self._stuck("deadlock: everybody waits, and nothing will wake them")
        else:  # The answer that everybody waits for may be a forgotten reply in a cycle.
            gc.collect()
            self._collected = True

    def _deadline(self, task: Task) -> float:
        soonest = math.inf
        for scope in scopes_of(task):
            if not scope.cancel_called:
                soonest = min(soonest, scope.deadline)
            if scope.shield:
                break
        return soonest


def _links(tasks: list[Task]) -> Iterator[Link]:
    for task in tasks:
        frame: Any = getattr(task.coro, "cr_frame", None)
        owner = frame and frame.f_locals.get("self")
        if isinstance(owner, Link):
            yield owner
