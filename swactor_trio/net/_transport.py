"""Everything a node takes from the machine: sockets, names, randomness, real time and processes.

A simulation sets `TRANSPORT` to a subclass before it opens a node.
"""

import contextlib
import os
import random
import secrets
import socket
import stat
from collections.abc import AsyncIterator
from time import perf_counter
from typing import Any

import trio

RECEIVE_SIZE = 64 << 10
_BRIEF = 200e-6
_WRITE_GAP = 1e-3
_give_way = getattr(os, "sched_yield", lambda: None)  # Windows has none


class Shortcut:
    """Uses a plain socket without waiting for Trio's scheduler, where that saves time."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._socket = socket.fromfd(
            stream.socket.fileno(), stream.socket.family, socket.SOCK_STREAM
        )
        self._socket.setblocking(False)
        self._next_write = self._next_poll = 0.0
        self._lively = False
        self._error: OSError | None = None

    def write_is_due(self) -> bool:
        """Say yes after a pause or a read, so that lone frames go at once and bursts in batches."""
        return perf_counter() > self._next_write

    def write(self, data: bytes | memoryview) -> int:
        """Write what fits, from any thread. An error is left for `wait_writable` to raise."""
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self._error = error
            return 0
        finally:
            self._next_write = perf_counter() + _WRITE_GAP

    async def wait_writable(self) -> None:
        if self._error is not None:
            raise self._error
        await trio.lowlevel.wait_writable(self._stream.socket)

    async def receive_some(self, size: int) -> bytes:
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
                data = self._socket.recv(size)
            except BlockingIOError:
                continue
            self._next_write = 0.0
            return data

    def close(self) -> None:
        self._socket.close()


class Transport:
    """The real machine. A failure to resolve, listen or dial is an `OSError`."""

    def nonce(self, size: int) -> bytes:
        return secrets.token_bytes(size)

    def jitter(self) -> float:
        """Return a number from 0 up to 1."""
        return random.SystemRandom().random()

    def shortcut(self, stream: trio.abc.Stream) -> Shortcut | None:
        return Shortcut(stream) if type(stream) is trio.SocketStream else None

    async def resolve(self, host: str) -> list[str]:
        """Return the host's IP addresses, IPv4 first."""
        found = await trio.socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
        found.sort(key=lambda entry: entry[0] != socket.AF_INET)
        return list(dict.fromkeys(str(entry[4][0]) for entry in found))

    async def listen(self, ip: str, port: int) -> tuple[trio.abc.Listener[Any], int]:
        """Return a listener and the port it got."""
        (listener,) = await trio.open_tcp_listeners(port, host=ip)
        return listener, listener.socket.getsockname()[1]

    async def dial(self, ip: str, port: int) -> trio.abc.Stream:
        try:
            return await trio.open_tcp_stream(ip, port)
        except OSError as error:  # the reason is in a group, which for one address has one member
            cause = error.__cause__
            raise (cause.exceptions[0] if isinstance(cause, ExceptionGroup) else error) from None

    @contextlib.asynccontextmanager
    async def listen_unix(self, path: str) -> AsyncIterator[trio.abc.Listener[Any]]:
        """Listen on a socket file until the block ends, replacing one left by a dead node."""
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISSOCK(os.lstat(path).st_mode):
                try:
                    await (await self.dial_unix(path)).aclose()
                except ConnectionRefusedError:
                    os.unlink(path)
        with trio.socket.socket(socket.AF_UNIX) as sock:
            await sock.bind(path)
            path = os.path.abspath(path)
            try:
                sock.listen(socket.SOMAXCONN)
                yield trio.SocketListener(sock)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)

    async def dial_unix(self, path: str) -> trio.abc.Stream:
        return await trio.open_unix_socket(path)

    async def start_process(self, command: list[str], **options: Any) -> trio.Process:
        """Start a child, or raise to refuse it."""
        process: trio.Process = await trio.lowlevel.open_process(command, **options)
        return process


TRANSPORT = trio.lowlevel.RunVar("swactor_trio.net transport", default=Transport())
