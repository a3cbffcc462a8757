"""Accepting connections, from strangers until they have shaken hands.

Only so many handshakes are under way at once, so that strangers cannot take all the memory or all
the descriptors. Past that, newcomers wait in the system's queue. They take the place of a handshake
that ends, or of the oldest once it has had its time. So a crowd of honest clients all get in, and
connections that never finish cannot keep them out.
"""

import contextlib
import errno
import os
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from ._handshake import HANDSHAKE_TIME, closing_on_error, secure
from ._link import Host

MAX_HANDSHAKES = 4096

_QUEUE = 4096  # How many connections a system lets wait for a listener, by default at most.
_RETRY = 0.05
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)

Opened = contextlib.AbstractAsyncContextManager[trio.abc.Listener[Any]]


class Listeners:
    """A node's listeners. `admit(stream, where)` shakes hands, and then owns the stream."""

    def __init__(
        self,
        host: Host,
        nursery: trio.Nursery,
        admit: Callable[[trio.abc.Stream, str], Awaitable[object]],
    ) -> None:
        self._host = host
        self._nursery = nursery
        self._admit = admit
        self._serving: list[trio.CancelScope] = []
        self._handshakes: dict[trio.CancelScope, float] = {}
        """When each began, oldest first."""
        self._room = trio.lowlevel.ParkingLot()

    async def start(self, opened: Opened, where: str, tls: ssl.SSLContext | None = None) -> None:
        """Return once it listens."""
        await self._nursery.start(self._serve, opened, where, tls)

    def close(self) -> None:
        """Accept no more, and drop those who have not finished their handshake."""
        for scope in (*self._serving, *self._handshakes):
            scope.cancel()

    @enable_ki_protection
    async def _serve(
        self,
        opened: Opened,
        where: str,
        tls: ssl.SSLContext | None,
        task_status: trio.TaskStatus[Any],
    ) -> None:
        with trio.CancelScope() as scope:
            self._serving.append(scope)
            async with opened as listener, listener:
                task_status.started()
                while True:
                    stream = await self._accept(listener, where)
                    async with closing_on_error(stream):
                        await self._wait_for_room()
                    handshake = trio.CancelScope()
                    self._handshakes[handshake] = trio.current_time()
                    self._nursery.start_soon(self._greet, stream, where, tls, handshake)

    async def _accept(self, listener: trio.abc.Listener[Any], where: str) -> trio.abc.Stream:
        while True:
            try:
                stream: trio.abc.Stream = await listener.accept()
            except OSError as error:
                if error.errno not in _EXHAUSTED:
                    raise
                self._host.complain("cannot accept a connection to %s: %s", where, error)
                while self._drop_oldest():
                    pass
                await trio.sleep(_RETRY)
            else:
                return stream

    async def _wait_for_room(self) -> None:
        while len(self._handshakes) >= _places():
            if not self._drop_oldest():
                with trio.move_on_at(next(iter(self._handshakes.values())) + _patience()):
                    await self._room.park()
        await trio.lowlevel.checkpoint_if_cancelled()  # `close` must not miss a handshake

    def _drop_oldest(self) -> bool:
        """End the oldest handshake if it has had its time, and say whether it had."""
        oldest = next(iter(self._handshakes), None)
        if oldest is None or trio.current_time() < self._handshakes[oldest] + _patience():
            return False
        del self._handshakes[oldest]
        oldest.cancel()
        return True

    @enable_ki_protection
    async def _greet(
        self,
        stream: trio.abc.Stream,
        where: str,
        tls: ssl.SSLContext | None,
        handshake: trio.CancelScope,
    ) -> None:
        try:
            with handshake:
                async with closing_on_error(stream):
                    await self._admit(await secure(stream, tls, None), where)
        except Exception as error:
            self._host.complain("refused a connection to %s: %s", where, error)
        finally:
            self._handshakes.pop(handshake, None)
            self._room.unpark_all()


def _places() -> int:
    """How many handshakes may be under way. A quarter of the descriptors is never theirs."""
    descriptors = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1  # Windows has none
    return min(MAX_HANDSHAKES, descriptors * 3 // 4) if descriptors > 0 else MAX_HANDSHAKES


def _patience() -> float:
    """How long a handshake keeps its place while others wait.

    At this pace, a full queue of idlers is gone in half the time that a dialler behind them waits.
    """
    return HANDSHAKE_TIME / 2 * _places() / _QUEUE
