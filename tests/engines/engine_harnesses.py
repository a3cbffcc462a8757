"""A conformance harness for each engine, and a way to run a check on it."""

import asyncio
import importlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import trio

from swactor_core.testing import StepEngine, VirtualClock
from swactor_trio import TrioClock, TrioEngine

EXAMPLES = Path(__file__).parents[2] / "examples" / "engines"
sys.path.append(str(EXAMPLES))
asyncio_engine = importlib.import_module("asyncio_engine")
thread_engine = importlib.import_module("thread_engine")

PATIENCE = 30


class AsyncioHarness:
    """Also serves any engine that runs on threads of its own."""

    def __init__(self, engine, clock, patience=PATIENCE):
        self.engine = engine
        self.clock = clock
        self.patience = patience

    def block(self, event):
        return event.wait(self.patience)

    async def in_threads(self, *calls):
        await asyncio.gather(*map(asyncio.to_thread, calls))

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def park(self):
        await asyncio.Event().wait()


class TrioHarness(AsyncioHarness):
    async def in_threads(self, *calls):
        async with trio.open_nursery() as nursery:
            for call in calls:
                nursery.start_soon(trio.to_thread.run_sync, call)

    async def sleep(self, seconds):
        await trio.sleep(seconds)

    async def park(self):
        await trio.sleep_forever()


class StepHarness(AsyncioHarness):
    """Plays the test's part: steps the engine, and runs each job once."""

    def __init__(self, blocking):
        super().__init__(StepEngine(), VirtualClock())
        self.blocking = blocking
        self.seen = set()
        self.engine.host_worker(FinishedWorker())  # It refuses to step with no worker at all.

    def step_until(self, futures):
        while True:
            self.engine.step()
            for job in self.engine.jobs:
                if job not in self.seen:
                    self.seen.add(job)
                    if job.blocking:
                        self.blocking.submit(job.run)
                    else:
                        with suppress(RuntimeError):  # Another thread has just cancelled it.
                            job.run()
            if not wait(futures, timeout=0.0001).not_done:
                return

    async def in_threads(self, *calls):
        with ThreadPoolExecutor(len(calls)) as pool:
            self.step_until([pool.submit(call) for call in calls])

    async def sleep(self, seconds):
        self.clock.advance(seconds)
        await self.in_threads(partial(time.sleep, seconds))

    async def park(self):
        await asyncio.sleep(0)  # Suspends it, and nothing resumes it.


class FinishedWorker:
    finished = True
    failure = None


def on_trio(check, threaded):
    async def main():
        async with trio.open_nursery() as nursery:
            engine = TrioEngine(nursery, threaded=threaded)
            ran = await check.run(TrioHarness(engine, TrioClock(nursery)))
            nursery.cancel_scope.cancel()
        return ran

    return trio.run(main)


def on_steps(check):
    with ThreadPoolExecutor(1) as blocking:
        return asyncio.run(check.run(StepHarness(blocking)))


def on_threads(check):
    with (
        closing(thread_engine.ThreadClock()) as clock,
        closing(thread_engine.ThreadEngine()) as engine,
    ):
        return asyncio.run(check.run(AsyncioHarness(engine, clock)))


def on_asyncio(check):
    async def main():
        engine = asyncio_engine.AsyncioEngine()
        ran = await check.run(AsyncioHarness(engine, asyncio_engine.AsyncioClock()))
        await engine.join()
        return ran

    return asyncio.run(main())
