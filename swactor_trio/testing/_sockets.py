"""Stream sockets in memory, behind Trio's own socket type.

They keep TCP's promises and no more: bytes arrive late, in order, and split anywhere. A reset,
or closing with bytes unread, loses what is still on its way.
"""

from __future__ import annotations

import errno
import operator
import os
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, partialmethod
from typing import Any, NoReturn, Protocol, Self

import trio

from ._outside import Refuse
from ._timeline import Timeline

_WINDOW = 256 << 10


@dataclass(eq=False)
class Machine:
    """One life of a named part of the program, from its start to its crash."""

    name: str
    crashed: bool = False
    on_crash: dict[object, Callable[[], object]] = field(default_factory=dict)


class Wires(Protocol):
    """What a socket needs of the network that it is on."""

    timeline: Timeline
    refuse: Refuse
    on_progress: Callable[[], object]
    sockets: dict[Socket, None]

    def is_open(self, near: Socket, far: Socket) -> bool: ...
    def latency(self, near: Socket, far: Socket) -> float: ...
    def split(self, data: bytes) -> list[bytes]: ...
    def claim(self, sock: Socket, address: Any) -> Any: ...
    def release(self, sock: Socket) -> None: ...
    def find(self, sock: Socket, address: Any) -> tuple[Machine, Any, Socket | None]: ...


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Socket(trio.socket.SocketType):
    """A listener or one end of a connection."""

    def __init__(self, wires: Wires, machine: Machine, family: socket.AddressFamily) -> None:
        self.machine = machine
        self.address: Any = None
        self.peer: Socket | None = None
        self.frozen = False
        self.backlog: deque[Socket] | None = None
        self._wires = wires
        self._family = family
        self._options: dict[tuple[int, int], Any] = {}
        self._on_its_way: deque[tuple[float, Callable[[], object]]] = deque()
        self._inbox = bytearray()
        self._room = _WINDOW
        self._readers, self._writers = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()
        self._connected = self._closed = self._sent_eof = self._heard_eof = False
        self._error = 0
        wires.sockets[self] = None

    # What Trio calls.

    @property
    def family(self) -> socket.AddressFamily:
        return self._family

    @property
    def type(self) -> socket.SocketKind:
        return socket.SOCK_STREAM

    @property
    def proto(self) -> int:
        return 0

    @property
    def did_shutdown_SHUT_WR(self) -> bool:
        return self._sent_eof

    def __repr__(self) -> str:
        return f"<simulated socket {self.address} on {self.machine.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        return -1 if self._closed else 1 << 30  # No real descriptor is that high.

    def getsockname(self) -> Any:
        return self.address

    def getpeername(self) -> Any:
        if self.peer is None:
            raise failure(errno.ENOTCONN)
        return self.peer.address

    def setsockopt(self, level: int, optname: int, value: Any, optlen: int | None = None) -> None:
        self._options[level, optname] = value

    def getsockopt(self, level: int, optname: int, buflen: int | None = None) -> Any:
        return self._options.get((level, optname), 0)

    async def bind(self, address: Any) -> None:
        await trio.lowlevel.checkpoint()
        self.address = self._wires.claim(self, address)

    def listen(self, backlog: int = 0) -> None:
        self.backlog = deque()
        self.setsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN, 1)

    async def accept(self) -> tuple[Socket, Any]:
        assert self.backlog is not None
        await self._until(self._readers, lambda: self.backlog)
        accepted = self.backlog.popleft()
        return accepted, accepted.getpeername()

    async def connect(self, address: Any) -> None:
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            machine, address, listener = self._wires.find(self, address)
            self.peer = far = Socket(self._wires, machine, self.family)
            far.peer, far.address = self, address
            self._post(partial(far._on_dial, listener))
            await self._until(self._writers, lambda: self._connected or self._error)
            if not self._connected:
                raise failure(errno.ECONNREFUSED)
        except BaseException:
            self.close()
            raise

    async def wait_writable(self) -> None:
        await self._until(self._writers, lambda: self._room or self._error)

    async def send(self, bytes: Any, flags: int = 0, /) -> int:
        await self.wait_writable()
        if self._error or self._sent_eof or self.peer is None:
            raise failure(errno.EPIPE)
        data = memoryview(bytes).cast("B")[: self._room].tobytes()
        self._room -= len(data)
        for piece in self._wires.split(data):
            self._post(partial(self.peer._on_data, piece))
        return len(data)

    async def recv(self, buflen: int, flags: int = 0, /) -> bytes:
        buflen = operator.index(buflen)
        if flags:
            self._refuse("recv with flags")
        await self._until(self._readers, self.is_readable)
        if not self._inbox and not self._heard_eof:
            raise failure(self._error)
        data = bytes(self._inbox[:buflen])
        del self._inbox[:buflen]
        assert self.peer is not None
        if not self.peer._room:
            self._wires.on_progress()
            self.peer._writers.unpark_all()
        self.peer._room += len(data)
        return data

    def is_readable(self) -> bool:
        return bool(self._inbox or self._heard_eof or self._error)

    def shutdown(self, flag: int) -> None:
        if self.peer is None:
            raise failure(errno.ENOTCONN)
        if flag != socket.SHUT_RD and not self._sent_eof:
            self._sent_eof = True
            self._post(self.peer._on_eof)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._wires.release(self)
        if self._inbox or self.peer is None:
            self.abort()
        else:
            self.shutdown(socket.SHUT_WR)
        self._wake()
        self._forget_if_done()

    # What the network calls.

    def abort(self) -> None:
        """Drop what is on its way, tell the other end so, and send nothing more."""
        while self.backlog:
            waiting = self.backlog.popleft()
            waiting.abort()
            waiting.close()
        if self.peer is not None and not self._error:
            self._on_its_way.clear()
            self._post(self.peer.reset)
        self._error = errno.ECONNRESET

    def reset(self) -> None:
        """Fail this end at once."""
        self._error = errno.ECONNRESET
        self._on_its_way.clear()
        self._wake()
        self._forget_if_done()

    def flush(self) -> None:
        """Hand the other end what is due, unless a fault is in the way."""
        queue, now = self._on_its_way, self._wires.timeline.now
        if self.peer is not None and self._wires.is_open(self, self.peer):
            while queue and queue[0][0] <= now:
                queue.popleft()[1]()
        self._forget_if_done()

    def _refuse(self, call: str, *_: object, **__: object) -> NoReturn:
        self._wires.refuse(f"socket.{call} cannot be simulated: use plain send and recv")

    def _post(self, arrive: Callable[[], object]) -> None:
        assert self.peer is not None
        if not self._error:
            wires = self._wires
            time = wires.timeline.now + wires.latency(self, self.peer)
            self._on_its_way.append((time, arrive))
            wires.sockets[self] = None
            wires.timeline.at(time, self.flush)

    def _on_dial(self, listener: Socket | None) -> None:
        assert self.peer is not None
        if listener is None or listener.backlog is None or listener._error:
            self.abort()
            self.close()
        else:
            self._post(self.peer._on_accepted)
            listener.backlog.append(self)
            listener._wake()

    def _on_accepted(self) -> None:
        self._connected = True
        self._wake()

    def _on_data(self, data: bytes) -> None:
        if self._closed:
            self.abort()
        elif not self._error:
            self._inbox += data
            self._readers.unpark_all()

    def _on_eof(self) -> None:
        self._heard_eof = not self._error
        self._readers.unpark_all()

    def _wake(self) -> None:
        self._readers.unpark_all()
        self._writers.unpark_all()

    def _forget_if_done(self) -> None:
        if self._closed and not self._on_its_way:
            self._wires.sockets.pop(self, None)

    async def _until(self, lot: trio.lowlevel.ParkingLot, ready: Callable[[], object]) -> None:
        """Wait, with one checkpoint at least. On a machine that has crashed, nothing happens."""
        if self._closed or ready():
            await trio.lowlevel.checkpoint()
        while not self._closed and (self.machine.crashed or not ready()):
            if lot:
                raise trio.BusyResourceError("another task is already waiting on this socket")
            await lot.park()
        if self._closed:
            raise failure(errno.EBADF)


for _call in ("detach", "dup", "recv_into", "recvfrom", "recvmsg", "sendmsg", "sendto"):
    setattr(Socket, _call, partialmethod(Socket._refuse, _call))
