"""Actors' tasks and blocking calls, as Trio tasks and threads."""

import contextvars
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Cancel, Done, Job

from ._portal import Portal

T = TypeVar("T")
Work = Callable[[Job], Awaitable[Any]]

_THREADS = 40

awaited_by: contextvars.ContextVar[object] = contextvars.ContextVar("awaited_by", default=None)
"""In a job that is not a daemon, the `Jobs` that runs it."""


async def join(wait: Callable[[], Awaitable[object]], inbox: "SimpleQueue[T | None]") -> None:
    """Wait for a thread that serves `inbox`. If cancelled, put `None` in there and wait on."""

    @enable_ki_protection  # A task of its own inherits none, and Ctrl-C here would end the thread.
    async def tell_on_cancel() -> None:
        try:
            await trio.sleep_forever()
        finally:
            inbox.put(None)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tell_on_cancel)
        with trio.CancelScope(shield=True):
            await wait()
        nursery.cancel_scope.cancel()


class _Running:
    """A job's task. It is one object, since there may be very many for the collector to visit."""

    __slots__ = ("done", "job", "portal", "scope")

    def __init__(self, portal: Portal, job: Job, done: Done) -> None:
        self.portal, self.job, self.done = portal, job, done
        self.scope = trio.CancelScope()

    def __call__(self) -> None:
        """Cancel it."""
        self.portal.call(self.scope.cancel)

    @enable_ki_protection
    async def run(self, work: Work) -> None:
        result: outcome.Maybe[Any] | None = None
        try:
            with self.scope:
                result = outcome.Value(await work(self.job))
        except trio.Cancelled:
            raise
        except BaseException as error:
            result = outcome.Error(error)
        finally:
            self.done(result)
            del result  # Or an error and this frame would keep each other, and the arguments.


class Jobs:
    """Runs jobs in a nursery, each under a fresh copy of the context that this was made in."""

    def __init__(self, nursery: trio.Nursery, portal: Portal) -> None:
        self._nursery = nursery
        self._portal = portal
        self.context = contextvars.copy_context()
        self.context.run(awaited_by.set, None)
        self._awaited = self.context.copy()
        self._awaited.run(awaited_by.set, self)
        # Our own, because using up Trio's would stall name lookups and subprocesses too.
        self._limiter = trio.CapacityLimiter(_THREADS)
        self._pinned: dict[Hashable, SimpleQueue[Any]] = {}

    def spawn(self, job: Job, done: Done) -> Cancel:
        return self._start(job, done, Job.run_async)

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        if job.pin is None:
            return self._start(job, done, self._on_thread)
        fresh: SimpleQueue[Any] = SimpleQueue()
        inbox = self._pinned.setdefault(job.pin, fresh)
        if job.last:
            del self._pinned[job.pin]
        wanted = [job]
        inbox.put((wanted, job.last, done))
        if inbox is fresh:
            self._portal.call(partial(self.start_soon, name="pinned"), self._serve_pinned, inbox)
        return wanted.clear

    def start_soon(self, fn: Callable[..., Awaitable[None]], *args: Any, name: str) -> None:
        """Start a task that sees none of the caller's context variables."""
        self.context.run(self._nursery.start_soon, fn, *args, name=name)

    def _start(self, job: Job, done: Done, work: Work) -> Cancel:
        running = _Running(self._portal, job, done)
        self._portal.call(self._launch, running, work)
        return running

    def _launch(self, running: _Running, work: Work) -> None:
        context = self.context if running.job.daemon else self._awaited
        start_soon: Any = self._nursery.start_soon
        try:
            context.run(start_soon, running.run, work, name=running.job.name)
        except RuntimeError:  # The nursery has closed.
            running.done(None)

    async def _on_thread(self, job: Job) -> Any:
        return await trio.to_thread.run_sync(job.run, limiter=self._limiter)

    @enable_ki_protection
    async def _serve_pinned(self, inbox: "SimpleQueue[Any]") -> None:
        def loop() -> None:
            awaited_by.set(self)
            while (entry := inbox.get()) is not None:
                wanted, last, done = entry
                # A copy, because the job may be cancelled at any moment.
                done(next((outcome.capture(job.run) for job in wanted.copy()), None))
                if last:
                    return
                del entry, wanted, done

        await join(partial(trio.to_thread.run_sync, loop, limiter=trio.CapacityLimiter(1)), inbox)
