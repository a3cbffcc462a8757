"""The bookkeeping that every clock needs."""

import heapq
import itertools
import math
import threading
from collections.abc import Callable
from functools import partial

from ._address import Cancel


class TimerHeap:
    """Callbacks by deadline, ties in creation order. Safe from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heap: list[tuple[float, int]] = []
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._keys = itertools.count()

    def __len__(self) -> int:
        return len(self._callbacks)

    def add(self, deadline: float, callback: Callable[[], object]) -> Cancel:
        """Keep `callback` until it is due or cancelled."""
        with self._lock:
            # Cancelled entries stay in the heap until they outnumber the live ones.
            if len(self._heap) > 2 * len(self._callbacks) + 64:
                self._heap = [entry for entry in self._heap if entry[1] in self._callbacks]
                heapq.heapify(self._heap)
            key = next(self._keys)
            self._callbacks[key] = callback
            heapq.heappush(self._heap, (deadline, key))
        return partial(self._callbacks.pop, key, None)

    def next_deadline(self) -> float:
        """The earliest deadline, or infinity."""
        with self._lock:
            heap = self._heap
            while heap and heap[0][1] not in self._callbacks:
                heapq.heappop(heap)
            return heap[0][0] if heap else math.inf

    def pop_due(self, now: float) -> Callable[[], object] | None:
        """Remove and return the earliest callback, if it is due."""
        with self._lock:
            heap = self._heap
            while heap and heap[0][0] <= now:
                callback = self._callbacks.pop(heapq.heappop(heap)[1], None)
                if callback is not None:
                    return callback
        return None
