"""One connection, from its handshake to its end. It is never reused: a redial makes a new one.

Three tasks run it. The reader never waits for an actor, the writer is the stream's only one, and
the third sends heartbeats and counts silence. Whatever goes wrong in them costs only this link.
"""

import logging
import math
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import trio
from msgspec import Raw

from swactor_core import Address, DeadLetterReason
from swactor_core.lowlevel import Route, dead_letter

from .. import TrioRuntime
from ._codec import Catalog, Translator
from ._errors import UnreachableError
from ._exports import Exports
from ._imports import Imports, RemoteRoute
from ._output import Output, Packed
from ._protocol import frames as wire
from ._protocol.connection import Protocol
from ._service import Factories
from ._shortcut import RECEIVE_SIZE
from ._transport import TRANSPORT

logger = logging.getLogger("swactor.net")

_HUNG_UP = "the peer hung up"
_HELPING = 1000
_LARGEST_READ = 256 << 10
_BEAT_SIZE = len(wire.pack(wire.Beat()))

Explain = Callable[[], Awaitable[UnreachableError | None]]


@dataclass
class Host:
    """What all of a node's links share."""

    runtime: TrioRuntime
    catalog: Catalog
    max_buffered: int
    names: dict[str, Address[Any]] = field(default_factory=dict)
    factories: Factories = field(default_factory=dict)
    _quiet_until: float = -math.inf

    def complain(self, *message: Any) -> None:
        """Log what a peer did wrong, at most once a second."""
        if (now := trio.current_time()) >= self._quiet_until:
            self._quiet_until = now + 1
            logger.warning(*message)


class Link:
    """An authenticated connection. All but `unreachable` and `bury_batch` is for Trio's thread."""

    def __init__(
        self,
        host: Host,
        name: str,
        serial: int,
        stream: trio.abc.Stream,
        protocol: Protocol,
        ours: wire.Hello,
        theirs: wire.Hello,
    ) -> None:
        self.host, self.runtime, self.portal = host, host.runtime, host.runtime._portal
        self.name, self.serial = name, serial
        self.ours, self.theirs = ours, theirs
        self.codec = Translator(host.catalog, theirs.classes)
        self.error: UnreachableError | None = None
        """Why the link has ended."""
        self.orderly = False
        """Whether it ended as intended."""
        self.bytes_in = self.messages_in = 0
        self.on_leaving: Callable[[], object] = lambda: None
        self._protocol = protocol
        shortcut = TRANSPORT.get().shortcut(stream)
        self._stream = shortcut or stream
        self.output = Output(
            self.portal,
            shortcut,
            host.max_buffered,
            drained=lambda: self.imports.on_drained(),
            overflowed=lambda: self.lose(f"over {host.max_buffered:,} bytes waited to be sent"),
        )
        self.imports: Imports = Imports(self)
        self.exports = Exports(self)
        self.service = RemoteRoute(self, 0)
        self._scope = trio.CancelScope()
        self._noted, self._written, self._ended = trio.Event(), trio.Event(), trio.Event()
        self._heard_bye = self._heard_leaving = self._said_leaving = False
        self._beat_bytes = 0
        self._handlers: dict[type[wire.Frame], Callable[[Any], object]] = {
            wire.Answer: self.imports.on_answer,
            wire.Fail: self.imports.on_fail,
            wire.Forget: self.imports.on_forget,
            wire.Credit: self.imports.on_credit,
            wire.Ended: self.imports.on_ended,
            wire.Abandon: self.exports.on_abandon,
            wire.Release: self.exports.on_release,
            wire.Watch: self.exports.on_watch,
            wire.Unwatch: self.exports.on_unwatch,
            wire.Beat: self._on_beat,
            wire.Leaving: self._on_leaving,
            wire.Noted: lambda _: self._noted.set(),
            wire.Bye: self._on_bye,
        }

    async def run(self, explain: Explain | None, on_end: Callable[[], object]) -> None:
        """Carry traffic until the link ends, then tell everyone. `explain` may know better why."""
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    for task in (self._read, self._write, self._beat):
                        nursery.start_soon(self._guard, task, name=f"{task.__name__} {self.name}")
            if explain is not None and not self.orderly:
                self.error = await explain() or self.error
        finally:
            self.drop()
            unsent = self.output.abandon()
            on_end()
            self.imports.lose()
            self.exports.lose()
            with trio.CancelScope(shield=True):
                await self._guard(lambda: trio.aclose_forcefully(self._stream))
                while unsent:
                    route, msg = unsent.popleft()
                    if type(msg) is Packed:
                        batch = wire.unpack(msg)
                        assert isinstance(batch, wire.Batch)
                        self.bury_batch(route, batch.messages)
                        await trio.lowlevel.checkpoint()
                    else:
                        dead_letter(self.runtime, Address(route), msg, DeadLetterReason.UNREACHABLE)
            self._noted.set()
            self._ended.set()

    def lose(self, why: str, cause: BaseException | None = None) -> None:
        """End the link now. The first reason stands."""
        if self.error is None:
            self.error = UnreachableError(f"the link to {self.name} has ended: {why}")
            self.error.__cause__ = cause
            self._scope.cancel()

    def drop(self) -> None:
        """End the link now, on purpose."""
        self.orderly |= self.error is None
        self.lose("it was closed")

    async def announce_leaving(self) -> None:
        """Tell the peer to send no new work, and wait for what is in flight."""
        self._said_leaving = True
        self.output.push(wire.Leaving())
        await self._wait_while_flushing(self._noted)

    async def close(self) -> None:
        """Flush, and wait for the peer to acknowledge."""
        self.output.close(wire.Bye())
        self.imports.serve_all()
        await self._wait_while_flushing(self._ended)
        await self._ended.wait()

    def unreachable(self) -> UnreachableError:
        """Make an error, a fresh one for each who is told, that says why nothing can be sent."""
        if self.error is None:
            why = "has overflowed" if self.output.overflowed else "is closing"
            return UnreachableError(f"the link to {self.name} {why}, and takes no new work")
        error = UnreachableError(*self.error.args)
        error.__cause__ = self.error.__cause__
        return error

    def resolve(self, references: wire.References) -> list[Address[Any]]:
        """Return the addresses that came with a message."""
        return [
            Address(self.imports.take(id))
            if kind == wire.MINE
            else Address(self.exports.find(id).route)
            if kind == wire.YOURS
            else self.exports.take_reply(id)
            for kind, id in references
        ]

    def encode_error(self, error: BaseException | None) -> Raw:
        return wire.NO_ERROR if error is None else self.codec.encode_error(error)

    def decode_error(self, data: Raw) -> Exception | None:
        return None if data == wire.NO_ERROR else self.codec.decode_error(data)

    def bury_batch(self, to: Route, messages: Raw | bytes) -> None:
        """Make dead letters of messages that now exist only in their encoded form."""
        good, bad = self.host.catalog.own.decode_batch(messages)
        for msg in (*good, *(bytes(raw) for raw, _ in bad)):
            dead_letter(self.runtime, Address(to), msg, DeadLetterReason.UNREACHABLE)

    @trio.lowlevel.enable_ki_protection
    async def _guard(self, task: Callable[[], Awaitable[object]]) -> None:
        try:
            await task()
        except Exception as error:
            cause = error.__cause__ or error  # an `SSLStream`'s own error has no text
            why = _HUNG_UP if isinstance(cause, ssl.SSLEOFError) else str(error) or repr(cause)
            self.lose(why, error)

    async def _read(self) -> None:
        receive_some = self._stream.receive_some
        data: bytes | bytearray = b""
        while True:
            while self._dispatch(data):
                data = b""
                await trio.lowlevel.checkpoint()
            if self._heard_bye:
                break
            data = await receive_some(min(RECEIVE_SIZE + self._protocol.missing, _LARGEST_READ))
            if not data:
                self.lose(_HUNG_UP)
                return
            self.bytes_in += len(data)
        await self._written.wait()
        self.drop()

    def _dispatch(self, data: bytes | bytearray) -> bool:
        """Deliver a helping of what has arrived, and say whether there may be more.

        The actors it wakes run at once, so they keep up, and save a pass of the scheduler.
        """
        return self.runtime._lend(self._deliver, data)

    def _deliver(self, data: bytes | bytearray) -> bool:
        enough = self.messages_in + _HELPING
        for frame, size in self._protocol.receive(data):
            if type(frame) is wire.Post:
                self.exports.on_post(frame, size)
            elif type(frame) is wire.Batch:
                self.exports.on_batch(frame, size)
            else:
                self._handlers[type(frame)](frame)
            if self.messages_in >= enough:
                return True
        return False

    async def _write(self) -> None:
        await self.output.write(self._stream)
        self._written.set()

    async def _beat(self) -> None:
        """Count silence in beats, so that a stall of our own loop is not blamed on the peer."""
        patience = self.ours.timeout or math.inf
        period = min(patience, self.theirs.timeout or math.inf) / 4
        heard = traffic = 0
        silence = lull = 0.0
        while silence < patience:
            await trio.sleep(period)
            lull = lull + period if self._traffic() <= traffic else 0.0
            traffic = max(traffic, self._traffic())
            # After its Bye a peer beats no more, so its taking our bytes has to do.
            alive = self.bytes_in != heard or (self._heard_bye and not lull)
            heard, silence = self.bytes_in, 0.0 if alive else silence + period
            if self._said_leaving and self._heard_leaving and lull >= patience:
                self.imports.fail_asks(f"{self.name} is leaving too, and has not answered")
            if self.output.open and not self.output.buffered:
                self._on_beat()
                self.output.push(wire.Beat())
        self.lose(f"it was silent for {patience:g} seconds")

    async def _wait_while_flushing(self, event: trio.Event) -> None:
        """Wait for the peer, and give the link up when a timeout passes with no progress."""
        before = -math.inf
        while self._traffic() > before + _BEAT_SIZE and not event.is_set():
            before = self._traffic()
            with trio.move_on_after(self.ours.timeout or math.inf):
                await event.wait()
        if not event.is_set():
            self.lose("the peer did not acknowledge our leaving")

    def _traffic(self) -> int:
        """Count the bytes in both directions, but for heartbeats."""
        return self.bytes_in + self.output.bytes - self._beat_bytes

    def _on_beat(self, _: object = None) -> None:
        self._beat_bytes += _BEAT_SIZE

    def _on_leaving(self, _: wire.Leaving) -> None:
        self._heard_leaving = True
        self.output.refuse_work()
        self.output.push(wire.Noted())
        self.imports.serve_all()
        self.on_leaving()

    def _on_bye(self, _: wire.Bye) -> None:
        self._heard_bye = True
        self.output.close(wire.Bye())
