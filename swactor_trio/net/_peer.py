"""Another node, as seen across however many links it takes to stay in touch."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar, TypeVarTuple

import trio

from swactor_core import Actor, Address, RuntimeClosedError

from .._shield import shielded
from ._codec import name_of
from ._errors import AuthenticationError, ProtocolError, UnreachableError
from ._link import Link, logger
from ._observed import Observed
from ._transport import TRANSPORT

M = TypeVar("M")
Ts = TypeVarTuple("Ts")
LinkState = Literal["up", "down", "closed"]
Dial = Callable[[], Awaitable[Link]]

FIRST_REDIAL = 0.05
LONGEST_REDIAL = 5.0


class Process(Protocol):
    """What a peer needs of the worker process that it stands for."""

    async def explain(self) -> UnreachableError | None: ...

    async def aclose(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class LinkStatistics:
    """A peer's latest link. The counts start again with each one."""

    name: str
    state: LinkState
    links: int
    """How many links there have been, this one included."""
    bytes_in: int
    bytes_out: int
    messages_in: int
    messages_out: int
    """Taken for sending, answers included."""
    buffered_bytes: int
    pending_asks: int
    """Replies that this node waits for."""
    pending_replies: int
    """Replies that the peer waits for."""
    imported: int
    """The peer's addresses that this node holds."""
    exported: int
    """This node's addresses that the peer holds."""
    watches: int
    """In both directions."""
    waiting_senders: dict[str, int]
    """How many wait for credit, by target."""


@shielded
class Peer:
    """Another node. Use it on Trio's thread; its addresses work from any."""

    def __init__(self, link: Link, dial: Dial | None, process: Process | None) -> None:
        self.name = link.name
        self.state: Observed[LinkState] = Observed("up")
        """`"up"`; `"down"` while it is leaving or being redialled; `"closed"` for good."""
        self.error: Exception | None = None
        """Why the last link ended, or the last redial failed."""
        self._link = link
        self._links = 1
        self._dial = dial
        self._process = process
        self._redialling = trio.CancelScope()
        self._news = trio.lowlevel.ParkingLot()

    def __repr__(self) -> str:
        return f"<Peer {self.name}, {self.state.value}>"

    async def lookup(self, name: str) -> Address[Any]:
        """Return the address that the peer exports as `name`, or raise `LookupError`.

        While the link is down this waits for a redial, and raises what the redial does if the
        secret or the version is wrong. Once the peer is closed it raises `UnreachableError`.
        """
        while True:
            link = await self._wait_up()
            try:
                found = await self._call(link, "lookup", name)
            except UnreachableError:
                if self._dial is None:
                    raise
                while self.state.value == "up" and self._link is link:
                    await self._news.park()
            else:
                if not isinstance(found, Address):
                    raise LookupError(f"{self.name} exports no actor called {name!r}")
                return found

    async def spawn(self, factory: Callable[[*Ts], Actor[M]], *args: *Ts) -> Address[M]:
        """Start `factory(*args)` on the peer, which must `allow` it, or raise `RemoteError`.

        The arguments cross as a message does. This node may `stop` and `kill` the actor,
        which is also stopped when this link ends.
        """
        address: Address[M] = await self._call(
            await self._wait_up(), "spawn", name_of(factory), args
        )
        return address

    async def aclose(self) -> None:
        """Flush the link, close it and dial no more. Asks still pending fail.

        A worker process is ended gracefully and waited for, under the node's `grace`. If it fails
        meanwhile, this raises `UnreachableError`.
        """
        if self._process is not None:
            await self._process.aclose()
            return
        self._stop_dialling()
        link = self._link
        try:
            await link.close()
            await self.state.wait_value("closed")
        finally:
            link.drop()

    def statistics(self) -> LinkStatistics:
        link = self._link
        imports, exports, output = link.imports, link.exports, link.output
        with output.lock:
            return LinkStatistics(
                name=self.name,
                state=self.state.value,
                links=self._links,
                bytes_in=link.bytes_in,
                bytes_out=output.bytes,
                messages_in=link.inbound.messages,
                messages_out=output.taken(),
                buffered_bytes=output.buffered,
                pending_asks=len(imports.asks),
                pending_replies=len(link.inbound.replies),
                imported=len(imports.held),
                exported=len(exports.ids),
                watches=len(imports.watches) + len(exports.watches),
                waiting_senders={
                    route.describe(): len(route.waiters)
                    for route in imports.waiting.values()
                    if route.waiters
                },
            )

    async def _call(self, link: Link, *request: Any) -> Any:
        return await link.runtime.ask(
            Address(link.imports.service), lambda reply: (*request, reply)
        )

    async def _wait_up(self) -> Link:
        while self.state.value != "up":
            if self.state.value == "closed" or self._dial is None:
                raise self._link.session.unreachable()
            await self._news.park()
            if isinstance(self.error, AuthenticationError | ProtocolError):
                raise type(self.error)(*self.error.args)
        return self._link

    def _stop_dialling(self) -> None:
        self._dial = None
        self._redialling.cancel()

    async def _leave(self) -> None:
        self._stop_dialling()
        if self._process is None:  # A worker goes on until the runtime has closed.
            await self._link.announce_leaving()

    @trio.lowlevel.enable_ki_protection
    async def _run(self, changed: Callable[["Peer"], object]) -> None:
        def enter(state: LinkState) -> None:
            self.state.value = state
            self._news.unpark_all()
            changed(self)

        def ended() -> None:
            self.error = link.error
            # When a worker loses its parent, it is the parent that tells.
            quiet = link.orderly or (link.session.kin and self._process is None)
            logger.log(logging.INFO if quiet else logging.WARNING, "%s", link.error)
            enter("down" if self._dial else "closed")

        delay = FIRST_REDIAL
        try:
            while True:
                link, since = self._link, trio.current_time()
                link.on_leaving = lambda: enter("down")
                await link.run(self._process.explain if self._process else None, ended)
                if trio.current_time() - since > LONGEST_REDIAL:
                    delay = FIRST_REDIAL
                while self._link is link:
                    if self._dial is None:
                        return
                    await self._redial(self._dial, delay)
                    delay = min(delay * 2, LONGEST_REDIAL)
                enter("up")
        finally:
            enter("closed")

    async def _redial(self, dial: Dial, delay: float) -> None:
        with trio.CancelScope() as self._redialling:
            await trio.sleep(delay * (1 + TRANSPORT.get().jitter()) / 2)
            try:
                link = await dial()
            except (OSError, ValueError, RuntimeClosedError) as error:
                if str(error) != str(self.error):
                    logger.warning("redialling %s: %s", self.name, error)
                self.error = error
                if isinstance(error, AuthenticationError | ProtocolError):
                    self._news.unpark_all()
                return
            self._link, self._links, self.error = link, self._links + 1, None
            if self._dial is None:
                link.drop()
