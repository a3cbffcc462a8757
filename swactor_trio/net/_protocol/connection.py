"""The wire protocol as a state machine: bytes in, frames out, and no I/O.

docs/protocol.md is the specification. Nothing is decoded before the other side has proved the
secret, the buffer never outgrows one frame, and after an error every call raises it again. The
sides take turns in the handshake, so it needs no buffering from the stream.
"""

import hmac
import mmap
from collections.abc import Callable, Iterator

from .._errors import AuthenticationError, ProtocolError
from .frames import LENGTH, MAX_FRAME, MAX_HELLO, Frame, Hello, pack, unpack

MAGIC = b"swactor"
VERSION = 2
NONCE_SIZE = 32
REFUSAL = bytes(32)
"""What the listener sends in place of its proof when the dialler's was wrong."""

_LARGE = 256 << 10
_HUGE = 32 << 20


class Protocol:
    """One side of one connection. Write `take_output()` first, and again after each `receive`."""

    def __init__(self, secret: bytes, nonce: bytes, hello: Hello, *, dialler: bool) -> None:
        self.missing = 0
        """How many bytes the frame that is arriving still lacks, if that is known."""
        self.room: memoryview | None = None
        """Where the rest of a large frame goes. Writing there and calling `filled` saves a copy."""
        self._large: memoryview | None = None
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

    def filled(self, size: int) -> None:
        """Take note that this many bytes were written at the start of `room`."""
        assert self.room is not None
        self.missing -= size
        self.room = self.room[size:] if self.missing else None

    def receive(self, data: bytes | bytearray) -> Iterator[tuple[Frame, int]]:
        """Yield each complete frame with its size, `Hello` first.

        What the caller leaves unread comes out of the next call.
        """
        if self._error is not None:
            raise self._error
        if self.room is not None:
            size = min(len(data), self.missing)
            self.room[:size] = memoryview(data)[:size]
            self.filled(size)
            data = data[size:]
        self._buffer += data
        try:
            if self._large is not None and self.room is None:
                large, self._large = self._large, None
                yield self._read_frame(large), len(large)
                del large
            while self._step is not None and len(self._buffer) >= self._needed:
                self._step(bytes(self._take(self._needed)))
            while self._step is None and len(self._buffer) >= LENGTH.size:
                size = LENGTH.size + LENGTH.unpack_from(self._buffer)[0]
                if size > (limit := MAX_FRAME if self._greeted else MAX_HELLO):
                    raise ProtocolError(f"the peer sent a frame of over {limit >> 20} MiB")
                self.missing = max(0, size - len(self._buffer))
                if self.missing:
                    if self.missing > _LARGE:
                        self._make_room(size)
                    return
                yield self._read_frame(self._take(size)), size
        except ConnectionError as error:
            self._error = error
            self._buffer = bytearray()
            raise

    def _read_frame(self, data: bytearray | memoryview) -> Frame:
        frame = unpack(data)
        if (type(frame) is Hello) is self._greeted:
            raise ProtocolError("the peer's first frame, and no other, must be Hello")
        if self._dialler and not self._greeted:
            self._output += pack(self._hello)
        self._greeted = True
        return frame

    def _make_room(self, size: int) -> None:
        """Give a large frame its whole buffer. A mapping takes memory only as the bytes come."""
        space = bytearray(size) if size < _HUGE else mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        self._large = large = memoryview(space)
        large[: len(self._buffer)] = self._buffer
        self.room = large[len(self._buffer) :]
        self._buffer = bytearray()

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
