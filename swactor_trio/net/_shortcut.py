"""A socket used without waiting for Trio's scheduler, or sleeping, where that saves time."""

import errno
import os
import socket
from time import perf_counter

import trio

RECEIVE_SIZE = 64 << 10
_BRIEF = 200e-6
_WRITE_GAP = 1e-3
_give_way = getattr(os, "sched_yield", lambda: None)  # Windows has none

Bytes = bytes | bytearray | memoryview


class _Borrowed(socket.socket):
    """A second handle on a descriptor that belongs to a Trio socket, which alone closes it."""

    def __del__(self) -> None:
        self.detach()


class Shortcut(trio.abc.Stream):
    """A plain link's stream, which it can `write` at once. Under TLS, the `SSLStream`'s own."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._fileno = stream.socket.fileno
        self._borrowed = _Borrowed(stream.socket.family, socket.SOCK_STREAM, 0, self._fileno())
        self._borrowed.setblocking(False)
        self._next_write = self._next_poll = 0.0
        self._lively = False
        self._error: OSError | None = None

    def write_is_due(self) -> bool:
        """Say yes after a pause or a read, so that lone frames go at once and bursts in batches."""
        return perf_counter() > self._next_write

    def write(self, data: Bytes) -> int:
        """Write what fits, from any thread. An error is left for the next wait to raise."""
        try:
            return self._socket().send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self._error = error
            return 0
        finally:
            self._next_write = perf_counter() + _WRITE_GAP

    async def wait_send_all_might_not_block(self) -> None:
        if self._error is not None:
            raise _broken(self._error)
        await trio.lowlevel.wait_writable(self._stream.socket)

    async def send_all(self, data: Bytes) -> None:
        """It yields only if the socket is full: the `SSLStream` above has just done so."""
        rest = memoryview(data)
        while rest := rest[self.write(rest) :]:
            await self.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """Receive. While data keeps coming briefly after the last, poll for it: sleep is slow.

        A poll in vain, as on a busy machine, is followed by a rest twenty times as long.
        """
        start = perf_counter()
        polling = self._lively and start > self._next_poll
        while True:
            if polling:
                _give_way()  # the peer may be waiting for this very core
                await trio.lowlevel.checkpoint()
            else:
                await trio.lowlevel.wait_readable(self._stream.socket)
            waited = perf_counter() - start
            self._lively = waited < _BRIEF
            if polling and not self._lively:
                polling = False
                self._next_poll = start + min(waited * 20, 0.1)
            try:
                data = self._socket().recv(max_bytes or RECEIVE_SIZE)
            except BlockingIOError:
                continue
            except OSError as error:
                raise _broken(error) from error
            self._next_write = 0.0
            return data

    async def aclose(self) -> None:
        await self._stream.aclose()

    def _socket(self) -> socket.socket:
        """Once the stream is closed, by anyone, its descriptor's number may be another file's."""
        if self._fileno() < 0:
            raise OSError(errno.EBADF, "the socket was closed")
        return self._borrowed


def _broken(error: OSError) -> trio.BrokenResourceError:
    broken = trio.BrokenResourceError(f"the connection broke: {error}")
    broken.__cause__ = error
    return broken
