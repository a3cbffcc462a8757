"""A stream out of an actor, with a limit."""

import math
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from types import CoroutineType
from typing import Generic, TypeVar

import trio

from swactor_core import Ctx, DeadLetterReason, lowlevel
from swactor_core.lowlevel import Ending, check_count, check_seconds, when_ending

from ._portal import Waiter
from ._runtime import current_runtime
from ._shield import shielded

M = TypeVar("M")
T = TypeVar("T")

_NOT_ASYNC = "an Outbox takes an async function, such as stream.send_all, not {!r}"


@shielded
class Outbox(Generic[T]):
    """A bounded queue that one task of this actor empties, in order, into `async_send`.

    If `async_send` raises, the actor fails. A graceful end waits for what is queued, unless
    `flush_timeout` seconds pass with nothing written, and then closes the outbox. Items that were
    accepted and never written become dead letters.
    """

    def __init__(
        self,
        ctx: Ctx[M],
        async_send: Callable[[T], Awaitable[object]],
        *,
        limit: int,
        flush_timeout: float = 5.0,
    ) -> None:
        if not isinstance(ctx, Ctx):
            raise TypeError(f"an Outbox belongs to an actor: pass its ctx first, not {ctx!r}")
        if not callable(async_send):
            raise TypeError(_NOT_ASYNC.format(async_send))
        check_count("limit", limit)
        check_seconds("flush_timeout", flush_timeout)
        self._runtime = current_runtime()
        self._owner = ctx.self_addr
        self._send = async_send
        self._limit = limit
        self._flush_timeout = flush_timeout
        self._lock = threading.Lock()  # The actor may be on another thread than the task.
        self._items: deque[T] = deque()  # The first may be half written.
        self._closed = False
        self._parked: Waiter[()] | None = None
        self._written = 0
        self._flushes: list[tuple[int, trio.Event]] = []
        self._writing = trio.CancelScope()
        ctx.spawn_task(self._write, daemon=True)
        # At the first so that all outboxes flush side by side, and at the second for the rest.
        for moment in (Ending.DRAIN, Ending.LAST):
            when_ending(ctx, moment, self._begin_flush)

    def __len__(self) -> int:
        """How many items are not yet written."""
        return len(self._items)

    def put(self, item: T) -> bool:
        """Queue `item`, or return `False` if `limit` items wait or the outbox is closed."""
        with self._lock:
            if self._closed or len(self._items) >= self._limit:
                return False
            self._items.append(item)
            parked, self._parked = self._parked, None
        if parked is not None:
            parked.wake()
        return True

    def _begin_flush(self, ctx: Ctx[M], _: Ending) -> None:
        if self._items:
            ctx.spawn_task(self._flush)

    async def _flush(self) -> None:
        if not self._items:
            return
        flushed = trio.Event()
        self._flushes.append((self._written + len(self._items), flushed))
        before = None
        while before != self._written:
            before = self._written
            with trio.move_on_after(self._flush_timeout):
                await flushed.wait()
                return
        self._writing.cancel()

    async def _write(self) -> None:
        items = self._items
        try:
            with self._writing:
                while True:
                    while items:
                        sending = self._send(items[0])
                        if type(sending) is not CoroutineType and not isawaitable(sending):
                            raise TypeError(_NOT_ASYNC.format(self._send))
                        await sending
                        items.popleft()
                        self._written += 1
                        if self._flushes:
                            self._end_flushes(self._written)
                    if (waiter := self._park()) is not None:
                        await waiter.wait(lambda: True)
        finally:
            self._close()

    def _park(self) -> Waiter[()] | None:
        with self._lock:
            self._parked = None if self._items else Waiter(self._runtime._portal)
            return self._parked

    def _close(self) -> None:
        with self._lock:
            self._closed = True
        self._end_flushes(math.inf)
        while self._items:
            reason = DeadLetterReason.UNSENT
            lowlevel.dead_letter(self._runtime, self._owner, self._items.popleft(), reason)

    def _end_flushes(self, written: float) -> None:
        while self._flushes and self._flushes[0][0] <= written:
            self._flushes.pop(0)[1].set()
