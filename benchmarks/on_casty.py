"""casty, on uvloop. State stays in local variables, which spares it a replicated write.

It serializes every message, even within a process, so a `Tally` is reached as a global.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from casty import ActorSystem, Askable, Client, Cluster, Context, Ref, System, actor

from .common import BURST, HOST, Add, Meter, Serving, Tally, batches, server

tally = Tally()


@dataclass(frozen=True)
class Echo(Askable[int]):
    value: int


@dataclass(frozen=True)
class Total(Askable[int]):
    pass


@dataclass(frozen=True)
class Length(Askable[int]):
    data: bytes


@actor(initial=0)
async def hop(ctx: Context[int, int]) -> None:
    place, size = map(int, ctx.key.split("/"))
    following = ctx.system.ref(hop, f"{place % size + 1}/{size}")
    async for left in ctx.inbox:
        if left:
            following.tell(left - 1)
        else:
            tally.add(place)


async def ring(meter: Meter, n: int, size: int) -> int:
    async with ActorSystem() as system:
        first = system.ref(hop, f"1/{size}")
        tally.expect(1, asyncio.Event())
        first.tell(size - 1)  # One lap activates them all.
        await tally.done.wait()
        tally.expect(1, asyncio.Event())
        with meter.timed():
            first.tell(n)
            await tally.done.wait()
    return tally.total - size


@actor(initial=0)
async def counter(ctx: Context[int, int | None]) -> None:
    total = 0
    async for value in ctx.inbox:
        if value is None:
            tally.add(total)
        else:
            total += value


@actor(initial=0)
async def producer(ctx: Context[int, int]) -> None:
    async for n in ctx.inbox:
        _produce(ctx.system, n)


def _produce(system: System, n: int) -> None:
    target = system.ref(counter, "counter")
    for value in range(n):
        target.tell(value)
    target.tell(None)


async def counting(meter: Meter, n: int, from_actor: bool = True) -> int:
    async with ActorSystem() as system:
        tally.expect(1, asyncio.Event())
        with meter.timed():
            if from_actor:
                system.ref(producer, "producer").tell(n)
            else:
                _produce(system, n)
            await tally.done.wait()
    return tally.total


async def ingress(meter: Meter, n: int) -> int:
    return await counting(meter, n, from_actor=False)


@actor(initial=0)
async def echo(ctx: Context[int, Echo]) -> None:
    async for msg in ctx.inbox:
        msg.reply_to.tell(msg.value)


async def _client(system: System, values: range) -> int:
    target, total = system.ref(echo, "echo"), 0
    for value in values:
        total += await target.ask(Echo(value))
    return total


async def ask(meter: Meter, n: int, tasks: int = 1) -> int:
    async with ActorSystem() as system:
        with meter.timed():
            clients = (_client(system, range(first, n, tasks)) for first in range(tasks))
            return sum(await asyncio.gather(*clients))


@actor(initial=0)
async def asker(ctx: Context[int, Echo]) -> None:
    async for msg in ctx.inbox:
        msg.reply_to.tell(await _client(ctx.system, range(msg.value)))


async def actor_ask(meter: Meter, n: int) -> int:
    async with ActorSystem() as system:
        with meter.timed():
            return await system.ref(asker, "asker").ask(Echo(n))


@actor(initial=0)
async def reporter(ctx: Context[int, int]) -> None:
    async for value in ctx.inbox:
        tally.add(value)


async def spawn(meter: Meter, n: int, batch: int) -> int:
    async with ActorSystem() as system:
        with meter.timed():
            for values in batches(n, batch):
                tally.expect(len(values), asyncio.Event())
                for value in values:
                    system.ref(reporter, str(value)).tell(value)
                await tally.done.wait()
    return tally.total


@actor(initial=0)
async def service(ctx: Context[int, Add | Length | Total]) -> None:
    total = 0
    async for msg in ctx.inbox:
        if isinstance(msg, Add):
            total += msg.value
        else:
            msg.reply_to.tell(len(msg.data) if isinstance(msg, Length) else total)


async def serve(meter: Meter, tls: int) -> None:
    async with ActorSystem(cluster=Cluster(bind=f"{HOST}:0")) as system:
        port = str(system.node.address).rpartition(":")[2]
        await asyncio.to_thread(Serving().until_dismissed, port)


@asynccontextmanager
async def _connected() -> AsyncIterator[Ref[Add | Length | Total]]:
    with server("casty") as (port, _):
        async with Client(seeds=(f"{HOST}:{port}",)) as client:
            target = client.ref(service, "service")
            await target.ask(Total())
            yield target


async def remote_send(meter: Meter, n: int) -> int:
    async with _connected() as target:
        with meter.timed():
            for values in batches(n, BURST):
                for value in values:
                    target.tell(Add(value))
                await asyncio.sleep(0)
            return await target.ask(Total())


async def remote_ask(meter: Meter, n: int, size: int) -> int:
    data, total = b"x" * size, 0
    async with _connected() as target:
        with meter.timed():
            for _ in range(n):
                total += await target.ask(Length(data))
    return total
