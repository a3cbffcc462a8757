"""Sends, asks and spawns.

An actor that can have a backlog drains it with `receive_nowait`. One that cannot just receives,
which is faster there.
"""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import trio
from trio.testing import wait_all_tasks_blocked

from ..common import Echo, Meter, Tally, batches
from ..common_trio import time_sleeps

Sender = trio.MemorySendChannel[Any]
Inbox = trio.MemoryReceiveChannel[Any]


def mailbox(limit: float = math.inf) -> tuple[Sender, Inbox]:
    return trio.open_memory_channel(limit)


@asynccontextmanager
async def open_actors() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks end with the block."""
    async with trio.open_nursery() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


async def _hop(place: int, inbox: Inbox, following: Sender, out: Sender) -> None:
    while True:
        if left := await inbox.receive():
            following.send_nowait(left - 1)
        else:
            out.send_nowait(place)


def _start_ring(nursery: trio.Nursery, size: int, out: Sender) -> Sender:
    senders, inboxes = zip(*(mailbox() for _ in range(size)), strict=True)
    for place, inbox in enumerate(inboxes, 1):
        nursery.start_soon(_hop, place, inbox, senders[place % size], out)
    first: Sender = senders[0]
    return first


async def ring(meter: Meter, n: int, size: int) -> Any:
    out, answers = mailbox()
    async with open_actors() as nursery:
        first = _start_ring(nursery, size, out)
        await wait_all_tasks_blocked()
        with meter.timed():
            first.send_nowait(n)
            return await answers.receive()


async def timer_lateness(meter: Meter, n: int, pairs: int) -> int:
    out, answers = mailbox()
    async with open_actors() as nursery:
        for _ in range(pairs):
            _start_ring(nursery, 2, out).send_nowait(n // pairs)
        return await time_sleeps(meter, answers, pairs)


async def count(inbox: Inbox) -> int:
    """Add up messages until `None`."""
    total = 0
    while True:
        value = await inbox.receive()
        with suppress(trio.WouldBlock):
            while value is not None:
                total += value
                value = inbox.receive_nowait()
            return total


def produce(send: Callable[[int | None], object], n: int) -> None:
    for value in range(n):
        send(value)
    send(None)


async def counting(meter: Meter, n: int) -> int:
    counter, inbox = mailbox()
    with meter.timed():
        produce(counter.send_nowait, n)
        return await count(inbox)


class Answer:
    """Where one reply goes."""

    __slots__ = ("given", "value")
    value: int

    def __init__(self) -> None:
        self.given = trio.Event()


def start_echo(nursery: trio.Nursery, drain: bool) -> Sender:
    async def echo() -> None:
        while True:
            msg = await inbox.receive()
            try:
                while True:
                    msg.reply_to.value = msg.value
                    msg.reply_to.given.set()
                    if not drain:
                        break
                    msg = inbox.receive_nowait()
            except trio.WouldBlock:
                pass

    sender, inbox = mailbox()
    nursery.start_soon(echo)
    return sender


async def ask(meter: Meter, n: int, tasks: int = 1) -> int:
    async def client(first: int) -> None:
        total = 0
        for value in range(first, n, tasks):
            echo.send_nowait(Echo(value, answer := Answer()))
            await answer.given.wait()
            total += answer.value
        tally.add(total)

    tally = Tally(tasks, trio.Event())
    async with open_actors() as nursery:
        echo = start_echo(nursery, drain=tasks > 1)
        with meter.timed():
            for first in range(tasks):
                nursery.start_soon(client, first)
            await tally.done.wait()
    return tally.total


# Here an actor is a task like any other.
ingress, actor_ask = counting, ask


async def ask_latency(meter: Meter, n: int) -> int:
    total, samples = 0, []
    async with open_actors() as nursery:
        echo = start_echo(nursery, drain=False)
        for value in range(n):
            start = perf_counter()
            echo.send_nowait(Echo(value, answer := Answer()))
            await answer.given.wait()
            total += answer.value
            samples.append(perf_counter() - start)
    meter.latencies(samples)
    return total


async def checkpoint(meter: Meter, n: int) -> int:
    """The least that any `await ask` could cost."""
    total = 0
    with meter.timed():
        for value in range(n):
            await trio.lowlevel.checkpoint()
            total += value
    return total


def start_reporter(nursery: trio.Nursery, tally: Tally) -> Sender:
    sender, inbox = mailbox()
    nursery.start_soon(_report, inbox, tally)
    return sender


async def _report(inbox: Inbox, tally: Tally) -> None:
    while True:
        tally.add(await inbox.receive())


async def spawn(meter: Meter, n: int, batch: int) -> int:
    tally, actors = Tally(), []
    async with open_actors() as nursery:
        with meter.timed():
            for values in batches(n, batch):
                tally.expect(len(values), trio.Event())
                for value in values:
                    actors.append(actor := start_reporter(nursery, tally))
                    actor.send_nowait(value)
                await tally.done.wait()
    return tally.total


async def savina(meter: Meter, n: int, program: int) -> Any:
    from ..savina import PROGRAMS

    async def serve(handle: Any, inbox: Inbox) -> None:
        while True:
            handle(ctx, await inbox.receive())
            try:
                while True:
                    handle(ctx, inbox.receive_nowait())
            except trio.WouldBlock:
                pass

    def start(factory: Any, *args: object) -> Sender:
        sender, inbox = mailbox()
        nursery.start_soon(serve, factory(*args).handle, inbox)
        return sender

    ctx = SimpleNamespace(send=trio.MemorySendChannel.send_nowait)
    out, answers = mailbox()
    async with open_actors() as nursery:
        with meter.timed():
            for to, msg in PROGRAMS[program](n, start, out):
                to.send_nowait(msg)
            return await answers.receive()
