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


async def time_sleeps(meter: Meter, answers: trio.abc.ReceiveChannel[int], count: int) -> int:
    """Record how late sleeps end until `count` answers are in. Return their sum."""

    async def sleep_until_answered() -> None:
        while not samples or len(received) < count:
            due = perf_counter() + DELAY
            await trio.sleep(DELAY)
            samples.append(perf_counter() - due)

    samples: list[float] = []
    received: list[int] = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sleep_until_answered)
        while len(received) < count:
            received.append(await answers.receive())
    meter.latencies(samples)
    return sum(received)
