"""The plain code that a Trio user would write in place of each of the runtime's services."""

import math
import threading
from functools import partial
from queue import SimpleQueue
from typing import Any

import trio
from trio.testing import wait_all_tasks_blocked

from ..common import DELAY, ROUNDS, Echo, Meter, Tally, cancel_most, children, unprinted_log
from ..common_trio import job, source
from .messaging import (
    Answer,
    Inbox,
    Sender,
    count,
    counting,
    mailbox,
    open_actors,
    produce,
    ring,
    start_echo,
    start_reporter,
)

LIMIT = 1024
"""The runtime's default `actor_max_messages`."""


async def tree(meter: Meter, n: int) -> int:
    async def node(index: int) -> None:
        _address, inbox = mailbox()
        started.add(0)
        try:
            if below := children(index, n):
                async with trio.open_nursery() as nursery:
                    for child in below:
                        nursery.start_soon(node, child)
                    await inbox.receive()
            else:
                await inbox.receive()
        finally:
            ended.add(index)

    started, ended = Tally(n, trio.Event()), Tally(n, trio.Event())
    with meter.timed():
        async with open_actors() as top:
            top.start_soon(node, 0)
            await started.done.wait()
    return ended.total


async def timers(meter: Meter, n: int, keep: int) -> int:
    async def timer(scope: trio.CancelScope, value: int) -> None:
        with scope:
            await trio.sleep(DELAY)
            tally.add(value)

    async def plain_timer(value: int) -> None:
        await trio.sleep(DELAY)
        tally.add(value)

    tally = Tally(len(range(0, n, keep)), trio.Event())
    with meter.timed():
        async with trio.open_nursery() as nursery:
            if keep == 1:
                for value in range(n):
                    nursery.start_soon(plain_timer, value)
            else:
                scopes = [trio.CancelScope() for _ in range(n)]
                for value, scope in enumerate(scopes):
                    nursery.start_soon(timer, scope, value)
                cancel_most(scopes, keep)
    return tally.total


async def tasks(meter: Meter, n: int, blocking: int) -> int:
    async def task(value: int) -> None:
        tally.add(await (trio.to_thread.run_sync(abs, value) if blocking else job(value)))

    tally = Tally(n, trio.Event())
    with meter.timed():
        async with trio.open_nursery() as nursery:
            for value in range(n):
                nursery.start_soon(task, value)
    return tally.total


async def watch(meter: Meter, n: int) -> int:
    async def watched(value: int, inbox: Inbox) -> None:
        try:
            await inbox.receive()
        finally:
            watcher.send_nowait(value)

    watcher, notices = mailbox()
    mailboxes = [mailbox() for _ in range(n)]
    async with trio.open_nursery() as nursery:
        for value, (_, inbox) in enumerate(mailboxes):
            nursery.start_soon(watched, value, inbox)
        await wait_all_tasks_blocked()
        with meter.timed():
            for sender, _ in mailboxes:
                sender.send_nowait(None)
            await wait_all_tasks_blocked()
            watcher.send_nowait(None)
            return await count(notices)


async def restart(meter: Meter, n: int) -> int:
    async def incarnation() -> None:
        tally.add(await inbox.receive())
        raise ValueError("a planned failure")

    tally = Tally(n, trio.Event())
    sender, inbox = mailbox()
    with unprinted_log() as logger, meter.timed():
        for value in range(n):
            sender.send_nowait(value)
        while tally.left:
            try:
                await incarnation()
            except ValueError:
                logger.exception("the actor failed")
    return tally.total


async def stash(meter: Meter, n: int) -> int:
    tally, held = Tally(n, trio.Event()), []
    sender, inbox = mailbox()
    with meter.timed():
        produce(sender.send_nowait, n)
        while (value := inbox.receive_nowait()) is not None:
            held.append(value)
        for value in held:
            tally.add(value)
    return tally.total


async def publish(meter: Meter, n: int) -> int:
    tally = Tally()
    async with open_actors() as nursery:
        group = [start_reporter(nursery, tally) for _ in range(n // ROUNDS)]
        await wait_all_tasks_blocked()
        with meter.timed():
            for value in range(ROUNDS):
                tally.expect(len(group), trio.Event())
                for member in group:
                    member.send_nowait(value)
                await tally.done.wait()
    return tally.total


async def ask_all(meter: Meter, n: int) -> int:
    async with open_actors() as nursery:
        echoes = [start_echo(nursery, drain=False) for _ in range(n)]
        await wait_all_tasks_blocked()
        with meter.timed(), trio.fail_after(60):
            answers = [Answer() for _ in echoes]
            for echo, answer in zip(echoes, answers, strict=True):
                echo.send_nowait(Echo(1, answer))
            for answer in answers:
                if not answer.given.is_set():
                    await answer.given.wait()
            return sum(answer.value for answer in answers)


async def _count_from(meter: Meter, limit: float, feed: Any) -> int:
    sender, inbox = mailbox(limit)
    async with trio.open_nursery() as nursery:
        with meter.timed():
            nursery.start_soon(feed, sender)
            return await count(inbox)


async def waiting_send(meter: Meter, n: int) -> int:
    async def feed(sender: Sender) -> None:
        for value in range(n):
            await sender.send(value)
        await sender.send(None)

    return await _count_from(meter, LIMIT, feed)


async def pumping(meter: Meter, n: int) -> int:
    async def feed(sender: Sender) -> None:
        async for value in source(n):
            try:
                sender.send_nowait(value)
            except trio.WouldBlock:
                await sender.send(value)
        await sender.send(None)

    return await _count_from(meter, LIMIT, feed)


async def from_thread(meter: Meter, n: int) -> int:
    async def feed(sender: Sender) -> None:
        # `from_thread.run_sync` would be far slower: it waits for each send.
        soon: Any = trio.lowlevel.current_trio_token().run_sync_soon
        await trio.to_thread.run_sync(produce, partial(soon, sender.send_nowait), n)

    return await _count_from(meter, math.inf, feed)


async def outbox(meter: Meter, n: int) -> int:
    tally = Tally(n, trio.Event())
    sender, items = mailbox(n)
    with meter.timed():
        for value in range(n):
            sender.send_nowait(value)
        while tally.left:
            tally.add(await job(items.receive_nowait()))
    return tally.total


async def ping_pong_across(meter: Meter, n: int, threaded: int) -> Any:
    def hop(place: int, inbox: SimpleQueue[int], other: SimpleQueue[int]) -> None:
        while (left := inbox.get()) > 0:
            other.put(left - 1)
        if not left:
            tally.add(place)
            other.put(-1)

    if not threaded:
        return await ring(meter, n, 2)
    tally = Tally(1, threading.Event())
    first, second = SimpleQueue[int](), SimpleQueue[int]()
    with meter.timed():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, hop, 1, first, second)
            nursery.start_soon(trio.to_thread.run_sync, hop, 2, second, first)
            first.put(n)
    return tally.total


async def counting_across(meter: Meter, n: int, threaded: int) -> int:
    def add_up() -> int:
        total = 0
        while (value := inbox.get()) is not None:
            total += value
        return total

    if not threaded:
        return await counting(meter, n)
    inbox = SimpleQueue[int | None]()
    async with trio.open_nursery() as nursery:
        with meter.timed():
            nursery.start_soon(trio.to_thread.run_sync, produce, inbox.put, n)
            return await trio.to_thread.run_sync(add_up)


def importing(meter: Meter, n: int) -> int:
    return meter.imports("trio")


async def lifetime(meter: Meter, n: int) -> int:
    tally = Tally()
    with meter.timed():
        for value in range(n):
            tally.expect(1, trio.Event())
            async with open_actors() as nursery:
                start_reporter(nursery, tally).send_nowait(value)
                await tally.done.wait()
    return tally.total
