"""The runtime's services, one by one."""

from collections.abc import Callable
from functools import partial
from time import perf_counter, sleep
from typing import Any

import trio
from outcome import Maybe

from swactor_core import Actor, Address, Ctx, Restart, RuntimeConfig
from swactor_trio import Outbox, open_runtime, pump

from ..common import DELAY, ROUNDS, Echo, Meter, Tally, cancel_most, children, unprinted_log
from ..common_trio import job, source
from .messaging import Echoer, Reporter, count_from, counting, send_numbers, start_ring


class Starter(Reporter):
    """A reporter that first does something with its context."""

    def __init__(self, tally: Tally, begin: Callable[[Ctx[int]], object]) -> None:
        self.tally, self.begin = tally, begin

    def on_start(self, ctx: Ctx[int]) -> None:
        self.begin(ctx)


async def _from_start(meter: Meter, tally: Tally, begin: Callable[[Ctx[int]], object]) -> int:
    async with open_runtime() as runtime:
        with meter.timed():
            runtime.spawn(Starter, tally, begin)
            await tally.done.wait()
    return tally.total


class Node(Actor[None]):
    def __init__(self, index: int, n: int, started: Tally, ended: Tally) -> None:
        self.index, self.n, self.started, self.ended = index, n, started, ended

    def on_start(self, ctx: Ctx[None]) -> None:
        self.started.add(0)
        for child in children(self.index, self.n):
            ctx.spawn(Node, child, self.n, self.started, self.ended)

    def handle(self, ctx: Ctx[None], msg: None) -> None:
        ctx.stop()

    def on_stop(self, ctx: Ctx[None], error: Exception | None) -> None:
        self.ended.add(self.index)


async def tree(meter: Meter, n: int) -> int:
    started, ended = Tally(n, trio.Event()), Tally(n, trio.Event())
    async with open_runtime() as runtime:
        with meter.timed():
            root = runtime.spawn(Node, 0, n, started, ended)
            await started.done.wait()
            runtime.send_to(root, None)
            await runtime.wait_stopped(root)
        return ended.total


async def timers(meter: Meter, n: int, keep: int) -> int:
    def begin(ctx: Ctx[int]) -> None:
        if keep == 1:
            for value in range(n):
                ctx.send_after(DELAY, value)
        else:
            cancel_most([ctx.send_after(DELAY, value) for value in range(n)], keep)

    return await _from_start(meter, Tally(len(range(0, n, keep)), trio.Event()), begin)


async def tasks(meter: Meter, n: int, blocking: int) -> int:
    def then(ctx: Ctx[int], result: Maybe[int]) -> None:
        tally.add(result.unwrap())

    def begin(ctx: Ctx[int]) -> None:
        for value in range(n):
            if blocking:
                ctx.spawn_blocking(abs, value, then=then)
            else:
                ctx.spawn_task(job, value, then=then)

    tally = Tally(n, trio.Event())
    return await _from_start(meter, tally, begin)


class Sleeper(Actor[Echo]):
    """Answers after a blocking call."""

    def handle(self, ctx: Ctx[Echo], msg: Echo) -> None:
        ctx.spawn_blocking(sleep, DELAY, then=lambda ctx, _: ctx.send(msg.reply_to, msg.value))


class Spinner(Actor[trio.Event]):
    """Keeps sending an event to itself until that is set."""

    def handle(self, ctx: Ctx[trio.Event], msg: trio.Event) -> None:
        if not msg.is_set():
            ctx.send(ctx.self_addr, msg)


async def blocking_latency(meter: Meter, n: int, busy: int) -> int:
    total, samples = 0, []
    async with open_runtime() as runtime:
        sleeper, finished = runtime.spawn(Sleeper), trio.Event()
        if busy:
            runtime.send_to(runtime.spawn(Spinner), finished)
        for value in range(n):
            due = perf_counter() + DELAY
            total += await runtime.ask(sleeper, Echo, value)
            samples.append(perf_counter() - due)
        finished.set()
    meter.latencies(samples)
    return total


async def watch(meter: Meter, n: int) -> int:
    def then(ctx: Ctx[int], stopped: Any) -> None:
        tally.add(values[stopped.address])

    def begin(ctx: Ctx[int]) -> None:
        for address in values:
            ctx.watch(address, then=then)
            ctx.stop(address)

    tally = Tally(n, trio.Event())
    async with open_runtime() as runtime:
        values = {runtime.spawn(Reporter, tally): value for value in range(n)}
        await runtime.wait_idle()
        with meter.timed():
            runtime.spawn(Starter, tally, begin)
            await tally.done.wait()
    return tally.total


class Failing(Reporter):
    """Counts only in a new incarnation, so the answer shows that it was restarted."""

    fresh = True

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        self.tally.add(msg if self.fresh else 0)
        self.fresh = False
        raise ValueError("a planned failure")


async def restart(meter: Meter, n: int) -> int:
    tally = Tally(n, trio.Event())
    async with open_runtime() as runtime:
        actor = runtime.spawn(Failing, tally, supervise=Restart(max_restarts=n))
        with unprinted_log(), meter.timed():
            for value in range(n):
                runtime.send_to(actor, value)
            await runtime.wait_idle()
    return tally.total


class Stasher(Actor[int | None]):
    """Stashes everything until `None`."""

    def __init__(self, tally: Tally) -> None:
        self.tally, self.ready = tally, False

    def handle(self, ctx: Ctx[int | None], msg: int | None) -> None:
        if msg is None:
            self.ready = True
            ctx.unstash()
        elif self.ready:
            self.tally.add(msg)
        else:
            ctx.stash(msg)


async def stash(meter: Meter, n: int) -> int:
    tally = Tally(n, trio.Event())
    async with open_runtime() as runtime:
        with meter.timed():
            send_numbers(runtime, runtime.spawn(Stasher, tally), n)
            await tally.done.wait()
    return tally.total


async def publish(meter: Meter, n: int) -> int:
    tally, members = Tally(), n // ROUNDS
    async with open_runtime() as runtime:
        for _ in range(members):
            runtime.spawn(Starter, tally, lambda ctx: ctx.join_group("all"))
        await runtime.wait_idle()
        with meter.timed():
            for value in range(ROUNDS):
                tally.expect(members, trio.Event())
                runtime.publish("all", value)
                await tally.done.wait()
    return tally.total


async def ask_all(meter: Meter, n: int) -> int:
    async with open_runtime() as runtime:
        echoes = [runtime.spawn(Echoer) for _ in range(n)]
        await runtime.wait_idle()
        with meter.timed():
            results: dict[Any, Maybe[int]] = await runtime.ask_all(echoes, Echo, 1, timeout=60)
            return sum(result.unwrap() for result in results.values())


async def waiting_send(meter: Meter, n: int) -> Any:
    async def feed(runtime: Any, counter: Address[int | None]) -> None:
        for value in range(n):
            await runtime.send_when_ready(counter, value)
        await runtime.send_when_ready(counter, None)

    return await count_from(meter, feed)


async def from_thread(meter: Meter, n: int) -> Any:
    return await count_from(meter, partial(trio.to_thread.run_sync, partial(send_numbers, n=n)))


async def pumping(meter: Meter, n: int) -> int:
    def begin(ctx: Ctx[int]) -> None:
        pump(ctx, source(n), int, then=lambda ctx, result: result.unwrap())

    return await _from_start(meter, Tally(n, trio.Event()), begin)


async def outbox(meter: Meter, n: int) -> int:
    async def write(value: int) -> None:
        tally.add(await job(value))

    def begin(ctx: Ctx[int]) -> None:
        box = Outbox(ctx, write, limit=n)
        for value in range(n):
            box.put(value)

    tally = Tally(n, trio.Event())
    return await _from_start(meter, tally, begin)


async def ping_pong_across(meter: Meter, n: int, threaded: int) -> Any:
    async with open_runtime(RuntimeConfig(num_workers=2), threaded=bool(threaded)) as runtime:
        out, answers = runtime.open_channel()
        first = start_ring(runtime, 2, out, 0, 1)
        with meter.timed():
            runtime.send_to(first, n)
            return await answers.receive()


async def counting_across(meter: Meter, n: int, threaded: int) -> Any:
    return await counting(meter, n, 2, threaded)


def importing(meter: Meter, n: int) -> int:
    return meter.imports("swactor_trio")


async def lifetime(meter: Meter, n: int) -> int:
    tally = Tally(n, trio.Event())
    with meter.timed():
        for value in range(n):
            async with open_runtime() as runtime:
                runtime.send_to(runtime.spawn(Reporter, tally), value)
    return tally.total
