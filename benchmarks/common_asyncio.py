"""The workload of durable counters, for the rivals that run on asyncio."""

import asyncio
from collections.abc import Awaitable, Callable

from .common import Meter
from .common_durable import COUNTERS, STRIDE


async def call_counters(
    meter: Meter, n: int, callers: int, add: Callable[[int], Awaitable[int]]
) -> int:
    async def caller() -> int:
        return sum([await add(call * STRIDE % COUNTERS) for call in calls])

    calls = iter(range(n))
    await asyncio.gather(*map(add, range(COUNTERS)))
    with meter.timed():
        return sum(await asyncio.gather(*(caller() for _ in range(callers))))
