"""One connection, from its handshake to its end. It is never reused: a redial makes a new one.

Three tasks run it. The reader waits for actors only under a large backlog, the writer is the
stream's only one, and the third sends heartbeats and counts silence. Whatever goes wrong in them
costs only this link.
"""

import math
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from .._errors import ProtocolError, UnreachableError
from .._protocol import frames as wire
from .._protocol.connection import Protocol
from .._shortcut import RECEIVE_SIZE
from .._transport import TRANSPORT
from .backlog import Backlog
from .exports import Exports
from .imports import Imports
from .inbound import Inbound
from .output import Output, Packed
from .session import Host, Session, logger

_HUNG_UP = "the peer hung up"
_HELPING = 1000
_LARGEST_READ = 256 << 10
_BEAT_SIZE = len(wire.pack(wire.Beat()))

Explain = Callable[[], Awaitable[UnreachableError | None]]
"""May know better than the link why its stream ended."""


class Link:
    """An authenticated connection, for Trio's thread. `kin` joins a worker and its parent."""

    def __init__(
        self,
        host: Host,
        name: str,
        serial: int,
        stream: trio.abc.Stream,
        protocol: Protocol,
        ours: wire.Hello,
        theirs: wire.Hello,
        kin: bool,
    ) -> None:
        self.runtime, self.name = host.runtime, name
        self.orderly = False
        """Whether it ended as intended."""
        self.bytes_in = 0
        self._frames_in = 0
        self.on_leaving: Callable[[], object] = lambda: None
        self._protocol = protocol
        shortcut = TRANSPORT.get().shortcut(stream)
        self._stream = shortcut or stream
        self._socket = stream.socket if type(stream) is trio.SocketStream and shortcut else None
        self.output = Output(
            host.runtime._portal,
            shortcut,
            host.max_buffered,
            drained=lambda: self.imports.on_drained(),
            grown=lambda size: logger.warning("%d MiB wait to be sent to %s", size >> 20, name),
            overflowed=lambda: self.lose(f"over {host.max_buffered:,} bytes waited to be sent"),
        )
        self.session = session = Session(host, name, serial, ours, theirs, self.output, kin)
        self._backlog = Backlog(session, lambda: bool(imports.asks or imports.waiting))
        self.exports = exports = Exports(session, self._backlog)
        self.imports: Imports = Imports(session, exports)
        imports = self.imports
        self.inbound = Inbound(session, imports, exports)
        self._scope = trio.CancelScope()
        self._noted, self._written, self._ended = trio.Event(), trio.Event(), trio.Event()
        self._heard_bye = self._heard_leaving = self._said_leaving = False
        self._cut = False  # Whether the stream ended under it, for a reason that it cannot know.
        self._beat_bytes = 0
        self._handlers: dict[type[wire.Frame], Callable[[Any], object]] = {
            wire.Answer: self.inbound.on_answer,
            wire.Fail: imports.on_fail,
            wire.Forget: imports.on_forget,
            wire.Credit: imports.on_credit,
            wire.Ended: imports.on_ended,
            wire.Abandon: self.inbound.on_abandon,
            wire.Release: exports.on_release,
            wire.Watch: exports.on_watch,
            wire.Unwatch: exports.on_unwatch,
            wire.Stop: exports.on_stop,
            wire.Beat: self._on_beat,
            wire.Busy: lambda _: None,
            wire.Leaving: self._on_leaving,
            wire.Noted: lambda _: self._noted.set(),
            wire.Bye: self._on_bye,
        }
        self.orders: dict[type[wire.Frame], Callable[[Any], object]] = {}
        """What to do with the frames that only a worker and its parent exchange."""

    @property
    def error(self) -> UnreachableError | None:
        """Why the link has ended."""
        return self.session.error

    def heard(self) -> int:
        """Count what has arrived that could wake an actor, the link's end included."""
        return self._frames_in - self.inbound.detached_answers + self._ended.is_set()

    async def run(self, explain: Explain | None, on_end: Callable[[], object]) -> None:
        """Carry traffic until the link ends, then tell everyone."""
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    for task in (self._read, self._write, self._beat):
                        start = partial(nursery.start_soon, name=f"{task.__name__} {self.name}")
                        self.session.host.context.run(start, self._guard, task)
            if explain is not None and self._cut and (cause := await explain()):
                self.session.end(cause)
        finally:
            self.drop()
            unsent = self.output.abandon()
            on_end()
            self.imports.lose()
            self.inbound.lose()
            self.exports.lose()
            with trio.CancelScope(shield=True):
                await self._guard(lambda: trio.aclose_forcefully(self._stream))
                while unsent:
                    route, msg = unsent.popleft()
                    if type(msg) is Packed:
                        batch = wire.unpack(msg)
                        assert isinstance(batch, wire.Batch)
                        self.session.report_unsent(route, batch.messages)
                        await trio.lowlevel.checkpoint()
                    else:
                        self.session.host.report_unsent(route, msg)
            self._noted.set()
            self._ended.set()

    async def wait_ended(self) -> None:
        """Wait until it has ended, and everyone has been told."""
        await self._ended.wait()

    def lose(self, why: str, cause: BaseException | None = None, *, cut: bool = False) -> None:
        """End the link now. The first reason stands."""
        if self.error is None:
            error = UnreachableError(f"the link to {self.name} has ended: {why}")
            error.__cause__, self._cut = cause, cut
            self.session.end(error)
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

    @trio.lowlevel.enable_ki_protection
    async def _guard(self, task: Callable[[], Awaitable[object]]) -> None:
        try:
            await task()
        except Exception as error:
            cause = error.__cause__ or error  # an `SSLStream`'s own error has no text
            why = _HUNG_UP if isinstance(cause, ssl.SSLEOFError) else str(error) or repr(cause)
            self.lose(why, error, cut=isinstance(error, trio.BrokenResourceError))

    async def _read(self) -> None:
        receive_some, protocol = self._stream.receive_some, self._protocol
        data: bytes | bytearray = b""
        while True:
            while self._dispatch(data):
                data = b""
                await trio.lowlevel.checkpoint()
            if self._heard_bye:
                break
            if self._backlog.full:
                await self._backlog.wait()
            if protocol.room is not None and self._socket is not None:
                data, size = b"", await _receive_into(self._socket, protocol.room)
                protocol.filled(size)
            else:
                data = await receive_some(min(RECEIVE_SIZE + protocol.missing, _LARGEST_READ))
                size = len(data)
            if not size:
                self.lose(_HUNG_UP, cut=True)
                return
            self.bytes_in += size
        await self._written.wait()
        self.drop()

    def _dispatch(self, data: bytes | bytearray) -> bool:
        """Deliver a helping of what has arrived, and say whether there may be more.

        The actors it wakes run at once, so they keep up, and save a pass of the scheduler.
        """
        if (host := self.session.host).instrument is None:
            return self.runtime._lend(self._deliver, data)
        return self.runtime._lend(host.in_trace, "", self._deliver, data)

    def _deliver(self, data: bytes | bytearray) -> bool:
        enough = self.inbound.messages + _HELPING
        for frame, size in self._protocol.receive(data):
            if type(frame) is wire.Post:
                self.inbound.on_post(frame, size)
            elif type(frame) is wire.Batch:
                self.inbound.on_batch(frame, size)
            elif (handle := self._handlers.get(type(frame))) is not None:
                handle(frame)
            elif type(frame) is wire.Traced:
                self.session.host.in_trace(frame.trace, self.inbound.on_post, frame, size)
            elif (obey := self.orders.get(type(frame))) is not None:
                obey(frame)
                continue
            else:
                raise ProtocolError(f"the peer may not send {type(frame).__name__} on this link")
            self._frames_in += 1
            if self.inbound.messages >= enough:
                return True
        return False

    async def _write(self) -> None:
        await self.output.write(self._stream)
        self._written.set()

    async def _beat(self) -> None:
        """Count silence in beats, so that a stall of our own loop is not blamed on the peer."""
        patience = self.session.ours.timeout or math.inf
        period = min(patience, self.session.theirs.timeout or math.inf) / 4
        heard = traffic = 0
        silence = lull = 0.0
        while silence < patience:
            await trio.sleep(period)
            lull = lull + period if self._traffic() <= traffic else 0.0
            traffic = max(traffic, self._traffic())
            # After its Bye a peer beats no more, so its taking our bytes has to do.
            alive = self.bytes_in != heard or (self._heard_bye and not lull)
            alive |= self._backlog.full  # What is not read cannot be heard.
            heard, silence = self.bytes_in, 0.0 if alive else silence + period
            if self._said_leaving and self._heard_leaving and lull >= patience:
                self.imports.fail_asks(f"{self.name} is leaving too, and has not answered")
            if self.output.open and not self.output.buffered:
                if self._backlog.full:  # This one counts as traffic, on both sides.
                    self.output.push(wire.Busy())
                else:
                    self._on_beat()
                    self.output.push(wire.Beat())
        self.lose(f"it was silent for {patience:g} seconds")

    async def _wait_while_flushing(self, event: trio.Event) -> None:
        """Wait for the peer, and give the link up when a timeout passes with no progress."""
        before = -math.inf
        while self._traffic() > before + _BEAT_SIZE and not event.is_set():
            before = self._traffic()
            with trio.move_on_after(self.session.ours.timeout or math.inf):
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


async def _receive_into(socket: trio.socket.SocketType, room: memoryview) -> int:
    """Read part of a large frame straight into its place."""
    try:
        return await socket.recv_into(room)
    except OSError as error:
        raise trio.BrokenResourceError(f"the connection broke: {error}") from error
