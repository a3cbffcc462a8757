"""The workload that durable actors and their rivals share."""

from collections.abc import Awaitable, Callable

import trio

from .common import Meter

COUNTERS = 1000
FAULTS = ("SIGKILL", "SIGSTOP", "join", "leave")
STRIDE = 7  # It shares no factor with the number of counters, so each gets its turn.


def total_of_answers(n: int, *_: int) -> int:
    """Each counter answers 2, 3, 4 and so on, since it is called once before the timing."""
    rounds, rest = divmod(n, COUNTERS)
    return COUNTERS * rounds * (rounds + 3) // 2 + rest * (rounds + 2)


async def call_counters(
    meter: Meter, n: int, callers: int, add: Callable[[int], Awaitable[int]]
) -> int:
    """Have `callers` tasks make `n` calls of `add(key)` between them. Return the answers' sum."""
    keys, calls, total = iter(range(COUNTERS)), iter(range(n)), 0

    async def caller() -> None:
        nonlocal total
        for call in calls:
            answer = await add(call * STRIDE % COUNTERS)
            total += answer

    async def warm_up() -> None:
        for key in keys:
            await add(key)

    # With as many callers as are timed, since SQLite's log is slower to sync while it still grows.
    async with trio.open_nursery() as nursery:
        for _ in range(callers):
            nursery.start_soon(warm_up)
    with meter.timed():
        async with trio.open_nursery() as nursery:
            for _ in range(callers):
                nursery.start_soon(caller)
    return total
