"""The in-memory network: machines, who listens where, and what lies between them.

Trio's hooks for sockets and host names lead here, and so do the nodes'.
"""

import errno
import ipaddress
import itertools
import os
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from random import Random
from typing import Any, NoReturn

import trio

from ..net._transport import TRANSPORT, Transport
from ._outside import Refuse
from ._sockets import Machine, Socket, failure
from ._timeline import Timeline, duration

_LONGEST_LATENCY = 0.02
_LOCAL, _ANY = "127.0.0.1", "0.0.0.0"
_FIRST_IP = ipaddress.IPv4Address("127.1.0.1")
_FREE_PORTS = range(49152, 65536)


DATABASE = "database"
"""The machine that stands in for PostgreSQL."""

here: ContextVar[Machine] = ContextVar("machine")


@dataclass(frozen=True)
class Between:
    """The connections between two machines. `None` is any other, and two of them are all."""

    one: str | None
    other: str | None

    def __str__(self) -> str:
        return " and ".join(name for name in (self.one, self.other) if name) or "all"

    def covers(self, one: str, other: str) -> bool:
        if self.one is None or self.other is None:
            name = self.one or self.other
            return name is None or (one != other and name in (one, other))
        return {one, other} == {self.one, self.other}


class Wires(trio.abc.SocketFactory, trio.abc.HostnameResolver):
    """Machines share one range of ports, so a program that dials loopback finds its servers."""

    def __init__(
        self, timeline: Timeline, random: Random, refuse: Refuse, on_progress: Callable[[], object]
    ) -> None:
        self.timeline, self.random = timeline, random
        self.refuse, self.on_progress = refuse, on_progress
        self.machines = {"main": Machine("main")}
        self.sockets: dict[Socket, None] = {}
        # Later entries override earlier ones.
        self.partitions: dict[Between, bool] = {}
        self.delays: dict[Between, float] = {}
        self.longest_delay = 0.0
        self.held: list[Callable[[], object]] = []
        """What a partition keeps from the database, or from its clients."""
        self.cuts: Counter[str] = Counter()
        """How often each machine's connections to the database were reset."""
        self._bound: dict[object, list[Socket]] = {}
        self._ports = itertools.cycle(_FREE_PORTS)

    def install(self) -> None:
        trio.socket.set_custom_socket_factory(self)
        trio.socket.set_custom_hostname_resolver(self)
        TRANSPORT.set(_Transport(self))

    def is_open(self, near: Socket, far: Socket) -> bool:
        return not (near.frozen or _setting(self.partitions, near, far))

    def latency(self, near: Socket, far: Socket) -> float:
        return duration(self.random, _LONGEST_LATENCY) + _setting(self.delays, near, far)

    def carry(
        self, client: Machine, arrive: Callable[[], object], reset: Callable[[], object]
    ) -> None:
        """Take a call to the database, or its answer back. It waits out a partition."""
        database, cuts = self.machines[DATABASE], self.cuts[client.name]

        def land() -> None:
            if client.crashed or database.crashed or cuts != self.cuts[client.name]:
                reset()
            elif _between(self.partitions, client.name, DATABASE):
                self.held.append(land)
            else:
                arrive()

        delay = duration(self.random, _LONGEST_LATENCY)
        delay += _between(self.delays, client.name, DATABASE)
        self.timeline.at(self.timeline.now + delay, land)

    def split(self, data: bytes) -> list[bytes]:
        """Now and then, cut what was sent in two."""
        at = int(self.random.random() * 4 * len(data))
        return [data[:at], data[at:]] if 0 < at < len(data) else [data]

    def claim(self, sock: Socket, address: Any) -> Any:
        """Bind a socket, and return the address it got."""
        if sock.family == socket.AF_INET:
            host, port = address
            free = (port for port in self._ports if port not in self._bound)
            address = self._ip(host or _ANY), port or next(free)
        else:
            address = os.fspath(address)
        others = self._bound.setdefault(_port(address), [])
        if any(each.machine is sock.machine and _clash(each.address, address) for each in others):
            raise failure(errno.EADDRINUSE)
        others.append(sock)
        return address

    def release(self, sock: Socket) -> None:
        port = _port(sock.address)
        if sock in (others := self._bound.get(port, [])):
            others.remove(sock)
            if not others:
                del self._bound[port]

    def find(self, sock: Socket, address: Any) -> tuple[Machine, Any, Socket | None]:
        """Return where a dial leads: the machine, the address, and the listener if there is one."""
        if sock.machine.crashed:
            raise failure(errno.ENETDOWN)
        named = None
        if sock.family == socket.AF_INET:
            address = self._ip(address[0]), address[1]
            sock.address = sock.address or (_LOCAL, next(self._ports))
            named = next(
                (m for m in self.machines.values() if self._ip(m.name) == address[0]), None
            )
        else:
            address = os.fspath(address)
        listeners = [
            each
            for each in self._bound.get(_port(address), ())
            if not each.machine.crashed
            and (each.machine is named if named else _clash(each.address, address))
        ]
        listener = min(listeners, key=lambda each: each.machine is not sock.machine, default=None)
        return listener.machine if listener else named or sock.machine, address, listener

    async def getaddrinfo(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> Any:
        await trio.lowlevel.checkpoint()
        ip = self._ip(host.decode()) if host else _ANY if flags & socket.AI_PASSIVE else _LOCAL
        return socket.getaddrinfo(ip, port, family, type, proto, flags | socket.AI_NUMERICHOST)

    async def getnameinfo(self, sockaddr: Any, flags: int) -> tuple[str, str]:
        await trio.lowlevel.checkpoint()
        return sockaddr[0], str(sockaddr[1])

    def _ip(self, host: str) -> str:
        """A machine's name stands for a loopback address of its own."""
        if host in self.machines:
            return str(_FIRST_IP + list(self.machines).index(host))
        try:
            return str(ipaddress.IPv4Address(_LOCAL if host == "localhost" else host))
        except ValueError:
            why = f"no simulated machine is called {host!r}"
            raise socket.gaierror(socket.EAI_NONAME, why) from None

    def socket(self, family: Any = None, type: Any = None, proto: int = 0) -> Socket:
        if type != socket.SOCK_STREAM:
            self.refuse(f"a {socket.SocketKind(type).name} socket cannot be simulated: use TCP")
        if family == socket.AF_INET6:
            raise OSError(errno.EAFNOSUPPORT, "the simulated network has no IPv6")
        return Socket(self, here.get(), family)


def _setting(table: dict[Between, Any], near: Socket, far: Socket) -> float:
    return _between(table, near.machine.name, far.machine.name)


def _between(table: dict[Between, Any], one: str, other: str) -> float:
    for between in reversed(table):
        if between.covers(one, other):
            return float(table[between])
    return 0.0


def _port(address: Any) -> object:
    return address[1] if isinstance(address, tuple) else address


def _clash(one: Any, other: Any) -> bool:
    """Whether two addresses with one port are the same place."""
    return bool(one == other or _ANY in (one[0], other[0]))


class _Transport(Transport):
    def __init__(self, wires: Wires) -> None:
        self._wires = wires

    def nonce(self, size: int) -> bytes:
        return self._wires.random.randbytes(size)

    def jitter(self) -> float:
        return self._wires.random.random()

    def shortcut(self, stream: trio.abc.Stream) -> None:
        return None

    @asynccontextmanager
    async def listen_unix(self, path: str) -> AsyncIterator[trio.abc.Listener[Any]]:
        with trio.socket.socket(socket.AF_UNIX) as sock:
            await sock.bind(path)
            sock.listen()
            yield trio.SocketListener(sock)

    async def start_process(self, command: list[str], **options: Any) -> NoReturn:
        self._wires.refuse(
            "node.start_process cannot be simulated: "
            "run the other node as a machine, with current_network().start, and connect to it"
        )
