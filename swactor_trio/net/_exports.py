"""What a peer holds of this node's, and the messages that it sends there."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import DecodeError, Raw

from swactor_core import Address, AskFailedError, DeadLetterReason, Reply, RuntimeClosedError
from swactor_core.lowlevel import Ask, Cancel, Route, dead_letter, reply_route_of

from .._shield import shielded
from ._errors import MessageError, ProtocolError, as_text
from ._protocol import frames as wire
from ._service import Service

if TYPE_CHECKING:
    from ._link import Link


class RemoteAsk(Ask):
    """Stands in for a reply of the peer's. However it ends, the peer is told."""

    __slots__ = ("_id", "_link", "direct")

    def __init__(self, link: Link, id: int) -> None:
        self._link = link
        self._id = id
        self.direct = False
        """Whether it was made for the message that brought it, so that nobody else holds it."""
        link.exports.replies[id] = self
        try:
            super().__init__(link.runtime, partial(_tell_peer, link, id))
        except RuntimeClosedError as error:
            _tell_peer(link, id, None, AskFailedError(str(error)))

    def deliver(self, msg: Any, error: Exception | None = None) -> Any:
        """Encode an answer during the send, so that its sender hears of a refusal too."""
        link = self._link
        if error is not None or self.ended:
            return super().deliver(msg, error)
        try:
            data, addresses = link.codec.encode(msg)
            link.imports.check(data, addresses)
        except MessageError as refusal:
            self.fail(refusal)
            raise
        if not self.cancel():
            return super().deliver(msg)
        link.exports.replies.pop(self._id, None)
        link.imports.send(self, msg, addresses, lambda to: wire.Answer(self._id, to, Raw(data)))
        return True

    def forgotten(self) -> None:
        if self.direct:
            super().forgotten()
        else:
            self._link.portal.soon(self._forget)

    def _forget(self) -> None:
        if self.cancel():
            self._link.exports.replies.pop(self._id, None)
            self._link.output.push(wire.Forget(self._id))


def _tell_peer(link: Link, id: int, _: object, error: Exception | None) -> None:
    link.exports.replies.pop(id, None)
    why = None
    cause: BaseException | None = error
    if isinstance(error, AskFailedError):
        why, cause = as_text(error)[1], error.__cause__
    link.output.push(wire.Fail(id, why, link.encode_error(cause)))


@dataclass(slots=True)
class _Export:
    id: int
    route: Route
    times: int = 0
    # What has arrived since credit was last given, and the wait for room to give it.
    messages: int = 0
    size: int = 0
    waiting: Cancel | None = None


@shielded
class Exports:
    """All but `hand_over` is for Trio's thread."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._output = link.output
        self._next_id = itertools.count(1)
        self.service = Service(link.runtime, link.host.names, link.host.factories)
        self._entries = {0: _Export(0, self.service)}
        self.ids: dict[Route, int] = {}
        self.replies: dict[int, RemoteAsk] = {}
        self.watches: dict[int, Cancel] = {}

    # Addresses.

    def hand_over(self, route: Route) -> int:
        """Return the id under which the peer may reach a route. Hold the output's lock."""
        id = self.ids.get(route)
        if id is None:
            id = self.ids[route] = next(self._next_id)
            self._entries[id] = _Export(id, route)
        self._entries[id].times += 1
        return id

    def find(self, id: int) -> _Export:
        entry = self._entries.get(id)
        if entry is None:
            raise ProtocolError(f"the peer used address {id}, which it was not handed")
        return entry

    def on_release(self, frame: wire.Release) -> None:
        with self._output.lock:
            entry = self.find(frame.target)
            entry.times -= frame.times
            if entry.times > 0 or entry.id == 0:
                return
            del self._entries[entry.id], self.ids[entry.route]
        if entry.waiting is not None:
            entry.waiting()

    # Messages.

    def on_batch(self, frame: wire.Batch, size: int) -> None:
        entry = self.find(frame.to)
        try:
            good, bad = self._link.codec.decode_batch(frame.messages)
        except DecodeError:
            raise ProtocolError("the peer sent a batch that is no array") from None
        entry.route.deliver_all(good, lambda msg, error: self._refuse(entry, msg, [], error))
        for data, reason in bad:
            self._refuse(entry, bytes(data), [], reason)
        self._count(entry, len(good) + len(bad), size)

    def on_post(self, frame: wire.Post, size: int) -> None:
        entry, ask = self.find(frame.to), None
        addresses = self._link.resolve(frame.references)
        if frame.ask is not None:
            reply = addresses[frame.ask] if frame.ask < len(addresses) else None
            ask = reply_route_of(reply) if isinstance(reply, Reply) else None
            if not isinstance(ask, RemoteAsk):
                raise ProtocolError("the peer sent an ask with no reply")
            ask.direct = True
        msg: Any = frame.message
        try:
            msg = self._link.codec.decode(msg, addresses)
            if ask is None:
                entry.route.deliver(msg)
            else:
                entry.route.request(msg, ask)
        except Exception as error:
            self._refuse(entry, bytes(msg) if type(msg) is Raw else msg, addresses, error)
        self._count(entry, 1, size)

    def take_reply(self, id: int) -> Reply[Any]:
        if id in self.replies:
            raise ProtocolError(f"the peer used reply {id} twice")
        return Reply(RemoteAsk(self._link, id))

    def on_abandon(self, frame: wire.Abandon) -> None:
        if (ask := self.replies.pop(frame.reply, None)) is not None:
            ask.cancel()

    def _refuse(
        self, entry: _Export, msg: Any, carried: list[Address[Any]], error: Exception
    ) -> None:
        self._link.host.complain("refused a message from %s: %s", self._link.name, error)
        for address in carried:
            if isinstance(address, Reply):
                reply_route_of(address).fail(error)
        dead_letter(self._link.runtime, Address(entry.route), msg, DeadLetterReason.REFUSED)

    # Credit.

    def _count(self, entry: _Export, messages: int, size: int) -> None:
        link, ours = self._link, self._link.ours
        link.messages_in += messages
        entry.messages += messages
        entry.size += size
        if entry.waiting is None:
            if entry.size * 2 >= ours.window_bytes:  # room counts messages, so it says nothing here
                grant = partial(link.portal.soon, self._grant, entry)
                entry.waiting = entry.route.when_caught_up(grant)
            elif entry.messages * 2 >= ours.window_messages:
                if entry.route.has_room():
                    self._grant(entry)
                    return
                entry.waiting = entry.route.when_room(partial(link.portal.soon, self._grant, entry))
        elif entry.size > (limit := link.host.max_buffered):
            # Some of it may have been handled since: judge by the share that is still queued.
            share = min(1, entry.route.depth() / max(1, entry.messages))
            if entry.size * share > limit:
                raise BufferError(f"over {limit:,} bytes waited for {entry.route.describe()}")

    def _grant(self, entry: _Export) -> None:
        self._output.push(wire.Credit(entry.id, entry.messages, entry.size))
        entry.messages = entry.size = 0
        entry.waiting = None

    # Watches.

    def on_watch(self, frame: wire.Watch) -> None:
        def stopped(error: Exception | None) -> None:
            self._output.push(wire.Ended(frame.watch, self._link.encode_error(error)))
            self._link.portal.soon(self.watches.pop, frame.watch, None)

        id, route = frame.watch, self.find(frame.target).route
        if id in self.watches:
            raise ProtocolError(f"the peer used watch {id} twice")
        try:
            self.watches[id] = route.when_stopped(stopped)
        except TypeError as error:
            stopped(error)

    def on_unwatch(self, frame: wire.Unwatch) -> None:
        if (cancel := self.watches.pop(frame.watch, None)) is not None:
            cancel()

    def lose(self) -> None:
        """Let go of everything that was kept for the peer."""
        with self._output.lock:
            cancels = [entry.waiting for entry in self._entries.values() if entry.waiting]
            cancels += [ask.cancel for ask in self.replies.copy().values()]
            cancels += self.watches.values()
            for table in (self._entries, self.ids, self.replies, self.watches):
                table.clear()
        for cancel in cancels:
            cancel()
        self.service.close()
