"""Actors in other processes. The messaging rows use TCP, as the rivals do."""

import multiprocessing
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import trio

from swactor_core import Actor, Ctx, Reply
from swactor_trio.net import Node, open_node

from ..common import BURST, HOST, Add, Meter, Serving, Tally, batches, crunch, server


@dataclass(frozen=True)
class Length:
    data: bytes
    reply_to: Reply[int]


@dataclass(frozen=True)
class Total:
    reply_to: Reply[int]


@dataclass(frozen=True)
class Crunch:
    seed: int
    reply_to: Reply[int]


Request = Add | Length | Total | Crunch


class Service(Actor[Request]):
    total = 0

    def handle(self, ctx: Ctx[Request], msg: Request) -> None:
        if isinstance(msg, Add):
            self.total += msg.value
        elif isinstance(msg, Length):
            ctx.send(msg.reply_to, len(msg.data))
        else:
            ctx.send(msg.reply_to, self.total if isinstance(msg, Total) else crunch(msg.seed))


# The server inherits it.
_SECRET = os.environ.setdefault("SWACTOR_BENCHMARK_SECRET", secrets.token_hex(32)).encode()


def _open_node() -> Any:
    return open_node(messages=[Add, Length, Total, Crunch], secret=_SECRET)


async def export_service(node: Node) -> None:
    node.export("service", node.runtime.spawn(Service))


async def serve(meter: Meter, tls: int) -> None:
    serving = Serving(tls)
    async with _open_node() as node:
        await export_service(node)
        port = await node.listen(host=HOST, port=0, ssl_context=serving.context)
        await trio.to_thread.run_sync(serving.until_dismissed, port)


@asynccontextmanager
async def _connected(tls: int) -> AsyncIterator[tuple[Any, Any]]:
    with server("swactor", tls) as (port, context):
        async with _open_node() as node:
            peer = await node.connect(HOST, port, ssl_context=context)
            service = await peer.lookup("service")
            await node.runtime.ask(service, Total)
            yield node.runtime, service


async def remote_send(meter: Meter, n: int, tls: int = 0) -> Any:
    async with _connected(tls) as (runtime, service):
        with meter.timed():
            for values in batches(n, BURST):
                for value in values:
                    runtime.send_to(service, Add(value))
                await trio.lowlevel.checkpoint()
            return await runtime.ask(service, Total)


async def remote_ask(meter: Meter, n: int, size: int, tls: int = 0) -> int:
    data, total = b"x" * size, 0
    async with _connected(tls) as (runtime, service):
        with meter.timed():
            for _ in range(n):
                total += await runtime.ask(service, Length, data)
    return total


class Measurer(Actor[tuple[Any, Reply[int]]]):
    def handle(self, ctx: Ctx[tuple[Any, Reply[int]]], msg: tuple[Any, Reply[int]]) -> None:
        ctx.send(msg[1], len(msg[0]))


async def allow_measurer(node: Node) -> None:
    node.allow(Measurer)


def _array(size: int) -> Any:
    import numpy  # Here, so that the other rows need no NumPy.

    return numpy.ones(size, numpy.uint8)


async def array(meter: Meter, n: int, size: int) -> int:
    """Ask a worker process for the length of an array."""
    data = _array(size)
    async with open_node() as node:
        measurer = await (await node.start_process(allow_measurer)).spawn(Measurer)
        ask = partial(node.runtime.ask, measurer, lambda sent, reply: (sent, reply))
        await ask(_array(1))
        with meter.timed():
            return sum([await ask(data) for _ in range(n)])


def _measure_arrays(pipe: Any) -> None:
    while (data := pipe.recv()) is not None:
        pipe.send(len(data))


async def array_over_pipe(meter: Meter, n: int, size: int) -> int:
    """The same over `multiprocessing.Pipe`."""

    def ask(data: Any) -> int:
        ours.send(data)
        return int(ours.recv())

    data, (ours, theirs) = _array(size), multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_measure_arrays, args=(theirs,))
    process.start()
    try:
        ask(_array(1))
        with meter.timed():
            return sum(ask(data) for _ in range(n))
    finally:
        ours.send(None)
        process.join()


async def pool(meter: Meter, n: int, processes: int) -> int:
    async def keep_busy(service: Any) -> None:
        for seed in seeds:
            tally.add(await node.runtime.ask(service, Crunch, seed))

    tally, seeds = Tally(n, trio.Event()), iter(range(n))
    async with _open_node() as node:
        services = []
        for _ in range(processes):
            child = await node.start_process(export_service)
            services.append(await child.lookup("service"))
        with meter.timed():
            async with trio.open_nursery() as nursery:
                # Two jobs in flight for each, so that none waits out a round trip.
                for service in services * 2:
                    nursery.start_soon(keep_busy, service)
    return tally.total
