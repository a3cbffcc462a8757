"""What the logic needs, beyond `Store`, of a database that several nodes share.

A node is a row. Its id is its process's id and a count, since a process that is evicted joins
afresh. Evicting a node frees its shards and its held sends, and leaves a *note* of its last commit
for an hour. So a node always learns whether the commit that it had in flight was saved.

A send that names a `sender` is *held*: no read sees it until that node frees it, or is gone.

A `Receipt` gives only a bound here: every id in it is the highest that any mail has had.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import trio

from .interface import Store

MEMORY_SPAN = 3600.0
"""For how long the note of an eviction is kept, and any repeat record at least."""

PAGE_BYTES = 4 << 20
"""A page of one key's mail ends with the message that takes it past this size."""

Status = Literal["joining", "up", "leaving"]


class Row(NamedTuple):
    """One node."""

    id: str
    address: str
    kinds: tuple[str, ...]
    status: Status
    expires: float


class View(NamedTuple):
    """The cluster at one moment."""

    now: float
    rows: list[Row]
    """Oldest first."""
    holdings: list[tuple[str, str, list[int]]]
    """A node, a kind, and the shards of it that the node holds."""
    has_mail: bool
    """Whether a send waits in a shard of the node that looked."""


class SharedStore(Store, Protocol):
    """Any of these may be repeated after a lost confirmation, and may still happen after one."""

    async def join(self, node: str, address: str, kinds: Sequence[str], lease: float) -> bool:
        """Act as this node from now on, in place of the one before, and add its row.

        Return `False` if there was one before, and it has been gone for over `MEMORY_SPAN`.
        """

    async def look(self, status: Status, alone: bool, take: Mapping[str, list[int]]) -> View:
        """Renew the lease, set the status, and take those of these shards that are free.

        If `alone`, a joining node becomes up, provided that no other one is.
        """

    async def evict(self, node: str, expired: bool) -> bool:
        """Delete a node's row, unless ours is gone, or it must have `expired` and has not.

        Return whether this call did.
        """

    async def tidy(self, floor: int) -> bool:
        """Delete some old repeat records. Return whether there may be more.

        Those are this process's below the number `floor`, and any of a process that is long gone.
        """


def process_of(node: str) -> str:
    return node.partition("-")[0]


SIMULATED: trio.lowlevel.RunVar[Callable[[str], SharedStore] | None]
SIMULATED = trio.lowlevel.RunVar("database", default=None)
"""A simulation puts here what stands in for the database at a URL."""
