"""The wire protocol as a state machine: bytes in, frames out, and no I/O.

docs/protocol.md is the specification. Nothing is decoded before the other side has proved the
secret, the buffer never outgrows one frame, and after an error every call raises it again. The
sides take turns in the handshake, so it needs no buffering from the stream.
"""

import hmac
import struct
from collections.abc import Callable, Iterator
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Raw

from ._codec import MAX_MESSAGE
from ._errors import AuthenticationError, ErrorText, ProtocolError

MAGIC = b"swactor"
VERSION = 1
NONCE_SIZE = 32
MAX_FRAME = MAX_MESSAGE + (16 << 20)
"""The largest message and the list of its addresses fit."""

REFUSAL = bytes(32)
"""What the listener sends in place of its proof when the dialler's was wrong."""

MINE: Final = 0
YOURS: Final = 1
REPLY: Final = 2
"""What an address in a message is: the sender's, the receiver's, or a reply for the sender."""

_LENGTH = struct.Struct("!I")
_LARGE = 64 << 10
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)]
Reference = tuple[Literal[0, 1, 2], _Count]
References = list[Reference]


class Frame(msgspec.Struct, array_like=True):
    """What one side tells the other after the handshake."""


class Hello(Frame, tag=0):
    """The first frame: the sender's classes, its credit per target, and its patience."""

    classes: list[tuple[str, tuple[str, ...]]]
    window_messages: _Positive
    window_bytes: _Positive
    timeout: Annotated[float, msgspec.Meta(ge=0.01)] | None


class Batch(Frame, tag=1):
    """An array of messages without addresses, for one target."""

    to: _Count
    messages: Raw


class Post(Frame, tag=2):
    """One message. `ask` is the index among `references` of the reply that waits on `to`."""

    to: _Count
    ask: _Count | None
    references: References
    message: Raw


class Answer(Frame, tag=3):
    """Ends a reply with a value."""

    reply: _Count
    references: References
    message: Raw


class Fail(Frame, tag=4):
    """Ends a reply with an error, or with `AskFailedError(why)` caused by that error."""

    reply: _Count
    why: str | None
    error: ErrorText | None


class Forget(Frame, tag=5):
    """The sender has dropped a reply unanswered."""

    reply: _Count


class Abandon(Frame, tag=6):
    """Nobody on the sender's side waits for this reply any more."""

    reply: _Count


class Credit(Frame, tag=7):
    """A target has had room since it got this much."""

    target: _Count
    messages: _Count
    size: _Count


class Release(Frame, tag=8):
    """The sender no longer holds an address, which it had been handed `times` times."""

    target: _Count
    times: _Count


class Watch(Frame, tag=9):
    """Asks for one `Ended` when the target stops."""

    watch: _Count
    target: _Count


class Unwatch(Frame, tag=10):
    """Withdraws a `Watch`."""

    watch: _Count


class Ended(Frame, tag=11):
    """A watched actor has stopped."""

    watch: _Count
    error: ErrorText | None


class Beat(Frame, tag=12):
    """A sign of life."""


class Leaving(Frame, tag=13):
    """The sender is shutting down: send it no new work."""


class Noted(Frame, tag=14):
    """Answers `Leaving`, behind the last new work."""


class Bye(Frame, tag=15):
    """The sender's last frame. The other side answers in kind."""


_decode = msgspec.msgpack.Decoder(
    Hello | Batch | Post | Answer | Fail | Forget | Abandon | Credit | Release | Watch | Unwatch
    | Ended | Beat | Leaving | Noted | Bye
).decode  # fmt: skip
_encode_into = msgspec.msgpack.Encoder().encode_into


def pack(frame: Frame) -> bytearray:
    """Return a frame's bytes, length first."""
    data = bytearray()
    _encode_into(frame, data, _LENGTH.size)
    _LENGTH.pack_into(data, 0, len(data) - _LENGTH.size)
    return data


def pack_parts(frame: Frame) -> tuple[bytes, bytearray | memoryview]:
    """Return what `pack` does in two parts, so that a large message is not copied."""
    message = getattr(frame, "message", b"")
    if len(message) < _LARGE:
        return b"", pack(frame)
    head = pack(msgspec.structs.replace(frame, message=Raw()))[_LENGTH.size :]  # it comes last
    return _LENGTH.pack(len(head) + len(message)) + head, memoryview(message)


def unpack(data: bytes | bytearray | memoryview) -> Frame:
    """Return the frame that `pack` made these bytes from, or raise `ProtocolError`."""
    try:
        frame: Frame = _decode(memoryview(data)[_LENGTH.size :])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ProtocolError(f"the peer sent a malformed frame: {error}") from None
    return frame


class Protocol:
    """One side of one connection. Write `take_output()` first, and again after each `receive`."""

    def __init__(self, secret: bytes, nonce: bytes, hello: Hello, *, dialler: bool) -> None:
        self.missing = 0
        """How many bytes the frame that is arriving still lacks, if that is known."""
        self._secret = secret
        self._hello = hello
        self._dialler = dialler
        self._greeting = MAGIC + bytes([VERSION]) + nonce
        self._output = self._greeting if dialler else b""
        self._transcript = b""
        self._buffer = bytearray()
        self._needed = len(MAGIC) + 1
        self._step: Callable[[bytes], None] | None = self._read_version
        self._greeted = False
        self._error: ConnectionError | None = None

    def take_output(self) -> bytes:
        """Return the handshake bytes that are due. Send them even if `receive` has raised."""
        output, self._output = self._output, b""
        return output

    def receive(self, data: bytes | bytearray) -> Iterator[tuple[Frame, int]]:
        """Yield each complete frame with its size, `Hello` first.

        What the caller leaves unread comes out of the next call.
        """
        if self._error is not None:
            raise self._error
        self._buffer += data
        try:
            while self._step is not None and len(self._buffer) >= self._needed:
                self._step(bytes(self._take(self._needed)))
            while self._step is None and len(self._buffer) >= _LENGTH.size:
                size = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
                if size > MAX_FRAME:
                    raise ProtocolError(f"the peer sent a frame of over {MAX_FRAME >> 20} MiB")
                self.missing = max(0, size - len(self._buffer))
                if self.missing:
                    return
                frame = unpack(self._take(size))
                if (type(frame) is Hello) is self._greeted:
                    raise ProtocolError("the peer's first frame, and no other, must be Hello")
                if self._dialler and not self._greeted:
                    self._output += pack(self._hello)
                self._greeted = True
                yield frame, size
        except ConnectionError as error:
            self._error = error
            self._buffer = bytearray()
            raise

    def _take(self, size: int) -> bytearray:
        """Split off the first bytes, copying whichever part is smaller."""
        buffer = self._buffer
        if size * 2 > len(buffer):
            self._buffer = buffer[size:]
            del buffer[size:]
            return buffer
        head = buffer[:size]
        del buffer[:size]
        return head

    def _read_version(self, data: bytes) -> None:
        if not data.startswith(MAGIC):
            raise ProtocolError(f"the other side is no node, or only one side uses TLS: {data!r}")
        if data[-1] != VERSION:
            self._output += b"" if self._dialler else self._greeting
            raise ProtocolError(f"the peer speaks protocol version {data[-1]}, not {VERSION}")
        self._needed, self._step = NONCE_SIZE, self._read_nonce

    def _read_nonce(self, nonce: bytes) -> None:
        ours, theirs = self._greeting, self._greeting[:-NONCE_SIZE] + nonce
        self._transcript = ours + theirs if self._dialler else theirs + ours
        self._output += self._proof(dialler=True) if self._dialler else ours
        self._needed, self._step = len(REFUSAL), self._read_proof

    def _read_proof(self, proof: bytes) -> None:
        if not hmac.compare_digest(proof, self._proof(dialler=not self._dialler)):
            if not self._dialler:
                self._output += REFUSAL
            raise AuthenticationError("the two nodes do not have the same secret")
        if not self._dialler:
            self._output += self._proof(dialler=False) + pack(self._hello)
        self._step = None

    def _proof(self, *, dialler: bool) -> bytes:
        role = b"dialler" if dialler else b"listener"
        return hmac.digest(self._secret, role + self._transcript, "sha256")
