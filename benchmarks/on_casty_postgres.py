"""casty's durable actors on its PostgreSQL store, where each write waits for the store."""

from dataclasses import dataclass

import psycopg
from casty import ActorSystem, Askable, Context, actor
from casty.stores import SQL

from . import postgres
from .common import Meter
from .common_asyncio import call_counters
from .common_durable import COUNTERS


@dataclass(frozen=True)
class Add(Askable[int]):
    pass


@actor(initial=0, durable="write")
async def counter(ctx: Context[int, Add]) -> None:
    async for msg in ctx.inbox:
        await ctx.state.set(count := ctx.state.value + 1)
        msg.reply_to.tell(count)


async def postgres_counters(meter: Meter, n: int, callers: int) -> int:
    with postgres.any_server() as server, postgres.new_schema(server) as url:
        start, _, schema = url.rpartition("schema=")
        with psycopg.connect(server) as db:
            db.execute(f"CREATE SCHEMA {schema}".encode())
        where = f"{start}options=-csearch_path%3D{schema}"
        async with SQL(where) as store, ActorSystem(store=store) as system:
            counters = [system.ref(counter, str(key)) for key in range(COUNTERS)]
            return await call_counters(meter, n, callers, lambda key: counters[key].ask(Add()))
