"""A process's unsaved messages to durable actors, from their sending until they are confirmed.

Those for one key stand in a *line*, and go in order to whichever node holds the key, this one
included. One is sent again only when it is known that no news of the last try will come: its link
has ended, its node has said so, or this node was evicted. Until then its line is *stalled*.
"""

import itertools
from collections import OrderedDict
from functools import partial
from typing import Protocol

from swactor_core import lowlevel
from swactor_core.lowlevel import Cancel, Clock, ReplyRoute, route_of

from ..._shield import shielded
from .._errors import logger
from .._placement import Key
from .._room import Room
from .items import Abandon, Again, Answer, Beside, Channel, Done, Inquire, Response, settle
from .keeper import SharedKeeper, shard_for
from .layout import Layout
from .parcels import NearLetter, Parcel, cut_short

_WINDOW = 512  # The most of one line that are under way.
_CROWD, _CROWD_BYTES = 4096, 64 << 20
_FIRST_RETRY, _LONGEST_RETRY = 0.005, 0.2


class Whereabouts(Protocol):
    """What an outbox needs to know of the cluster."""

    @property
    def layout(self) -> Layout: ...

    def channel_to(self, node: str | None) -> Channel | None: ...
    def look_soon(self) -> None: ...


@shielded
class Outbox:
    """For Trio's thread."""

    def __init__(
        self, process: str, keeper: SharedKeeper, cluster: Whereabouts, clock: Clock
    ) -> None:
        self.process = process
        self.room = Room(keeper.runtime.config.actor_max_messages, self.depth, self._is_crowded)
        self._keeper, self._cluster, self._clock = keeper, cluster, clock
        self._values = keeper.directory.values
        self._last = self._count = self._bytes = 0
        self._lines: dict[Key, OrderedDict[int, Parcel]] = {}
        self._stalled: dict[Key, None] = {}
        self._long: dict[Key, int] = {}  # Lines past the window, and how many are under way.
        self._far: dict[int, Parcel] = {}
        self._pending: dict[ReplyRoute, Key] = {}  # Confirmed here, and not yet answered.
        self._unlisted: dict[str, None] = {}
        self._work: Cancel | None = None
        self._timer: Cancel | None = None
        self._delay = _FIRST_RETRY

    def depth(self, key: Key) -> int:
        return len(self._lines.get(key, ()))

    def floor(self) -> int:
        """No number below this will be sent again."""
        return min((next(iter(line)) for line in self._lines.values()), default=self._last + 1)

    def send(self, parcel: Parcel) -> None:
        if self._keeper.closed:
            self._keeper.ledger.report(parcel.key, parcel.packed, "the node has left")
            return
        key = parcel.key
        self._last = parcel.number = self._last + 1
        if (line := self._lines.get(key)) is None:
            line = self._lines[key] = OrderedDict()
        previous = next(reversed(line), 0)
        line[parcel.number] = parcel
        self._count += 1
        self._bytes += len(parcel.packed.data)
        self._work = self._work or lowlevel.outside_work(self._keeper.runtime)
        if len(line) > _WINDOW:
            self._long.setdefault(key, _WINDOW)
        elif key not in self._stalled and key not in self._long:
            self._try(parcel, previous, next(iter(line)))

    # News of a parcel.

    def receive(self, channel: Channel, item: Response, beside: Beside) -> None:
        parcel = self._far.get(item.number)
        if parcel is None or parcel.via is not channel:
            return
        if isinstance(item, Answer):
            if (reply := parcel.replies.pop(item.place, None)) is not None:
                settle(self._values, reply, item, beside)
        elif isinstance(item, Again):
            self._cluster.look_soon()
            self.stall(parcel)
        else:
            if item.final:
                parcel.fail_replies("its actor has moved")
            self.confirm(parcel)
        self._close_if_done(parcel)

    def confirm(self, parcel: Parcel) -> None:
        if parcel.confirmed:
            return
        parcel.confirmed = True
        if parcel.near is not None:
            self._far.pop(parcel.number, None)
            parcel.replies = {}
            self._watch_near(parcel)
        line = self._lines[key := parcel.key]
        del line[parcel.number]
        self._count -= 1
        self._bytes -= len(parcel.packed.data)
        parcel.packed = parcel.packed._replace(data=b"", beside=())
        if not line:
            del self._lines[key]
            self._stalled.pop(key, None)
            self._long.pop(key, None)
        elif key in self._long:
            self._long[key] -= 1
            if self._long[key] <= _WINDOW // 2 and key not in self._stalled:
                self._resend(key)
        parcel.land()
        if self.room.waiters:
            self.room.look_at(key)
            self.room.admit()
        if not self._count and self._work is not None:
            work, self._work = self._work, None
            work()

    def stall(self, parcel: Parcel) -> None:
        """Take back a parcel that was not taken, and try again in a moment."""
        parcel.take_back()
        self._stalled[parcel.key] = None
        if self._timer is None and not self._keeper.closed:
            self._timer = self._clock.timer(self._delay, self._retry_on_time)

    def replay(self, parcel: Parcel, answers: list[Answer]) -> None:
        """End a parcel that had its turn on another node, which has not said so."""
        parcel.take_back()
        for answer in answers:
            if (reply := parcel.replies.pop(answer.place, None)) is not None:
                settle(self._values, reply, answer, ())
        parcel.fail_replies("its actor has moved")
        self.confirm(parcel)
        self._close_if_done(parcel)

    # News of the cluster.

    def reconsider(self) -> None:
        """Take note that nodes, shards or links have changed."""
        self._delay = _FIRST_RETRY
        for parcel in [each for each in self._far.values() if not (each.via and each.via.open)]:
            if not parcel.confirmed:
                if parcel.via is not None:
                    parcel.take_back()
                    self._stalled[parcel.key] = None
            elif channel := self._cluster.channel_to(parcel.node):
                parcel.via, parcel.attempts = channel, parcel.attempts + 1
                channel.send(Inquire(parcel.number, parcel.attempts))
            elif parcel.node not in self._cluster.layout.rows:
                parcel.fail_replies("its node is gone")
                self._close_if_done(parcel)
        self._retry()

    def evicted(self) -> None:
        """Take back what this node's own keeper had not saved."""
        for key, line in self._lines.items():
            for parcel in line.values():
                if parcel.near is not None:
                    parcel.take_back()
                    self._stalled[key] = None
        for route, key in list(self._pending.items()):
            route.fail(cut_short(key, "its node was evicted"))

    def give_up(self, why: str) -> None:
        """Report all that is unconfirmed, and fail the asks."""
        parcels = [parcel for line in self._lines.values() for parcel in line.values()]
        self._stalled = dict.fromkeys(self._lines)
        for parcel in parcels:
            self._drop(parcel, why)
        for parcel in list(self._far.values()):
            parcel.fail_replies(why)
            self._close_if_done(parcel)
        if self._timer is not None:
            self._timer()
            self._timer = None

    # Inside.

    def _is_crowded(self) -> bool:
        return self._count >= _CROWD or self._bytes >= _CROWD_BYTES

    def _try(self, parcel: Parcel, previous: int, floor: int) -> None:
        shard, keeper, layout = shard_for(parcel.key), self._keeper, self._cluster.layout
        urgent = parcel.inner or keeper.leaving
        if keeper.admits(shard, urgent):
            keeper.take(NearLetter(self, parcel, previous, floor))
        elif shard in keeper.held:
            self.stall(parcel)
        elif channel := self._cluster.channel_to(layout.node_for(shard)):
            self._transmit(parcel, channel, previous, floor, urgent)
        else:
            self._stalled[parcel.key] = None
            if not layout.lists(kind := parcel.key.kind) and kind not in self._unlisted:
                self._unlisted[kind] = None
                logger.warning("messages to %s wait, since no node that is up lists it", kind)

    def _transmit(
        self, parcel: Parcel, channel: Channel, previous: int, floor: int, urgent: bool
    ) -> None:
        self._far[parcel.number] = parcel
        parcel.transmit(channel, previous, floor, urgent)
        for place, reply in list(parcel.replies.items()) if parcel.attempts == 1 else ():
            ended = partial(self._keeper.driver.call, self._reply_ended, parcel.number, place)
            route_of(reply).when_ended(ended)

    def _reply_ended(self, number: int, place: int) -> None:
        parcel = self._far.get(number)
        if parcel is not None and parcel.replies.pop(place, None) is not None:
            if parcel.via is not None:
                parcel.via.send(Abandon(number, place))
            self._close_if_done(parcel)

    def _close_if_done(self, parcel: Parcel) -> None:
        if parcel.confirmed and not parcel.replies and parcel.number in self._far:
            del self._far[parcel.number]
            if parcel.via is not None:
                parcel.via.send(Done(parcel.number))

    def _watch_near(self, parcel: Parcel) -> None:
        for stand_in in parcel.near or ():
            if stand_in.waiting:  # Only the route is kept, so a forgotten reply is still noticed.
                self._pending[route := route_of(stand_in.real)] = parcel.key
                route.when_ended(
                    partial(self._keeper.driver.call, self._pending.__delitem__, route)
                )
        parcel.near = None

    def _retry_on_time(self) -> None:
        self._timer, self._delay = None, min(2 * self._delay, _LONGEST_RETRY)
        self._retry()

    def _retry(self) -> None:
        self._unlisted = {k: None for k in self._unlisted if not self._cluster.layout.lists(k)}
        for key in list(self._stalled):
            if key in self._stalled and not self._keeper.closed:
                self._resend(key)

    def _resend(self, key: Key) -> None:
        line, previous = self._lines[key], 0
        self._stalled[key] = None  # So that what is sent meanwhile waits behind these.
        while gone := [each for each in itertools.islice(line.values(), _WINDOW) if each.is_moot()]:
            for parcel in gone:
                self._drop(parcel, None)
        if self._lines.get(key) is not line:
            return
        del self._stalled[key]
        window = list(itertools.islice(line.values(), _WINDOW))
        self._long[key] = _WINDOW + len(window)
        for parcel in window:
            if key in self._stalled:
                break
            if not (parcel.via or parcel.confirmed or parcel.near is not None):
                self._try(parcel, previous, next(iter(line)))
            previous = previous if parcel.confirmed else parcel.number
        self._long.pop(key, None)
        if line and next(reversed(line)) != window[-1].number and key not in self._stalled:
            self._long[key] = sum(not parcel.confirmed for parcel in window)
            if not self._long[key]:
                self.stall(next(iter(line.values())))

    def _drop(self, parcel: Parcel, why: str | None) -> None:
        if why is not None and (parcel.attempts or parcel.near is not None):
            why += ", so it is not known whether it did"
        parcel.take_back()
        self._far.pop(parcel.number, None)
        self._keeper.ledger.report(parcel.key, parcel.packed, why)
        self.confirm(parcel)
