"""An address whose messages plain Trio code receives.

Any thread may deliver. A message counts as unread from that moment, so that senders see the right
depth while it is still on its way to Trio's thread. Once the channel has closed, whatever arrives
is a dead letter, and nobody is left waiting for room.
"""

import math
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core import Address, DeadLetterReason, Runtime
from swactor_core.lowlevel import Cancel, Route, dead_letter

from ._portal import Portal
from ._shield import shielded

T = TypeVar("T")


@shielded
class ChannelRoute(Route):
    """The sending side. Its memory channel and tables are touched on Trio's thread only."""

    def __init__(self, runtime: Runtime, portal: Portal, serial: int) -> None:
        self.serial = serial
        self.sender, self.receiver = trio.open_memory_channel[Any](math.inf)
        self._runtime = runtime
        self._portal = portal
        self._lock = threading.Lock()
        self._unread = self._read = 0
        self._marks: deque[tuple[int, Callable[[], object]]] = deque()
        self._closed = False
        self._senders: OrderedDict[object, Callable[[], object]] = OrderedDict()
        self._watchers: dict[object, Callable[[], object]] = {}

    def describe(self) -> str:
        return f"channel#{self.serial}"

    def deliver(self, msg: Any) -> None:
        if self._closed:
            self._refuse(msg)
            return
        with self._lock:
            self._unread += 1
        self._portal.call(self._put, msg)

    def depth(self) -> int:
        return self._unread

    @property
    def closed(self) -> bool:
        return self._closed

    def has_room(self) -> bool:
        return not self._senders and self._admits()

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        return self._enlist(self._senders, callback)

    def when_caught_up(self, callback: Callable[[], object]) -> Cancel:
        with self._lock:
            self._marks.append((self._read + self._unread, callback))
        self._portal.call(self._notify)
        return bool

    def when_stopped(self, callback: Callable[[Exception | None], object]) -> Cancel:
        return self._enlist(self._watchers, partial(callback, None))

    def taken(self) -> None:
        """Take note that one message was received."""
        with self._lock:
            self._unread -= 1
            self._read += 1
        self._notify()

    def end(self) -> None:
        """Take no more messages. Those that wait can still be received."""
        self._closed = True
        self.sender.close()
        self._notify()

    def discard(self) -> None:
        """Take no more messages, and make dead letters of those that wait."""
        waiting = self.receiver.statistics().current_buffer_used
        unread = [self.receiver.receive_nowait() for _ in range(waiting)]
        self.receiver.close()
        self.end()
        for msg in unread:
            self._put(msg)

    def _put(self, msg: Any) -> None:
        if self._closed:
            with self._lock:
                self._unread -= 1
            self._refuse(msg)
        else:
            self.sender.send_nowait(msg)

    def _refuse(self, msg: Any) -> None:
        dead_letter(self._runtime, Address(self), msg, DeadLetterReason.STOPPED)

    def _admits(self) -> bool:
        return self._closed or self._unread < self._runtime.config.actor_max_messages

    def _enlist(
        self, table: dict[object, Callable[[], object]], callback: Callable[[], object]
    ) -> Cancel:
        key = object()
        self._portal.call(table.__setitem__, key, callback)
        self._portal.call(self._notify)
        return partial(self._portal.call, table.pop, key, None)

    def _notify(self) -> None:
        while self._senders and self._admits():
            self._senders.popitem(last=False)[1]()
        while self._marks and (self._closed or self._marks[0][0] <= self._read):
            self._marks.popleft()[1]()
        while self._closed and self._watchers:
            self._watchers.popitem()[1]()


@shielded
class Receiver(trio.abc.ReceiveChannel[T]):
    """The receiving side of `open_channel`. It ends, after its last message, with the runtime.

    Closing it makes dead letters of what is unread and of whatever comes later.
    """

    def __init__(self, route: ChannelRoute) -> None:
        self._route = route

    @enable_ki_protection
    async def receive(self) -> T:
        msg: T = await self._route.receiver.receive()
        self._route.taken()
        return msg

    def receive_nowait(self) -> T:
        """Like `receive`, but raise `trio.WouldBlock` instead of waiting."""
        msg: T = self._route.receiver.receive_nowait()
        self._route.taken()
        return msg

    def close(self) -> None:
        """Close it at once."""
        self._route.discard()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
