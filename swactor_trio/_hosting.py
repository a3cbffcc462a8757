"""A runtime's life in Trio: opening it, and ending it however the block is left."""

import logging
import math
from bdb import BdbQuit
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core import RuntimeConfig, lowlevel

from ._clock import TrioClock
from ._engine import TrioEngine
from ._nursery import open_lasting_nursery
from ._portal import Portal
from ._runtime import TrioRuntime, current

logger = logging.getLogger("swactor")

_COMPLAIN_AFTER = (5, 60, 600)
_MOST_NAMED = 20

Builder = Callable[[trio.Nursery, RuntimeConfig | None, bool], TrioRuntime]


def _build(nursery: trio.Nursery, config: RuntimeConfig | None, threaded: bool) -> TrioRuntime:
    return TrioRuntime(config, TrioEngine(nursery, threaded=threaded), TrioClock(nursery))


builder: trio.lowlevel.RunVar[Builder] = trio.lowlevel.RunVar("builder", default=_build)
"""Makes each runtime of this run. A simulation puts its own here."""


def describe_busy(runtime: TrioRuntime, others: Sequence[str] = ()) -> str:
    """Say what keeps a runtime from ending, a line for each."""
    left = runtime.actors()
    busy = [info for info in left if info.waiting_for or info.queued]
    lines = [f"  {each}" for each in (*others, *busy[:_MOST_NAMED])]
    if len(busy) > _MOST_NAMED:
        lines.append(f"  and {len(busy) - _MOST_NAMED} more actors")
    return "\n".join(lines) or f"  a running handler, or the end of {len(left)} actors"


async def wait_aloud(wait: Callable[[], Awaitable[object]], describe: Callable[[], str]) -> None:
    """Wait for part of a shutdown. If that takes long, log what for, and call `wait` again."""
    start = trio.current_time()
    for seconds in _COMPLAIN_AFTER:
        with trio.move_on_at(start + seconds):
            await wait()
            return
        logger.warning("after %d s, shutdown is waiting for:\n%s", seconds, describe())
    await wait()


class _Host:
    """Starts a runtime in a nursery, and waits for its end."""

    def __init__(self, nursery: trio.Nursery, config: RuntimeConfig | None, threaded: bool) -> None:
        self.body = trio.CancelScope()
        self.others: Callable[[], Sequence[str]] = tuple
        """Names whatever outside the runtime its shutdown is waiting for."""
        self._closed = trio.Event()
        self.runtime = runtime = builder.get()(nursery, config, threaded)
        portal = Portal()
        lowlevel.when_runtime(runtime, "failed", partial(portal.call, self.body.cancel))
        lowlevel.when_runtime(runtime, "closed", partial(portal.call, self._closed.set))
        runtime.run()

    async def end_gracefully(self, grace: float) -> None:
        self.runtime.shutdown()
        with trio.move_on_after(grace) as limit:
            await self._wait()
        if limit.cancelled_caught and not self._closed.is_set():
            logger.warning("the grace of %s s is over; killing:\n%s", grace, self._busy())

    async def end_now(self) -> BaseException | None:
        """Kill what is left and wait for it, whatever happens. Return any Ctrl-C that came."""
        interrupt = None
        lowlevel.abort(self.runtime)
        while not self._closed.is_set():
            try:
                with trio.CancelScope(shield=True):
                    await self._wait()
            except KeyboardInterrupt as error:
                interrupt = error
                logger.warning("interrupted, but still waiting for:\n%s", self._busy())
        return interrupt

    async def _wait(self) -> None:
        await wait_aloud(self._closed.wait, self._busy)

    def _busy(self) -> str:
        return describe_busy(self.runtime, self.others())


@asynccontextmanager
@enable_ki_protection
async def hosted(
    config: RuntimeConfig | None, threaded: bool, grace: float
) -> AsyncIterator[_Host]:
    """What `open_runtime` does, for those who build on it."""
    lowlevel.check_seconds("grace", grace)
    # A lasting one, so that actors answer until a cancelled body has ended.
    async with open_lasting_nursery("swactor runtime") as nursery:
        outer = current.set(lambda: host.runtime)
        try:
            host = _Host(nursery, config, threaded)
            error: BaseException | None = None
            try:
                with host.body:
                    yield host
                    await host.end_gracefully(grace)
            except BaseException as raised:
                error = raised
        finally:
            current.reset(outer)
        interrupt = await host.end_now()
        error = _worst(interrupt or error, lowlevel.failure_of(host.runtime))
        if error is not None:
            raise error


def _worst(own: BaseException | None, runtimes: BaseException | None) -> BaseException | None:
    """The body's own error wins, unless it is a cancellation or the runtime's is a wish to quit."""
    if own is None or runtimes is None:
        return own or runtimes
    cancelled = BaseExceptionGroup("", [own]).split(trio.Cancelled)[1] is None
    if cancelled or not isinstance(runtimes, Exception) or isinstance(runtimes, BdbQuit):
        runtimes.__context__ = runtimes.__context__ or (None if cancelled else own)
        return runtimes
    return own


@asynccontextmanager
@enable_ki_protection
async def open_runtime(
    config: RuntimeConfig | None = None, *, threaded: bool = False, grace: float = math.inf
) -> AsyncIterator[TrioRuntime]:
    """Run actors for the length of an `async with` block. Nothing outlives it.

    Leaving the block drains every actor, waits for their work, and stops them, newest first;
    after `grace` seconds, what is left is killed. If the body raises or is cancelled, actors are
    killed once it has ended. A failure that escalates to the top cancels the body and comes out
    as `ActorFailedError`.

    With `threaded=True` each worker has its own thread, and handlers must not touch Trio objects.
    """
    async with hosted(config, threaded, grace) as host:
        yield host.runtime


async def host_runtime(
    config: RuntimeConfig | None = None,
    *,
    threaded: bool = False,
    grace: float = math.inf,
    task_status: trio.TaskStatus[TrioRuntime] = trio.TASK_STATUS_IGNORED,
) -> None:
    """`open_runtime` as a task: `runtime = await nursery.start(host_runtime)`.

    It returns after `runtime.shutdown()`, which `grace` counts from. Cancelled, it kills actors.
    """
    async with hosted(config, threaded, grace) as host:
        ending = trio.Event()
        lowlevel.when_runtime(host.runtime, "ending", partial(Portal().call, ending.set))
        task_status.started(host.runtime)
        await ending.wait()
