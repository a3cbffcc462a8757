"""Where each shard is, and where it belongs, according to one view. All of it is pure.

A shard belongs on one of the nodes that are up and list its kind. With none, it stays on a node
that is leaving, or goes to one, since their plain actors may still need it.
"""

import functools

from .._placement import SHARDS, owner_of
from .._store.shared import View

Shard = tuple[str, int]


class Layout:
    def __init__(self, view: View) -> None:
        self.rows = {row.id: row for row in view.rows}
        self.holders = {(kind, n): node for node, kind, shards in view.holdings for n in shards}
        self._homes: dict[str, tuple[tuple[str | None, ...], bool]] = {}
        for kind in {kind for row in view.rows for kind in row.kinds}:
            listing = [row for row in view.rows if kind in row.kinds]
            up = tuple(row.id for row in listing if row.status == "up")
            leaving = tuple(row.id for row in listing if row.status == "leaving")
            self._homes[kind] = _spread(kind, up or leaving), bool(up)

    def lists(self, kind: str) -> bool:
        """Whether any node lists a kind."""
        return kind in self._homes

    def home_of(self, shard: Shard) -> str | None:
        """The node that a shard belongs on."""
        if shard[0] not in self._homes:
            return None
        homes, settled = self._homes[shard[0]]
        return homes[shard[1]] if settled else self.holders.get(shard, homes[shard[1]])

    def node_for(self, shard: Shard) -> str | None:
        """The node that holds a shard, or else the one that is about to."""
        return self.holders.get(shard) or self.home_of(shard)

    def wanted_by(self, node: str) -> dict[str, list[int]]:
        """The shards that belong on a node and are not there, by kind."""
        wanted: dict[str, list[int]] = {}
        for kind in self.rows[node].kinds if node in self.rows else ():
            for n in range(SHARDS):
                if self.home_of((kind, n)) == node != self.holders.get((kind, n)):
                    wanted.setdefault(kind, []).append(n)
        return wanted


@functools.lru_cache(maxsize=256)
def _spread(kind: str, nodes: tuple[str, ...]) -> tuple[str | None, ...]:
    return tuple(owner_of(kind, shard, nodes) for shard in range(SHARDS))
