"""The bookkeeping that every clock needs."""

import heapq
import itertools
import math
import threading
from collections.abc import Callable
from typing import Any

from ._address import Cancel

_FEWEST_SWEPT = 64


class _Entry(list[Any]):
    """A deadline, a number that breaks ties, and the callback or `None`.

    It is a list so that `heapq` compares it in C, and its own `Cancel` to save an object.
    """

    __slots__ = ()

    def __call__(self) -> None:
        self[2] = None


class TimerHeap:
    """Callbacks by deadline, ties in creation order. Safe from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heap: list[_Entry] = []
        self._numbers = itertools.count()
        self._sweep_at = _FEWEST_SWEPT

    def __len__(self) -> int:
        with self._lock:
            return sum(entry[2] is not None for entry in self._heap)

    def add(self, deadline: float, callback: Callable[[], object]) -> Cancel:
        """Keep `callback` until it is due or cancelled."""
        with self._lock:
            # Cancelled entries stay until the heap has doubled, so each costs a constant time.
            if len(self._heap) >= self._sweep_at:
                self._heap = [entry for entry in self._heap if entry[2] is not None]
                heapq.heapify(self._heap)
                self._sweep_at = 2 * len(self._heap) + _FEWEST_SWEPT
            entry = _Entry((deadline, next(self._numbers), callback))
            heapq.heappush(self._heap, entry)
        return entry

    def next_deadline(self) -> float:
        """The earliest deadline, or infinity."""
        with self._lock:
            heap = self._heap
            while heap and heap[0][2] is None:
                heapq.heappop(heap)
            return heap[0][0] if heap else math.inf

    def pop_due(self, now: float) -> Callable[[], object] | None:
        """Remove and return the earliest callback, if it is due."""
        with self._lock:
            heap = self._heap
            while heap and heap[0][0] <= now:
                entry = heapq.heappop(heap)
                callback: Callable[[], object] | None = entry[2]
                if callback is not None:
                    entry()  # Whoever keeps it must not keep the callback.
                    return callback
        return None
