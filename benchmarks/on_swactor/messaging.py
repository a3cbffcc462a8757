"""Sends, asks and spawns."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from time import perf_counter
from typing import Any

import trio
from outcome import Maybe

from swactor_core import Actor, Address, Ctx, RuntimeConfig
from swactor_trio import open_runtime

from ..common import HOUR, Echo, Meter, Tally, batches
from ..common_trio import time_sleeps


class Hop(Actor[int]):
    """Passes on a countdown, and reports its own place if that ends here."""

    def __init__(self, place: int, following: Any, out: Address[int]) -> None:
        self.place, self.following, self.out = place, following, out

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        if msg:
            ctx.send(self.following, msg - 1)
        else:
            ctx.send(self.out, self.place)


def start_ring(runtime: Any, size: int, out: Address[int], *workers: int) -> Any:
    """Spawn a ring over the given workers, and return its first address."""
    first = Hop(1, None, out)
    address = following = runtime.spawn(lambda: first, worker=workers[0])
    for place in range(size, 1, -1):
        worker = workers[(place - 1) % len(workers)]
        following = runtime.spawn(Hop, place, following, out, worker=worker)
    first.following = following
    return address


async def ring(meter: Meter, n: int, size: int, traced: int = 0, traced_before: int = 0) -> Any:
    async with open_runtime() as runtime:
        out, answers = runtime.open_channel()
        first = start_ring(runtime, size, out, 0)
        await runtime.wait_idle()
        if traced_before:
            with runtime.trace():
                runtime.send_to(first, size)
                await answers.receive()
        with runtime.trace() if traced else nullcontext(), meter.timed():
            runtime.send_to(first, n)
            return await answers.receive()


async def parallel(meter: Meter, n: int, pairs: int, threads: int) -> int:
    async with open_runtime(RuntimeConfig(num_workers=threads), threaded=True) as runtime:
        out, answers = runtime.open_channel()
        firsts = [start_ring(runtime, 2, out, pair % threads) for pair in range(pairs)]
        await runtime.wait_idle()
        with meter.timed():
            for first in firsts:
                runtime.send_to(first, n // pairs)
            return sum([await answers.receive() for _ in firsts])


async def timer_lateness(meter: Meter, n: int, pairs: int) -> int:
    async with open_runtime() as runtime:
        out, answers = runtime.open_channel()
        for _ in range(pairs):
            runtime.send_to(start_ring(runtime, 2, out, 0), n // pairs)
        return await time_sleeps(meter, answers, pairs)


class Counter(Actor[int | None]):
    """Adds up messages until `None`."""

    def __init__(self, out: Address[int]) -> None:
        self.out, self.total = out, 0

    def handle(self, ctx: Ctx[int | None], msg: int | None) -> None:
        if msg is None:
            ctx.send(self.out, self.total)
        else:
            self.total += msg


class Producer(Actor[int]):
    def __init__(self, counter: Address[int | None]) -> None:
        self.counter = counter

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        counter = self.counter
        for value in range(msg):
            ctx.send(counter, value)
        ctx.send(counter, None)


async def counting(meter: Meter, n: int, workers: int = 1, threaded: int = 0) -> Any:
    async with open_runtime(RuntimeConfig(num_workers=workers), threaded=bool(threaded)) as runtime:
        out, answers = runtime.open_channel()
        producer = runtime.spawn(
            Producer, runtime.spawn(Counter, out, worker=workers - 1), worker=0
        )
        with meter.timed():
            runtime.send_to(producer, n)
            return await answers.receive()


def send_numbers(runtime: Any, to: Address[int | None], n: int) -> None:
    for value in range(n):
        runtime.send_to(to, value)
    runtime.send_to(to, None)


async def count_from(meter: Meter, feed: Callable[..., Awaitable[object]]) -> Any:
    """Time `feed(runtime, counter)`, up to the counter's answer."""
    async with open_runtime() as runtime:
        out, answers = runtime.open_channel()
        with meter.timed():
            await feed(runtime, runtime.spawn(Counter, out))
            return await answers.receive()


async def ingress(meter: Meter, n: int) -> Any:
    async def feed(runtime: Any, counter: Address[int | None]) -> None:
        send_numbers(runtime, counter, n)

    return await count_from(meter, feed)


class Echoer(Actor[Echo]):
    def handle(self, ctx: Ctx[Echo], msg: Echo) -> None:
        ctx.send(msg.reply_to, msg.value)


async def ask(meter: Meter, n: int, tasks: int = 1) -> int:
    async def client(first: int) -> None:
        total = 0
        for value in range(first, n, tasks):
            total += await runtime.ask(echo, Echo, value)
        tally.add(total)

    tally = Tally(tasks, trio.Event())
    async with open_runtime() as runtime, trio.open_nursery() as nursery:
        echo = runtime.spawn(Echoer)
        with meter.timed():
            for first in range(tasks):
                nursery.start_soon(client, first)
            await tally.done.wait()
    return tally.total


async def ask_latency(meter: Meter, n: int) -> int:
    total, samples = 0, []
    async with open_runtime() as runtime:
        echo = runtime.spawn(Echoer)
        for value in range(n):
            start = perf_counter()
            total += await runtime.ask(echo, Echo, value)
            samples.append(perf_counter() - start)
    meter.latencies(samples)
    return total


class Asker(Actor[int]):
    """Asks for each number below the one it is sent, one at a time."""

    def __init__(self, echo: Address[Echo], out: Address[int], timeout: float | None) -> None:
        self.echo, self.out, self.timeout, self.total = echo, out, timeout, 0

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        self.left = msg - 1
        ctx.ask(self.echo, Echo, self.left, then=self.answered, timeout=self.timeout)

    def answered(self, ctx: Ctx[int], result: Maybe[int]) -> None:
        self.total += result.unwrap()
        if self.left:
            self.left -= 1
            ctx.ask(self.echo, Echo, self.left, then=self.answered, timeout=self.timeout)
        else:
            ctx.send(self.out, self.total)


async def actor_ask(meter: Meter, n: int, timeout: float | None = None) -> Any:
    async with open_runtime() as runtime:
        out, answers = runtime.open_channel()
        asker = runtime.spawn(Asker, runtime.spawn(Echoer), out, timeout)
        with meter.timed():
            runtime.send_to(asker, n)
            return await answers.receive()


async def timed_ask(meter: Meter, n: int) -> Any:
    return await actor_ask(meter, n, HOUR)


class Reporter(Actor[int]):
    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        self.tally.add(msg)


async def spawn(meter: Meter, n: int, batch: int) -> int:
    tally, actors = Tally(), []
    async with open_runtime() as runtime:
        with meter.timed():
            for values in batches(n, batch):
                tally.expect(len(values), trio.Event())
                for value in values:
                    actors.append(actor := runtime.spawn(Reporter, tally))
                    runtime.send_to(actor, value)
                await tally.done.wait()
    return tally.total


async def savina(meter: Meter, n: int, program: int) -> Any:
    from ..savina import PROGRAMS

    async with open_runtime() as runtime:
        out, answers = runtime.open_channel()
        with meter.timed():
            for to, msg in PROGRAMS[program](n, runtime.spawn, out):
                runtime.send_to(to, msg)
            return await answers.receive()
