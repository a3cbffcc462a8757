"""One node of a cluster, put together: it is the `Router`, and passes news between its parts."""

import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Cancel, ReplyRoute

from ..._clock import TrioClock
from ..._shield import shielded
from ...net import Node
from ...net._observed import Observed
from ...net._transport import TRANSPORT
from .._addresses import Packed
from .._directory import Directory
from .._driver import TrioDriver
from .._errors import EvictedError, logger
from .._placement import Key, Member
from .._routing import LocalRouter
from .._store.shared import SharedStore
from .._turns import Post
from .inbox import Inbox
from .items import Beside, Channel, Hint, Item, Look, Publish, Request, Response
from .keeper import SharedKeeper, shard_for
from .layout import Layout
from .membership import Membership
from .outbox import Outbox
from .parcels import Parcel
from .peers import Peers


@dataclass(frozen=True)
class Options:
    """As `join_cluster` takes them."""

    idle: float
    max_active: int
    lease: float
    host: str
    port: int
    advertise: str | None
    server_ssl: ssl.SSLContext | None
    client_ssl: ssl.SSLContext | None


class _Driver(TrioDriver):
    """Outlives an eviction: it commits again once `evicted` has returned."""

    evicted: Callable[[], Awaitable[None]]

    @enable_ki_protection
    async def _write(self) -> None:
        while True:
            with suppress(EvictedError):
                await super()._write()
            await self.evicted()


@shielded
class Site:
    """For Trio's thread, but for the methods that `Router` documents."""

    external = True

    def __init__(
        self,
        node: Node,
        nursery: trio.Nursery,
        directory: Directory,
        store: SharedStore,
        options: Options,
    ) -> None:
        runtime, clock = node.runtime, TrioClock(nursery)
        process, lease = TRANSPORT.get().nonce(8).hex(), options.lease
        self.members: Observed[tuple[Member, ...]] = Observed(())
        self.driver = driver = _Driver(
            runtime, node._nursery, directory, store, options.idle, options.max_active
        )
        driver.keeper = self.keeper = keeper = SharedKeeper(
            *(runtime, directory, driver, clock, options.idle, options.max_active),
            *(self._send_ask, lambda shard: self.membership.released(shard)),
        )
        driver.evicted = self._evicted
        self.peers = Peers(node, nursery, self, process, lease, options.client_ssl)
        self.membership: Membership = Membership(store, keeper, self.peers, self, process, lease)
        self.outbox = Outbox(process, keeper, self, clock)
        self.inbox = Inbox(keeper, self._welcomes)
        self._call, self._local = driver.call, LocalRouter(keeper)
        self._back = trio.Event()
        self.news = trio.lowlevel.ParkingLot()
        """Is woken when links, nodes or shards may have changed."""

    # As the router.

    def send(self, key: Key, message: Packed, ask: ReplyRoute | None, after: int) -> None:
        self._call(self.outbox.send, Parcel(key, message, ask, after, copy_context()))

    def hint(self, keys: list[Key]) -> None:
        self._call(self._hint, keys)

    def publish(self, group: str, message: Packed) -> None:
        self._call(self.peers.tell_all, Publish(group, message.data), message.beside)
        self._local.publish(group, message)

    def depth(self, key: Key) -> int:
        return self.outbox.depth(key)

    def has_room(self, key: Key) -> bool:
        return self.outbox.room.has_room(key)

    def when_room(self, key: Key, callback: Callable[[], object]) -> Cancel:
        waiter = [callback]
        self._call(self.outbox.room.wait, key, waiter)
        return waiter.clear

    # For the parts.

    @property
    def node(self) -> str:
        return self.keeper.node

    @property
    def layout(self) -> Layout:
        return self.membership.layout

    def channel_to(self, node: str | None) -> Channel | None:
        return self.peers.channel_to(node) if self.membership.inside else None

    def look_soon(self) -> None:
        self.membership.look_soon()
        self.news.unpark_all()

    def links_changed(self) -> None:
        self.look_soon()
        self.outbox.reconsider()

    def layout_changed(self, gained: bool) -> None:
        rows = [row for row in self.layout.rows.values() if row.status == "up"]
        self.members.value = tuple(Member(row.id, row.address, row.kinds) for row in rows)
        if gained:
            self.driver.scan()
        self.news.unpark_all()
        self.outbox.reconsider()

    def joined(self, remembered: bool) -> None:
        if not remembered:  # The records by which repeats are known may be gone.
            self.outbox.give_up("this node was out of the cluster for over an hour")
        self._back.set()

    def receive(self, channel: Channel, item: Item, beside: Beside) -> None:
        if isinstance(item, Response):
            self.outbox.receive(channel, item, beside)
        elif isinstance(item, Request):
            self.inbox.receive(channel, item, beside)
        elif type(item) is Hint:
            for key in item.keys:
                self.keeper.hint(Key(*key))
        elif type(item) is Publish:
            self._local.publish(item.group, Packed(item.data, tuple(beside)))
        elif type(item) is Look:
            self.look_soon()

    # Inside.

    def _welcomes(self, node: str) -> bool:
        if node not in self.layout.rows:
            self.look_soon()
        return node in self.layout.rows

    def _hint(self, keys: list[Key]) -> None:
        elsewhere: dict[Channel, list[tuple[str, str]]] = {}
        for key in keys:
            if (shard := shard_for(key)) in self.keeper.held:
                self.keeper.hint(key)
            elif channel := self.channel_to(self.layout.node_for(shard)):
                elsewhere.setdefault(channel, []).append(key)
        for channel, theirs in elsewhere.items():
            channel.send(Hint(theirs))

    def _send_ask(self, key: Key, post: Post, after: int, landed: Callable[[], None]) -> None:
        assert post.ask is not None
        if not post.ask.waiting:
            landed()
            return
        parcel = Parcel(key, post.message, post.ask, after, post.context)
        parcel.inner, parcel.landed = True, landed
        self.outbox.send(parcel)
        post.ask.when_ended(partial(self._call, parcel.land))

    async def _evicted(self) -> None:
        logger.warning("node %s was evicted: it drops its actors, and joins afresh", self.node)
        self._back = trio.Event()
        self.membership.evicted()
        self.outbox.evicted()
        self.inbox.evicted()
        self.keeper.start_afresh()
        await self._back.wait()
