"""One SQLite statement for each call, on a connection that has a thread of its own."""

import queue
import sqlite3
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import outcome
import trio

from ..common import Meter
from ..common_durable import COUNTERS, call_counters

Calls = queue.SimpleQueue[tuple[int, trio.lowlevel.Task] | None]


def _serve(path: Path, calls: Calls, token: trio.lowlevel.TrioToken) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
            db.execute(f"PRAGMA {pragma}")
        db.execute("CREATE TABLE counters (key TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID")
        db.execute("BEGIN")
        db.executemany("INSERT INTO counters VALUES (?, 0)", [(str(k),) for k in range(COUNTERS)])
        db.execute("COMMIT")
        add = "UPDATE counters SET count = count + 1 WHERE key = ? RETURNING count"
        for key, task in iter(calls.get, None):
            ((count,),) = db.execute(add, (str(key),)).fetchall()
            token.run_sync_soon(trio.lowlevel.reschedule, task, outcome.Value(count))


async def durable_counters(meter: Meter, n: int, callers: int) -> int:
    calls = Calls()

    async def add(key: int) -> int:
        calls.put((key, trio.lowlevel.current_task()))
        count: int = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        return count

    with tempfile.TemporaryDirectory() as folder:
        args = Path(folder, "counters.db"), calls, trio.lowlevel.current_trio_token()
        thread = threading.Thread(target=_serve, args=args)
        thread.start()
        try:
            return await call_counters(meter, n, callers, add)
        finally:
            calls.put(None)
            await trio.to_thread.run_sync(thread.join)
