"""The contract between the core and whatever hosts it. The core never waits; an engine does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import outcome

from ._address import Cancel
from ._capability import Capability
from ._config import RuntimeConfig
from ._envelope import Envelope

Variables = tuple[tuple[ContextVar[Any], object], ...]


@dataclass(slots=True)
class Job:
    """A piece of work for an engine: `await job.run_async()` as a task, or `job.run()` to block."""

    fn: Callable[..., Any]
    args: tuple[Any, ...] = ()
    daemon: bool = False
    """Endless work, which `wait_idle` does not wait for."""
    pin: Hashable | None = None
    """Blocking jobs with equal pins run on one thread, in the order in which they were given."""
    last: bool = False
    """No more jobs will come with this pin, so its thread may end."""
    variables: Variables = ()
    """Context variables that `run` and `run_async` set for the function."""

    @property
    def name(self) -> str:
        """The function's name, for diagnostics."""
        return str(getattr(self.fn, "__qualname__", type(self.fn).__name__))

    def run(self) -> Any:
        """Make the blocking call."""
        # In a copy, since calls that are pinned to one thread share its context.
        result = copy_context().run(self._call) if self.variables else self.fn(*self.args)
        if inspect.iscoroutine(result):
            result.close()
            raise not_blocking(self)
        return result

    async def run_async(self) -> Any:
        """Run the task."""
        awaitable = self._call()
        if not inspect.isawaitable(awaitable):
            raise TypeError(f"{self.name} is not `async def`: use spawn_blocking, not spawn_task")
        return await awaitable

    def _call(self) -> Any:
        for variable, value in self.variables:
            variable.set(value)
        return self.fn(*self.args)


def not_blocking(job: Job) -> TypeError:
    """Build the error for async work that was given as a blocking call."""
    return TypeError(f"{job.name} is async: use spawn_task, not spawn_blocking")


Done = Callable[["outcome.Maybe[Any] | None"], object]
"""Takes a job's value or error once it has really ended, or `None` if it was cancelled."""

Deposit = Callable[[Envelope], object]
"""Puts an envelope in a worker's inbox. It never blocks, drops or raises, even after the end."""


class Worker(Protocol):
    """What an engine drives. Calls on one worker must never overlap.

    The loop is: wait for an envelope, `receive` it, `tick` until that returns `False`, and
    leave once `finished`. Between ticks, receive whatever else has arrived. Neither call raises.
    """

    @property
    def index(self) -> int:
        """Its place among the runtime's workers."""

    @property
    def config(self) -> RuntimeConfig:
        """The runtime's configuration."""

    @property
    def finished(self) -> bool:
        """Whether the runtime has closed, so that the loop should end."""

    @property
    def failure(self) -> BaseException | None:
        """The escalated failure or `BaseException` that is ending the runtime, for the host."""

    def receive(self, envelope: Envelope) -> None:
        """Sort an envelope's contents into mailboxes."""

    def tick(self, budget: int) -> bool:
        """Run at most `budget` handlers. Return whether more are ready."""

    def asks_pending(self) -> bool:
        """Whether the runtime has an unanswered ask.

        Without the GIL, an object is freed by the thread that made it, once that thread runs. So
        while this is true, threads must wake now and then, or a forgotten `Reply` goes unnoticed.
        """

    def next_up(self) -> str | None:
        """Name the actor that the next tick will begin with."""


@runtime_checkable
class Engine(Protocol):
    """Hosts worker loops and jobs. All but `host_worker` must work from any thread."""

    @property
    def capabilities(self) -> Capability:
        """Which of `TASKS`, `BLOCKING` and `IO` it offers."""

    def host_worker(self, worker: Worker) -> Deposit:
        """Make an unbounded FIFO inbox, start the worker's loop on it, and return its way in."""

    def spawn(self, job: Job, done: Done) -> Cancel:
        """Start a task. `done` runs exactly once, on any thread."""

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        """Start a blocking call. Cancelling skips one that has not begun; `done` runs once."""


@runtime_checkable
class Clock(Protocol):
    """Tells the time and sets timers, from any thread."""

    @property
    def capabilities(self) -> Capability:
        """Which of `TIME` and `TIMERS` it offers."""

    def now(self) -> float:
        """Seconds from some fixed moment. It never goes back."""

    def timer(self, delay: float, callback: Callable[[], object]) -> Cancel:
        """Call back once, after `delay` and never from this call. Ties fire in creation order."""
