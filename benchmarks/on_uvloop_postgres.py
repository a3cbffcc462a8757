"""One PostgreSQL statement for each call, through an asyncpg pool of 16 with no reset query."""

from typing import Any

import asyncpg

from . import postgres
from .common import Meter
from .common_asyncio import call_counters
from .common_durable import COUNTERS


async def _no_reset(_: Any) -> None:
    pass


async def postgres_counters(meter: Meter, n: int, callers: int) -> int:
    with postgres.any_server() as server, postgres.new_schema(server) as url:
        schema = url.rpartition("=")[2]
        async with asyncpg.create_pool(server, min_size=16, max_size=16, reset=_no_reset) as pool:
            await pool.execute(
                f"""CREATE SCHEMA {schema} CREATE TABLE counters (key text PRIMARY KEY, count int);
                INSERT INTO {schema}.counters SELECT generate_series(0, {COUNTERS - 1}), 0"""
            )
            add = f"UPDATE {schema}.counters SET count = count + 1 WHERE key = $1 RETURNING count"
            return await call_counters(meter, n, callers, lambda key: pool.fetchval(add, str(key)))
