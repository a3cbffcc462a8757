"""Real processes of the audited bank, and the proxies by which a test cuts their links."""

import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio
from audited_bank import KINDS, MESSAGES, SECRET, audit, violations

from swactor_trio.cluster import join_cluster
from swactor_trio.net import open_node

LEASE = 1.5
_SYNC_SIZE = 5  # PostgreSQL runs a call without this last message, but does not commit it.
_NUMBERS = itertools.count()


async def until(condition, patience=60):
    with trio.fail_after(patience):
        while not condition():
            await trio.sleep(0.01)


class Proxy:
    """Passes TCP on loopback on to `target`, a host and a port, unless a test says otherwise."""

    def __init__(self, nursery, target):
        self.target, self.port, self._nursery = target, 0, nursery
        self.holds = set()
        """The directions, "up" and "down", in which nothing passes for now."""
        self.lose_answer_to = None
        """After the next request that this is true of, the answer resets the connection."""
        self.hold_from, self.caught = None, False
        """The next request that this is true of is `caught`, and waits for `let_go`."""
        self.cut_in = None
        """The next request that this is true of loses its last bytes, and nothing passes after."""
        self.on_loss = lambda: None

    async def open(self):
        (listener,) = await trio.open_tcp_listeners(self.port, host="127.0.0.1")
        self.port, self._scope = listener.socket.getsockname()[1], trio.CancelScope()

        async def serve():
            with self._scope:
                await trio.serve_listeners(self._serve, [listener])

        self._nursery.start_soon(serve)
        return self

    def let_go(self):
        self.hold_from, self.caught = None, False

    def refuse(self):
        """Close the port and every connection, until `open`."""
        self._scope.cancel()

    async def _serve(self, near):
        async def pump(source, sink, direction):
            nonlocal doomed
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    while direction in self.holds:
                        await trio.sleep(0.01)
                    if direction == "down" and doomed:
                        self.on_loss()
                        break
                    if self.lose_answer_to and self.lose_answer_to(data):
                        doomed, self.lose_answer_to = True, None
                    if self.hold_from and self.hold_from(data):
                        self.caught = True
                        await until(lambda: not self.caught)
                    if self.cut_in and self.cut_in(data):
                        self.cut_in, self.holds = None, {"up", "down"}
                        await sink.send_all(data[:-_SYNC_SIZE])
                        await trio.sleep_forever()
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        doomed = False
        with suppress(OSError):
            async with (
                await trio.open_tcp_stream(*self.target) as far,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(pump, near, far, "up")
                nursery.start_soon(pump, far, near, "down")


class Process:
    def __init__(self, process, database, door):
        self.process, self.database, self.door = process, database, door
        self.answers, self.log, self.ended = 0, "", trio.Event()
        self.signal = process.send_signal

    async def kill(self):
        self.signal(signal.SIGKILL)
        await self.ended.wait()

    async def leave(self):
        await self.process.stdin.aclose()
        await self.ended.wait()
        assert self.process.returncode == 0, self.log


class Bank:
    def __init__(self, nursery, url, lease):
        self.history, self.nodes = [], []
        self._nursery, self._url, self._lease = nursery, url, lease

    async def start(self, *, proxied=False, **env):
        """Start a node. It dials the database by a proxy, and if `proxied` is dialled by one."""
        from psycopg.conninfo import conninfo_to_dict

        given = conninfo_to_dict(re.sub(r"[?&]schema=\w+", "", self._url))
        database = await Proxy(self._nursery, (given["host"], int(given.get("port", 5432)))).open()
        url = f"{self._url}&host=127.0.0.1&port={database.port}&sslmode=disable"
        door, port = None, 0
        if proxied:
            port = _port_that_the_system_gives_nobody()
            door = await Proxy(self._nursery, ("127.0.0.1", port)).open()
        advertise = f"127.0.0.1:{door.port}" if door else "127.0.0.1"
        script = Path(__file__).with_name("bank_node.py")
        command = [sys.executable, script, next(_NUMBERS), url, port, advertise, self._lease]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await trio.lowlevel.open_process(
            [*map(str, command)], env=os.environ | env, **pipes
        )
        self.nodes.append(node := Process(process, database, door))
        self._nursery.start_soon(self._listen, node)
        return node

    async def start_all(self, count=3, **options):
        nodes = [await self.start(**options) for _ in range(count)]
        await self.progress(*nodes)
        return nodes

    async def progress(self, *nodes, answers=40):
        """Wait until each of these has had more answers."""

        def reached(node, goal):
            assert not node.ended.is_set(), node.log
            return node.answers >= goal

        for node, goal in [(node, node.answers + answers) for node in nodes]:
            await until(partial(reached, node, goal))

    async def evicted(self, count=1):
        await until(lambda: sum(node.log.count("evicted node") for node in self.nodes) >= count)

    async def violations(self, patience=30, **options):
        """Have the nodes leave together, and check the history against what is stored."""
        async with trio.open_nursery() as nursery:
            for node in self.nodes:
                if node.process.returncode is None:
                    nursery.start_soon(node.leave)
        async with open_node(messages=MESSAGES, secret=SECRET) as auditor:
            bank = await join_cluster(auditor, self._url, kinds=KINDS)
            statements = await audit(auditor, bank, patience)
            assert await bank.dead_letters() == []
        for node in self.nodes:
            assert "Traceback" not in node.log and "dead letter: tuple" not in node.log, node.log
        return violations(self.history, statements, **options)

    async def _listen(self, node):
        async def log():
            async for data in node.process.stderr:
                node.log += data.decode()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(log)
            rest = b""
            async for data in node.process.stdout:
                *lines, rest = (rest + data).split(b"\n")
                self.history += map(json.loads, lines)
                node.answers += len(lines)
        await node.process.wait()
        node.ended.set()


def _port_that_the_system_gives_nobody():
    """One below the range for outgoing connections, since it is bound only a moment later."""
    while True:
        port = 20_000 + (os.getpid() * 16 + next(_NUMBERS)) % 10_000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@asynccontextmanager
async def open_bank(url, lease=LEASE):
    async with trio.open_nursery() as nursery:
        bank = Bank(nursery, url, lease)
        try:
            yield bank
        finally:
            nursery.cancel_scope.cancel()
            for number, node in enumerate(bank.nodes):
                print(f"--- node {number}\n{node.log}")
                node.signal(signal.SIGKILL)
                with trio.CancelScope(shield=True):
                    await node.process.wait()
                    for pipe in (node.process.stdio, node.process.stderr):
                        await pipe.aclose()
