"""xoscar, on uvloop. A message is a method call; within a process it has no mailbox to pass."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import xoscar

from .common import BURST, HOST, Add, Meter, Serving, Tally, batches, server

tally = Tally()


@asynccontextmanager
async def _pool() -> AsyncIterator[Any]:
    """Yield a function that creates an actor in this process."""

    async def create(kind: type, **options: object) -> Any:
        # Only the reference from `actor_ref` calls a local actor directly, ten times as fast.
        created = await xoscar.create_actor(kind, address=pool.external_address, **options)
        return await xoscar.actor_ref(created)

    async with await xoscar.create_actor_pool(f"{HOST}:0", n_process=0) as pool:
        yield create


class Hop(xoscar.Actor):
    def link(self, place: int, following: Any) -> None:
        self.place, self.following = place, following

    async def take(self, left: int) -> None:
        if left:
            await self.following.take.tell(left - 1)
        else:
            tally.add(self.place)


async def ring(meter: Meter, n: int, size: int) -> int:
    async with _pool() as create:
        hops = [await create(Hop) for _ in range(size)]
        for place, hop in enumerate(hops, 1):
            await hop.link(place, hops[place % size])
        tally.expect(1, asyncio.Event())
        with meter.timed():
            await hops[0].take.tell(n)
            await tally.done.wait()
    return tally.total


class Service(xoscar.Actor):
    total = 0

    def add(self, value: int) -> None:
        self.total += value

    @xoscar.extensible
    def add_message(self, msg: Add) -> None:
        self.total += msg.value

    def get(self) -> int:
        return self.total

    def echo(self, value: int) -> int:
        return value

    def length(self, data: bytes) -> int:
        return len(data)


async def counting(meter: Meter, n: int) -> Any:
    async with _pool() as create:
        counter = await create(Service)
        with meter.timed():
            for value in range(n):
                await counter.add(value)  # Faster than `tell`, which starts a task.
            return await counter.get()


async def ask(meter: Meter, n: int, tasks: int = 1) -> int:
    async def client(first: int) -> int:
        total = 0
        for value in range(first, n, tasks):
            total += await service.echo(value)
        return total

    async with _pool() as create:
        service = await create(Service)
        with meter.timed():
            return sum(await asyncio.gather(*map(client, range(tasks))))


# A call from an actor takes the same path as a call from a task.
ingress, actor_ask = counting, ask


class Reporter(xoscar.Actor):
    def take(self, value: int) -> None:
        tally.add(value)


async def spawn(meter: Meter, n: int, batch: int) -> int:
    async with _pool() as create:
        with meter.timed():
            tally.expect(n, asyncio.Event())
            for value in range(n):
                await (await create(Reporter)).take(value)
    return tally.total


async def serve(meter: Meter, tls: int) -> None:
    async with _pool() as create:
        service = await create(Service, uid="service")
        await asyncio.to_thread(Serving().until_dismissed, service.address.rpartition(":")[2])


async def remote_send(meter: Meter, n: int) -> Any:
    with server("xoscar") as (port, _):
        service = await xoscar.actor_ref(address=f"{HOST}:{port}", uid="service")
        add = service.add_message
        with meter.timed():
            for values in batches(n, BURST):
                await add.batch(*(add.delay(Add(value)) for value in values))
            return await service.get()


async def remote_ask(meter: Meter, n: int, size: int) -> int:
    data, total = b"x" * size, 0
    with server("xoscar") as (port, _):
        service = await xoscar.actor_ref(address=f"{HOST}:{port}", uid="service")
        with meter.timed():
            for _ in range(n):
                total += await service.length(data)
    return total
