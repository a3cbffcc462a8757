"""A link's outgoing queue: any thread puts frames in, and they leave in that order.

The fast path takes no lock. A sender appends a small message to its route's `run`, and only then
looks whether that route is still `current`; sealing clears `current`, and only then takes the
run. So either the seal sees the message, or the sender sees that it must call `turn_to`.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import trio
from msgspec import Raw, msgpack

from swactor_core.lowlevel import Route

from ..._portal import Portal
from ..._shield import shielded
from .._protocol.frames import MAX_BATCH, Batch, Frame, Order, pack, pack_parts
from .._shortcut import Bytes, Shortcut

HIGH = 256 << 20
"""A backlog of this many bytes gets a warning, on either side of a link."""
_CHUNK = 256 << 10

Unsent = tuple[Route, Any]
"""A destination, and a message or the `Packed` batch that did not reach it."""


class Packed(bytearray):
    """A `Batch` frame, from which its messages can be recovered."""


class Target(Route):
    """What the queue needs of a remote route, and the credit that the route has used."""

    __slots__ = ("id", "run", "serial", "used_bytes", "used_messages")

    def __init__(self, id: int) -> None:
        self.id = id
        self.run: list[Any] = []
        self.used_messages = self.used_bytes = 0


@shielded
class Output:
    """`drained`, `grown` and `overflowed` are called on Trio's thread, outside the lock."""

    def __init__(
        self,
        portal: Portal,
        shortcut: Shortcut | None,
        limit: int | None,
        drained: Callable[[], None],
        grown: Callable[[int], None],
        overflowed: Callable[[], None],
    ) -> None:
        self.lock = threading.RLock()
        """Also guards the link's tables, so that they change in the order of the frames."""
        self.current: Target | None = None
        self.open = True
        """Whether frames are taken."""
        self.takes_work = True
        """Whether messages for actors are."""
        self.overflowed = False
        self.buffered = self.bytes = self.messages = 0
        self._pushed = 0
        self._portal = portal
        self._shortcut = shortcut
        self._limit = limit or math.inf
        self._warn_at = HIGH
        self._grown = grown
        self._drained = drained
        self._on_overflow = overflowed
        self._frames: deque[tuple[Bytes, Unsent | None]] = deque()
        self._writer = trio.lowlevel.ParkingLot()
        self._woken = False
        self._writing = False

    def turn_to(self, target: Target) -> list[Any]:
        """Make sure that the target's run is sent. Return it instead if it cannot be."""
        with self.lock:
            if not self.takes_work:
                return _take_run(target)
            self._seal()
            self.current = target
            if len(target.run) >= MAX_BATCH:
                self._seal()
            self._hurry()
            return []

    def push(self, frame: Frame, unsent: Unsent | None = None) -> None:
        """Queue a frame behind all that was sent before, unless the queue is closed."""
        head, data = pack_parts(frame)
        with self.lock:
            if self.open:
                self._seal()
                if unsent is None:
                    self._pushed += not isinstance(frame, Order)
                else:
                    self._charge(unsent[0], 1, len(head) + len(data))
                if head:
                    self._append(head, None)
                self._append(data, unsent)
                self._hurry()

    def taken(self) -> int:
        """Count the messages that were taken for sending, answers included."""
        with self.lock:
            return self.messages + (len(self.current.run) if self.current else 0)

    def news(self) -> int:
        """Count all that was queued that could wake an actor on the other side."""
        return self.taken() + self._pushed

    def refuse_work(self) -> None:
        with self.lock:
            self._seal()
            self.takes_work = False

    def close(self, last: Frame | None = None) -> None:
        """Take nothing after this frame. What is queued is still written."""
        with self.lock:
            self.refuse_work()
            if last is not None:
                self.push(last)
            self.open = False
            self._wake()

    def abandon(self) -> deque[Unsent]:
        """Close, and give up what has not been handed to the stream."""
        with self.lock:
            self.close()
            unsent = deque(entry for _, entry in self._frames if entry is not None)
            self._frames.clear()
            self.buffered = 0
            return unsent

    @trio.lowlevel.enable_ki_protection
    async def write(self, stream: trio.abc.SendStream) -> None:
        """Be the one writer, until the queue is closed and empty."""
        shortcut = self._shortcut
        while True:
            with self.lock:
                self._seal()
                chunk = self._next_chunk()
                self._writing = bool(chunk)
                if chunk:
                    # A stream that fails has written an unknown part, so all of it counts as sent.
                    taken = len(chunk) if shortcut is None else shortcut.write(chunk)
                    self._drop(taken)
                    self._writing = shortcut is None or taken < len(chunk)
                self._woken = busy = self._writing or bool(self._frames)
                finished = not (busy or self.open)
            if finished:
                return
            if self._writing:
                if shortcut is None:
                    await stream.send_all(chunk)
                else:
                    await shortcut.wait_send_all_might_not_block()
                self._writing = False
            elif busy:
                await trio.lowlevel.checkpoint()
            self._drained()
            if not self._woken:
                await self._writer.park()

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            if threading.get_ident() == self._portal.thread:
                self._writer.unpark()  # `Portal.call` would run others' functions inside our lock
            else:
                self._portal.soon(self._writer.unpark)

    def _hurry(self) -> None:
        if not self._writing and self._shortcut is not None and self._shortcut.write_is_due():
            self._seal()
            self._drop(self._shortcut.write(self._next_chunk()))
        if self._frames or self.current is not None:
            self._wake()

    def _next_chunk(self) -> Bytes:
        parts, room = [], _CHUNK
        for data, _ in () if self.overflowed else self._frames:
            parts.append(data if len(data) <= room else memoryview(data)[:room])
            room -= len(data)
            if room <= 0:
                break
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def _drop(self, size: int) -> None:
        """Count bytes from the front as written. A frame stays unsent until its last one is."""
        self.buffered -= size
        self.bytes += size
        while size > 0:
            data, unsent = self._frames.popleft()
            if len(data) > size:
                self._frames.appendleft((memoryview(data)[size:], unsent))
            size -= len(data)

    def _seal(self) -> None:
        target, self.current = self.current, None
        if target is None:
            return
        waiting = _take_run(target)  # Threads that send at once can make it longer than a batch.
        for start in range(0, len(waiting), MAX_BATCH):
            run = waiting[start : start + MAX_BATCH]
            data = Packed(pack(Batch(target.id, Raw(msgpack.encode(run)))))
            self._charge(target, len(run), len(data))
            self._append(data, (target, data))

    def _charge(self, route: Route, messages: int, size: int) -> None:
        self.messages += messages
        if isinstance(route, Target):
            route.used_messages += messages
            route.used_bytes += size

    def _append(self, data: Bytes, unsent: Unsent | None) -> None:
        self._frames.append((data, unsent))
        self.buffered += len(data)
        if self.buffered >= self._warn_at:
            self._warn_at *= 2
            self._portal.soon(self._grown, self.buffered)
        if self.buffered > self._limit and self.open:
            self.overflowed, self.open, self.takes_work = True, False, False
            self._portal.soon(self._on_overflow)


def _take_run(target: Target) -> list[Any]:
    """Empty a run to which other threads may be appending."""
    run = target.run[:]
    del target.run[: len(run)]
    return run
