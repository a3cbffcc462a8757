"""A race that ordinary runs miss, found by a sweep, replayed from its seed, and fixed.

A cache loads a price from the database when it has none, and forgets it when the price changes.
If the change comes between the load's read and its return, the cache forgets nothing, and then
keeps the old price for good.

Run it with `python examples/race.py`.
"""

import argparse
from dataclasses import dataclass

import outcome
import trio

from swactor_core import Actor, Ctx, Flow, Reply
from swactor_trio import open_runtime
from swactor_trio.testing import SimulationError, simulate, sweep

Database = dict[str, int]


@dataclass(frozen=True)
class Get:
    item: str
    reply_to: Reply[int]


@dataclass(frozen=True)
class Changed:
    item: str


Message = Get | Changed


class Cache(Actor[Message]):
    pause = False  # So that a load holds up nobody else.

    def __init__(self, database: Database) -> None:
        self.database = database
        self.prices: dict[str, int] = {}

    def handle(self, ctx: Ctx[Message], msg: Message) -> None:
        match msg:
            case Get(item, reply_to) if item in self.prices:
                ctx.send(reply_to, self.prices[item])
            case Get(item, reply_to):
                ctx.run(self.load, item, then=reply_to, pause=self.pause)
            case Changed(item):
                self.prices.pop(item, None)

    def load(self, ctx: Ctx[Message], item: str) -> Flow[int]:
        self.prices[item] = yield from ctx.spawn_blocking(self.select, item)
        return self.prices[item]

    def select(self, item: str) -> int:
        return self.database[item]


class FixedCache(Cache):
    """Holds its messages during a load, so that a `Changed` comes after it."""

    pause = True


async def shop(kind: type[Cache]) -> None:
    database = {"tea": 3}
    async with open_runtime() as runtime:
        cache = runtime.spawn(kind, database)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: runtime.ask(cache, Get, "tea"))  # A customer looks.
            await trio.sleep(0.03)
            database["tea"] = 4  # A little later, the price goes up.
            runtime.send_to(cache, Changed("tea"))
        price = await runtime.ask(cache, Get, "tea")
        assert price == 4, f"tea still costs {price}"


async def racy() -> None:
    await shop(Cache)


async def fixed() -> None:
    await shop(FixedCache)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    runs = [outcome.capture(trio.run, racy) for _ in range(20)]
    print(f"Ordinary runs that failed: {sum(isinstance(run, outcome.Error) for run in runs)} of 20")

    try:
        sweep(racy, seeds=200)
    except SimulationError as found:
        print(f"\nThe sweep: {found}")
        try:
            simulate(racy, seed=found.seed)
        except AssertionError as again:
            print(f"\nThe replay: {again}")

    sweep(fixed, seeds=200)
    print("\nWith the fix, all 200 seeds pass.")


if __name__ == "__main__":
    main()
