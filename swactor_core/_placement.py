"""Which worker gets a new actor."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable


@runtime_checkable
class Placement(Protocol):
    """Chooses the worker for a spawn that names none. It is called from any thread."""

    def place(self, spawned: int, num_workers: int) -> int:
        """Return a worker's index, given how many actors were spawned before this one."""


@dataclass(frozen=True, slots=True)
class RoundRobin:
    """Give actors to the workers in turn."""

    def place(self, spawned: int, num_workers: int) -> int:
        return spawned % num_workers
