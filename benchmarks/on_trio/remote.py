"""Two processes over TCP, with msgspec. A frame is a kind, a length and a MessagePack body.

One-way messages pass through a channel at each end, as between actors, and cross in batches.
An ask is written and read by the task that asks. Nothing is authenticated or type-checked on
the way out.
"""

import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import trio
from msgspec import msgpack

from ..common import BURST, HOST, Add, Meter, Serving, batches, server
from .messaging import Inbox, mailbox, open_actors


@dataclass(frozen=True)
class Length:
    data: bytes


_HEADER = struct.Struct("!BI")
_BATCH, _LENGTH, _TOTAL, _ANSWER = range(4)
_encode_into = msgpack.Encoder().encode_into
_DECODERS = [msgpack.Decoder(kind).decode for kind in (list[Add], Length, None, int)]


class Link:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream, self.buffer = stream, bytearray()

    async def send(self, kind: int, value: object) -> None:
        frame = bytearray()
        _encode_into(value, frame, _HEADER.size)
        _HEADER.pack_into(frame, 0, kind, len(frame) - _HEADER.size)
        await self.stream.send_all(frame)

    async def _fill(self, size: int) -> None:
        while len(self.buffer) < size:
            if not (data := await self.stream.receive_some(1 << 18)):
                raise trio.BrokenResourceError
            self.buffer += data

    async def receive(self) -> tuple[int, Any]:
        await self._fill(_HEADER.size)
        kind, size = _HEADER.unpack_from(self.buffer)
        await self._fill(end := _HEADER.size + size)
        value = _DECODERS[kind](memoryview(self.buffer)[_HEADER.size : end])
        del self.buffer[:end]
        return kind, value

    async def ask(self, kind: int, value: object) -> Any:
        await self.send(kind, value)
        return (await self.receive())[1]


async def _service(link: Link, inbox: Inbox) -> None:
    total = 0
    async for msg in inbox:
        with suppress(trio.WouldBlock):
            while msg is not None:
                total += msg.value
                msg = inbox.receive_nowait()
            await link.send(_ANSWER, total)


async def _connection(stream: trio.abc.Stream) -> None:
    link, (service, inbox) = Link(stream), mailbox()
    async with open_actors() as nursery:
        nursery.start_soon(_service, link, inbox)
        with suppress(trio.BrokenResourceError):
            while True:
                kind, value = await link.receive()
                if kind == _LENGTH:
                    await link.send(_ANSWER, len(value.data))
                else:
                    for msg in value if kind == _BATCH else [None]:
                        service.send_nowait(msg)


async def serve(meter: Meter, tls: int) -> None:
    serving = Serving(tls)
    listener: Any
    [listener] = await trio.open_tcp_listeners(0, host=HOST)
    port = listener.socket.getsockname()[1]
    if serving.context:
        listener = trio.SSLListener(listener, serving.context, https_compatible=True)
    async with open_actors() as nursery:
        nursery.start_soon(trio.serve_listeners, _connection, [listener])
        await trio.to_thread.run_sync(serving.until_dismissed, port)


@asynccontextmanager
async def _connected(tls: int) -> AsyncIterator[Link]:
    with server("trio", tls) as (port, context):
        async with await trio.open_tcp_stream(HOST, port) as tcp:
            link = Link(trio.SSLStream(tcp, context, server_hostname=HOST) if context else tcp)
            await link.ask(_TOTAL, None)
            yield link


async def _write(link: Link, outbox: Inbox) -> None:
    async for first in outbox:
        batch = [first]
        with suppress(trio.WouldBlock, trio.EndOfChannel):
            while True:
                batch.append(outbox.receive_nowait())
        await link.send(_BATCH, batch)


async def remote_send(meter: Meter, n: int, tls: int = 0) -> Any:
    service, outbox = mailbox()
    async with _connected(tls) as link:
        with meter.timed():
            async with trio.open_nursery() as nursery, service:
                nursery.start_soon(_write, link, outbox)
                for values in batches(n, BURST):
                    for value in values:
                        service.send_nowait(Add(value))
                    await trio.lowlevel.checkpoint()
            return await link.ask(_TOTAL, None)


async def remote_ask(meter: Meter, n: int, size: int, tls: int = 0) -> int:
    data, total = b"x" * size, 0
    async with _connected(tls) as link:
        with meter.timed():
            for _ in range(n):
                total += await link.ask(_LENGTH, Length(data))
    return total
