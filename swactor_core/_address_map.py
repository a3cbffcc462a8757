"""Which actors live, and where. An address leads straight to its mailbox, so no message comes
through here: these tables are for limits, shutdown and statistics.
"""

import itertools
import threading
from operator import attrgetter
from typing import Generic, TypeVar

C = TypeVar("C")

ActorPool = dict[C, None]
"""One worker's living actors, oldest first."""


class AddressMap(Generic[C]):
    """Every worker's pool.

    Adding and removing are atomic, and take no lock. `lock` is for whoever must decide by the
    pools, as a spawn under a limit and the shutdown do.
    """

    def __init__(self, num_workers: int) -> None:
        self.lock = threading.RLock()
        self.serials = itertools.count(1)
        self.pools: list[ActorPool[C]] = [{} for _ in range(num_workers)]

    def __len__(self) -> int:
        return sum(map(len, self.pools))

    def on_worker(self, index: int) -> list[C]:
        """A snapshot of one worker's actors."""
        return list(self.pools[index].copy())

    def everyone(self) -> list[C]:
        """A snapshot of all actors, oldest first."""
        return sorted(itertools.chain(*map(dict.copy, self.pools)), key=attrgetter("serial"))
