"""Which actors live, and where. Neither table is on the path of a message."""

import threading
from typing import Generic, TypeVar

from .mailbox import Mailbox

B = TypeVar("B", bound=Mailbox)

Pool = dict[B, None]
"""One worker's living actors, oldest first."""


class AddressMap(Generic[B]):
    """Every worker's pool. Hold `lock` to change anything here, or to decide by it."""

    def __init__(self, num_workers: int) -> None:
        self.lock = threading.RLock()
        self.pools: list[Pool[B]] = [{} for _ in range(num_workers)]
        self.spawned = 0

    def __len__(self) -> int:
        with self.lock:
            return sum(map(len, self.pools))

    def on_worker(self, index: int) -> list[B]:
        """A snapshot of one worker's actors."""
        with self.lock:
            return list(self.pools[index])

    def everyone(self) -> list[B]:
        """A snapshot of all actors, oldest first."""
        with self.lock:
            boxes = [box for pool in self.pools for box in pool]
        return sorted(boxes, key=lambda box: box.serial)
