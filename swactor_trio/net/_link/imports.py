"""What this node holds of a peer's: its addresses, and the asks and watches that wait on it."""

import itertools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from swactor_core import Address, AskFailedError, Reply
from swactor_core.lowlevel import Cancel, Route, route_of

from ..._shield import shielded
from .._protocol import frames as wire
from .exports import Exports
from .route import RemoteRoute, Watcher
from .session import Session

K = TypeVar("K")
V = TypeVar("V")


@dataclass(slots=True)
class _Import:
    route: weakref.ref[RemoteRoute]
    times: int = 0


@shielded
class Imports:
    """Frames arrive, and waiters are served, on Trio's thread. The rest is safe from any."""

    def __init__(self, session: Session, exports: Exports) -> None:
        self._session = session
        self._exports = exports
        self._output = session.output
        self._ids = itertools.count()
        self._lost = False
        self._crowded = False  # Whether somebody may wait for the buffer, and not for credit.
        self.held: dict[int, _Import] = {}
        self.asks: dict[int, Reply[Any]] = {}
        self.watches: dict[int, tuple[RemoteRoute, Watcher]] = {}
        self.waiting: dict[int, RemoteRoute] = {}
        self.service = RemoteRoute(session, self, 0)

    # Addresses.

    def take(self, id: int, *, spawned: bool) -> RemoteRoute:
        """Return the route for an address that the peer has handed over once more."""
        entry = self.held.get(id)
        route = entry.route() if entry else None
        if entry is None or route is None:
            route = RemoteRoute(self._session, self, id)
            dropped = weakref.ref(route, partial(self._session.portal.soon, self._release, id))
            entry = self.held[id] = _Import(dropped, entry.times if entry else 0)
        entry.times += 1
        route.spawned |= spawned
        return route

    def _release(self, id: int, _: object) -> None:
        entry = self.held.get(id)
        if entry is not None and entry.route() is None:
            del self.held[id]
            self._output.push(wire.Release(id, entry.times))

    def send(
        self,
        to: Route,
        msg: Any,
        addresses: list[Address[Any]],
        frame: Callable[[wire.References], wire.Frame],
    ) -> None:
        """Hand over a message's addresses and queue its frame, or else make it a dead letter."""
        session, output = self._session, self._output
        with output.lock:
            taken = output.takes_work if isinstance(to, RemoteRoute) else output.open
            if taken:
                references = [self._refer(address) for address in addresses]
                output.push(frame(references), (to, msg))
        for index, address in enumerate(addresses):
            if not isinstance(address, Reply):
                continue
            if taken:
                ended = partial(self._withdraw, self.asks, wire.Abandon, references[index][1])
                route_of(address).when_ended(ended)
            else:
                route_of(address).fail(session.unreachable())
        if not taken:
            session.host.report_unsent(to, msg)

    def _refer(self, address: Address[Any]) -> wire.Reference:
        if isinstance(address, Reply):
            id = next(self._ids)
            self.asks[id] = address
            return wire.REPLY, id
        route = route_of(address)
        if isinstance(route, RemoteRoute) and route.session is self._session:
            return wire.YOURS, route.id
        return self._exports.hand_over(route)  # One from another link is relayed.

    # Asks.

    def end_ask(self, id: int) -> Reply[Any] | None:
        """Return the reply that the peer has ended, unless it had ended here before."""
        return self._pop(self.asks, id)

    def on_fail(self, frame: wire.Fail) -> None:
        reply = self._pop(self.asks, frame.reply)
        if reply is not None:
            error = self._session.decode_error(frame.error)
            if frame.why is not None or error is None:
                cause, error = error, AskFailedError(f"on {self._session.name}: {frame.why}")
                error.__cause__ = cause
            route_of(reply).fail(error)

    def fail_asks(self, why: str) -> None:
        """Give up on every answer that this node waits for."""
        for reply in self.asks.copy().values():
            route_of(reply).fail(AskFailedError(why))

    def on_forget(self, frame: wire.Forget) -> None:
        # Dropping ours fails the ask, unless another actor or node still holds the reply.
        self._pop(self.asks, frame.reply)

    # Watches.

    def watch(self, route: RemoteRoute, watcher: Watcher) -> Cancel:
        with self._output.lock:
            id, lost = next(self._ids), self._lost
            if not lost:
                self.watches[id] = (route, watcher)
                self._output.push(wire.Watch(id, route.id))
        if lost:
            watcher(self._session.unreachable())
        return partial(self._withdraw, self.watches, wire.Unwatch, id)

    def on_ended(self, frame: wire.Ended) -> None:
        if (watch := self._pop(self.watches, frame.watch)) is not None:
            watch[1](self._session.decode_error(frame.error))

    # Credit.

    def is_crowded(self) -> bool:
        """Whether so much waits to be written that waiting senders must wait, for any target."""
        crowded = self._output.buffered >= self._session.ours.window_bytes
        if crowded:
            self._crowded = True
        return crowded

    def wait_for_room(self, route: RemoteRoute, callback: Callable[[], object]) -> Cancel:
        key = object()
        with self._output.lock:
            route.waiters[key] = callback
            self.waiting[route.id] = route
        self._session.portal.call(self._serve, route)
        return partial(self._pop, route.waiters, key)

    def on_credit(self, frame: wire.Credit) -> None:
        if frame.target == 0:
            route: RemoteRoute | None = self.service
        else:
            route = entry.route() if (entry := self.held.get(frame.target)) else None
        if route is not None:
            with self._output.lock:  # some of it may be for an earlier route to this target
                route.used_messages = max(0, route.used_messages - frame.messages)
                route.used_bytes = max(0, route.used_bytes - frame.size)
            self._serve(route)

    def on_drained(self) -> None:
        if self._crowded and self._output.buffered < self._session.ours.window_bytes:
            self._crowded = False
            self.serve_all()

    def serve_all(self) -> None:
        """Let in whoever has room now."""
        if self.waiting:
            with self._output.lock:
                routes = list(self.waiting.values())
            for route in routes:
                self._serve(route)

    def _serve(self, route: RemoteRoute) -> None:
        while True:
            with self._output.lock:
                if not route.waiters:
                    self.waiting.pop(route.id, None)
                if not (route.waiters and route.has_credit()):
                    return
                _, callback = route.waiters.popitem(last=False)
            callback()

    # Ending.

    def lose(self) -> None:
        """Tell all who wait that the link is gone."""
        with self._output.lock:
            self._lost = True
            asks, watches = list(self.asks.values()), list(self.watches.values())
            for table in (self.asks, self.watches, self.held):
                table.clear()
        for reply in asks:
            route_of(reply).fail(self._session.unreachable())
        for _, watcher in watches:
            watcher(self._session.unreachable())
        self.serve_all()

    def _pop(self, table: dict[K, V], key: K) -> V | None:
        with self._output.lock:
            return table.pop(key, None)

    def _withdraw(self, table: dict[int, Any], frame: Callable[[int], wire.Frame], id: int) -> None:
        if self._pop(table, id) is not None:
            self._output.push(frame(id))
