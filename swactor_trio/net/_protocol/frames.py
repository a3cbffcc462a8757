"""What two nodes tell each other after the handshake. docs/protocol.md is the specification."""

import struct
from typing import Annotated, Final, Literal

import msgspec
from msgspec import Raw

from .._codec import MAX_ADDRESSES, MAX_MESSAGE
from .._errors import ProtocolError

MAX_FRAME = MAX_MESSAGE + (16 << 20)
"""The largest message and the list of its addresses fit."""
MAX_HELLO = 4 << 20
MAX_BATCH = 256
MAX_TEXT = 1 << 20
MAX_TRACE = 64 << 10

MINE: Final = 0
YOURS: Final = 1
REPLY: Final = 2
SPAWNED: Final = 3
"""What an address in a message is: the sender's, the receiver's, a reply for the sender, or an
actor of the sender's that the receiver started."""

NO_ERROR = Raw(b"\xc0")
"""Nil, in the place of an encoded exception."""

LENGTH = struct.Struct("!I")
_LARGE = 64 << 10
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)]
Reference = tuple[Literal[0, 1, 2, 3], _Count]
# msgspec holds a length against its limit before it builds anything.
References = Annotated[list[Reference], msgspec.Meta(max_length=MAX_ADDRESSES)]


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
    why: Annotated[str, msgspec.Meta(max_length=MAX_TEXT)] | None
    error: Raw = NO_ERROR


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
    error: Raw = NO_ERROR


class Beat(Frame, tag=12):
    """A sign of life."""


class Leaving(Frame, tag=13):
    """The sender is shutting down: send it no new work."""


class Noted(Frame, tag=14):
    """Answers `Leaving`, behind the last new work."""


class Bye(Frame, tag=15):
    """The sender's last frame. The other side answers in kind."""


class Stop(Frame, tag=16):
    """Ends an actor that the sender spawned."""

    target: _Count
    kill: bool


class Busy(Frame, tag=17):
    """A sign of life from a side that has stopped reading, to work off its backlog."""


class Traced(Frame, tag=23):
    """A `Post`, with the text by which an instrument follows it to the other side."""

    trace: Annotated[str, msgspec.Meta(max_length=MAX_TRACE)]
    to: _Count
    ask: _Count | None
    references: References
    message: Raw


class Order(Frame):
    """What only a parent and its worker process tell each other."""


class Drain(Order, tag=18):
    """The worker is to begin its shutdown, but stop no actor until it is dismissed."""


class Settle(Order, tag=19):
    """Asks for one `Settled` when the worker is idle, after its actors drain `again` if true."""

    round: _Count
    again: bool


class Settled(Order, tag=20):
    """The worker has been idle, and all that it sent until then is ahead of this.

    It says how much it had heard when it began to wait, and when it was done.
    """

    round: _Count
    heard_before: _Count
    heard_after: _Count


class Dismiss(Order, tag=21):
    """A parent tells its worker to end gracefully."""


class Levels(Order, tag=22):
    """A parent tells its worker the new level of some loggers."""

    levels: Annotated[dict[str, int], msgspec.Meta(max_length=1 << 16)]


_decode = msgspec.msgpack.Decoder(
    Hello | Batch | Post | Answer | Fail | Forget | Abandon | Credit | Release | Watch | Unwatch
    | Ended | Beat | Leaving | Noted | Bye | Stop | Busy | Traced
    | Drain | Settle | Settled | Dismiss | Levels
).decode  # fmt: skip
_encode_into = msgspec.msgpack.Encoder().encode_into


def pack(frame: Frame) -> bytearray:
    """Return a frame's bytes, length first."""
    data = bytearray()
    _encode_into(frame, data, LENGTH.size)
    LENGTH.pack_into(data, 0, len(data) - LENGTH.size)
    return data


def pack_parts(frame: Frame) -> tuple[bytes, bytearray | memoryview]:
    """Return what `pack` does in two parts, so that a large message is not copied."""
    message = getattr(frame, "message", b"")
    if len(message) < _LARGE:
        return b"", pack(frame)
    head = pack(msgspec.structs.replace(frame, message=Raw()))[LENGTH.size :]  # it comes last
    return LENGTH.pack(len(head) + len(message)) + head, memoryview(message)


def unpack(data: bytes | bytearray | memoryview) -> Frame:
    """Return the frame that `pack` made these bytes from, or raise `ProtocolError`."""
    try:
        frame: Frame = _decode(memoryview(data)[LENGTH.size :])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ProtocolError(f"the peer sent a malformed frame: {error}") from None
    if type(frame) is Batch and _length_of(frame.messages) > MAX_BATCH:
        raise ProtocolError(f"the peer sent a batch of over {MAX_BATCH} messages")
    if len(data) > MAX_MESSAGE and len(getattr(frame, "message", data)) > MAX_MESSAGE:
        raise ProtocolError(f"the peer sent a message of over {MAX_MESSAGE >> 20} MiB")
    return frame


def _length_of(array: Raw) -> int:
    """Read the length of a long MessagePack array from its header. Anything else gives 0."""
    head = memoryview(array)
    return int.from_bytes(head[1 : {0xDC: 3, 0xDD: 5}.get(head[0], 1)])
