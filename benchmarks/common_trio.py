"""What the two sides that run on Trio share."""

from collections.abc import AsyncIterator
from time import perf_counter

import trio

from .common import DELAY, Meter


async def job(value: int) -> int:
    """The least work that waits."""
    await trio.lowlevel.checkpoint()
    return value


async def source(n: int) -> AsyncIterator[int]:
    """Yield `n` numbers, with a checkpoint for each, as Trio's own iterators have."""
    for value in range(n):
        await trio.lowlevel.checkpoint()
        yield value


async def time_sleeps(meter: Meter, answers: trio.MemoryReceiveChannel[int], count: int) -> int:
    """Record how late sleeps end until `count` answers are in. Return their sum."""
    samples: list[float] = []
    while not samples or answers.statistics().current_buffer_used < count:
        due = perf_counter() + DELAY
        await trio.sleep(DELAY)
        samples.append(perf_counter() - due)
    meter.latencies(samples)
    return sum(answers.receive_nowait() for _ in range(count))
