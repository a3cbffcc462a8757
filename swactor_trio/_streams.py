"""Streams into and out of an actor, both with backpressure."""

import math
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from functools import partial
from typing import Any, Generic, TypeVar

import outcome
import trio

from swactor_core import Ctx, DeadLetterReason, Handle, lowlevel
from swactor_core.lowlevel import Ending, check_count, check_seconds, route_of, when_ending

from ._portal import Waiter
from ._runtime import current_runtime

M = TypeVar("M")
T = TypeVar("T")

_ITEMS_PER_CHECKPOINT = 256


class _Pump(Handle):
    """A pump's task, and the hooks that cut it short."""

    def __init__(self) -> None:
        self.parts: list[Handle] = []

    def cancel(self) -> None:
        for part in self.parts:
            part.cancel()


def pump(
    ctx: Ctx[M],
    source: AsyncIterable[T],
    wrap: Callable[[T], M],
    *,
    then: Callable[[Ctx[M], "outcome.Maybe[None]"], object],
    daemon: bool = False,
) -> Handle:
    """Send this actor `wrap(item)` for each item of `source`, reading on only while it has room.

    `then` runs behind the last message, when the source has ended or raised. If the actor is
    stopped first, the pump is cancelled and `then` does not run. Shutdown waits for a pump, unless
    it is a `daemon`, which is cancelled when the actor drains. An async generator is closed.
    """
    if not isinstance(source, AsyncIterable):
        raise TypeError(f"pump needs an async iterable, not {type(source).__name__}")
    lowlevel.check_plain("`then`", then)
    runtime = current_runtime()
    route, deliver = route_of(ctx.self_addr), ctx.deliver_to(ctx.self_addr)
    handle = _Pump()

    async def pumping() -> None:
        count = 0
        try:
            async for item in source:
                runtime._slicer.hand(deliver, wrap(item))
                count += 1
                if not route.has_room():
                    while not handle.parts:  # With threads, this task can outrun `pump`.
                        await trio.lowlevel.checkpoint()
                    await runtime._wait_for(partial(lowlevel.when_room_for, handle.parts[0]))
                elif count % _ITEMS_PER_CHECKPOINT == 0:
                    await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint_if_cancelled()
        finally:
            if isinstance(source, AsyncGenerator):
                await source.aclose()

    def ended(ctx: Ctx[M], result: "outcome.Maybe[None]") -> None:
        handle.cancel()
        handle.parts = [lowlevel.after_mail(ctx, lambda ctx, _: then(ctx, result))]

    handle.parts.append(ctx.spawn_task(pumping, then=ended, daemon=daemon))
    for moment in (Ending.STOP, Ending.DRAIN) if daemon else (Ending.STOP,):
        handle.parts.append(when_ending(ctx, moment, lambda *_: handle.cancel()))
    return handle


class Outbox(Generic[T]):
    """A bounded queue that one task of this actor empties, in order, into `async_send`.

    If `async_send` raises, the actor fails. A graceful end waits up to `flush_timeout` seconds for
    what is queued, and then closes the outbox. Items that were accepted and never written become
    dead letters.
    """

    def __init__(
        self,
        ctx: Ctx[Any],
        async_send: Callable[[T], Awaitable[object]],
        *,
        limit: int,
        flush_timeout: float = 5.0,
    ) -> None:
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
        self._parked: Waiter | None = None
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

    def _begin_flush(self, ctx: Ctx[Any], _: Ending) -> None:
        if self._items:
            ctx.spawn_task(self._flush)

    async def _flush(self) -> None:
        if not self._items:
            return
        flushed = trio.Event()
        self._flushes.append((self._written + len(self._items), flushed))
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
                        await self._send(items[0])
                        items.popleft()
                        self._written += 1
                        if self._flushes:
                            self._end_flushes(self._written)
                    waiter = Waiter(self._runtime._portal)
                    with self._lock:
                        if items:
                            continue
                        self._parked = waiter
                    await waiter.wait(lambda: True)
        finally:
            with self._lock:
                self._closed = True
            self._end_flushes(math.inf)
            while items:
                reason = DeadLetterReason.UNSENT
                lowlevel.dead_letter(self._runtime, self._owner, items.popleft(), reason)

    def _end_flushes(self, written: float) -> None:
        while self._flushes and self._flushes[0][0] <= written:
            self._flushes.pop(0)[1].set()
