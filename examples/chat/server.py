"""A WebSocket chat server with a web page. It needs trio-websocket.

To share rooms between servers, give them all the same CHAT_SECRET in the environment. Start one
with --share PORT, which then holds the rooms, and the others with --join PORT.
"""

import argparse
import logging
import os
import re
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import trio
from rooms import LINKED, Connection, Join, Limits, Lobby
from trio_websocket import ConnectionClosed, WebSocketRequest, wrap_server_stream

from swactor_core import Address, Escalate, RuntimeClosedError
from swactor_trio import TrioRuntime
from swactor_trio.net import open_node

PAGE = Path(__file__).with_name("index.html").read_bytes()
LONGEST_HEAD, LONGEST_LINE, LONGEST_NAME = 16_384, 4_000, 40
OPEN_TIMEOUT, CLOSE_TIMEOUT = 10, 1


class Replay(trio.abc.ReceiveStream):
    """Gives back the bytes that were read to tell a page request from a WebSocket."""

    def __init__(self, head: bytes, stream: trio.abc.ReceiveStream) -> None:
        self.head, self.stream = head, stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        chunk = self.head[:max_bytes]
        self.head = self.head[len(chunk) :]
        return chunk or await self.stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        await self.stream.aclose()


async def respond(stream: trio.abc.Stream, status: str, body: bytes) -> None:
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n"
    await stream.send_all(head.encode() + body)


class Front:
    """Serves the page, and gives each WebSocket a `Connection` actor."""

    def __init__(
        self, runtime: TrioRuntime, find: Callable[[], Awaitable[Address[Join]]], limits: Limits
    ) -> None:
        self.runtime, self.find_lobby, self.limits = runtime, find, limits

    async def serve(self, stream: trio.SocketStream) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.cancel_scope.relative_deadline = OPEN_TIMEOUT
                with suppress(trio.BrokenResourceError, ConnectionClosed, RuntimeClosedError):
                    await self.route(stream, nursery)
                nursery.cancel_scope.cancel()
        except Exception:  # It would otherwise end the server.
            logging.exception("a connection failed")

    async def route(self, stream: trio.SocketStream, nursery: trio.Nursery) -> None:
        head = b""
        while b"\r\n\r\n" not in head:
            chunk = await stream.receive_some(LONGEST_HEAD)
            head += chunk
            if not chunk or len(head) > LONGEST_HEAD:
                return
        origin = re.search(rb"(?im)^origin: *(?:https?://)?(\S*)", head)
        if origin and origin[1] not in re.findall(rb"(?im)^host: *(\S*)", head):
            await respond(stream, "403 Forbidden", b"Not from another site's page")
        elif head.startswith(b"GET /chat?"):
            # Or the kernel would hold megabytes for each client that does not read.
            stream.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_SNDBUF, 131_072)
            replayed = trio.StapledStream(stream, Replay(head, stream))
            request = await wrap_server_stream(nursery, replayed, max_message_size=LONGEST_LINE)
            await self.chat(request, nursery.cancel_scope)
        elif re.match(rb"GET /[ ?]", head):
            await respond(stream, "200 OK", PAGE)
        else:
            await respond(stream, "404 Not Found", b"Not found")

    async def chat(self, request: WebSocketRequest, scope: trio.CancelScope) -> None:
        query = dict(parse_qsl(urlsplit(request.path).query))
        room, name = query.get("room", ""), query.get("name", "")
        if not all(0 < len(text) <= LONGEST_NAME for text in (room, name)):
            await request.reject(400, body=b"give a room and a name, of 1 to 40 characters")
            return
        lobby = await self.find_lobby()
        socket = await request.accept()
        scope.relative_deadline = float("inf")
        connection = self.runtime.spawn(Connection, socket, lobby, room, name, self.limits)
        await self.runtime.wait_stopped(connection)
        scope.relative_deadline = CLOSE_TIMEOUT
        await socket.aclose()


async def run(options: argparse.Namespace, secret: str | None) -> None:
    limits = Limits(options.idle, options.rate, options.backlog)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        # The sockets outlast the actors, which have last words to write to them.
        async with trio.open_nursery() as sockets:
            async with open_node(messages=LINKED, secret=secret) as node:
                if options.join is None:
                    lobby = node.runtime.spawn(Lobby, supervise=Escalate())
                    node.export("lobby", lobby)

                    async def find_lobby() -> Address[Join]:
                        return lobby
                else:
                    peer = await node.connect("127.0.0.1", options.join)

                    async def find_lobby() -> Address[Join]:
                        return await peer.lookup("lobby")  # A new one after each redial.

                if options.share is not None:
                    print(f"sharing rooms on port {await node.listen(options.share)}")
                front = Front(node.runtime, find_lobby, limits)
                serve = partial(trio.serve_tcp, host=options.host, handler_nursery=sockets)
                async with trio.open_nursery() as listening:
                    listeners = await listening.start(serve, front.serve, options.port)
                    port = listeners[0].socket.getsockname()[1]
                    print(f"chat at http://{options.host}:{port}/", flush=True)
                    await anext(signals)
                    listening.cancel_scope.cancel()
            sockets.cancel_scope.relative_deadline = CLOSE_TIMEOUT


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--host", default="127.0.0.1", help="where browsers connect")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--idle", type=float, default=600, help="seconds a client may say nothing")
    parser.add_argument("--rate", type=float, default=10, help="lines a second from one client")
    parser.add_argument("--backlog", type=int, default=256, help="frames a client may fall behind")
    link = parser.add_mutually_exclusive_group()
    link.add_argument("--share", type=int, metavar="PORT", help="let other servers use our rooms")
    link.add_argument("--join", type=int, metavar="PORT", help="use another server's rooms")
    options = parser.parse_args()
    for name in ("idle", "rate", "backlog"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be more than zero")
    for name in ("port", "share", "join"):
        if not 0 <= (getattr(options, name) or 0) <= 65535:
            parser.error(f"--{name} must be from 0 to 65535")
    linked = options.share is not None or options.join is not None
    secret = os.environ.get("CHAT_SECRET", "") if linked else None
    if secret is not None and len(secret) < 16:
        parser.error("set CHAT_SECRET to the same 16 or more characters for every server")
    try:
        trio.run(run, options, secret)
    except* OSError as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        sys.exit(f"chat: {error}")


if __name__ == "__main__":
    main()
