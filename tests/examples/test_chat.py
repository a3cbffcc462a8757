"""examples/chat, as server processes, with `websockets` as an independent client."""

import asyncio
import resource
import signal
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
import trio
from chat_support import hear, join, lines_of, serve, url
from example_support import EXAMPLES, either_signal, load, run
from websockets import ConnectionClosed, ConnectionClosedOK, InvalidStatus
from websockets.asyncio.client import connect as connect_async

from swactor_core import ActorStarted
from swactor_trio import open_runtime
from swactor_trio.testing import sweep

rooms = load("chat/rooms.py")

UPGRADE = (
    b"GET /chat?room=room&name=raw HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\n"
    b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)


def test_rooms_end_when_empty_and_a_join_that_races_that_is_never_lost():
    async def visit(runtime, lobby, name):
        for turn in range(3):
            address, inbox = runtime.open_channel()
            with inbox:
                runtime.send_to(lobby, rooms.Join("room", f"{name}{turn}", address))
                runtime.send_to((await inbox.receive()).room, rooms.Say(name, f"I am {name}"))
                while f"I am {name}" not in (await inbox.receive()).data:
                    pass

    async def main():
        async with open_runtime() as runtime:
            lobby = runtime.spawn(rooms.Lobby)
            runtime.subscribe(lambda event: isinstance(event, ActorStarted) and made.append(event))
            async with trio.open_nursery() as nursery:
                for name in "ab":
                    nursery.start_soon(visit, runtime, lobby, name)
            await runtime.wait_idle()
            assert [info.address for info in runtime.actors()] == [lobby]

    made = []
    sweep(main, seeds=40)
    assert 40 < len(made) < 40 * 6  # Some joins found the room ended, and some found it there.


@either_signal
def test_text_arrives_unchanged_in_its_own_room_and_a_signal_closes_politely(number):
    text = '<img src=x onerror=alert(1)> "}] \\ \n\x00 é🙂'
    with serve() as server, join(server, "a&b") as ada, join(server, "cy", "other") as cy:
        ada.send(text)
        assert hear(ada, text) == [(None, "a&b joined"), ("a&b", text)]
        cy.send("alone")
        assert hear(cy, "alone") == [(None, "cy joined"), ("cy", "alone")]
        with socket.create_connection(("127.0.0.1", server.port)):  # One that never speaks.
            assert server.finish(number) == (0, "", "")
        with pytest.raises(ConnectionClosedOK):
            ada.recv(30)


def test_a_client_that_says_nothing_is_told_and_dismissed():
    with serve("--idle", 0.3) as server, join(server, "ada") as ada:
        assert hear(ada, "you were idle for too long")[-1][0] is None
        with pytest.raises(ConnectionClosedOK):
            ada.recv(30)


def test_bad_requests_are_refused_and_cost_nobody_else():
    with serve() as server, join(server, "ada") as ada:
        for name, origin, status in [("", None, 400), ("x" * 41, None, 400), ("x", "null", 403)]:
            with pytest.raises(InvalidStatus, match=str(status)), join(server, name, origin=origin):
                pass
        for message in (b"bytes", "x" * 5000):
            with join(server, f"bo{len(message)}") as bo, pytest.raises(ConnectionClosed):
                bo.send(message)
                hear(bo, message)
        for request, answer in [
            (b"GET /server.py HTTP/1.1\r\nHost: x\r\n\r\n", b"HTTP/1.1 404"),
            (b"GET /chat?room=a&name=b HTTP/1.1\r\nHost: x\r\n\r\n", b"HTTP/1.1 4"),
            (b"\x16\x03 no HTTP\r\n\r\n", b"HTTP/1.1 400"),
            (UPGRADE + "Sec-WebSocket-Protocol: é\r\n\r\n".encode(), b""),
        ]:
            with socket.create_connection(("127.0.0.1", server.port)) as raw:
                raw.sendall(request)
                assert raw.recv(99).startswith(answer)
        ada.send("still here")
        assert [line for line in hear(ada, "still here") if line[0]] == [("ada", "still here")]
        status, _, err = run("chat/server.py", "--port", server.port)
        assert (status, err.count("\n")) == (1, 1)
        assert "already in use" in err
        status, _, err = server.finish(signal.SIGTERM)
        assert status == 0
        assert "Traceback" not in err


def test_a_message_that_is_too_long_is_not_stored_while_the_client_goes_on_sending():
    with serve() as server, socket.create_connection(("127.0.0.1", server.port), 30) as raw:
        raw.sendall(UPGRADE + b"\r\n")
        assert raw.recv(999).startswith(b"HTTP/1.1 101")
        raw.sendall(b"\x81\xff" + (1 << 30).to_bytes(8) + bytes(4))  # It announces a gigabyte.
        with pytest.raises(ConnectionError):
            raw.sendall(b"x" * 50_000_000)


def test_a_client_that_floods_and_never_reads_does_not_hold_up_the_shutdown():
    with serve() as server, socket.create_connection(("127.0.0.1", server.port), 30) as raw:
        raw.sendall(UPGRADE + b"\r\n")
        assert raw.recv(999).startswith(b"HTTP/1.1 101")
        with suppress(ConnectionError):
            raw.sendall((b"\x81\xfe\x0f\xa0" + bytes(4) + b"x" * 4000) * 1000)
        assert server.finish(signal.SIGTERM)[0] == 0


def test_names_and_rooms_are_trimmed_and_a_name_has_one_owner_in_a_room_across_servers():
    with (
        serve("--share", 0) as hub,
        serve("--join", hub.link) as edge,
        join(hub, " ada\t", " café ") as ada,
    ):
        hear(ada, "ada joined")
        for name in ("ada", "ADA ", "a\u200bda", "\uff41da"):
            with join(edge, name, "cafe\u0301") as twin:
                assert hear(twin, "that name is taken") == [(None, "that name is taken")]
        with join(edge, "\u200b", "café") as nobody:
            hear(nobody, "that name is blank")
        with join(edge, "ada", "elsewhere") as namesake:
            hear(namesake, "ada joined")
        with join(edge, "bo", "café") as bo:
            assert hear(ada, "bo joined") == [(None, "bo joined")]
            ada.close()
            hear(bo, "ada left")
            with join(edge, "Ada", "café"):
                hear(bo, "Ada joined")


@pytest.mark.parametrize("absent", ["starlette", "hypercorn"])
def test_without_its_libraries_it_says_what_to_install(absent):
    program = f"import sys; sys.modules[{absent!r}] = None; import server"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=EXAMPLES / "chat", capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert absent in done.stderr
    assert 'pip install ".[examples]"' in done.stderr


def test_two_servers_share_a_room_in_one_order_and_each_outlives_the_other():
    with serve("--share", 0) as hub, serve("--join", hub.link) as edge:
        with join(hub, "ada") as ada, join(edge, "bo") as bo:
            hear(ada, "bo joined")
            for n in range(50):
                ada.send(f"a{n}")
                bo.send(f"b{n}")
            said = [[], []]
            for lines, client in zip(said, (ada, bo), strict=True):
                while len(lines) < 100:
                    lines += [text for name, text in lines_of(client.recv(30)) if name]
            assert said[0] == said[1]
            by_speaker = sorted(said[0], key=lambda text: text[0])
            assert by_speaker == [f"{who}{n}" for who in "ab" for n in range(50)]
            assert hub.finish(signal.SIGTERM)[0] == 0
            hear(bo, "the room's server is gone")
        with serve("--share", hub.link) as hub, join(hub, "cy") as cy, join(edge, "di"):
            hear(cy, "di joined")
            edge.kill()
            hear(cy, "di left")


def resident_megabytes(program):
    pages = int(Path(f"/proc/{program.pid}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("crowd", "rounds", "lines"), [(1000, 8, 10), (2, 40, 100)])
def test_one_who_never_reads_is_dropped_and_the_rest_see_one_order(crowd, rounds, lines):
    async def enter(stack, name, **options):
        options["compression"] = None  # Or the lines would never fill a buffer.
        client = connect_async(url(server, name), proxy=None, ping_interval=None, **options)
        return await stack.enter_async_context(client)

    async def read_round(client, order):
        wanted = len(order) + lines
        while len(order) < wanted:
            for name, text in lines_of(await client.recv()):
                if name:
                    order.append(text[:10])
                elif text == "deaf left":
                    told.add(client)

    async def main():
        async with AsyncExitStack() as stack:
            clients = []
            for _ in range(0, crowd - 1, 250):
                wave = range(len(clients), min(len(clients) + 250, crowd - 1))
                entering = (enter(stack, n, max_queue=None, max_size=None) for n in wave)
                clients += await asyncio.gather(*entering)
            narrow = socket.socket()
            narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            narrow.connect(("127.0.0.1", server.port))
            deaf = await enter(stack, "deaf", sock=narrow)
            deaf.transport.pause_reading()
            orders, memory = [[] for _ in clients], []
            turn = 0
            while turn < rounds or told != set(clients):
                assert turn < 100, "the deaf client was never dropped"
                for n in range(turn * lines, (turn + 1) * lines):
                    await clients[n * 37 % len(clients)].send(f"{n:<4000}")
                await asyncio.gather(*map(read_round, clients, orders))
                memory.append(resident_megabytes(server))
                turn += 1
            assert all(order == orders[0] for order in orders)
            assert sorted(map(int, orders[0])) == list(range(turn * lines))
            assert min(memory[-3:]) - max(memory[:3]) < 6
            deaf.transport.abort()
            status, _, err = await asyncio.to_thread(server.finish, signal.SIGTERM)
            assert status == 0
            assert "Traceback" not in err

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    told = set()
    with serve("--backlog", 6) as server:
        asyncio.run(main())
