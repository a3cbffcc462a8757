"""Serves the shop and the chat with Hypercorn's Trio worker, each connection by itself.

`hypercorn.trio.serve` would be shorter, but under it one client can harm all the others: a header
that is not ASCII ends the server, and a client that never reads keeps it from shutting down.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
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


@asynccontextmanager
async def serving(app: ASGIApp, host: str, port: int, grace: float) -> AsyncIterator[int]:
    """Serve for the length of a block, and yield the port.

    Leaving the block closes the port and the idle connections, and gives the requests that are
    under way `grace` seconds to finish.
    """
    worker = WorkerContext(None)
    async with trio.open_nursery() as clients:
        async with trio.open_nursery() as listening:
            serve = partial(trio.serve_tcp, host=host, handler_nursery=clients)
            listeners = await listening.start(
                serve, partial(serve_client, app, worker=worker), port
            )
            yield listeners[0].socket.getsockname()[1]
            listening.cancel_scope.cancel()
        await worker.terminated.set()
        clients.cancel_scope.relative_deadline = grace


async def serve_client(
    app: ASGIApp,
    stream: trio.SocketStream,
    *,
    longest_message: int = 65_536,
    worker: WorkerContext | None = None,
) -> None:
    """Serve one connection, until the client goes or its WebSocket's handler returns."""

    async def call(scope: Any, receive: Any, send: Any) -> None:
        await app(scope, receive, send)
        if scope["type"] == "websocket":
            connection.cancel()

    worker = worker or WorkerContext(None)
    config = Config()
    config.websocket_max_message_size = longest_message
    config.websocket_ping_interval = 20  # Finds the clients that vanished, and frees their names.
    try:
        # Or the kernel would hold megabytes for each client that does not read.
        stream.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_SNDBUF, 131_072)
        with trio.CancelScope() as connection:
            await Client(ASGIWrapper(call), config, worker, {}, stream)  # type: ignore[arg-type]
    except Exception as error:
        logging.error("a connection failed: %r", error)


def first_error(error: BaseException) -> BaseException:
    """Take an error out of the groups that nurseries have put around it."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
