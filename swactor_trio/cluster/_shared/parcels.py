"""An unsaved message as its sender keeps it, and as a letter for a key on the sender's own node."""

from collections.abc import Callable
from contextvars import Context
from typing import Any, Protocol

from swactor_core import AskFailedError, Reply
from swactor_core.lowlevel import ReplyRoute, route_of

from .._addresses import Packed
from .._placement import Key
from .._replies import _StandIn
from .._turns import Turn
from .items import Answer, Channel, Deliver
from .repeats import Numbered


def cut_short(key: Key, why: str) -> AskFailedError:
    return AskFailedError(f"{key} took the message, and will not answer, since {why}")


class NearReply(_StandIn):
    """Stands in for a reply, so that nothing is heard from a try that an eviction has undone."""

    __slots__ = ("live",)

    def __init__(self, real: Reply[Any]) -> None:
        super().__init__(real)
        self.live = True

    def deliver(self, msg: Any) -> None:
        if self.live:
            self._route.deliver(msg)

    def fail(self, error: Exception) -> bool:
        return self.live and self._route.fail(error)


class Parcel:
    """It is kept until it is confirmed, and while answers to it may come from another node."""

    __slots__ = (
        *("after", "ask", "attempts", "confirmed", "context", "inner", "key", "landed", "near"),
        *("node", "number", "packed", "replies", "via"),
    )

    def __init__(
        self, key: Key, packed: Packed, ask: ReplyRoute | None, after: int, context: Context
    ) -> None:
        self.key, self.packed, self.ask, self.after, self.context = key, packed, ask, after, context
        self.number = 0
        self.inner = False
        """Whether a durable actor has sent it."""
        self.landed: Callable[[], object] | None = None
        """To be called once it is confirmed, or its ask has ended."""
        self.confirmed = False
        self.attempts = 0
        """How often it has been sent to another node."""
        self.via: Channel | None = None
        """The link on which news of it will come."""
        self.node = ""
        """The node that it was last sent to."""
        self.replies: dict[int, Reply[Any]] = {}
        """Those that wait for another node, by their place beside the message."""
        self.near: list[NearReply] | None = None
        """Its stand-ins, while this node's own keeper has it."""

    def transmit(self, channel: Channel, previous: int, floor: int, urgent: bool) -> None:
        """Send it to another node."""
        data, beside = self.packed
        replies = {n: each for n, each in enumerate(beside) if isinstance(each, Reply)}
        ask = next((n for n, reply in replies.items() if route_of(reply) is self.ask), None)
        if not self.attempts:
            self.replies = dict(replies)
        self.via, self.node, self.attempts = channel, channel.node, self.attempts + 1
        item = Deliver(
            *(self.number, self.attempts, *self.key, previous, floor, self.after, urgent),
            *(data, [*replies], ask),
        )
        channel.send(item, [each for n, each in enumerate(beside) if n not in replies])

    def is_moot(self) -> bool:
        """Whether it waits to be sent, and is an ask that nobody waits for."""
        unsent = self.via is None and self.near is None
        return unsent and self.ask is not None and not self.ask.waiting

    def fail_replies(self, why: str) -> None:
        replies, self.replies = self.replies, {}
        for reply in replies.values():
            route_of(reply).fail(cut_short(self.key, why))

    def take_back(self) -> None:
        """Count it as not sent."""
        for reply in self.near or ():
            reply.live = False
        self.near = self.via = None

    def land(self) -> None:
        landed, self.landed = self.landed, None
        if landed is not None:
            landed()


class Sender(Protocol):
    process: str

    def confirm(self, parcel: Parcel) -> None: ...
    def stall(self, parcel: Parcel) -> None: ...
    def replay(self, parcel: Parcel, answers: list[Answer]) -> None: ...


class NearLetter(Numbered):
    __slots__ = ("_outbox", "_parcel")

    def __init__(self, outbox: Sender, parcel: Parcel, previous: int, floor: int) -> None:
        data, beside = parcel.packed
        parcel.near, places = [], list(beside)
        for place, address in enumerate(beside):
            if isinstance(address, Reply):
                parcel.near.append(stand_in := NearReply(address))
                places[place] = Reply(stand_in)
        super().__init__(parcel.key, Packed(data, tuple(places)), parcel.ask, parcel.after)
        self.context = parcel.context
        self.sender, self.number = outbox.process, parcel.number
        self.previous, self.floor = previous, floor
        self._outbox, self._parcel = outbox, parcel

    def answers_in(self, turn: Turn) -> list[Answer] | None:
        return [] if self._parcel.attempts else None  # A copy may still be on its way somewhere.

    def saved(self) -> None:
        self._outbox.confirm(self._parcel)

    def again(self) -> None:
        self._outbox.stall(self._parcel)

    def repeated(self, answers: list[Answer]) -> None:
        self._outbox.replay(self._parcel, answers)
