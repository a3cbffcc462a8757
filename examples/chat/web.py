"""Serves an ASGI application with Hypercorn's Trio worker, one connection at a time.

`hypercorn.trio.serve` would be shorter, but under it one client can harm all the others: a header
that is not ASCII ends the server, and a client that never reads keeps it from shutting down.
"""

import logging
from contextlib import suppress
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Event, RawData
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from starlette.types import ASGIApp

TOO_BIG = b"\x88\x02\x03\xf1"  # The WebSocket frame that closes with code 1009.


class Client(TCPServer):
    async def protocol_send(self, event: Event) -> None:
        if not isinstance(event, RawData):
            await super().protocol_send(event)
            return
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with self.send_lock:  # Unlike Hypercorn's own write, this can be cancelled.
                await self.stream.send_all(event.data)
        if event.data == TOO_BIG:  # Hypercorn would go on storing the message that it refused.
            await self.stream.aclose()


async def serve_client(app: ASGIApp, longest_message: int, stream: trio.SocketStream) -> None:
    """Serve one connection, until the client goes or its WebSocket's handler returns."""

    async def call(scope: Any, receive: Any, send: Any) -> None:
        await app(scope, receive, send)
        if scope["type"] == "websocket":
            connection.cancel()

    config = Config()
    config.websocket_max_message_size = longest_message
    config.websocket_ping_interval = 20  # Finds the clients that vanished, and frees their names.
    try:
        # Or the kernel would hold megabytes for each client that does not read.
        stream.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_SNDBUF, 131_072)
        with trio.CancelScope() as connection:
            await Client(ASGIWrapper(call), config, WorkerContext(None), {}, stream)  # type: ignore[arg-type]
    except Exception as error:
        logging.error("a connection failed: %r", error)
