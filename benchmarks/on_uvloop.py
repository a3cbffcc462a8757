"""An asyncio task and queue per actor, on uvloop. `Queue.get` yields only when it is empty."""

import asyncio
from asyncio import Queue, create_task
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from .common import Echo, Meter, Tally, batches


async def ring(meter: Meter, n: int, size: int) -> int:
    async def hop(place: int, inbox: Queue[int], following: Queue[int]) -> None:
        while True:
            if left := await inbox.get():
                following.put_nowait(left - 1)
            else:
                out.put_nowait(place)

    out: Queue[int] = Queue()
    inboxes: list[Queue[int]] = [Queue() for _ in range(size)]
    _tasks = [create_task(hop(i + 1, inboxes[i], inboxes[(i + 1) % size])) for i in range(size)]
    await asyncio.sleep(0)
    with meter.timed():
        inboxes[0].put_nowait(n)
        return await out.get()


async def counting(meter: Meter, n: int) -> int:
    async def count() -> int:
        total = 0
        while (value := await inbox.get()) is not None:
            total += value
        return total

    inbox: Queue[int | None] = Queue()
    counter = create_task(count())
    with meter.timed():
        for value in range(n):
            inbox.put_nowait(value)
        inbox.put_nowait(None)
        return await counter


async def _echo(inbox: Queue[Echo]) -> None:
    while True:
        msg = await inbox.get()
        msg.reply_to.set_result(msg.value)


async def ask(meter: Meter, n: int, tasks: int = 1) -> int:
    async def client(first: int) -> int:
        total = 0
        for value in range(first, n, tasks):
            inbox.put_nowait(Echo(value, reply := future()))
            total += await reply
        return total

    inbox: Queue[Echo] = Queue()
    future, _task = asyncio.get_running_loop().create_future, create_task(_echo(inbox))
    with meter.timed():
        return sum(await asyncio.gather(*map(client, range(tasks))))


# Here an actor is a task like any other.
ingress, actor_ask = counting, ask


async def ask_latency(meter: Meter, n: int) -> int:
    inbox: Queue[Echo] = Queue()
    future, _task = asyncio.get_running_loop().create_future, create_task(_echo(inbox))
    total, samples = 0, []
    for value in range(n):
        start = perf_counter()
        inbox.put_nowait(Echo(value, reply := future()))
        total += await reply
        samples.append(perf_counter() - start)
    meter.latencies(samples)
    return total


async def spawn(meter: Meter, n: int, batch: int) -> int:
    async def report(inbox: Queue[int]) -> None:
        while True:
            tally.add(await inbox.get())

    tally, actors = Tally(), []
    with meter.timed():
        for values in batches(n, batch):
            tally.expect(len(values), asyncio.Event())
            for value in values:
                inbox: Queue[int] = Queue()
                actors.append(create_task(report(inbox)))
                inbox.put_nowait(value)
            await tally.done.wait()
    return tally.total


async def savina(meter: Meter, n: int, program: int) -> int:
    from .savina import PROGRAMS

    async def serve(handle: Any, inbox: Queue[object]) -> None:
        while True:
            handle(ctx, await inbox.get())

    def start(factory: Any, *args: object) -> Queue[object]:
        inbox: Queue[object] = Queue()
        tasks.append(create_task(serve(factory(*args).handle, inbox)))
        return inbox

    ctx = SimpleNamespace(send=Queue.put_nowait)
    tasks: list[asyncio.Task[None]] = []
    out: Queue[int] = Queue()
    with meter.timed():
        for to, msg in PROGRAMS[program](n, start, out):
            to.put_nowait(msg)
        return await out.get()
