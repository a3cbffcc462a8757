"""Durable actors on a SQLite file in the temporary folder, which `TMPDIR` chooses."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import trio

from swactor_core import Reply
from swactor_trio.cluster import Durable, DurableCtx, join_cluster
from swactor_trio.net import open_node

from ..common import HOUR, Meter
from ..common_durable import COUNTERS, call_counters


@dataclass
class Add:
    reply_to: Reply[int]


@dataclass
class Counter(Durable[Add | int]):
    count: int = 0

    def handle(self, ctx: DurableCtx[Add | int], msg: Add | int) -> None:
        if isinstance(msg, Add):
            self.count += 1
            ctx.send(msg.reply_to, self.count)
        else:
            self.count = msg + 1
            ctx.set_timer("later", HOUR, msg)


async def durable_counters(meter: Meter, n: int, callers: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        async with open_node(messages=[Add]) as node:
            cluster = await join_cluster(node, Path(folder, "counters.db"), kinds=[Counter])
            counters = [cluster.address(Counter, str(key)) for key in range(COUNTERS)]
            return await call_counters(
                meter, n, callers, lambda key: node.runtime.ask(counters[key], Add)
            )


async def _fill(path: Path, n: int, max_active: int) -> None:
    """Give `n` keys a state and a timer each."""
    async with open_node(messages=[Add]) as node:
        cluster = await join_cluster(node, path, kinds=[Counter], max_active=max_active)
        for key in range(n):
            await node.runtime.send_when_ready(cluster.address(Counter, str(key)), key)


async def durable_keys(meter: Meter, n: int, max_active: int) -> int:
    """Its figure `peak` is the most memory that the process has had."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "keys.db")
        with meter.timed():
            await _fill(path, n, max_active)
        start = trio.current_time()
        async with open_node(messages=[Add]) as node:
            cluster = await join_cluster(node, path, kinds=[Counter])
            await node.runtime.ask(cluster.address(Counter, "0"), Add)
            await node.runtime.wait_idle()
            meter.figures["start-up"] = trio.current_time() - start
            total = 0
            async for key in cluster.keys(Counter):
                total += int(key)
    status = await trio.Path("/proc/self/status").read_text()
    meter.figures["peak"] = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return total
