"""Gather concurrent requests into batches for a CPU-bound function in worker processes.

Each request asks how many primes there are up to some number. One sieve answers a whole batch.
This program supplies its own callers; kill one of the worker processes that it names, or raise
--callers past --limit, and watch the counts.
"""

import argparse
import random
import signal
import sys
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import compress
from math import isqrt

import trio

from swactor_core import Actor, Address, Ctx, Escalate, Flow, Handle, Reply, Stopped
from swactor_trio.net import Node, UnreachableError, open_node

LARGEST = 20_000_000


def count_primes(limits: list[int]) -> list[int]:
    """The blocking function: one answer for each item of a batch."""
    top = max(*limits, 2)
    sieve = bytearray([0, 0]) + bytearray([1]) * (top - 1)
    for n in range(2, isqrt(top) + 1):
        if sieve[n]:
            sieve[n * n :: n] = bytes(len(range(n * n, top + 1, n)))
    primes = list(compress(range(top + 1), sieve))
    return [bisect_right(primes, limit) for limit in limits]


@dataclass(frozen=True)
class Batch:
    items: list[int]
    reply_to: Reply[list[int]]


class Cruncher(Actor[Batch]):
    """Runs in a worker process. If the function raises, it ends, and the process is replaced."""

    def handle(self, ctx: Ctx[Batch], msg: Batch) -> None:
        ctx.spawn_blocking(
            count_primes, msg.items, then=lambda ctx, got: ctx.send(msg.reply_to, got.unwrap())
        )


async def setup_process(node: Node) -> None:
    node.export("cruncher", node.runtime.spawn(Cruncher))


class OverloadedError(Exception):
    """Too many requests are waiting. Try again later."""


@dataclass(frozen=True)
class Request:
    item: int
    reply_to: Reply[int]


@dataclass(frozen=True)
class Hired:
    worker: Address[Batch]


@dataclass(frozen=True)
class TimeIsUp:
    pass


Message = Request | Hired | TimeIsUp


class Batcher(Actor[Message]):
    """Gives a free worker `size` requests, or fewer once the oldest has waited `wait` seconds."""

    def __init__(self, size: int, wait: float, limit: int) -> None:
        self.size, self.wait, self.limit = size, wait, limit
        self.queue: deque[Request] = deque()
        self.free: list[Address[Batch]] = []
        self.timer: Handle | None = None
        self.overdue = self.draining = False

    def handle(self, ctx: Ctx[Message], msg: Message) -> None:
        match msg:
            case Request(item, reply_to) if type(item) is not int or not 0 <= item <= LARGEST:
                ctx.fail(reply_to, ValueError(f"{item!r} is not an int from 0 to {LARGEST:,}"))
            case Request(_, reply_to) if len(self.queue) >= self.limit:
                ctx.fail(reply_to, OverloadedError(f"{self.limit} requests are waiting"))
            case Request():
                self.queue.append(msg)
                self.timer = self.timer or ctx.send_after(self.wait, TimeIsUp())
            case Hired(worker):
                self.free.append(worker)
                ctx.watch(worker, then=self.lost)
            case TimeIsUp():
                self.overdue = True
        self.dispatch(ctx)

    def on_drain(self, ctx: Ctx[Message]) -> None:
        self.draining = True
        self.dispatch(ctx)

    def dispatch(self, ctx: Ctx[Message]) -> None:
        enough = 1 if self.overdue or self.draining else min(self.size, self.limit)
        while self.free and len(self.queue) >= enough:
            batch: list[Request] = []
            while self.queue and len(batch) < self.size:
                if not (request := self.queue.popleft()).reply_to.abandoned:
                    batch.append(request)
            if batch:
                ctx.run(self.crunch, self.free.pop(), batch, pause=False)
        if self.timer and not self.queue:
            self.timer.cancel()
            self.timer, self.overdue = None, False

    def crunch(self, ctx: Ctx[Message], worker: Address[Batch], batch: list[Request]) -> Flow[None]:
        try:
            answers = yield from ctx.ask(worker, Batch, [request.item for request in batch])
        except Exception as error:  # The worker has ended, and will be replaced.
            for request in batch:
                ctx.fail(request.reply_to, UnreachableError(f"its batch was lost: {error}"))
            return
        for request, answer in zip(batch, answers, strict=True):
            ctx.send(request.reply_to, answer)  # Harmless if this caller has given up.
        self.free.append(worker)
        self.dispatch(ctx)

    def lost(self, ctx: Ctx[Message], stopped: Stopped) -> None:
        self.free = [worker for worker in self.free if worker != stopped.address]


async def keep_process(
    node: Node, batcher: Address[Message], task_status: trio.TaskStatus[None]
) -> None:
    """Keep one worker process alive. Only a failure of the first start is raised."""
    started = False
    while True:
        try:
            child = await node.start_process(setup_process)
            worker = await child.lookup("cruncher")
            node.runtime.send_to(batcher, Hired(worker))
            print(f"{child.name} is ready", flush=True)
            if not started:
                started = True
                task_status.started()
            await node.runtime.wait_stopped(worker)
            await child.aclose()  # The actor may have failed in a process that lives on.
        except UnreachableError as error:
            if not started:
                raise
            print(error, file=sys.stderr)
            await trio.sleep(0.1)


@asynccontextmanager
async def open_batcher(
    *, processes: int, size: int, wait: float, limit: int
) -> AsyncIterator[Callable[[int], Awaitable[int]]]:
    """Give a function for one request. Leaving the block answers those that were accepted."""
    async with open_node(messages=[Batch]) as node, trio.open_nursery() as keepers:
        runtime = node.runtime
        batcher = runtime.spawn(Batcher, size, wait, limit, supervise=Escalate())
        async with trio.open_nursery() as starting:
            for _ in range(processes):
                starting.start_soon(keepers.start, keep_process, node, batcher)
        yield lambda item: runtime.ask(batcher, Request, item)
        runtime.stop(batcher)
        await runtime.wait_stopped(batcher)
        keepers.cancel_scope.cancel()


async def run(options: argparse.Namespace) -> None:
    counts = Counter(answered=0, refused=0, lost=0)
    ending = trio.Event()

    async def caller(submit: Callable[[int], Awaitable[int]]) -> None:
        while not ending.is_set():
            try:
                await submit(random.randrange(1_000_000))
                counts["answered"] += 1
            except OverloadedError:
                counts["refused"] += 1
                await trio.sleep(0.1)
            except UnreachableError:
                counts["lost"] += 1

    def report() -> None:
        print(", ".join(f"{count} {what}" for what, count in counts.items()), flush=True)

    async def reporter() -> None:
        while True:
            with trio.move_on_after(1):
                return await ending.wait()
            report()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with (
            open_batcher(
                processes=options.processes,
                size=options.size,
                wait=options.wait,
                limit=options.limit,
            ) as submit,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(reporter)
            for _ in range(options.callers):
                nursery.start_soon(caller, submit)
            with trio.move_on_after(options.seconds):
                await anext(signals)
            ending.set()
    report()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--processes", type=int, default=2, help="worker processes")
    parser.add_argument("--size", type=int, default=32, help="requests in a full batch")
    parser.add_argument("--wait", type=float, default=0.01, help="seconds to wait for a full batch")
    parser.add_argument("--limit", type=int, default=256, help="waiting requests before refusals")
    parser.add_argument("--callers", type=int, default=200, help="concurrent callers")
    parser.add_argument("--seconds", type=float, default=10, help="how long to run, or inf")
    options = parser.parse_args()
    for name, value in vars(options).items():
        if not value > 0:
            parser.error(f"--{name} must be more than zero")
    trio.run(run, options)


if __name__ == "__main__":
    main()
