"""The `Store` on SQLite, and the disk and clock that it takes from the machine."""

import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

import outcome
import trio
import trio.testing

from .._errors import StoreError
from .._placement import Key
from . import files
from .interface import Batch, DueTimers, Failed, Found, Receipt, Wanted
from .sqlite import Database

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

Runner = tuple[Callable[[Callable[[], Any]], Awaitable[Any]], Callable[[], object]]


class Disk:
    """Files and time. A simulation puts a subclass in `DISK`."""

    def __init__(self) -> None:
        self.time: Callable[[], float] = time.time

    def open(self, path: str) -> files.Opened:
        return files.open_memory() if path == files.MEMORY else files.open_file(path)

    async def run(self, path: str, fn: Callable[[], T]) -> T:
        """Make a call that uses the store at `path`. Once begun, it is not cancelled."""
        await trio.lowlevel.checkpoint()
        return fn()

    def runner(self, path: str) -> Runner:
        """Return what makes one store's calls, and what ends that."""
        return partial(self.run, path), lambda: None


class _RealDisk(Disk):
    """Gives each file a thread of its own.

    `to_thread` would wait for the user's threads, and add a fifth to the time of a commit. And
    without the GIL, a connection that several threads have used stays open past its `close`.
    """

    def runner(self, path: str) -> Runner:
        if path == files.MEMORY:
            return super().runner(path)
        token = trio.lowlevel.current_trio_token()
        calls: SimpleQueue[tuple[Callable[[], object], trio.lowlevel.Task] | None] = SimpleQueue()

        def serve() -> None:
            while (call := calls.get()) is not None:
                token.run_sync_soon(trio.lowlevel.reschedule, call[1], outcome.capture(call[0]))
                del call  # It may hold a large batch.

        @trio.lowlevel.enable_ki_protection
        async def run(fn: Callable[[], object]) -> object:
            await trio.lowlevel.checkpoint_if_cancelled()
            calls.put((fn, trio.lowlevel.current_task()))
            return await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)

        trio.lowlevel.start_thread_soon(serve, lambda _: None)
        return run, partial(calls.put, None)


class _MockedDisk(Disk):
    """Follows a `MockClock`, which would jump ahead while a thread was at work."""

    def __init__(self, clock: trio.abc.Clock) -> None:
        super().__init__()
        start = time.time() - clock.current_time()
        self.time = lambda: start + clock.current_time()


DISK: trio.lowlevel.RunVar[Disk | None] = trio.lowlevel.RunVar("disk", default=None)


def _disk() -> Disk:
    if (disk := DISK.get()) is None:
        clock = trio.lowlevel.current_clock()
        disk = _MockedDisk(clock) if isinstance(clock, trio.testing.MockClock) else _RealDisk()
        DISK.set(disk)
    return disk


class SqliteStore:
    """Makes the calls of a `Database` one at a time. `Store` documents them."""

    def __init__(
        self, disk: Disk, path: str, runner: Runner, database: Database, close: Callable[[], object]
    ) -> None:
        self._disk, self._path, self._database, self._close = disk, path, database, close
        self._run, self._end = runner
        self._turn = trio.StrictFIFOLock()

    @classmethod
    async def open(cls, path: str, node: str, kinds: Sequence[str]) -> "SqliteStore":
        disk = _disk()
        run, end = runner = disk.runner(path)

        def join() -> SqliteStore:
            db, close = disk.open(path)
            try:
                with files.explained(path):
                    return cls(disk, path, runner, Database(db, disk.time, node, kinds), close)
            except StoreError:
                close()
                raise

        try:
            store: SqliteStore = await run(join)
        except BaseException:
            end()
            raise
        return store

    def time(self) -> float:
        return self._disk.time()

    async def commit(self, batch: Batch) -> Receipt:
        if batch.is_empty():  # The lock on the file proves what the fence would.
            return Receipt(self._database.last_id, ())
        return await self._call(self._database.commit, batch)

    async def read(self, wanted: Sequence[Wanted]) -> list[Found]:
        return await self._call(self._database.read, wanted)

    async def keys_with_sends(self, kind: str, after: str | None) -> list[str]:
        return await self._call(self._database.keys_with_sends, kind, after)

    async def due_timers(self, kind: str, after: tuple[float, int] | None) -> DueTimers:
        return await self._call(self._database.due_timers, kind, after)

    async def keys(self, kind: str, after: str | None) -> list[str]:
        return await self._call(self._database.keys, kind, after)

    async def kinds(self) -> list[str]:
        return await self._call(self._database.kinds)

    async def dead_letters(self, after: int | None, limit: int) -> list[Failed]:
        return await self._call(self._database.dead_letters, after, limit)

    async def retry(self, id: int) -> Key | None:
        return await self._call(self._database.retry, id)

    async def discard(self, id: int) -> bool:
        return await self._call(self._database.discard, id)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            with suppress(StoreError):  # The next node deletes the row anyway.
                await self._call(self._database.leave)
            with suppress(StoreError):
                await self._call(self._close)
            # Any call that is still to come finds the connection closed, and needs no thread.
            self._run = partial(self._disk.run, self._path)
            self._end()

    async def _call(self, fn: Callable[[*Ts], T], *args: *Ts) -> T:
        try:
            self._turn.acquire_nowait()
        except trio.WouldBlock:
            await self._turn.acquire()
        try:
            result: T = await self._run(lambda: fn(*args))
            return result
        except sqlite3.Error as error:
            raise files.error_for(self._path, error) from error
        finally:
            self._turn.release()
