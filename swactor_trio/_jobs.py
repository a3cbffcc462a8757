"""Actors' tasks and blocking calls, as Trio tasks and threads."""

import contextvars
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import TypeVarTuple

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Cancel, Done, Job

from ._pinned import PinnedThread
from ._portal import Portal

Ts = TypeVarTuple("Ts")
Work = Callable[[Job], Awaitable[object]]

_THREADS = 40

awaited_by: contextvars.ContextVar[object] = contextvars.ContextVar("awaited_by", default=None)
"""In a job that is not a daemon, the `Jobs` that runs it."""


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
        result: outcome.Maybe[object] | None = None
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
        self._pinned: dict[Hashable, PinnedThread] = {}

    def spawn(self, job: Job, done: Done) -> Cancel:
        return self._start(job, done, Job.run_async)

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        if job.pin is None:
            return self._start(job, done, self._on_thread)
        if (thread := self._pinned.get(job.pin)) is None:
            thread = self._pinned[job.pin] = PinnedThread(self._start_pinned)
        if job.last:
            del self._pinned[job.pin]
        return thread.submit(job, done)

    def start_soon(self, fn: Callable[[*Ts], Awaitable[None]], *args: *Ts, name: str) -> None:
        """Start a task that sees none of the caller's context variables."""
        self.context.run(lambda: self._nursery.start_soon(fn, *args, name=name))

    def _start_pinned(self, serve: Callable[[], Awaitable[None]]) -> None:
        self._portal.call(
            self._awaited.run, partial(self._nursery.start_soon, serve, name="pinned")
        )

    def _start(self, job: Job, done: Done, work: Work) -> Cancel:
        running = _Running(self._portal, job, done)
        self._portal.call(self._launch, running, work)
        return running

    def _launch(self, running: _Running, work: Work) -> None:
        context = self.context if running.job.daemon else self._awaited
        start_soon: Callable[..., None] = self._nursery.start_soon
        try:
            context.run(start_soon, running.run, work, name=running.job.name)
        except RuntimeError:  # The nursery has closed.
            running.done(None)

    async def _on_thread(self, job: Job) -> object:
        return await trio.to_thread.run_sync(job.run, limiter=self._limiter)
