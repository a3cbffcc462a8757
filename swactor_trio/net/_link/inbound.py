"""The messages and answers that arrive on a link, and the replies that the peer waits for."""

from functools import partial
from typing import Any

from msgspec import DecodeError, Raw

from swactor_core import Address, AskFailedError, DeadLetterReason, Reply, RuntimeClosedError
from swactor_core.lowlevel import Ask, Route, dead_letter, route_of

from ..._shield import shielded
from .._errors import MessageError, ProtocolError, as_text
from .._protocol import frames as wire
from .exports import Exports
from .imports import Imports
from .session import Session


class RemoteAsk(Ask):
    """Stands in for a reply of the peer's. However it ends, the peer is told."""

    def __init__(
        self, session: Session, imports: Imports, replies: dict[int, "RemoteAsk"], id: int
    ) -> None:
        self.session = session
        self._imports, self._replies, self._id = imports, replies, id
        self.direct = False
        """Whether it was made for the message that brought it, so that nobody else holds it."""
        replies[id] = self
        try:
            super().__init__(session.runtime, partial(_tell_peer, session, replies, id))
        except RuntimeClosedError as error:
            _tell_peer(session, replies, id, None, AskFailedError(str(error)))

    def deliver(self, msg: Any) -> None:  # type: ignore[override]
        """Encode an answer during the send, so that its sender hears of a refusal too."""
        if self.ended:
            self.settle(msg)
            return
        try:
            data, addresses = self.session.encode(msg)
        except MessageError as refusal:
            self.fail(refusal)
            raise
        if not self.abandon():
            self.settle(msg)
            return
        self._replies.pop(self._id, None)
        self._imports.send(self, msg, addresses, lambda to: wire.Answer(self._id, to, Raw(data)))

    def forgotten(self) -> None:
        if self.direct:
            super().forgotten()
        else:
            self.session.portal.soon(self._forget)

    def _forget(self) -> None:
        if self.abandon():
            self._replies.pop(self._id, None)
            self.session.output.push(wire.Forget(self._id))


def _tell_peer(
    session: Session, replies: dict[int, RemoteAsk], id: int, _: object, error: Exception | None
) -> None:
    replies.pop(id, None)
    why = None
    cause: BaseException | None = error
    if isinstance(error, AskFailedError):
        why, cause = as_text(error)[1], error.__cause__
    session.output.push(wire.Fail(id, why, session.encode_error(cause, why or "")))


@shielded
class Inbound:
    """For Trio's thread."""

    def __init__(self, session: Session, imports: Imports, exports: Exports) -> None:
        self._session = session
        self._imports, self._exports = imports, exports
        self.messages = 0
        """How many have arrived, answers included."""
        self.detached_answers = 0
        """How many answers between kin were for code outside the actors."""
        self.replies: dict[int, RemoteAsk] = {}

    def on_batch(self, frame: wire.Batch, size: int) -> None:
        entry = self._exports.find(frame.to)
        try:
            good, bad = self._session.codec.decode_batch(frame.messages)
        except DecodeError:
            raise ProtocolError("the peer sent a batch that is no array") from None
        route = entry.route
        route.deliver_all(good, lambda msg, error: self._refuse(route, msg, [], error))
        for data, reason in bad:
            self._refuse(route, bytes(data), [], reason)
        self.messages += (count := len(good) + len(bad))
        self._exports.charge(entry, count, size)

    def on_post(self, frame: wire.Post | wire.Traced, size: int) -> None:
        entry, ask = self._exports.find(frame.to), None
        addresses = self._resolve(frame.references)
        if frame.ask is not None:
            reply = addresses[frame.ask] if frame.ask < len(addresses) else None
            ask = route_of(reply) if isinstance(reply, Reply) else None
            if not isinstance(ask, RemoteAsk):
                raise ProtocolError("the peer sent an ask with no reply")
            ask.direct = True
        msg: Any = frame.message
        try:
            msg = self._session.codec.decode(msg, addresses)
            if ask is None:
                entry.route.deliver(msg)
            else:
                entry.route.request(msg, ask)
        except Exception as error:
            self._refuse(entry.route, bytes(msg) if type(msg) is Raw else msg, addresses, error)
        self.messages += 1
        self._exports.charge(entry, 1, size)

    def on_answer(self, frame: wire.Answer) -> None:
        addresses = self._resolve(frame.references) if frame.references else []
        self.messages += 1
        reply = self._imports.end_ask(frame.reply)
        if reply is not None:
            route = route_of(reply)
            if self._session.kin and route.detached:
                self.detached_answers += 1
            try:
                route.deliver(self._session.codec.decode(frame.message, addresses))
            except MessageError as error:  # also from a reply that leads on to a third node
                route.fail(error)

    def on_abandon(self, frame: wire.Abandon) -> None:
        if (ask := self.replies.pop(frame.reply, None)) is not None:
            ask.abandon()

    def lose(self) -> None:
        """Give up the replies that the peer waited for."""
        for ask in self.replies.copy().values():
            ask.abandon()
        self.replies.clear()

    def _resolve(self, references: wire.References) -> list[Address[Any]]:
        return [
            self._take_reply(id)
            if kind == wire.REPLY
            else Address(self._exports.find(id).route)
            if kind == wire.YOURS
            else Address(self._imports.take(id, spawned=kind == wire.SPAWNED))
            for kind, id in references
        ]

    def _take_reply(self, id: int) -> Reply[Any]:
        if id in self.replies:
            raise ProtocolError(f"the peer used reply {id} twice")
        return Reply(RemoteAsk(self._session, self._imports, self.replies, id))

    def _refuse(self, to: Route, msg: Any, carried: list[Address[Any]], error: Exception) -> None:
        session = self._session
        session.host.complain("refused a message from %s: %s", session.name, error)
        for address in carried:
            if isinstance(address, Reply):
                route_of(address).fail(error)
        dead_letter(session.runtime, Address(to), msg, DeadLetterReason.REFUSED)
