"""The thread on which one actor's pinned calls run, in order.

The thread is started for the first call and ends after the one that is marked as the last. If it
cannot be started, the first call that waits fails with that error, and the next one tries again.
Only the last never fails so: it is there to let go of the thread, and runs without one.
"""

import threading
from collections.abc import Awaitable, Callable
from queue import SimpleQueue

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Cancel, Done, Job

from ._shield import shielded


class _Call:
    """A pinned call that has not ended."""

    __slots__ = ("done", "job", "last")

    def __init__(self, job: Job, done: Done) -> None:
        self.job: Job | None = job
        self.last = job.last
        self.done = done

    def cancel(self) -> None:
        self.job = None

    def run(self) -> None:
        job = self.job  # Read once, because it may be cancelled at any moment.
        self.done(None if job is None else outcome.capture(job.run))

    def run_without_thread(self, error: Exception) -> None:
        if self.last or self.job is None:
            self.run()
        else:
            self.done(outcome.Error(error))


@shielded
class PinnedThread:
    """A queue of calls and its thread. `None` in the queue means that the nursery was cancelled."""

    def __init__(self, start_task: Callable[[Callable[[], Awaitable[None]]], object]) -> None:
        self._start_task = start_task
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._has_task = self._has_thread = False

    def submit(self, job: Job, done: Done) -> Cancel:
        """Queue a call, from any thread."""
        call = _Call(job, done)
        with self._lock:
            self._calls.put(call)
            had_task, self._has_task = self._has_task, True
        if not had_task:
            self._start_task(self._serve)
        return call.cancel

    @enable_ki_protection
    async def _serve(self) -> None:
        """Wait for the thread to end. If cancelled, tell it to end and wait on."""
        finished = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_thread, finished)
            try:
                await finished.wait()
            except trio.Cancelled:
                self._calls.put(None)
                raise

    @enable_ki_protection
    async def _run_thread(self, finished: trio.Event) -> None:
        with trio.CancelScope(shield=True):
            while not self._has_thread and self._calls_wait():
                try:
                    await trio.to_thread.run_sync(self._loop, limiter=trio.CapacityLimiter(1))
                except Exception as error:
                    if self._has_thread:
                        raise
                    if (call := self._calls.get_nowait()) is not None:
                        call.run_without_thread(error)
        finished.set()

    def _calls_wait(self) -> bool:
        """If none do, this task is ending, and the next call must start another."""
        with self._lock:
            self._has_task = waiting = not self._calls.empty()
        return waiting

    def _loop(self) -> None:
        self._has_thread = True
        while (call := self._calls.get()) is not None:
            call.run()
            if call.last:
                return
            del call  # Or its result and arguments would live until the next call.
