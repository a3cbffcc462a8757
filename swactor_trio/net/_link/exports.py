"""What a peer holds of this node's: addresses, the credit for each, and watches on them."""

import itertools
from dataclasses import dataclass
from functools import partial

from swactor_core.lowlevel import Cancel, Route

from ..._shield import shielded
from .._errors import ProtocolError
from .._protocol import frames as wire
from .backlog import Backlog
from .service import Service
from .session import Session


@dataclass(slots=True)
class Export:
    """An address that the peer holds."""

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

    def __init__(self, session: Session, backlog: Backlog) -> None:
        self._backlog = backlog
        self._session = session
        self._output = session.output
        self._next_id = itertools.count(1)
        self.service = Service(session.runtime, session.host.names, session.host.factories)
        self._entries = {0: Export(0, self.service)}
        self.ids: dict[Route, int] = {}
        self.watches: dict[int, Cancel] = {}

    # Addresses.

    def hand_over(self, route: Route) -> wire.Reference:
        """Return the reference under which the peer may reach a route. Hold the output's lock."""
        id = self.ids.get(route)
        if id is None:
            id = self.ids[route] = next(self._next_id)
            self._entries[id] = Export(id, route)
        self._entries[id].times += 1
        return wire.SPAWNED if self.service.has_spawned(route) else wire.MINE, id

    def find(self, id: int) -> Export:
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
        self._backlog.forget(entry.route)
        if entry.waiting is not None:
            entry.waiting()

    def on_stop(self, frame: wire.Stop) -> None:
        route = self.find(frame.target).route
        if self.service.has_spawned(route):  # Or else it has ended, or is not the peer's to end.
            (route.kill if frame.kill else route.stop)()

    # Credit.

    def charge(self, entry: Export, messages: int, size: int) -> None:
        """Count what has arrived for a target, and give credit for it when that is due."""
        session, ours = self._session, self._session.ours
        entry.messages += messages
        entry.size += size
        self._backlog.add(entry.route, size)
        if entry.waiting is None:
            if entry.size * 2 >= ours.window_bytes:  # room counts messages, so it says nothing here
                grant = partial(session.portal.soon, self._grant, entry)
                entry.waiting = entry.route.when_caught_up(grant)
            elif entry.messages * 2 >= ours.window_messages:
                if entry.route.has_room():
                    self._grant(entry)
                    return
                entry.waiting = entry.route.when_room(
                    partial(session.portal.soon, self._grant, entry)
                )
        elif (limit := session.host.max_buffered) is not None and entry.size > limit:
            # Some of it may have been handled since: judge by the share that is still queued.
            share = min(1, entry.route.depth() / max(1, entry.messages))
            if entry.size * share > limit:
                raise BufferError(f"over {limit:,} bytes waited for {entry.route.describe()}")

    def _grant(self, entry: Export) -> None:
        self._output.push(wire.Credit(entry.id, entry.messages, entry.size))
        entry.messages = entry.size = 0
        entry.waiting = None

    # Watches.

    def on_watch(self, frame: wire.Watch) -> None:
        def stopped(error: Exception | None) -> None:
            self._output.push(wire.Ended(frame.watch, self._session.encode_error(error)))
            self._session.portal.soon(self.watches.pop, frame.watch, None)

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
            cancels += self.watches.values()
            for table in (self._entries, self.ids, self.watches):
                table.clear()
        for cancel in cancels:
            cancel()
        self.service.close()
