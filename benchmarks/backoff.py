"""Compare ways for worker threads to wait: `python -m benchmarks.backoff`."""

from statistics import median
from time import perf_counter

import trio

from swactor_core import BackoffPolicy, RuntimeConfig
from swactor_trio import open_runtime

from .on_swactor.messaging import start_ring

POLICIES = [BackoffPolicy(*each) for each in ((0, 0), (200, 0), (2000, 0), (0, 5))]
HOPS = 4000
REPEATS = 7


async def hops_per_second(backoff: BackoffPolicy) -> float:
    config = RuntimeConfig(num_workers=2, backoff=backoff)
    async with open_runtime(config, threaded=True) as runtime:
        out, answers = runtime.open_channel()
        first, start = start_ring(runtime, 2, out, 0, 1), perf_counter()
        runtime.send_to(first, HOPS)
        assert await answers.receive() == 1
        return HOPS / (perf_counter() - start)


if __name__ == "__main__":
    rounds = [[trio.run(hops_per_second, policy) for policy in POLICIES] for _ in range(REPEATS)]
    for policy, rates in zip(POLICIES, zip(*rounds, strict=True), strict=True):
        print(f"{policy}: {median(rates) / 1000:.0f} k/s")
