"""An asyncio task and queue per actor, on uvloop. `Queue.get` yields only when it is empty."""

import asyncio
from asyncio import Queue, create_task
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from .common import AT_ONCE, HOUR, Echo, Meter, Tally, batches, tenths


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
ingress, actor_ask, flow_asks, carried_ring = counting, ask, ask, ring


async def flow_requests(meter: Meter, n: int) -> int:
    async def serve() -> None:
        while True:
            msg = await requests.get()
            value = msg.value
            for _ in range(3):
                inbox.put_nowait(Echo(value, reply := future()))
                value = await reply
            msg.reply_to.set_result(value)

    requests: Queue[Echo] = Queue()
    inbox: Queue[Echo] = Queue()
    future, total = asyncio.get_running_loop().create_future, 0
    _tasks = create_task(_echo(inbox)), create_task(serve())
    with meter.timed():
        for value in range(n):
            requests.put_nowait(Echo(value, reply := future()))
            total += await reply
    return total


async def timed_ask(meter: Meter, n: int) -> int:
    inbox: Queue[Echo] = Queue()
    future, _task = asyncio.get_running_loop().create_future, create_task(_echo(inbox))
    total = 0
    with meter.timed():
        for value in range(n):
            inbox.put_nowait(Echo(value, reply := future()))
            async with asyncio.timeout(HOUR):
                total += await reply
    return total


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


async def skynet(meter: Meter, n: int, bare_leaves: int = 0) -> int:
    """With `bare_leaves`, a leaf is no actor but a task that nothing could send to."""

    def start(numbers: range, parent: Queue[int]) -> asyncio.Task[None]:
        inbox = parent if bare_leaves and len(numbers) == 1 else Queue()
        return create_task(node(numbers, inbox, parent))

    async def node(numbers: range, inbox: Queue[int], parent: Queue[int]) -> None:
        if len(numbers) == 1:
            parent.put_nowait(numbers[0])
            return
        tasks, total = [start(part, inbox) for part in tenths(numbers)], 0
        for _ in tasks:
            total += await inbox.get()
        parent.put_nowait(total)

    out: Queue[int] = Queue()
    with meter.timed():
        await start(range(n), out)
        return await out.get()


async def churn(meter: Meter, n: int) -> int:
    async def request(inbox: Queue[int]) -> None:
        answers.put_nowait(await inbox.get())

    def begin(value: int) -> None:
        inbox: Queue[int] = Queue()
        living[value] = create_task(request(inbox))
        inbox.put_nowait(value)

    answers: Queue[int] = Queue()
    living: dict[int, asyncio.Task[None]] = {}  # The loop holds its tasks only weakly.
    total = 0
    with meter.timed():
        for value in range(min(n, AT_ONCE)):
            begin(value)
        for following in range(AT_ONCE, n + AT_ONCE):
            total += (value := await answers.get())
            del living[value]
            if following < n:
                begin(following)
    return total


async def _session(value: int, inbox: Queue[None], started: Tally, ended: Tally) -> None:
    """Ends after an hour or when cancelled, and starts again if it fails."""
    while True:
        timer = asyncio.get_running_loop().call_later(HOUR, inbox.put_nowait, None)
        try:
            started.add(0)
            return await inbox.get()
        except Exception:
            continue
        finally:
            timer.cancel()
            ended.add(value)


async def _start_sessions(n: int, batch: int, ended: Tally) -> list[asyncio.Task[None]]:
    started, tasks = Tally(), []
    for values in batches(n, batch):
        started.expect(len(values), asyncio.Event())
        tasks += [create_task(_session(value, Queue(), started, ended)) for value in values]
        await started.done.wait()
    return tasks


async def _end_sessions(tasks: list[asyncio.Task[None]], ended: Tally) -> int:
    for task in tasks:
        task.cancel()
    await ended.done.wait()
    return ended.total


async def sessions(meter: Meter, n: int) -> int:
    ended = Tally(n, asyncio.Event())
    with meter.timed():
        return await _end_sessions(await _start_sessions(n, n, ended), ended)


async def idle_sessions(meter: Meter, n: int, batch: int) -> int:
    ended = Tally(n, asyncio.Event())
    with meter.timed():
        tasks = await _start_sessions(n, batch, ended)
    return await _end_sessions(tasks, ended)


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
