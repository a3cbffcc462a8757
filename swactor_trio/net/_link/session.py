"""What a node's links share, and what the parts of one link do."""

import logging
import math
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

import trio
from msgspec import Raw

from swactor_core import Address, DeadLetterReason
from swactor_core.lowlevel import Instrument, Route, dead_letter

from ... import TrioRuntime
from .._codec import MAX_MESSAGE, Catalog, Translator
from .._errors import MessageError, UnreachableError
from .._protocol import frames as wire
from .output import Output
from .service import Factories

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

logger = logging.getLogger("swactor.net")

_FRAMING = 1024  # Room for the frame around a message, and for a few small ones ahead of it.


@dataclass
class Host:
    """What all of a node's links share."""

    runtime: TrioRuntime
    catalog: Catalog
    max_buffered: int | None
    names: dict[str, Address[Any]] = field(default_factory=dict)
    factories: Factories = field(default_factory=dict)
    context: Context = field(default_factory=copy_context)
    """The variables of a link's tasks. What arrives may carry them, so they are the node's."""
    instrument: Instrument | None = None
    _sessions: "WeakValueDictionary[int, Session]" = field(default_factory=WeakValueDictionary)
    _quiet_until: float = -math.inf

    def use_instrument(self, instrument: Instrument) -> None:
        """Have traces cross all links from now on."""
        self.instrument = instrument
        for reference in self._sessions.valuerefs():  # A snapshot: this may be any thread.
            if (session := reference()) is not None:
                session.quick.clear()

    def add(self, session: "Session") -> None:
        self._sessions[session.serial] = session
        if self.instrument is not None:
            session.quick.clear()

    def in_trace(self, trace: str, fn: Callable[[*Ts], T], *args: *Ts) -> T:
        """Return `fn(*args)`, whose sends belong to a peer's trace, or to none if it is `""`."""
        if self.instrument is None:
            return fn(*args)
        context = copy_context()
        context.run(self.instrument.from_text, trace)
        return context.run(fn, *args)

    def report_unsent(self, to: Route, msg: Any) -> None:
        """Make a dead letter of a message that its link did not carry."""
        dead_letter(self.runtime, Address(to), msg, DeadLetterReason.UNREACHABLE)

    def complain(self, *message: Any) -> None:
        """Log what a peer did wrong, at most once a second."""
        if (now := trio.current_time()) >= self._quiet_until:
            self._quiet_until = now + 1
            logger.warning(*message)


class Session:
    """The terms of one link, its queue, and why it has ended. Safe from any thread.

    `kin` says that it joins a worker process and its parent.
    """

    def __init__(
        self,
        host: Host,
        name: str,
        serial: int,
        ours: wire.Hello,
        theirs: wire.Hello,
        output: Output,
        kin: bool,
    ) -> None:
        self.host, self.runtime, self.portal = host, host.runtime, host.runtime._portal
        self.name, self.serial, self.kin = name, serial, kin
        self.ours, self.theirs = ours, theirs
        self.output = output
        self.codec = Translator(host.catalog, theirs.classes)
        self.quick = dict(self.codec.quick)
        """What goes straight into a batch. An instrument empties it, so no send tests for one."""
        host.add(self)
        self.error: UnreachableError | None = None
        self._largest = min(MAX_MESSAGE, (host.max_buffered or 2 * MAX_MESSAGE) - _FRAMING)

    def end(self, error: UnreachableError) -> None:
        """Record why the link has ended."""
        self.error = error

    def unreachable(self) -> UnreachableError:
        """Make an error, a fresh one for each who is told, that says why nothing can be sent."""
        if self.error is None:
            why = "has overflowed" if self.output.overflowed else "is closing"
            return UnreachableError(f"the link to {self.name} {why}, and takes no new work")
        error = UnreachableError(*self.error.args)
        error.__cause__ = self.error.__cause__
        return error

    def encode(self, msg: Any) -> tuple[bytearray, list[Address[Any]]]:
        """Encode a message. One that would overflow the link by itself is refused too."""
        data, _ = encoded = self.codec.encode(msg)
        if len(data) > self._largest:
            limit = self.host.max_buffered
            raise MessageError(f"{len(data):,} bytes are too many for max_buffered={limit}")
        return encoded

    def fits(self, trace: str, data: bytearray) -> bool:
        """Whether a trace can go with this message. One that cannot must not cost the link."""
        return len(trace.encode()) <= min(wire.MAX_TRACE, self._largest - len(data))

    def encode_error(self, error: BaseException | None, beside: str = "") -> Raw:
        """Encode an error so that it cannot overflow the link, even with this text in its frame."""
        if error is None:
            return wire.NO_ERROR
        return self.codec.encode_error(error, self._largest - len(beside.encode()))

    def decode_error(self, data: Raw) -> Exception | None:
        return None if data == wire.NO_ERROR else self.codec.decode_error(data)

    def report_unsent(self, to: Route, messages: Raw | bytes) -> None:
        """Make dead letters of messages that now exist only in their encoded form."""
        good, bad = self.host.catalog.own.decode_batch(messages)
        for msg in (*good, *(bytes(raw) for raw, _ in bad)):
            self.host.report_unsent(to, msg)
