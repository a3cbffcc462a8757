"""The warning that names an actor which keeps holding up Trio.

A tick runs many handlers, so a slow one does not show whose fault it was. It starts a watch,
during which handlers run and are timed one by one. A watch that finds nobody is followed by a
longer one at the next slow tick.

A pause of the garbage collector is no actor's fault, and is taken off the time. Pauses are
measured only from the first stall on, so that most programs never pay for it. That first stall is
therefore blamed on nobody.
"""

import gc
import logging
import math
from collections import Counter, deque
from time import perf_counter

from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Worker

logger = logging.getLogger("swactor.stalls")

STALL = 0.05
"""How many seconds a handler may take before it counts as a stall."""

_STALLS_TO_WARN = 3
_SHORTEST_WATCH, _LONGEST_WATCH = 256, 65_536
_SHORTEST_PAUSE, _PAUSES_KEPT = 0.001, 64


class _CollectorPauses:
    """The latest pauses of the garbage collector, on whichever thread it ran."""

    def __init__(self) -> None:
        self.measured_since = math.inf
        self._began = math.inf
        self._pauses: deque[tuple[float, float]] = deque(maxlen=_PAUSES_KEPT)

    def start(self) -> None:
        if self._note not in gc.callbacks:
            self.measured_since = perf_counter()
            gc.callbacks.append(self._note)

    def stop(self) -> None:
        if self._note in gc.callbacks:
            self.measured_since = math.inf
            gc.callbacks.remove(self._note)

    def between(self, start: float, end: float) -> float:
        """For how many seconds the collector ran between two readings of `perf_counter`."""
        pauses = [(self._began, end), *self._pauses.copy()]  # Another thread may be in one.
        return sum(max(0.0, min(ended, end) - max(began, start)) for began, ended in pauses)

    @enable_ki_protection  # The collector would swallow a Ctrl-C that was raised in here.
    def _note(self, phase: str, _: object) -> None:
        now = perf_counter()
        if phase == "stop" and now - self._began > _SHORTEST_PAUSE:
            self._pauses.append((self._began, now))
        self._began = now if phase == "start" else math.inf


class StallWatch:
    """Finds the actors that stall one engine's inline workers."""

    def __init__(self) -> None:
        self.handlers_to_time = 0
        self._next_watch = _SHORTEST_WATCH
        self._stalls: Counter[str] = Counter()
        self._pauses = _CollectorPauses()

    def slow_tick(self, start: float, end: float) -> None:
        """Start a watch, since a tick took longer than `STALL`."""
        if self._own_time(start, end) > STALL:
            self.handlers_to_time = self._next_watch
            self._next_watch = min(self._next_watch * 4, _LONGEST_WATCH)

    def tick_one(self, worker: Worker) -> bool:
        """Run and time one handler. Return whether more are ready."""
        self.handlers_to_time -= 1
        name, start = worker.next_up(), perf_counter()
        more, end = worker.tick(1), perf_counter()
        if name is not None and end - start > STALL:
            self.slow_handler(name, start, end)
        return more

    def slow_handler(self, name: str, start: float, end: float) -> None:
        """Count a handler that took longer than `STALL`, and warn if that keeps happening."""
        took = self._own_time(start, end)
        if took <= STALL or start < self._pauses.measured_since:
            return
        self.handlers_to_time = max(self.handlers_to_time, _SHORTEST_WATCH)
        kind = name.partition("#")[0]  # By class, so that the table stays small.
        self._stalls[kind] = count = self._stalls[kind] + 1
        rounds, rest = divmod(count, _STALLS_TO_WARN)
        if not rest and rounds & (rounds - 1) == 0:
            logger.warning(
                "%s held up Trio for %.0f ms, and its kind has done so %d times: move slow work "
                "to ctx.spawn_blocking, or use open_runtime(threaded=True)",
                *(name, took * 1000, count),
            )

    def close(self) -> None:
        """Stop measuring the collector."""
        self._pauses.stop()

    def _own_time(self, start: float, end: float) -> float:
        self._pauses.start()
        return end - start - self._pauses.between(start, end)
