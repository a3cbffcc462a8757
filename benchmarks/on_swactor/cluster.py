"""Durable actors on PostgreSQL: one node's speed, the pauses of a failover, and an idle cluster."""

import itertools
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from time import perf_counter

import trio

from swactor_trio.cluster import Cluster, join_cluster
from swactor_trio.net import Node, open_node

from .. import postgres
from ..common import ROOT, Meter, measure_command
from ..common_durable import COUNTERS, FAULTS, call_counters
from .durable import Add, Counter

_SECRET = "the benchmarks' secret"
_STORE = "SWACTOR_BENCHMARK_STORE"
_CALLERS = 20


@asynccontextmanager
async def _joined(url: str, *kinds: type[Counter]) -> AsyncIterator[tuple[Node, Cluster]]:
    async with open_node(messages=[Add], secret=_SECRET) as node:
        yield node, await join_cluster(node, url, kinds=kinds)


async def postgres_counters(meter: Meter, n: int, callers: int) -> int:
    """Its figure `server` is the time that PostgreSQL spent on each call."""
    with postgres.any_server() as server, postgres.new_schema(server) as url:
        async with _joined(url, Counter) as (node, cluster):
            before, _ = postgres.work_done(server)
            counters = [cluster.address(Counter, str(key)) for key in range(COUNTERS)]
            total = await call_counters(
                meter, n, callers, lambda key: node.runtime.ask(counters[key], Add)
            )
        await trio.sleep(0.1)  # A session reports as it ends.
        meter.figures["server"] = (postgres.work_done(server)[0] - before) / (n + COUNTERS)
    return total


async def postgres_node(meter: Meter, n: int) -> int:
    """One process of `postgres_failover`, which leaves when its input ends."""
    async with _joined(os.environ[_STORE], Counter):
        print(flush=True)
        await trio.lowlevel.wait_readable(sys.stdin)
    return n


async def postgres_failover(meter: Meter, n: int, fault: int) -> int:
    """Its figure `pause` is the longest call of a client, while one of `n` nodes has a fault.

    It answers with the number of calls whose answer was wrong.
    """
    pauses, wrong, calling = [0.0], 0, True

    async def start() -> trio.Process:
        command, pipe = (
            measure_command(sys.executable, "swactor", "postgres_node", 0),
            subprocess.PIPE,
        )
        process = await trio.lowlevel.open_process(
            command, stdin=pipe, stdout=pipe, cwd=ROOT, env=os.environ | {_STORE: url}
        )
        assert process.stdio
        stack.push_async_callback(process.stdio.aclose)
        stack.push_async_callback(process.wait)
        stack.callback(process.kill)
        if not await process.stdio.receive_some():
            raise RuntimeError("a node ended before it had joined")
        return process

    async def caller(first: int) -> None:
        nonlocal wrong
        for count in itertools.count(1):
            for key in range(first, first + 10):
                began = perf_counter()
                answer = await node.runtime.ask(cluster.address(Counter, str(key)), Add)
                pauses.append(perf_counter() - began)
                wrong += answer != count
                await trio.sleep(0.005)
            if not calling:
                return

    with postgres.any_server() as server, postgres.new_schema(server) as url:
        async with AsyncExitStack() as stack:
            victim, *_ = [await start() for _ in range(n)]
            async with _joined(url) as (node, cluster), trio.open_nursery() as nursery:
                for number in range(_CALLERS):
                    nursery.start_soon(caller, 10 * number)
                await trio.sleep(1)
                pauses.clear()
                if FAULTS[fault] == "join":
                    await start()
                elif FAULTS[fault] == "leave" and victim.stdin:
                    await victim.stdin.aclose()
                else:
                    victim.send_signal(signal.Signals[FAULTS[fault]])
                await cluster.members.wait_value(lambda members: len(members) != n + 1)
                await trio.sleep(0.5)
                calling = False
    meter.figures["pause"] = max(pauses)
    return wrong


async def postgres_idle(meter: Meter, n: int, seconds: int) -> int:
    """Its figures are PostgreSQL's time, and its transactions, in each second of `n` idle nodes."""
    with postgres.any_server() as server, postgres.new_schema(server) as url:
        async with AsyncExitStack() as stack:
            for _ in range(n):
                _, cluster = await stack.enter_async_context(_joined(url, Counter))
            await trio.sleep(1.5 * seconds)  # The server takes up to ten seconds to report.
            before = postgres.work_done(server)
            await trio.sleep(seconds)
            after = postgres.work_done(server)
            for figure, start, end in zip(("server", "calls"), before, after, strict=True):
                meter.figures[figure] = (end - start) / seconds
            return len(cluster.members.value)
