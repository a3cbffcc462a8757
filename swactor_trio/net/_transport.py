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
from typing import Any

import trio

from ._shortcut import Shortcut


def ip_of(address: tuple[Any, ...]) -> str:
    """Return the IP address in a socket's address, with the scope that a link-local one needs."""
    ip, scope = str(address[0]), address[3] if len(address) > 3 else 0
    return f"{ip}%{scope}" if scope and "%" not in ip else ip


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
        """Return the host's IP addresses, IPv4 first. One with a scope ends in `%` and its id."""
        found = await trio.socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
        found.sort(key=lambda entry: entry[0] != socket.AF_INET)
        return list(dict.fromkeys(ip_of(entry[4]) for entry in found))

    async def listen(self, ip: str, port: int) -> tuple[trio.abc.Listener[Any], int]:
        """Return a listener and the port it got."""
        (listener,) = await trio.open_tcp_listeners(port, host=ip)
        return listener, listener.socket.getsockname()[1]

    async def dial(self, host: str, port: int) -> trio.SocketStream:
        """Race the host's addresses, and return the first connection."""
        try:
            return await trio.open_tcp_stream(host, port)
        except OSError as error:
            if not isinstance(group := error.__cause__, ExceptionGroup):
                raise
            first, *others = group.exceptions  # the reasons, one for each address
            raise (OSError("; ".join(map(str, group.exceptions))) if others else first) from None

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
                sock.listen(0xFFFF)  # as many as the system allows, as Trio does for TCP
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
