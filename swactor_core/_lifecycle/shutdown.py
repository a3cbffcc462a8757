"""The end of a runtime.

Every actor drains. Then, each time that nothing is left to run, the newest top-level actor is
stopped, so whatever it flushes has arrived before the next one closes. If nothing is left to run
and it has not ended, it waits for asks that nobody can answer, and those fail. A gate can put each
of these steps off, for as long as something outside the runtime may still have work for it.
"""

import threading
from collections.abc import Callable

from .._address import nothing
from .._services.askers import Asking
from .._services.cell import DEAD, Cell, Life
from .._services.reports import ask_failed, logger
from .._services.system import System
from .._worker.worker import CoreWorker
from .drain import drain_for_shutdown, stop
from .end import kill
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

    def __init__(self, system: System, idleness: Idleness) -> None:
        self.error: BaseException | None = None
        self.begun, self.failed, self.closed = Milestone(), Milestone(), Milestone()
        self.gates: list[Gate] = []
        self._held: list[None] = []  # Holds one item while a gate is shut. Popping it is atomic.
        self._system = system
        self._lock = system.actors.lock
        self._idleness = idleness
        self._roots: list[Cell] = []  # Yet to be stopped, oldest first.
        self._ending: list[Cell] = []  # The one being stopped, the child that it waits for, ...
        self._killing = False
        self._running = len(system.workers)

    def begin(self) -> None:
        """Begin the graceful end."""
        with self._lock:
            if self._system.draining:
                return
            self._system.draining = self._system.special_spawns = True
            self._system.on_late_spawn = self._late_spawn
            self._roots = [cell for cell in self._system.actors.everyone() if cell.parent is None]
            if not self._killing:
                for worker in self._system.workers:
                    worker.post(self._drain_all, worker)
        self._idleness.wait(self._step, despite_asks=True)
        self.begun.reach()

    def abort(self, error: BaseException | None = None) -> None:
        """Kill every actor. The first `error` is kept for whoever hosts the runtime."""
        with self._lock:
            if error is not None and self.error is None:
                self.error = error
                for worker in self._system.workers:
                    worker.failure = error
            elif error is not None and not isinstance(error, KeyboardInterrupt):
                logger.error("another error while the runtime was ending", exc_info=error)
            if not self._killing:
                self._killing = True
                for cell in reversed(self._system.actors.everyone()):
                    if cell.parent is None:
                        cell.worker.call(kill, cell)
        self.begin()
        self._retry()
        if error is not None:
            self.failed.reach()

    def _drain_all(self, worker: CoreWorker) -> None:
        for cell in self._system.actors.on_worker(worker.index):
            drain_for_shutdown(cell)

    def _late_spawn(self, cell: Cell) -> None:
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
        if not (self._killing or all(gate(self._retry) for gate in self.gates)):
            return
        if not self._release():
            return
        if (stuck := self._stuck()) is not None:
            stuck.worker.post(_fail_asks, stuck)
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
            worker.post(nothing, None)

    def _stuck(self) -> Cell | None:
        """The actor whose end all the others wait for. The way there is kept: it may be long."""
        ending = self._ending
        while ending and _is_dead(ending[-1]):
            ending.pop()
        while ending and (life := ending[-1].life) and (child := life.ending_child):
            ending.append(child)
        return ending[-1] if ending else None

    def _stop_next(self) -> None:
        """Stop the newest actor, along with any before it whose end nobody can notice."""
        observed = self._system.reports.observers
        while self._roots:
            if _is_dead(cell := self._roots.pop()):
                continue
            self._ending = [cell]
            cell.worker.post(stop, cell)
            if observed or cell.has("on_drain") or cell.has("on_stop") or _is_involved(cell.life):
                return

    def _retired(self) -> None:
        with self._lock:
            self._running -= 1
            if self._running:
                return
        self.closed.reach()


def _is_dead(cell: Cell) -> bool:
    return cell.life is not None and cell.life.stage == DEAD


def _is_involved(life: Life | None) -> bool:
    """Whether an actor's end could wait for anything, or be heard of."""
    return life is not None and any(
        (life.stage, life.handles, life.children, life.watchers, life.taken, life.stash)
    )


def _fail_asks(cell: Cell) -> None:
    for handle in list(cell.enliven().handles):
        if isinstance(handle, Asking):
            why = f"the runtime is shutting down, and nothing can answer the {handle.describe()}"
            handle.pending.fail(ask_failed(why, None))
