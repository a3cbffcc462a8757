"""One node's place in the cluster: its lease, its shards, and the eviction of others.

It looks at the store four times in a lease, and whenever another node says that there is news.

- A node is *joining*, and gets no shards, until a node that is up has dialled it, or none is up.
- It takes the free shards that belong on it, and drains those that no longer do. The store's word
  is what counts, but for a shard that it has released since the look began.
- It evicts a node that is dead, or whose lease has run out. After an outage every lease has, so it
  believes that only once it has been in touch with the store for a whole lease itself.
- Only a commit decides that this node is out, since that also tells what was saved.
"""

import math
from typing import Protocol

import trio

from ...net import AuthenticationError, ProtocolError, UnreachableError
from .._errors import StoreUnavailableError, logger
from .._store.shared import Row, SharedStore, Status, View
from .items import Hello, Look
from .keeper import SharedKeeper
from .layout import Layout, Shard
from .peers import Peers

_LOOKS_PER_LEASE = 4
_SHORTEST_GAP = 0.003
_LEASES_TO_JOIN = 3


class Follower(Protocol):
    """Who acts on what the store says."""

    def layout_changed(self, gained: bool) -> None: ...
    def joined(self, remembered: bool) -> None: ...


class Membership:
    """For Trio's thread. One task calls `step` and `rest` in turn."""

    def __init__(
        self,
        store: SharedStore,
        keeper: SharedKeeper,
        peers: Peers,
        follower: Follower,
        process: str,
        lease: float,
    ) -> None:
        self.layout = Layout(View(0.0, [], [], False))
        self.inside = False
        """Whether this node has a row, as far as it knows."""
        self.serving = False
        """Whether it is to take shards."""
        self.wanted: dict[str, list[int]] = {}
        self._store, self._keeper, self._peers, self._follower = store, keeper, peers, follower
        self._process, self._lease, self._joins = process, lease, 0
        self._seen: object = None
        self._alive: dict[str, None] = {}  # The nodes that have been seen to renew their leases.
        self._mine: dict[Shard, None] = {}  # Held, or being released.
        self._released: list[Shard] = []
        self._steady_since, self._looked = math.inf, -math.inf
        self._news = trio.Event()
        self._next = 0.0

    @property
    def status(self) -> Status:
        row = self.layout.rows.get(self._keeper.node)
        return row.status if row and self.inside else "joining"

    def look_soon(self) -> None:
        self._news.set()

    def released(self, shard: Shard) -> None:
        if not self._released:
            self._peers.tell_all(Look())
        self._released.append(shard)
        self.look_soon()

    def evicted(self) -> None:
        self.inside = False
        self._mine, self._released, self.wanted, self._seen = {}, [], {}, None
        self.look_soon()

    async def step(self, address: str) -> None:
        """Join if need be, look, and act on what is seen."""
        self._news = trio.Event()
        try:
            if not self.inside:
                await self._join(address)
            await self._look()
        except StoreUnavailableError:
            self._steady_since = math.inf
            raise

    async def rest(self) -> None:
        with trio.move_on_at(self._next):
            await self._news.wait()
        await trio.sleep_until(self._looked + _SHORTEST_GAP)

    def check_reachable(self, address: str) -> None:
        """For a node that is still joining: raise if it is clear that it cannot."""
        late = trio.current_time() > self._steady_since + _LEASES_TO_JOIN * self._lease
        for row in self._others():
            if row.status != "up" or row.id not in self._alive:
                continue
            error, complaint = (contact := self._peers.contacts[row.id]).error, contact.complaint
            where = f"node {row.id} at {row.address}"
            if isinstance(error, AuthenticationError | ProtocolError | ValueError):
                raise type(error)(f"cannot join {where}: {error}")
            if complaint is not None and (complaint.lasting or late):
                raise UnreachableError(
                    f"{where} cannot dial this node at {address}: {complaint.why}. "
                    "Give join_cluster a host= or an advertise= that the other nodes can reach"
                )
            if late:
                raise UnreachableError(f"cannot join {where}: {error or 'it does not dial back'}")

    def _others(self) -> list[Row]:
        return [row for row in self.layout.rows.values() if row.id != self._keeper.node]

    async def _join(self, address: str) -> None:
        node = f"{self._process}-{self._joins}"
        kinds = [*self._keeper.directory.kinds]
        remembered = await self._store.join(node, address, kinds, self._lease)
        self._keeper.node, self.inside = node, True
        self._joins += 1
        self._peers.tell_all(Hello(node))
        self._follower.joined(remembered)

    async def _look(self) -> None:
        me, before, status = self._keeper.node, self.status, self.status
        up = [row.id for row in self._others() if row.status == "up"]
        if self._keeper.leaving:
            status = "leaving"
        elif any(map(self._peers.has_dialled_us, up)):
            status = "up"
        for shard in self._released:
            del self._mine[shard]
        self._released, began = [], trio.current_time()
        view = await self._store.look(status, status == "joining" and not up, self.wanted)
        now = trio.current_time()
        if now - self._looked > self._lease * 0.75 or self._steady_since == math.inf:
            self._steady_since = now
        self._looked, self._next = now, began + self._lease / _LOOKS_PER_LEASE
        if not self.inside:
            return
        gained = self._follow(view)
        if gained or self.status != before:
            self._peers.tell_all(Look())
        if me not in self.layout.rows and not self.serving:  # It has never committed.
            self.evicted()
        elif me not in self.layout.rows:
            self._keeper.after_save(lambda: None)
        elif any(self.layout.holders.get(shard) != me for shard in self._keeper.held):
            logger.error("the store has lost commits: this node's shards are no longer its own")
            await self._store.evict(me, expired=False)
            self.look_soon()
        else:
            await self._evict_others(view.now)

    def _follow(self, view: View) -> bool:
        """Take in a view, and return whether it brings shards."""
        me, rows = self._keeper.node, self.layout.rows
        self._alive = {
            row.id: None
            for row in view.rows
            if row.id in self._alive or row.expires > rows.get(row.id, row).expires
        }
        seen = [row[:-1] for row in view.rows], view.holdings, self.serving, len(self._mine)
        gained = []
        if seen == self._seen:
            self.layout.rows = {row.id: row for row in view.rows}
        else:
            self._seen, self.layout = seen, (layout := Layout(view))
            self._peers.keep_in_touch(self._others())
            gained = [s for s, node in layout.holders.items() if node == me and s not in self._mine]
            self._mine.update(dict.fromkeys(gained))
            self._keeper.hold(gained)
            if me in layout.rows:
                self._keeper.drain([s for s in self._keeper.held if layout.home_of(s) != me])
            self.wanted = layout.wanted_by(me) if self.serving else {}
            self._follower.layout_changed(bool(gained))
        holders = self.layout.holders
        if any((kind, n) not in holders for kind, shards in self.wanted.items() for n in shards):
            self.look_soon()
        if view.has_mail and not self._keeper.leaving:  # Its hint may have been lost.
            self._keeper.driver.wake_scanner()
        return bool(gained)

    async def _evict_others(self, now: float) -> None:
        trusted = self._steady_since + self._lease
        for row in self._others():
            expired, why = row.expires < now, None
            if self.status != "joining" and self._peers.is_dead(row.id):
                expired, why = False, "its port refuses connections"
            elif expired and (self._looked >= trusted or self._is_stale(row)):
                why = "its lease has run out"
            else:
                due = max(trusted, self._looked + row.expires - now)
                self._next = min(self._next, due + _SHORTEST_GAP)
            if why is not None and await self._store.evict(row.id, expired):
                logger.warning("evicted node %s at %s, since %s", row.id, row.address, why)
                self._peers.tell_all(Look())
            if why is not None:
                self.look_soon()

    def _is_stale(self, row: Row) -> bool:
        """Whether a row seems to be left from before this node began, as after a full restart."""
        return self._peers.contacts[row.id].refused and row.id not in self._alive
