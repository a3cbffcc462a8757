"""Messages, actors and wiring that the network tests share. Worker processes import it too."""

import os
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import trio
import trio.testing

from swactor_core import Actor, DeadLetter, Reply
from swactor_trio.net import open_node

SECRET = b"sixteen bytes at least"


@dataclass(frozen=True)
class Note:
    value: Any


@dataclass(frozen=True)
class Do:
    what: str
    value: Any
    reply_to: Reply[Any]


MESSAGES = [Note, Do]


class Servant(Actor):
    """Keeps notes, and does what it is told with a reply."""

    def __init__(self, *notes):
        self.notes = list(notes)
        self.kept = []

    def handle(self, ctx, msg):
        match msg:
            case Note(value):
                self.notes.append(value)
            case Do("notes", _, reply):
                ctx.send(reply, self.notes)
            case Do("echo", value, reply):
                ctx.send(reply, value)
            case Do("pid", _, reply):
                ctx.send(reply, os.getpid())
            case Do("tell", (address, value), reply):
                ctx.send(address, value)
                ctx.send(reply, None)
            case Do("forward", address, reply):
                ctx.send(address, Do("echo", "forwarded", reply))
            case Do("keep", _, reply):
                self.kept.append(reply)
            case Do("abandoned", _, reply):
                ctx.send(reply, [kept.abandoned for kept in self.kept])
            case Do("fail", text, reply):
                ctx.fail(reply, KeyError(text))
            case Do("raise", text, _):
                raise ValueError(text)
            case Do("unsendable", _, reply):
                ctx.send(reply, object())
            case Do("stop", _, reply):
                ctx.send(reply, "last")
                ctx.stop()
            case Do("forget", _, _):
                pass


class Stalled(Servant):
    """Takes no message until the event is set."""

    def __init__(self, event):
        super().__init__()
        self.event = event

    def on_start(self, ctx):
        ctx.spawn_task(self.event.wait, pause=True)


def a_node(config=None, **options):
    return open_node(config, **{"messages": MESSAGES, "secret": SECRET, **options})


def serve(node, factory=Servant, *args, name="servant"):
    address = node.runtime.spawn(factory, *args)
    node.export(name, address)
    return address


def dead_letters(node):
    letters = []
    node.runtime.subscribe(lambda event: isinstance(event, DeadLetter) and letters.append(event))
    return letters


async def join(client, server, streams=None):
    """Link two nodes in memory. Return the client's peer."""
    near, far = streams or trio.testing.memory_stream_pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: server.attach(far, dialler=False, name="client"))
        return await client.attach(near, dialler=True, name="server")


class Tap(trio.abc.Stream):
    """A stream whose sending can be slowed, silenced, or cut after so many more bytes."""

    def __init__(self, stream):
        self.stream = stream
        self.left = None
        self.silent = False
        self.seconds_per_byte = 0

    async def send_all(self, data):
        if self.silent:
            await trio.sleep_forever()
        if self.left is not None and len(data) >= self.left:
            await self.stream.send_all(data[: self.left])
            await self.stream.aclose()
            raise trio.BrokenResourceError("cut")
        if self.left is not None:
            self.left -= len(data)
        for at in range(0, len(data), 4096):
            await trio.sleep(self.seconds_per_byte * len(data[at : at + 4096]))
            await self.stream.send_all(data[at : at + 4096])

    async def wait_send_all_might_not_block(self):
        await self.stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes=None):
        return await self.stream.receive_some(max_bytes)

    async def aclose(self):
        await self.stream.aclose()


@dataclass
class Pair:
    client: Any
    server: Any
    peer: Any
    remote: Any
    local: Any
    taps: Any

    async def ask(self, what, value=None):
        return await self.client.runtime.ask(self.remote, Do, what, value)


@asynccontextmanager
async def linked(config=None, **options):
    """A client, and a server with a `Servant`, linked in memory."""
    async with a_node(config, **options) as server, a_node(config, **options) as client:
        local = serve(server)
        taps = [Tap(stream) for stream in trio.testing.memory_stream_pair()]
        peer = await join(client, server, taps)
        yield Pair(client, server, peer, await peer.lookup("servant"), local, taps)
