"""`join_cluster`, and the `Cluster` that it gives."""

import os
import ssl
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import trio
from trio.lowlevel import enable_ki_protection
from trio_util import AsyncValue

from swactor_core import Address, lowlevel

from ..net import MessageError, Node
from ..net._observed import Observed
from ..net._transport import TRANSPORT
from ._context import Keyed
from ._directory import Directory
from ._driver import TrioDriver
from ._durable import Durable
from ._errors import warn_of_unlisted
from ._placement import Member
from ._routing import LocalRouter
from ._shared.joining import join_shared, settle
from ._shared.site import Options
from ._store.interface import PAGE, Store
from ._store.local import SqliteStore
from ._store.url import is_url

M = TypeVar("M")
T = TypeVar("T")

_joined: weakref.WeakSet[Node] = weakref.WeakSet()


@dataclass(frozen=True, slots=True)
class FailedMessage:
    """A saved message or a timer whose turn raised. It stays in the store as a dead letter."""

    id: int
    to: Address[Any]
    message: Any
    """The message, or the `MessageError` that says why this code cannot decode it."""
    error: str


@dataclass(frozen=True, slots=True)
class ClusterStatistics:
    """What one node's durable actors are doing, and have done since it joined."""

    active: int
    """The actors in memory."""
    shards: int
    """The shards that this node holds."""
    commits: int
    turns: int
    """The turns that those commits carried."""
    mean_batch: float
    largest_batch: int
    commit_time: float
    """The mean time of a commit, in seconds."""
    backlog: int
    """The messages in memory that wait for a turn, and the turns that wait for a commit."""


class Cluster:
    """What `join_cluster` gives. Use it on Trio's thread, but for `address`."""

    def __init__(
        self, directory: Directory, driver: TrioDriver, members: AsyncValue[tuple[Member, ...]]
    ) -> None:
        self.members: AsyncValue[tuple[Member, ...]] = members
        """The nodes that are up, clients included."""
        self._directory = directory
        self._driver = driver
        self._store = driver.store

    def address(self, kind: type[Keyed[M]], key: str) -> Address[M]:
        """The address of the actor of this kind and key, which starts on its first message.

        It does no I/O, and is safe from any thread. `key` has up to 1,024 bytes of UTF-8.
        """
        return self._directory.address(kind, key)

    async def keys(self, kind: type[Durable[Any]]) -> AsyncIterator[str]:
        """Yield the keys that have saved state, in order, reading a page at a time."""
        name, after = self._directory.name_of(kind), None
        while True:
            page = await self._ask_store(self._store.keys, name, after)
            for after in page:
                yield after
            if len(page) < PAGE:
                return

    async def dead_letters(self, after: int | None = None, limit: int = 100) -> list[FailedMessage]:
        """The saved messages whose turn failed, oldest first, from the one behind id `after`."""
        lowlevel.check_count("limit", limit)
        if after is not None:
            _check_id(after)
        rows = await self._ask_store(self._store.dead_letters, after, min(limit, 1 << 62))
        return [
            FailedMessage(id, self._directory.address_of(key), self._decode(message), error)
            for id, key, message, error in rows
        ]

    @enable_ki_protection
    async def retry(self, id: int) -> None:
        """Put a dead letter at the back of its actor's mail. Raises `LookupError` if it is gone."""
        _check_id(id)
        try:
            key = await self._ask_store(self._store.retry, id)
        finally:  # Even if this was cancelled, or a confirmation was lost.
            self._driver.wake_scanner()
        if key is None:
            raise LookupError(f"there is no dead letter {id}")
        self._directory.router.hint([key])

    async def discard(self, id: int) -> None:
        """Delete a dead letter. Raises `LookupError` if it is gone."""
        _check_id(id)
        if not await self._ask_store(self._store.discard, id):
            raise LookupError(f"there is no dead letter {id}")

    def statistics(self) -> ClusterStatistics:
        """Counts for this node. It takes time in proportion to the active actors."""
        keeper = self._driver.keeper
        ledger, commits = keeper.ledger, max(1, keeper.ledger.commits)
        return ClusterStatistics(
            active=len(keeper.entries),
            shards=0 if keeper.closed else keeper.count_shards(),
            commits=ledger.commits,
            turns=ledger.saved_turns,
            mean_batch=ledger.saved_turns / commits,
            largest_batch=ledger.largest_batch,
            commit_time=self._driver.commit_time / commits,
            backlog=ledger.turns + sum(entry.depth() for entry in keeper.entries.values()),
        )

    async def _ask_store(self, call: Callable[..., Awaitable[T]], *args: object) -> T:
        lowlevel.check_open(self._driver.keeper.runtime)
        return await self._driver.insist(call, *args)

    def _decode(self, message: bytes) -> object:
        try:
            return self._directory.values.unpack(message)
        except MessageError as error:
            return error


@enable_ki_protection
async def join_cluster(
    node: Node,
    store: str | os.PathLike[str],
    *,
    kinds: Iterable[type[Durable[Any]]],
    idle: float = 120.0,
    max_active: int = 100_000,
    lease: float = 5.0,
    host: str = "127.0.0.1",
    port: int = 0,
    advertise: str | None = None,
    server_ssl: ssl.SSLContext | None = None,
    client_ssl: ssl.SSLContext | None = None,
) -> Cluster:
    """Run durable actors of these `kinds` on a node, until that leaves.

    `store` is the path of a SQLite file, which is made if it is new, or `":memory:"`, or a
    `postgresql://` URL that several nodes share. An actor leaves memory after `idle` seconds, or
    when over `max_active` and least recently used.

    SQLite ignores the other arguments. A node that is silent for `lease` seconds loses its keys. It
    listens on `host` and `port`, and the others dial it there, or at `advertise`, which is `"HOST"`
    or `"HOST:PORT"`. Off loopback, links need `server_ssl` and `client_ssl`.

    Raises `StoreError` if the store cannot be used, as when another process has the file, and
    `UnreachableError` or `AuthenticationError` if the other nodes cannot link to this one.
    """
    if not isinstance(node, Node):
        raise TypeError(f"join_cluster takes what open_node gives, not {type(node).__name__}")
    lowlevel.check_seconds("idle", idle)
    lowlevel.check_count("max_active", max_active)
    path = _path_of(store)
    directory = Directory(node._host.catalog, kinds, lambda: LocalRouter(driver.keeper))
    member = Member(TRANSPORT.get().nonce(8).hex(), None, tuple(directory.kinds))
    node._require_staying()
    if node in _joined:
        raise RuntimeError("this node has joined a cluster already: list all its kinds in one join")
    _joined.add(node)
    try:
        if is_url(path):
            options = Options(
                idle, max_active, lease, host, port, advertise, server_ssl, client_ssl
            )
            site = await join_shared(node, path, directory, options)
        else:
            opened = await node._nursery.start(_hold, path, member, name="swactor store")
    except BaseException:
        _joined.discard(node)
        raise
    if is_url(path):
        _tie_to_runtime(node, site.driver)
        await settle(site)
        return Cluster(directory, site.driver, site.members)
    driver = TrioDriver(node.runtime, node._nursery, directory, opened, idle, max_active)
    _tie_to_runtime(node, driver)
    return Cluster(directory, driver, Observed((member,)))


async def _hold(path: str, member: Member, task_status: trio.TaskStatus[Store]) -> None:
    """Keep the store open for as long as the node's own tasks run, which is past its actors."""
    store = await SqliteStore.open(path, member.id, member.kinds)
    try:
        if unlisted := [kind for kind in await store.kinds() if kind not in member.kinds]:
            warn_of_unlisted(path, unlisted)
        task_status.started(store)
        await trio.sleep_forever()
    finally:
        await store.aclose()


def _tie_to_runtime(node: Node, driver: TrioDriver) -> None:
    runtime, keeper = node.runtime, driver.keeper

    def gate(retry: Callable[[], None]) -> bool:
        # A shutdown stops actors one by one, and any may still use a durable one as it stops. So
        # before each step the durable ones leave memory, to come back if they are needed.
        if occupied := bool(keeper.entries):
            driver.call(keeper.vacate, lambda _: True, retry)
        return not occupied

    lowlevel.gate_shutdown(runtime, gate)
    lowlevel.when_runtime(runtime, "ending", partial(runtime._portal.call, keeper.leave))
    lowlevel.when_runtime(runtime, "closed", partial(runtime._portal.call, driver.stop))
    driver.scan()
    node._nursery.start_soon(driver.run, name="swactor durable actors")


def _path_of(store: str | os.PathLike[str]) -> str:
    path = os.fspath(store) if isinstance(store, os.PathLike) else store
    if not isinstance(path, str):
        raise TypeError(f'store is a path or ":memory:", not {type(store).__name__}')
    if not path:
        raise ValueError('store is empty: give a path, or ":memory:" to keep nothing')
    return path


def _check_id(id: int) -> None:
    lowlevel.check_count("a dead letter's id", id, 0)
    if id >= 1 << 63:
        raise LookupError(f"there is no dead letter {id}")
