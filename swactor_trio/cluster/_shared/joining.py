"""A node's life in a cluster: opening the store, joining, keeping its place, and leaving."""

import re
from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core import lowlevel

from ..._nursery import open_lasting_nursery
from ...net import AuthenticationError, Node, UnreachableError
from ...net._options import check_port, endpoint
from .._directory import Directory
from .._errors import warn_of_unlisted
from .._store.shared import SIMULATED, SharedStore
from .._store.url import Url, needing_the_driver
from .peers import DIAL_ERRORS
from .site import Options, Site

_SHORTEST_LEASE, _LONGEST_LEASE = 0.1, 600.0
_SHORTEST_PATIENCE = 1.0
_SETTLING = 1.0
_TIDY_EVERY = 600.0
_ADVERTISED = re.compile(r"(?:\[([^]\s]+)]|([^:\s/]+))(?::(\d+))?")


async def join_shared(node: Node, url: str, directory: Directory, options: Options) -> Site:
    """Join the cluster at a URL. The caller must start the site's driver, and then `settle`."""
    lowlevel.check_seconds("lease", options.lease)
    if not _SHORTEST_LEASE <= options.lease <= _LONGEST_LEASE:
        raise ValueError(f"lease must be from 0.1 to 600 seconds, not {options.lease!r}")
    if node._secret is None:
        raise ValueError("nodes that share a store dial each other: give open_node a secret=")
    _address_for(options, 1)
    life = trio.CancelScope()
    serve = partial(_serve, node, Url(url), directory, options, life)
    site: Site = await node._nursery.start(serve, name="swactor cluster")
    life.shield = True  # It ends by itself, after the runtime.
    lowlevel.when_runtime(
        node.runtime, "ending", partial(node.runtime._portal.call, site.look_soon)
    )
    return site


async def settle(site: Site) -> None:
    """Begin to take shards, and wait a moment for them."""
    site.membership.serving = True
    site.look_soon()
    with trio.move_on_after(_SETTLING):
        while not _has_settled(site):
            await site.news.park()


def _has_settled(site: Site) -> bool:
    """Whether it has its shards, and links both ways, so that what is published reaches it."""
    peers, layout = site.peers, site.layout
    others = [row.id for row in layout.rows.values() if row.status == "up" and row.id != site.node]
    linked = all(peers.channel_to(node) and peers.has_dialled_us(node) for node in others)
    return linked and not layout.wanted_by(site.node)


async def open_store(url: Url, patience: float) -> SharedStore:
    if (simulated := SIMULATED.get()) is not None:
        return simulated(url.name)
    with needing_the_driver():
        from .._store.postgres import PostgresStore
    return await PostgresStore.open(url, patience)


@enable_ki_protection
async def _serve(
    node: Node,
    url: Url,
    directory: Directory,
    options: Options,
    life: trio.CancelScope,
    task_status: trio.TaskStatus[Site],
) -> None:
    runtime = node.runtime
    store = await open_store(url, max(options.lease, _SHORTEST_PATIENCE))
    try:
        with life:
            async with open_lasting_nursery("swactor cluster links") as nursery:
                site = directory.router = Site(node, nursery, directory, store, options)
                address = await _enter(site, store, url, options)
                task_status.started(site)
                with trio.CancelScope() as member:
                    ended = partial(runtime._portal.call, member.cancel)
                    lowlevel.when_runtime(runtime, "closed", ended)
                    await _stay(site, store, address)
                site.driver.stop()
                site.outbox.give_up("the node ended first")
                with trio.move_on_after(options.lease):
                    await site.peers.aclose()
    finally:
        await store.aclose()  # After the links, so that no answer comes from a node that is gone.


async def _enter(site: Site, store: SharedStore, url: Url, options: Options) -> str:
    """Return the node's address, once it is up."""
    membership, insist = site.membership, site.driver.insist
    port = await site.peers.listen(options.port, host=options.host, ssl_context=options.server_ssl)
    address = _address_for(options, port)
    await insist(membership.step, address)
    while membership.status == "joining":
        membership.check_reachable(address)
        await membership.rest()
        await insist(membership.step, address)
    if not site.peers.contacts:
        await _dial_self(site, address)
    stored = await insist(store.kinds)
    if unlisted := [kind for kind in stored if not site.layout.lists(kind)]:
        warn_of_unlisted(url.name, unlisted)
    return address


async def _dial_self(site: Site, address: str) -> None:
    """The first node has no other to try its address."""
    try:
        peer, _ = await site.peers.dial(site.node, address)
    except DIAL_ERRORS as error:
        kind = type(error) if type(error) in (AuthenticationError, ValueError) else UnreachableError
        raise kind(
            f"no node could dial this one at {address}: {error}. "
            "Check join_cluster's host=, advertise= and client_ssl="
        ) from error
    await peer.aclose()


async def _stay(site: Site, store: SharedStore, address: str) -> None:
    insist = site.driver.insist

    @enable_ki_protection
    async def tidy() -> None:
        while True:
            await trio.sleep(_TIDY_EVERY)
            site.inbox.tidy(trio.current_time())
            while await insist(store.tidy, site.outbox.floor()):
                pass

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tidy)
            while True:
                await site.membership.rest()
                await insist(site.membership.step, address)
    except ExceptionGroup as group:
        lowlevel.abort(site.keeper.runtime, group.exceptions[0])
    await trio.sleep_forever()


def _address_for(options: Options, port: int) -> str:
    """What the other nodes are to dial."""
    if options.advertise is None:
        if options.host in ("", "0.0.0.0", "::"):
            raise ValueError(f"no node can dial host={options.host!r}: add advertise='NAME'")
        return endpoint(options.host, port)
    if not (parts := _ADVERTISED.fullmatch(str(options.advertise))):
        raise ValueError(f"advertise is 'HOST' or 'HOST:PORT', not {options.advertise!r}")
    check_port(port := int(parts[3] or port))
    return endpoint(parts[1] or parts[2], port)
