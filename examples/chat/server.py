"""A WebSocket chat server with a web page. It needs Starlette and Hypercorn.

To share rooms between servers, give them all the same CHAT_SECRET in the environment. Start one
with --share PORT, which then holds the rooms, and the others with --join PORT.
"""

import argparse
import os
import signal
import sys
import unicodedata
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # For web.py, which the shop uses too.

try:
    import trio
    from rooms import LINKED, Connection, Join, Limits, Lobby
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import HTMLResponse, PlainTextResponse
    from starlette.routing import Route, WebSocketRoute
    from starlette.websockets import WebSocket, WebSocketState
    from web import first_error, serve_client

    from swactor_core import Address, Escalate, RuntimeClosedError
    from swactor_trio import TrioRuntime
    from swactor_trio.net import open_node
except ModuleNotFoundError as missing:
    sys.exit(f'chat: {missing}. In the project\'s folder, run: pip install ".[examples]"')

PAGE = Path(__file__).with_name("index.html").read_bytes()
LONGEST_LINE, LONGEST_NAME = 4_000, 40  # The page checks the same limits.
OPEN_TIMEOUT, CLOSE_TIMEOUT = 10, 1


def make_app(
    runtime: TrioRuntime, find_lobby: Callable[[], Awaitable[Address[Join]]], limits: Limits
) -> Starlette:
    """Serve the page, and give each WebSocket a `Connection` actor."""

    async def page(request: Request) -> HTMLResponse:
        return HTMLResponse(PAGE)

    async def chat(socket: WebSocket) -> None:
        async def refuse(status: int, why: str) -> None:
            await socket.send_denial_response(PlainTextResponse(why, status))

        # A browser lets any site open a WebSocket to us, and only says which site it was.
        origin = socket.headers.get("origin")
        if origin is not None and origin.partition("://")[2] != socket.headers.get("host"):
            await refuse(403, "not from another site's page")
            return
        room, name = (tidy(socket.query_params.get(key, "")) for key in ("room", "name"))
        if not all(0 < len(text) <= LONGEST_NAME for text in (room, name)):
            await refuse(400, f"give a room and a name, of 1 to {LONGEST_NAME} characters")
            return
        with trio.move_on_after(OPEN_TIMEOUT) as waiting:
            lobby = await find_lobby()
        if waiting.cancelled_caught:
            await refuse(503, "the rooms' server does not answer")
            return

        await socket.accept()
        with suppress(RuntimeClosedError):
            await runtime.wait_stopped(runtime.spawn(Connection, socket, lobby, room, name, limits))
        with trio.move_on_after(CLOSE_TIMEOUT):
            await socket.close()
            while socket.client_state is WebSocketState.CONNECTED:  # Let it read our last words.
                await socket.receive()

    return Starlette(routes=[Route("/", page), WebSocketRoute("/chat", chat)])


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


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
                app = make_app(node.runtime, find_lobby, limits)
                handler = partial(serve_client, app, longest_message=LONGEST_LINE)
                serve = partial(trio.serve_tcp, host=options.host, handler_nursery=sockets)
                async with trio.open_nursery() as listening:
                    listeners = await listening.start(serve, handler, options.port)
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
        sys.exit(f"chat: {first_error(group)}")


if __name__ == "__main__":
    main()
