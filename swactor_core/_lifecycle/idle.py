"""Finding an instant at which no worker has anything to do."""

import threading
from collections.abc import Callable
from functools import partial

from .._address import Cancel, nothing
from .._services.cell import Cell
from .._system import WORK, System


class Idleness:
    """Checks whenever a worker goes quiet, and only while somebody waits.

    Mail that is sent during one look at the workers is, at a second look, either still in an
    inbox or has changed an epoch. So two quiet looks between equal epochs prove an idle instant.
    """

    def __init__(self, system: System[Cell]) -> None:
        self._system = system
        self._lock = threading.RLock()
        self._outside_work: dict[object, None] = {}
        self._aborted = False
        self._waiters: dict[object, tuple[bool, Callable[[], object]]] = {}

    def wait(self, callback: Callable[[], object], *, despite_asks: bool = False) -> Cancel:
        """Call back once, on a worker's thread, when the runtime is idle."""
        key = object()
        with self._lock:
            self._waiters[key] = despite_asks, callback
            self._listen(self._check)
        for worker in self._system.workers:
            worker.post(nothing, None)
        return partial(self._waiters.pop, key, None)

    def add_work(self) -> Cancel:
        """Count some work outside the runtime, until the returned function is called."""
        key = object()
        self._outside_work[key] = None
        return partial(self._end_work, key)

    def ignore_outside_work(self) -> None:
        self._aborted = True

    def _end_work(self, key: object) -> None:
        self._outside_work.pop(key, None)
        if self._waiters:
            self._system.workers[0].post(nothing, None)

    def _listen(self, on_quiet: Callable[[], object] | None) -> None:
        for worker in self._system.workers:
            worker.on_quiet = on_quiet

    def _quiet(self) -> bool:
        return all(worker.quiet() for worker in self._system.workers)

    def _check(self) -> None:
        system = self._system
        with self._lock:
            epochs = [worker.epoch for worker in system.workers]
            if not self._quiet() or any(tally[WORK] for tally in system.tallies):
                return
            if self._outside_work and not self._aborted:
                return
            waiting = system.asks_pending() or any(cell.depth() for cell in list(system.sleepers))
            if not self._quiet() or epochs != [worker.epoch for worker in system.workers]:
                return
            due = [key for key, each in self._waiters.copy().items() if each[0] or not waiting]
            waiters = [self._waiters.pop(key, None) for key in due]
            if not self._waiters:
                self._listen(None)
        for waiter in waiters:
            if waiter is not None:
                waiter[1]()
