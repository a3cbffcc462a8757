"""A node: a runtime, and the listeners, peers and processes that connect it to others."""

import contextlib
import itertools
import math
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVarTuple

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core import Actor, Address, RuntimeClosedError, RuntimeConfig, Supervision
from swactor_core.lowlevel import route_of, when_instrumented

from .. import TrioRuntime
from .._hosting import hosted
from .._nursery import open_lasting_nursery
from ._codec import Catalog, Entry, name_of
from ._dial import open_tcp
from ._errors import UnreachableError
from ._handshake import closing_on_error, handshake_deadline, shake_hands
from ._link import Host, Link
from ._link.output import HIGH
from ._listeners import Listeners
from ._observed import Observed
from ._options import check_options, check_port, endpoint
from ._peer import Dial, LinkStatistics, Peer, Process
from ._process.family import Family
from ._process.launch import environment, plan_launch
from ._protocol.frames import Hello
from ._security import check_exposure, check_secret
from ._transport import TRANSPORT

Ts = TypeVarTuple("Ts")

LINKS = "swactor links"
_WINDOWS_PER_BUFFER = 32


class Node:
    """What `open_node` gives. Use it on Trio's thread."""

    def __init__(
        self,
        host: Host,
        nursery: trio.Nursery,
        secret: bytes | None,
        link_timeout: float,
        grace: float,
    ) -> None:
        self.runtime: TrioRuntime = host.runtime
        self.peers: Observed[tuple[Peer, ...]] = Observed(())
        """The peers whose links are up, dialled or accepted. It changes with each link."""
        self._host = host
        self._nursery = nursery
        self._secret = secret
        self._link_timeout = link_timeout
        self._serials = itertools.count(1)
        self._known: dict[Peer, None] = {}
        self._listeners = Listeners(host, nursery, self._admit)
        self._family = Family(
            host.runtime, nursery, lambda: [peer._link for peer in self._known], grace, link_timeout
        )
        self._leaving = False
        when_instrumented(host.runtime, host.use_instrument)

    def export(self, name: str, address: Address[Any]) -> None:
        """Let peers look up an actor as `name`, in place of any earlier one."""
        if not isinstance(name, str):
            raise TypeError(f"export takes a name, then an address, not {name!r} first")
        route_of(address)  # It raises for anything but an address.
        self._host.names[name] = address

    def allow(
        self, *factories: Callable[..., Actor[Any]], supervise: Supervision | None = None
    ) -> None:
        """Let peers `spawn` these, with arguments of their choosing and under this policy."""
        allowed = self._host.factories
        for factory in factories:
            name = name_of(factory)
            if name in allowed and allowed[name][0] != factory:
                raise ValueError(f"two factories are called {name}")
            allowed[name] = factory, supervise

    def statistics(self) -> list[LinkStatistics]:
        """Describe each peer that is not closed."""
        return [peer.statistics() for peer in self._known]

    async def listen(
        self, port: int = 0, *, host: str = "127.0.0.1", ssl_context: ssl.SSLContext | None = None
    ) -> int:
        """Accept peers on the host's first address until the node leaves. Return the port."""
        self._require_secret()
        check_port(port)
        transport = TRANSPORT.get()
        try:
            ip = (await transport.resolve(host))[0]
            check_exposure(host, [ip], ssl_context, dialler=False)
            listener, port = await transport.listen(ip, port)
        except OSError as error:
            why = f"cannot listen on {endpoint(host, port)}: {error.strerror}"
            raise OSError(error.errno, why) from None
        opened = contextlib.nullcontext(listener)
        await self._listeners.start(opened, endpoint(ip, port), ssl_context)
        return port

    async def listen_unix(self, path: str | os.PathLike[str]) -> None:
        """Accept peers on a Unix socket, whose file is removed when the node leaves."""
        self._require_secret()
        path = os.fspath(path)
        try:
            await self._listeners.start(TRANSPORT.get().listen_unix(path), path)
        except OSError as error:
            why = f"cannot listen on {path}: {error.strerror or error}"
            raise OSError(error.errno, why) from None

    async def connect(
        self,
        host: str,
        port: int,
        *,
        ssl_context: ssl.SSLContext | None = None,
        server_hostname: str | None = None,
    ) -> Peer:
        """Dial a node, and redial it whenever the link is lost.

        This first attempt is not repeated: it raises `UnreachableError`, `AuthenticationError` or
        `ProtocolError`. The server's certificate must name `server_hostname`, or else `host`.
        """
        check_port(port)
        open_stream = partial(open_tcp, host, port, ssl_context, server_hostname or host)
        return await self._connect(open_stream, endpoint(host, port))

    async def connect_unix(self, path: str | os.PathLike[str]) -> Peer:
        """Like `connect`, on a Unix socket."""
        path = os.fspath(path)
        return await self._connect(partial(TRANSPORT.get().dial_unix, path), path)

    async def attach(
        self, stream: trio.abc.Stream, *, dialler: bool, name: str = "a stream"
    ) -> Peer:
        """Run one link over a stream, which the node now owns. Exactly one side is the `dialler`.

        Whether the stream is private enough is for the caller to judge.
        """
        with handshake_deadline(name):
            link = await self._open_link(stream, name, dialler)
        return self._adopt(link)

    @enable_ki_protection
    async def start_process(
        self,
        setup: Callable[["Node", *Ts], Awaitable[object]],
        *args: *Ts,
        env: Mapping[str, str] | None = None,
    ) -> Peer:
        """Start a process whose node has our messages, once it has run `await setup(node, *args)`.

        `env` adds to its environment. It ends with this node, after the two have drained together,
        or earlier with the peer's `aclose`. If it fails while starting or ending, that call raises
        `UnreachableError`, with its exception as the cause. If it dies in between, asks, watchers
        and `peer.error` get that.
        """
        self._require_staying()
        launch = plan_launch(setup, args, self._host.catalog, self._host.max_buffered)
        child = await self._family.start(environment(env))
        try:
            async with closing_on_error(child.stream):
                await child.tell(launch)
                link = await self._open_link(child.stream, child.name, True, launch.secret)
        except UnreachableError as error:
            failure = await child.explain() or error
            child.terminate()
            await child.gone.wait()
            raise failure from failure.__cause__
        except BaseException:
            child.terminate()
            raise
        return self._adopt(link, process=self._family.adopt(child, link, launch.levels))

    def _require_staying(self) -> None:
        if self._leaving:
            raise RuntimeClosedError("this node is leaving, and makes no new links")

    def _require_secret(self) -> bytes:
        self._require_staying()
        if self._secret is None:
            raise ValueError("to listen or connect, give open_node a secret=")
        return self._secret

    async def _connect(
        self, open_stream: Callable[[], Awaitable[trio.abc.Stream]], name: str
    ) -> Peer:
        async def dial() -> Link:
            with handshake_deadline(name):
                try:
                    stream = await open_stream()
                except OSError as error:
                    raise UnreachableError(f"cannot reach {name}: {error}") from error
                return await self._open_link(stream, name, True)

        self._require_secret()
        return self._adopt(await dial(), dial)

    async def _admit(self, stream: trio.abc.Stream, where: str) -> Peer:
        name = f"peer {next(self._serials)} of {where}"
        return await self.attach(stream, dialler=False, name=name)

    async def _open_link(
        self, stream: trio.abc.Stream, name: str, dialler: bool, kin: bytes | None = None
    ) -> Link:
        """Shake hands, or close the stream. `kin` is the secret of a parent and its child.

        Their link has no timeout: a child may compute for long, and its death is seen otherwise.
        """
        host = self._host
        patient = kin is not None or self._link_timeout == math.inf
        hello = Hello(
            list(host.catalog.listing),
            self.runtime.config.actor_max_messages,
            (host.max_buffered or HIGH) // _WINDOWS_PER_BUFFER,
            None if patient else float(self._link_timeout),
        )
        async with closing_on_error(stream):
            secret = kin or self._require_secret()
            protocol, theirs = await shake_hands(stream, secret, hello, dialler=dialler)
            self._require_staying()  # the node may have begun to leave meanwhile
            serial = next(self._serials)
            return Link(host, name, serial, stream, protocol, hello, theirs, kin is not None)

    def _adopt(self, link: Link, dial: Dial | None = None, process: Process | None = None) -> Peer:
        peer = Peer(link, dial, process)
        self._known[peer] = None
        self._nursery.start_soon(peer._run, self._note_change, name=f"link to {link.name}")
        self._note_change(peer)
        return peer

    def _note_change(self, changed: Peer) -> None:
        if changed.state.value == "closed":
            self._known.pop(changed, None)
        self.peers.value = tuple(peer for peer in self._known if peer.state.value == "up")

    async def _for_all_peers(self, step: Callable[[Peer], Awaitable[None]]) -> None:
        self._leaving = True
        self._listeners.close()
        async with trio.open_nursery() as nursery:
            for peer in self._known:
                nursery.start_soon(step, peer)


@contextlib.asynccontextmanager
@enable_ki_protection
async def open_node(
    config: RuntimeConfig | None = None,
    *,
    messages: Iterable[Entry] = (),
    secret: bytes | str | None = None,
    link_timeout: float = 30.0,
    max_buffered: int | None = None,
    threaded: bool = False,
    grace: float = math.inf,
) -> AsyncIterator[Node]:
    """Open a runtime that can be linked to others. The other arguments are `open_runtime`'s.

    `messages` lists the classes that may cross a link. `secret`, of at least 16 bytes, is needed
    for all but worker processes. A link is lost when it has been silent for `link_timeout`
    seconds, or, if `max_buffered` is set, when more bytes than that wait in it.

    Leaving the block tells peers to send no new work, ends the runtime together with the worker
    processes, and then flushes each link. After an exception or a cancellation, actors are killed
    here and in the workers, and the links are just dropped.
    """
    check_options(messages, link_timeout, max_buffered)
    catalog, key = Catalog(messages), check_secret(secret)
    # Links outlive the actors, and workers end after them however the block is left.
    async with open_lasting_nursery(LINKS) as nursery, contextlib.AsyncExitStack() as afterwards:
        async with hosted(config, threaded, grace) as hosting:
            host = Host(hosting.runtime, catalog, max_buffered)
            node = Node(host, nursery, key, link_timeout, grace)
            family = node._family
            hosting.others = family.waiting_for
            afterwards.push_async_callback(family.abort)
            try:
                yield node
                await node._for_all_peers(Peer._leave)
            except BaseException:
                node._leaving = True
                family.give_up()
                raise
            deadline = trio.current_time() + grace
        try:
            await family.end(deadline)
        except UnreachableError:  # A worker's failure must not cost what other peers are owed.
            await node._for_all_peers(Peer.aclose)
            raise
        await node._for_all_peers(Peer.aclose)
