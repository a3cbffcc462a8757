"""The letters that other nodes have sent here, from their arrival until their sender is done.

Each has a *case*, which keeps what was said of it. A letter that comes again on a newer link finds
its case, and all that is said again. A case whose link has ended is kept for an hour.
"""

from collections.abc import Callable
from typing import Any

from swactor_core import Address, AskFailedError, Reply
from swactor_core.lowlevel import ReplyRoute, route_of

from ..._shield import shielded
from ...net._errors import MessageError
from .._addresses import Packed
from .._placement import Key
from .._store.shared import MEMORY_SPAN, process_of
from .._turns import Post, Refusal, Turn
from .items import (
    Abandon,
    Again,
    Answer,
    Beside,
    Channel,
    Confirm,
    Deliver,
    Done,
    Request,
    Response,
    pack_error,
)
from .keeper import SharedKeeper, shard_for
from .parcels import cut_short
from .repeats import Numbered


class Case:
    __slots__ = ("attempt", "channel", "confirmed", "key", "number", "orphaned", "replies", "said")

    def __init__(self, item: Deliver, channel: Channel) -> None:
        self.key = Key(item.kind, item.name)
        self.number, self.attempt, self.channel = item.number, item.attempt, channel
        self.said: list[tuple[Response, Beside]] = []
        self.replies: dict[int, FarReply] = {}
        """Those that have not ended, by place."""
        self.confirmed = False
        self.orphaned: float | None = None

    def say(self, item: Response, beside: Beside = ()) -> None:
        self.said.append((item, beside))
        self.channel.send(item, beside)

    def silence(self) -> None:
        """End its replies, and tell nobody."""
        while self.replies:
            self.replies.popitem()[1].end()


class FarReply(ReplyRoute):
    """Stands in for a reply that is on the sender's node. Safe from any thread."""

    __slots__ = ("_callbacks", "_keeper", "case", "place", "serial", "waiting")

    def __init__(self, keeper: SharedKeeper, case: Case, place: int) -> None:
        self._keeper, self.case, self.place, self.serial = keeper, case, place, case.number
        self.waiting: list[None] = [None]
        self._callbacks: list[Callable[[], object]] = []

    def describe(self) -> str:
        return f"ask#{self.serial} of node {self.case.channel.node}"

    def deliver(self, msg: Any) -> None:
        try:
            data, beside = self._keeper.directory.values.pack(msg)
        except MessageError as refusal:
            self.fail(refusal)
            raise
        self._keeper.driver.call(self._answer, False, data, beside)

    def fail(self, error: Exception) -> bool:
        waited = bool(self.waiting)
        data = pack_error(self._keeper.directory.values, error)
        self._keeper.driver.call(self._answer, True, data, ())
        return waited

    def when_ended(self, callback: Callable[[], object]) -> None:
        self._keeper.driver.call(self._when_ended, callback)

    def forgotten(self) -> None:
        why = (
            f"the Reply sent to {self.case.key} was dropped unanswered: its actor did not call "
            "ctx.send(reply, value), or the work that held it was cancelled"
        )
        self._keeper.soon(self.fail, AskFailedError(why))

    def end(self) -> None:
        self.waiting.clear()
        while self._callbacks:
            self._callbacks.pop(0)()

    def _when_ended(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if not self.waiting:
            self.end()

    def _answer(self, failed: bool, data: bytes, beside: Beside) -> None:
        if self.case.replies.pop(self.place, None) is not None:
            self.case.say(Answer(self.case.number, self.place, failed, data), beside)
            self.end()


class FarLetter(Numbered):
    __slots__ = ("_case", "_inbox")

    def __init__(self, inbox: "Inbox", case: Case, item: Deliver, beside: Beside) -> None:
        places: list[Address[Any]] = list(beside)
        for place in item.replies:
            case.replies[place] = FarReply(inbox.keeper, case, place)
            places.insert(place, Reply(case.replies[place]))
        ask = None if item.ask is None else case.replies[item.ask]
        super().__init__(case.key, Packed(item.data, tuple(places)), ask, item.after)
        self.sender, self.number = process_of(case.channel.node), item.number
        self.previous, self.floor = item.previous, item.floor
        self._inbox, self._case = inbox, case

    def answers_in(self, turn: Turn) -> list[Answer]:
        answers = []
        for out in turn.outs:
            if type(out) is Post and not out.message.beside:  # An address ends with this process.
                if (place := self._place_of(out.to)) is not None:
                    answers.append(Answer(self.number, place, False, out.message.data))
            elif type(out) is Refusal and (place := self._place_of(out.reply)) is not None:
                data = pack_error(self._inbox.keeper.directory.values, out.error)
                answers.append(Answer(self.number, place, True, data))
        return answers

    def saved(self) -> None:
        self._case.confirmed = True
        self._case.say(Confirm(self.number, False))

    def again(self) -> None:
        self._inbox.send_back(self.sender, self._case)

    def repeated(self, answers: list[Answer]) -> None:
        self._case.silence()
        self._case.confirmed = True
        for answer in answers:
            self._case.say(answer)
        self._case.say(Confirm(self.number, True))

    def _place_of(self, address: Address[Any]) -> int | None:
        route = route_of(address)
        return route.place if type(route) is FarReply and route.case is self._case else None


@shielded
class Inbox:
    """For Trio's thread. `welcomes(node)` says whether a node is known to be in the cluster."""

    def __init__(self, keeper: SharedKeeper, welcomes: Callable[[str], bool]) -> None:
        self.keeper = keeper
        self._welcomes = welcomes
        self._cases: dict[tuple[str, int], Case] = {}

    def receive(self, channel: Channel, item: Request, beside: Beside) -> None:
        at = process_of(channel.node), item.number
        case = self._cases.get(at)
        if isinstance(item, Done):
            if case is not None:
                self._cases.pop(at).silence()
        elif isinstance(item, Abandon):
            if case is not None and item.place in case.replies:
                case.replies.pop(item.place).end()
        elif case is not None:
            if item.attempt > case.attempt:  # Or else it has been slow on a link that has ended.
                case.attempt, case.channel, case.orphaned = item.attempt, channel, None
                for said in case.said:
                    channel.send(*said)
        elif not isinstance(item, Deliver):
            channel.send(Confirm(item.number, True))
        elif self._welcomes(channel.node) and self._has_place_for(item):
            case = self._cases[at] = Case(item, channel)
            self.keeper.take(FarLetter(self, case, item, beside))
        else:
            channel.send(Again(item.number))

    def send_back(self, sender: str, case: Case) -> None:
        if self._cases.pop((sender, case.number), None) is not None:
            case.silence()
            case.channel.send(Again(case.number))

    def evicted(self) -> None:
        """Send back what was not saved, and fail the asks that waited for work under way."""
        for (sender, _), case in list(self._cases.items()):
            if not case.confirmed:
                self.send_back(sender, case)
            for reply in list(case.replies.values()):
                reply.fail(cut_short(case.key, "its node was evicted"))

    def tidy(self, now: float) -> None:
        for at, case in list(self._cases.items()):
            if case.confirmed and not case.channel.open:
                case.orphaned = case.orphaned or now
                if now - case.orphaned > MEMORY_SPAN:
                    self._cases.pop(at).silence()

    def _has_place_for(self, item: Deliver) -> bool:
        """A node that is leaving takes only what is urgent, or it might never be idle."""
        keeper, shard = self.keeper, shard_for(Key(item.kind, item.name))
        return keeper.admits(shard, item.urgent) and (item.urgent or not keeper.leaving)
