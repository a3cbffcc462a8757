"""An engine on which nothing happens until a test says so."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Coroutine
from contextvars import copy_context
from typing import Any

import outcome

from ..lowlevel import Cancel, Capability, Deposit, Done, Envelope, Job, Worker, check_count


class PendingJob:
    """A task or blocking call that waits for the test to `run`, `finish` or `fail` it.

    Its actor hears at the next step. Each of the three raises `RuntimeError` if the job has ended,
    or if an earlier call that is pinned to the same thread has not.
    """

    def __init__(self, engine: StepEngine, job: Job, done: Done, blocking: bool) -> None:
        self.name = job.name
        self.fn = job.fn
        self.args = job.args
        self.daemon = job.daemon
        self.blocking = blocking
        self.cancelled = False
        """Whether its actor gave it up, or ended, before it was over."""
        self._engine = engine
        self._job = job
        self._done = done
        self._task: Coroutine[Any, Any, Any] | None = None
        self._context = copy_context()
        self._free = [None]  # Popping it is atomic, and decides who gets to run or end the job.

    def __repr__(self) -> str:
        return f"<PendingJob {self.name}>"

    def run(self) -> None:
        """Call the real function, on this thread. What it returns or raises is the job's result.

        There is no event loop, so a task that suspends stays pending, for `finish` or `fail`.
        """
        self._take()
        if self.blocking:
            self._end(outcome.capture(self._job.run))
            return
        self._task = self._task or self._job.run_async()
        result = outcome.capture(self._context.run, self._task.send, None)
        if isinstance(result, outcome.Value):
            self._free.append(None)
        elif isinstance(result.error, StopIteration):
            self._end(outcome.Value(result.error.value))
        else:
            self._end(result)

    def finish(self, value: object = None) -> None:
        """End it as if the function had returned `value`."""
        self._take()
        self._end(outcome.Value(value))

    def fail(self, error: BaseException) -> None:
        """End it as if the function had raised `error`."""
        result = outcome.Error(error)
        self._take()
        self._end(result)

    def _is_next(self) -> bool:
        pin = self._job.pin
        if pin is None:
            return True
        pinned = (each for each in self._engine._pending.copy() if each._job.pin == pin)
        return next((each for each in pinned if not each.cancelled), self) is self

    def _claim(self) -> bool:
        return isinstance(outcome.capture(self._free.pop), outcome.Value)

    def _take(self) -> None:
        if self._free and not self._is_next():
            raise RuntimeError(f"{self.name} is pinned behind an earlier call: end that one first")
        if not self._claim():
            raise RuntimeError(f"{self.name} has {'been cancelled' if self.cancelled else 'ended'}")

    def _cancel(self) -> None:
        if self._claim():
            self.cancelled = True
            self._engine._cancelled.append(self)

    def _end(self, result: outcome.Maybe[Any] | None) -> None:
        if self._task is not None:
            cleanup = outcome.capture(self._task.close)
            result = cleanup if isinstance(cleanup, outcome.Error) else result
        self._done(result)
        del self._engine._pending[self]


class _Hosted:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.inbox: deque[Envelope] = deque()
        self.more = False

    def step(self, budget: int | None) -> bool:
        worker = self.worker
        if worker.finished or not (self.more or self.inbox):
            return False
        for _ in range(len(self.inbox)):
            worker.receive(self.inbox.popleft())
        self.more = worker.tick(budget or worker.config.mailbox_waterlevel)
        return True


class StepEngine:
    """Runs workers when the test calls `step`, and jobs when it picks one from `jobs`.

    Give it to `Runtime(engine=...)`, and call `runtime.run()` once.
    """

    capabilities = Capability.TASKS | Capability.BLOCKING | Capability.IO

    def __init__(self) -> None:
        self._hosted: list[_Hosted] = []
        self._pending: dict[PendingJob, None] = {}
        self._releases: deque[PendingJob] = deque()
        self._cancelled: deque[PendingJob] = deque()
        self._raised: list[BaseException] = []
        self._stepping = threading.Lock()

    @property
    def jobs(self) -> list[PendingJob]:
        """The tasks and blocking calls that have not ended, oldest first."""
        return [each for each in self._pending.copy() if each._free and not each._job.last]

    def step(self, budget: int | None = None) -> bool:
        """Tick each worker that has work, for `budget` handlers at most. Return whether any had.

        The default is the config's `mailbox_waterlevel`. A failure that escalates to the top, or
        a `BaseException`, kills all actors and is raised from here, once.
        """
        if budget is not None:
            check_count("budget", budget)
        if not self._hosted:
            raise RuntimeError("this engine has no workers yet: call runtime.run() first")
        if not self._stepping.acquire(blocking=False):
            raise RuntimeError("step() cannot be called from a handler, or during another step")
        try:
            worked = self._round(budget)
            for hosted in self._hosted:
                failure = hosted.worker.failure
                if failure is not None and failure not in self._raised:
                    self._raised.append(failure)
                    while self._round(None):
                        pass
                    raise failure
        finally:
            self._stepping.release()
        return worked

    def run_until_idle(self) -> None:
        """Step until no actor has anything to do. Pending jobs and timers stay as they are."""
        while self.step():
            pass

    def host_worker(self, worker: Worker) -> Deposit:
        hosted = _Hosted(worker)
        self._hosted.append(hosted)
        return hosted.inbox.append

    def spawn(self, job: Job, done: Done) -> Cancel:
        return self._keep(PendingJob(self, job, done, blocking=False))

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        return self._keep(PendingJob(self, job, done, blocking=True))

    def _keep(self, pending: PendingJob) -> Cancel:
        self._pending[pending] = None
        if pending._job.last:  # The runtime's own, to release a thread: no business of the test's.
            self._releases.append(pending)
        return pending._cancel

    def _round(self, budget: int | None) -> bool:
        worked = bool(self._cancelled)
        while self._cancelled:
            self._cancelled.popleft()._end(None)
        for _ in range(len(self._releases)):
            release = self._releases.popleft()
            if release.cancelled:
                continue
            if release._is_next():
                release.run()
                worked = True
            else:
                self._releases.append(release)
        for hosted in self._hosted:
            worked |= hosted.step(budget)
        return worked
