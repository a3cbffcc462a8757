"""An engine and a clock on asyncio. In Pyodide, that is the JavaScript event loop.

Run it: python examples/engines/asyncio_engine.py
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any

import outcome
from blocking_calls import BlockingCalls

from swactor_core import Actor, Ctx, Runtime, RuntimeConfig, lowlevel
from swactor_core.lowlevel import Cancel, Capability, Deposit, Done, Envelope, Job, Worker


def soon(loop: asyncio.AbstractEventLoop, fn: Callable[..., object], *args: Any) -> None:
    """Call `fn` on the loop, in order, from any thread or finalizer."""
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(fn, *args)


class AsyncioEngine:
    """A task for each worker. Make it on the running loop."""

    capabilities = Capability.TASKS | Capability.IO
    if sys.platform != "emscripten":  # WebAssembly has no threads.
        capabilities |= Capability.BLOCKING

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._workers: list[asyncio.Task[None]] = []
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        self._blocking = BlockingCalls()

    def host_worker(self, worker: Worker) -> Deposit:
        inbox: asyncio.Queue[Envelope] = asyncio.Queue()

        async def serve() -> None:
            more = False
            while not worker.finished:
                if not more:
                    worker.receive(await inbox.get())
                while not inbox.empty():
                    worker.receive(inbox.get_nowait())
                more = worker.tick(worker.config.mailbox_waterlevel)
                await asyncio.sleep(0)

        self._workers.append(self._loop.create_task(serve()))
        return partial(soon, self._loop, inbox.put_nowait)

    def spawn(self, job: Job, done: Done) -> Cancel:
        key = object()

        def start() -> None:
            self._tasks[key] = task = self._loop.create_task(outcome.acapture(job.run_async))
            task.add_done_callback(ended)  # A `finally` would miss a task cancelled before it ran.

        def ended(task: "asyncio.Task[outcome.Maybe[Any]]") -> None:
            del self._tasks[key]
            result = None if task.cancelled() else task.result()
            error = result.error if isinstance(result, outcome.Error) else None
            done(None if isinstance(error, asyncio.CancelledError) else result)

        def cancel() -> None:
            if (task := self._tasks.get(key)) and not task.cancelling():
                task.cancel()

        soon(self._loop, start)
        return partial(soon, self._loop, cancel)

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        return self._blocking.spawn(job, done)

    async def join(self) -> None:
        """Wait until the runtime has ended. Cancelling this leaves the workers running."""
        await asyncio.shield(asyncio.gather(*self._workers))
        self._blocking.close()


class AsyncioClock:
    """The loop's time. Its own timers keep no order among ties, so it gets only the earliest."""

    capabilities = Capability.TIME | Capability.TIMERS

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._timers = lowlevel.TimerHeap()
        self._alarm: asyncio.Handle | None = None

    def now(self) -> float:
        return self._loop.time()

    def timer(self, delay: float, callback: Callable[[], object]) -> Cancel:
        cancel = self._timers.add(self.now() + delay, callback)
        soon(self._loop, self._fire)
        return cancel

    def close(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()

    def _fire(self) -> None:
        self.close()
        now = self.now()
        while callback := self._timers.pop_due(now):
            callback()
        if self._timers:
            delay = min(self._timers.next_deadline() - now, 3600)
            self._alarm = self._loop.call_later(delay, self._fire)


@asynccontextmanager
async def open_asyncio_runtime(config: RuntimeConfig | None = None) -> AsyncIterator[Runtime]:
    """Run actors for the length of an `async with` block, then end them gracefully."""
    with closing(AsyncioClock()) as clock:
        engine = AsyncioEngine()
        runtime = Runtime(config, engine, clock)
        runtime.run()
        try:
            yield runtime
            runtime.shutdown()
            await engine.join()
        finally:
            lowlevel.abort(runtime)  # Only an error or a cancellation leaves anything to kill.
            await engine.join()
    if failure := lowlevel.failure_of(runtime):
        raise failure


class Napper(Actor[str]):
    def handle(self, ctx: Ctx[str], msg: str) -> None:
        ctx.spawn_task(asyncio.sleep, 0.01, then=lambda ctx, _: print(msg, "woke"), pause=True)


async def main() -> None:
    async with open_asyncio_runtime(RuntimeConfig(requires=Capability.TASKS)) as runtime:
        napper = runtime.spawn(Napper)
        runtime.send_to(napper, "first")
        runtime.send_to(napper, "second")


if __name__ == "__main__":
    asyncio.run(main())
