"""The links between the nodes of a cluster. Each node dials every other one.

They belong to a `Node` of their own, beside the user's. That one tells its peers to send no more
work as soon as it begins to leave, while these must last until its actors have ended.

A node is *dead* if its port refuses us and its own link to us has ended too. That is believed only
of one that we had a link to since we last joined. So a port that is shut in one direction evicts
nobody, and one that is shut in both evicts one node, once.
"""

import logging
import socket
import ssl
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core import Address, AskFailedError, RuntimeClosedError
from swactor_core.lowlevel import Cancel, Route, route_of

from ..._shield import shielded
from ...net import AuthenticationError, Node, Peer, ProtocolError
from ...net._dial import open_tcp
from ...net._handshake import handshake_deadline
from ...net._link import Host
from .._errors import logger
from .._store.shared import Row, process_of
from .items import Beside, Channel, Hello, Item, Undialable

_FIRST_REDIAL, _LONGEST_REDIAL = 0.01, 1.0
_QUIET_TRIES = 5
_NOBODY_THERE = (ConnectionRefusedError, LookupError)
_LASTING = (*_NOBODY_THERE, AuthenticationError, ProtocolError, ValueError, socket.gaierror)

DIAL_ERRORS = (OSError, ValueError, LookupError, AskFailedError, RuntimeClosedError)


class Listener(Protocol):
    """Who hears what happens on the links."""

    @property
    def node(self) -> str: ...

    def receive(self, channel: Channel, item: Item, beside: Beside) -> None: ...
    def links_changed(self) -> None: ...
    def look_soon(self) -> None: ...


@dataclass
class Contact:
    """Another node, as this one dials it."""

    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    channel: Channel | None = None
    linked_as: str | None = None
    """The id that this node had when the link was last up."""
    error: Exception | None = None
    """Why the last dial failed."""
    complaint: Undialable | None = None
    """Why it cannot dial this node."""

    @property
    def refused(self) -> bool:
        return isinstance(self.error, _NOBODY_THERE)


class _Door(Route):
    """Takes what arrives on any link. It never ends, so a watch on it tells of the link's end."""

    def __init__(self, receive: Callable[..., None]) -> None:
        self.serial, self._receive = 0, receive

    def describe(self) -> str:
        return "the cluster"

    def deliver(self, msg: Any) -> None:
        self._receive(*msg)

    def when_stopped(self, callback: Callable[[Exception | None], object]) -> Cancel:
        return lambda: None


class _Host(Host):
    def report_unsent(self, to: Route, msg: Any) -> None:
        """A batch that is lost is no dead letter, since the letters in it are sent again."""
        sender = msg[0] if type(msg) is tuple and msg else None
        if not (isinstance(sender, Address) and type(route_of(sender)) is _Door):
            super().report_unsent(to, msg)


@shielded
class Peers:
    """For Trio's thread. A link is lost once it has been silent for `patience` seconds."""

    def __init__(
        self,
        node: Node,
        nursery: trio.Nursery,
        listener: Listener,
        process: str,
        patience: float,
        tls: ssl.SSLContext | None,
    ) -> None:
        self.contacts: dict[str, Contact] = {}
        self._nursery, self._listener, self._tls = nursery, listener, tls
        self._soon = node.runtime._portal.soon
        host = _Host(node.runtime, node._host.catalog, None)
        self._node = Node(host, nursery, node._require_secret(), patience, 0.0)
        self._door = Address[Any](_Door(self._receive))
        self._node.export(process, self._door)
        self._channels: dict[Route, Channel] = {}
        self._callers: dict[Channel, None] = {}  # Those that others have dialled.
        self.listen = self._node.listen

    def channel_to(self, node: str | None) -> Channel | None:
        contact = self.contacts.get(node or "")
        return contact.channel if contact and contact.channel and contact.channel.open else None

    def has_dialled_us(self, node: str) -> bool:
        return any(channel.node == node for channel in self._callers)

    def is_dead(self, node: str) -> bool:
        contact = self.contacts[node]
        known = contact.linked_as == self._listener.node
        return contact.refused and known and not self.has_dialled_us(node)

    def tell_all(self, item: Item, beside: Beside = ()) -> None:
        for contact in self.contacts.values():
            if contact.channel is not None:
                contact.channel.send(item, beside)

    def keep_in_touch(self, rows: Iterable[Row]) -> None:
        """Have a link to each of these nodes, and to no other."""
        before, self.contacts = self.contacts, {}
        for row in rows:
            self.contacts[row.id] = contact = before.get(row.id) or Contact()
            if before.pop(row.id, None) is None:
                self._nursery.start_soon(self._stay_linked, row, contact, name=f"dial {row.id}")
        for contact in before.values():
            contact.scope.cancel()
            if contact.channel is not None:
                contact.channel.open = False

    async def dial(self, node: str, address: str) -> tuple[Peer, Route]:
        """Return a link to a node and its door, or raise one of `DIAL_ERRORS`."""
        host, port = split_address(address)
        with handshake_deadline(address):
            stream = await open_tcp(host, port, self._tls, host)
        peer = await self._node.attach(stream, dialler=True, name=f"node {node} at {address}")
        try:
            return peer, route_of(await peer.lookup(process_of(node)))
        except BaseException as error:
            peer._link.drop()
            if isinstance(error, LookupError):
                raise LookupError("some other node listens there") from None
            raise

    async def aclose(self) -> None:
        """Flush every link, and close it."""
        for channel in list(self._channels.values()):
            channel.flush()
        await self._node._for_all_peers(Peer.aclose)

    @enable_ki_protection
    async def _stay_linked(self, row: Row, contact: Contact) -> None:
        tries = 0
        with contact.scope:
            while not self._node._leaving:
                try:
                    peer, door = await self.dial(row.id, row.address)
                except DIAL_ERRORS as error:
                    self._failed(row, contact, error, tries)
                else:
                    tries = 0
                    await self._use(peer, door, row, contact)
                await trio.sleep(min(_FIRST_REDIAL * 2 ** min(tries, 10), _LONGEST_REDIAL))
                tries += 1

    async def _use(self, peer: Peer, door: Route, row: Row, contact: Contact) -> None:
        contact.channel = channel = self._channel(door)
        channel.node, contact.error, contact.linked_as = row.id, None, self._listener.node
        channel.send(Hello(self._listener.node))
        self._listener.links_changed()
        try:
            await peer.state.wait_value("closed")
        finally:
            peer._link.drop()

    def _failed(self, row: Row, contact: Contact, error: Exception, tries: int) -> None:
        contact.error = error.with_traceback(None)
        level = logging.WARNING if tries == _QUIET_TRIES else logging.DEBUG
        logger.log(level, "cannot reach node %s at %s: %s", row.id, row.address, error)
        for channel in self._callers:
            if channel.node == row.id:
                channel.send(Undialable(str(error), isinstance(error, _LASTING)))
        if tries <= _QUIET_TRIES:
            self._listener.look_soon()

    def _channel(self, door: Route) -> Channel:
        self._channels[door] = channel = Channel(self._door, door, self._soon)
        door.when_stopped(partial(self._ended, door))
        return channel

    def _ended(self, door: Route, _: object) -> None:
        channel = self._channels.pop(door)
        channel.open = False
        self._callers.pop(channel, None)
        self._listener.links_changed()

    def _receive(self, far: Address[Any], piece: bytes, addresses: Beside | None) -> None:
        channel = self._channels.get(door := route_of(far)) or self._channel(door)
        for item, beside in channel.receive(piece, addresses):
            if type(item) is Hello:
                channel.node, self._callers[channel] = item.node, None
                self._listener.look_soon()
            elif type(item) is Undialable:
                if channel.node in self.contacts:
                    self.contacts[channel.node].complaint = item
                    self._listener.look_soon()
            else:
                self._listener.receive(channel, item, beside)


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
