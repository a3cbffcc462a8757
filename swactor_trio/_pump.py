"""A stream into an actor, with backpressure."""

from collections.abc import AsyncGenerator, AsyncIterable, Callable
from functools import partial
from time import perf_counter
from typing import TypeVar

import outcome
import trio

from swactor_core import Ctx, Handle, lowlevel
from swactor_core.lowlevel import Ending, route_of, when_ending

from ._runtime import current_runtime

M = TypeVar("M")
T = TypeVar("T")

_ITEMS_PER_CHECKPOINT = 256
_BURST_GAP = 1.5e-6
"""Items that come closer together than this are cheaper to handle in a batch than one by one."""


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
        count, last_sent = 0, 0.0
        try:
            async for item in source:
                msg = wrap(item)
                if perf_counter() - last_sent < _BURST_GAP:
                    deliver(msg)
                else:
                    runtime._lend(deliver, msg)
                last_sent = perf_counter()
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
