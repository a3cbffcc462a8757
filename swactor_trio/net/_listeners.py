"""Accepting connections, from strangers until they have shaken hands."""

import contextlib
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from ._handshake import secure
from ._link import Host
from ._peer import Peer

MAX_HANDSHAKES = 256

Opened = contextlib.AbstractAsyncContextManager[trio.abc.Listener[Any]]


class Listeners:
    """A node's listeners. `admit(stream, where)` shakes hands."""

    def __init__(
        self,
        host: Host,
        nursery: trio.Nursery,
        admit: Callable[[trio.abc.Stream, str], Awaitable[Peer]],
    ) -> None:
        self._host = host
        self._nursery = nursery
        self._admit = admit
        self._serving: list[trio.CancelScope] = []
        self._handshakes: dict[trio.CancelScope, None] = {}

    async def start(self, opened: Opened, where: str, tls: ssl.SSLContext | None = None) -> None:
        """Return once it listens."""
        await self._nursery.start(self._serve, opened, where, tls)

    def close(self) -> None:
        """Accept no more, and drop those who have not finished their handshake."""
        for scope in (*self._serving, *self._handshakes):
            scope.cancel()

    @enable_ki_protection
    async def _serve(
        self,
        opened: Opened,
        where: str,
        tls: ssl.SSLContext | None,
        task_status: trio.TaskStatus[Any],
    ) -> None:
        with trio.CancelScope() as scope:
            self._serving.append(scope)
            async with opened as listener:
                await trio.serve_listeners(
                    partial(self._accept, where, tls),
                    [listener],
                    handler_nursery=self._nursery,
                    task_status=task_status,
                )

    @enable_ki_protection
    async def _accept(
        self, where: str, tls: ssl.SSLContext | None, stream: trio.abc.Stream
    ) -> None:
        """Run an incoming connection to its end, since Trio closes the stream when we return."""
        if len(self._handshakes) >= MAX_HANDSHAKES:  # the oldest goes, so idlers lock nobody out
            oldest = next(iter(self._handshakes))
            del self._handshakes[oldest]
            oldest.cancel()
        scope, peer = trio.CancelScope(), None
        self._handshakes[scope] = None
        try:
            with scope:
                peer = await self._admit(await secure(stream, tls, None), where)
        except Exception as error:
            self._host.complain("refused a connection to %s: %s", where, error)
        finally:
            self._handshakes.pop(scope, None)
        if peer is not None:
            await peer.state.wait_value("closed")
