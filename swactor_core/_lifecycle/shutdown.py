"""The end of a runtime.

Every actor drains. Then, each time that nothing is left to run, the newest top-level actor is
stopped, so whatever it flushes has arrived before the next one closes. If nothing is left to run
and it has not ended, it waits for asks that nobody can answer, and those fail. A gate can put each
of these steps off, for as long as something outside the runtime may still have work for it.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

from .._errors import ActorFailedError, ask_failed, logger
from .._services.cell import Cell
from .._stages import ENDED, ENDING, RUNNING, STUCK
from .._system import System
from .._worker.inbox import EXHAUSTED
from .._worker.worker import CoreWorker
from .drain import drain_for_shutdown, progress, stop
from .end import ending_child, kill
from .idle import Idleness

Gate = Callable[[Callable[[], None]], bool]


class Milestone:
    """Callbacks for something that happens once. Safe from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] | None = []

    def add(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if self._callbacks is not None:
                self._callbacks.append(callback)
                return
        callback()

    def reach(self) -> None:
        with self._lock:
            callbacks, self._callbacks = self._callbacks, None
        for callback in callbacks or ():
            callback()


class Shutdown:
    """Safe from any thread."""

    def __init__(self, system: System[Cell], idleness: Idleness) -> None:
        self.error: BaseException | None = None
        self.milestones = {state: Milestone() for state in ("ending", "failed", "closed")}
        self._gates: list[Gate] = []
        self._held: list[None] = []  # Holds one item while a gate is shut. Popping it is atomic.
        self._system = system
        self._lock = system.actors.lock
        self._idleness = idleness
        self._roots: list[Cell] = []  # Yet to be stopped, oldest first.
        self._ending: list[Cell] = []  # The one being stopped, the child that it waits for, ...
        self._killing = False
        self._running = len(system.workers)

    def add_gate(self, gate: Gate) -> None:
        self._gates.append(gate)

    def begin(self) -> None:
        """Begin the graceful end."""
        with self._lock:
            if self._system.draining:
                return
            self._system.draining, self._system.graceful = True, not self._killing
            self._roots = [cell for cell in self._system.actors.everyone() if cell.parent is None]
            if not self._killing:
                for worker in self._system.workers:
                    worker.post(self._drain_all, worker)
        self._idleness.wait(self._step, despite_asks=True)
        self.milestones["ending"].reach()

    def abort(self, error: BaseException | None = None) -> None:
        """Kill every actor. The first `error` is kept for whoever hosts the runtime."""
        with self._lock:
            if error is not None and self.error is None:
                self.error = error
                for worker in self._system.workers:
                    worker.failure = error
            elif error is not None and not isinstance(error, KeyboardInterrupt):
                with suppress(*EXHAUSTED):  # The end must go on.
                    logger.error("another error while the runtime was ending", exc_info=error)
            interrupted = not (self._killing and isinstance(error, ActorFailedError))
            if not self._killing:
                self._killing = True
                self._idleness.ignore_outside_work()
                for cell in reversed(self._system.actors.everyone()):
                    if cell.parent is None:
                        cell.worker.call(kill, cell)
            for worker in self._system.workers if interrupted else ():
                worker.post(self._make_up, worker)
        self.begin()
        self._retry()
        if error is not None:
            self.milestones["failed"].reach()

    def _drain_all(self, worker: CoreWorker) -> None:
        for cell in self._system.actors.on_worker(worker.index):
            drain_for_shutdown(cell)

    def _make_up(self, worker: CoreWorker) -> None:
        """An error may have struck in the middle of a step, so give each ending actor another."""
        for cell in self._system.actors.on_worker(worker.index):
            if cell.stage >= ENDING:
                progress(cell)

    def late_spawn(self, cell: Cell) -> None:
        """Include an actor that was spawned after the shutdown began."""
        if cell.parent is None:
            self._roots.append(cell)
        # Posted, so that it comes behind what the spawner is about to send.
        cell.worker.post(kill if self._killing else drain_for_shutdown, cell)

    def _release(self) -> bool:
        try:
            self._held.pop()
        except IndexError:
            return False
        return True

    def _retry(self) -> None:
        if self._release():
            self._idleness.wait(self._step, despite_asks=True)

    def _step(self) -> None:
        system = self._system
        self._held.append(None)  # First, since a gate or an abort may retry at any moment.
        if not (self._killing or all(gate(self._retry) for gate in self._gates)):
            return
        if not self._release():
            return
        if (stuck := self._stuck()) is not None:
            stuck.worker.post(stuck.announce, STUCK)
        else:
            with self._lock:
                system.closed = not len(system.actors)
                self._stop_next()
        if not system.closed:
            self._idleness.wait(self._step, despite_asks=True)
            return
        for ask in list(system.outside_asks):
            ask.fail(ask_failed("the runtime shut down before the answer came", None))
        for worker in system.workers:
            worker.retire(self._retired)

    def _stuck(self) -> Cell | None:
        """The actor whose end all the others wait for. The way there is kept: it may be long."""
        ending = self._ending
        while ending and ending[-1].stage is ENDED:
            ending.pop()
        while ending and (child := ending_child(ending[-1])):
            ending.append(child)
        return ending[-1] if ending else None

    def _stop_next(self) -> None:
        """Stop the newest actor, along with any before it whose end nobody can notice."""
        observed = self._system.reports.observers
        while self._roots:
            if (cell := self._roots.pop()).stage is ENDED:
                continue
            self._ending, noticed = [cell], _involves_others(cell)
            cell.worker.post(stop, cell)
            if observed or noticed:
                return

    def _retired(self) -> None:
        with self._lock:
            self._running -= 1
            if self._running:
                return
        self.milestones["closed"].reach()


def _involves_others(cell: Cell) -> bool:
    """Whether an actor's end could wait for anything, or be heard of."""
    if cell.stage is not RUNNING or cell.children or cell.has_end_hooks():
        return True
    return bool(cell.records) and any(record.involves_others() for record in cell.records)
