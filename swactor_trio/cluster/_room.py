"""The senders that wait for room: at their own key, and then on the node as a whole."""

from collections import OrderedDict, deque
from collections.abc import Callable

from ._placement import Key

Waiter = list[Callable[[], object]]
"""Holds a callback, until that is called or withdrawn. Any thread may empty it."""


class Room:
    """For the keeper's thread, but for `has_room`."""

    def __init__(
        self, limit: int, depth: Callable[[Key], int], crowded: Callable[[], bool]
    ) -> None:
        self.waiters: dict[Key, deque[Waiter]] = {}
        self._limit, self._depth, self._crowded = limit, depth, crowded
        self._open: OrderedDict[Key, None] = OrderedDict()  # Keys with waiters, and maybe room.

    def has_room(self, key: Key) -> bool:
        full = key in self.waiters or self._depth(key) >= self._limit
        return not (full or self._open or self._crowded())

    def wait(self, key: Key, waiter: Waiter) -> None:
        line = self.waiters.setdefault(key, deque())
        while line and not line[0]:  # Or senders that time out would pile up during an outage.
            line.popleft()
        line.append(waiter)
        self.look_at(key)
        self.admit()

    def look_at(self, key: Key) -> None:
        """Take note that a key may have room again."""
        if key in self.waiters and self._depth(key) < self._limit:
            self._open[key] = None

    def admit(self) -> None:
        """Let senders in, one for each key in turn, for as long as there is room."""
        while self._open and not self._crowded():
            key, _ = self._open.popitem(last=False)
            if self._depth(key) < self._limit:
                line = self.waiters[key]
                callbacks = line.popleft()[:]
                if not line:
                    del self.waiters[key]
                for callback in callbacks:
                    callback()
                self.look_at(key)
