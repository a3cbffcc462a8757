"""What this node holds of a peer's: its addresses, and the asks and watches that wait on it."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw, msgpack

from swactor_core import Address, AskFailedError, DeadLetterReason, Reply
from swactor_core.lowlevel import (
    Ask,
    Cancel,
    ReplyRoute,
    Route,
    dead_letter,
    reply_route_of,
    route_of,
)

from .._shield import shielded
from ._errors import MessageError
from ._output import MAX_RUN, Target
from ._protocol import frames as wire

if TYPE_CHECKING:
    from ._link import Link

_MAX_BATCHED = 4096
_FRAMING = 1024  # Room for the frame around a message, and for a few small ones ahead of it.

K = TypeVar("K")
V = TypeVar("V")
Watcher = Callable[[Exception | None], object]


class RemoteRoute(Target):
    """The route to an actor on the other side of one link. It dies with the link."""

    __slots__ = ("__weakref__", "_output", "_quick", "link", "waiters")

    external = True

    def __init__(self, link: Link, id: int) -> None:
        super().__init__(id)
        self.serial = link.serial << 32 | id
        self.link = link
        self.waiters: OrderedDict[object, Callable[[], object]] = OrderedDict()
        self._output = link.output
        self._quick = link.codec.quick

    def describe(self) -> str:
        return f"#{self.id} at {self.link.name}"

    def deliver(self, msg: Any) -> None:
        lower = self._quick.get(type(msg))
        if lower is None or (item := lower(msg)) is None:
            data, addresses = self.link.codec.encode(msg)
            if addresses or len(data) > _MAX_BATCHED:
                self._post(msg, data, addresses, None)
                return
            item = Raw(data)
        run = self.run
        run.append(item)
        if (self._output.current is not self or len(run) >= MAX_RUN) and (
            refused := self._output.turn_to(self)
        ):
            self.link.bury_batch(self, msgpack.encode(refused))

    def request(self, msg: Any, ask: ReplyRoute) -> None:
        self._post(msg, *self.link.codec.encode(msg), ask)

    @property
    def closed(self) -> bool:
        return not self._output.takes_work

    def when_caught_up(self, callback: Callable[[], object]) -> Cancel:
        probe = Ask(self.link.runtime, lambda *_: callback())
        if self.closed:
            probe.deliver(None)
        else:
            self.link.service.request(("catch up", Address(self), Reply(probe)), probe)
        return probe.cancel

    def has_room(self) -> bool:
        return not self.waiters and self.has_credit()

    def has_credit(self) -> bool:
        theirs, output = self.link.theirs, self._output
        if output.takes_work and output.buffered >= self.link.ours.window_bytes:
            self.link.imports.crowded = True
            return False
        return not output.takes_work or (
            self.used_messages + len(self.run) < theirs.window_messages
            and self.used_bytes < theirs.window_bytes
        )

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        return self.link.imports.wait_for_room(self, callback)

    def when_stopped(self, callback: Watcher) -> Cancel:
        return self.link.imports.watch(self, callback)

    def _post(
        self, msg: Any, data: bytearray, addresses: list[Address[Any]], ask: ReplyRoute | None
    ) -> None:
        imports, index = self.link.imports, None
        imports.check(data, addresses)
        for position, address in enumerate(addresses):
            if route_of(address) is ask:
                index = position
        imports.send(self, msg, addresses, lambda to: wire.Post(self.id, index, to, Raw(data)))


@dataclass(slots=True)
class _Import:
    route: weakref.ref[RemoteRoute]
    times: int = 0


@shielded
class Imports:
    """Frames arrive, and waiters are served, on Trio's thread. The rest is safe from any."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._output = link.output
        self._ids = itertools.count()
        self._lost = False
        self.crowded = False
        """Whether somebody may be waiting for the buffer, and not for credit."""
        self.held: dict[int, _Import] = {}
        self.asks: dict[int, Reply[Any]] = {}
        self.watches: dict[int, tuple[RemoteRoute, Watcher]] = {}
        self.waiting: dict[int, RemoteRoute] = {}

    # Addresses.

    def take(self, id: int) -> RemoteRoute:
        """Return the route for an address that the peer has handed over once more."""
        entry = self.held.get(id)
        route = entry.route() if entry else None
        if entry is None or route is None:
            route = RemoteRoute(self._link, id)
            dropped = weakref.ref(route, partial(self._link.portal.soon, self._release, id))
            entry = self.held[id] = _Import(dropped, entry.times if entry else 0)
        entry.times += 1
        return route

    def _release(self, id: int, _: object) -> None:
        entry = self.held.get(id)
        if entry is not None and entry.route() is None:
            del self.held[id]
            self._output.push(wire.Release(id, entry.times))

    def check(self, data: bytearray, addresses: list[Address[Any]]) -> None:
        """Raise `MessageError` unless this link can carry a message with these addresses."""
        if len(data) + _FRAMING > (limit := self._link.host.max_buffered):
            raise MessageError(f"{len(data):,} bytes are too many for max_buffered={limit}")
        for address in addresses:
            route = route_of(address)
            if isinstance(route, RemoteRoute) and route.link is not self._link:
                raise MessageError(
                    f"{address!r} cannot be sent to {self._link.name}: "
                    "it came over another link, from a third node or an earlier connection"
                )

    def send(
        self,
        to: Route,
        msg: Any,
        addresses: list[Address[Any]],
        frame: Callable[[wire.References], wire.Frame],
    ) -> None:
        """Hand over a message's addresses and queue its frame, or else make it a dead letter."""
        link, output = self._link, self._output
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
                reply_route_of(address).when_ended(ended)
            else:
                reply_route_of(address).fail(link.unreachable())
        if not taken:
            dead_letter(link.runtime, Address(to), msg, DeadLetterReason.UNREACHABLE)

    def _refer(self, address: Address[Any]) -> wire.Reference:
        if isinstance(address, Reply):
            id = next(self._ids)
            self.asks[id] = address
            return wire.REPLY, id
        route = route_of(address)
        if isinstance(route, RemoteRoute):
            return wire.YOURS, route.id
        return wire.MINE, self._link.exports.hand_over(route)

    # Asks.

    def on_answer(self, frame: wire.Answer) -> None:
        addresses = self._link.resolve(frame.references)
        self._link.messages_in += 1
        reply = self._pop(self.asks, frame.reply)
        if reply is not None:
            route = reply_route_of(reply)
            try:
                route.deliver(self._link.codec.decode(frame.message, addresses))
            except MessageError as error:  # also from a reply that leads on to a third node
                route.fail(error)

    def on_fail(self, frame: wire.Fail) -> None:
        reply = self._pop(self.asks, frame.reply)
        if reply is not None:
            error = self._link.decode_error(frame.error)
            if frame.why is not None or error is None:
                cause, error = error, AskFailedError(f"on {self._link.name}: {frame.why}")
                error.__cause__ = cause
            reply_route_of(reply).fail(error)

    def fail_asks(self, why: str) -> None:
        """Give up on every answer that this node waits for."""
        for reply in self.asks.copy().values():
            reply_route_of(reply).fail(AskFailedError(why))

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
            watcher(self._link.unreachable())
        return partial(self._withdraw, self.watches, wire.Unwatch, id)

    def on_ended(self, frame: wire.Ended) -> None:
        if (watch := self._pop(self.watches, frame.watch)) is not None:
            watch[1](self._link.decode_error(frame.error))

    # Credit.

    def wait_for_room(self, route: RemoteRoute, callback: Callable[[], object]) -> Cancel:
        key = object()
        with self._output.lock:
            route.waiters[key] = callback
            self.waiting[route.id] = route
        self._link.portal.call(self._serve, route)
        return partial(self._pop, route.waiters, key)

    def on_credit(self, frame: wire.Credit) -> None:
        if frame.target == 0:
            route: RemoteRoute | None = self._link.service
        else:
            route = entry.route() if (entry := self.held.get(frame.target)) else None
        if route is not None:
            with self._output.lock:  # some of it may be for an earlier route to this target
                route.used_messages = max(0, route.used_messages - frame.messages)
                route.used_bytes = max(0, route.used_bytes - frame.size)
            self._serve(route)

    def on_drained(self) -> None:
        if self.crowded and self._output.buffered < self._link.ours.window_bytes:
            self.crowded = False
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
            reply_route_of(reply).fail(self._link.unreachable())
        for _, watcher in watches:
            watcher(self._link.unreachable())
        self.serve_all()

    def _pop(self, table: dict[K, V], key: K) -> V | None:
        with self._output.lock:
            return table.pop(key, None)

    def _withdraw(self, table: dict[int, Any], frame: Callable[[int], wire.Frame], id: int) -> None:
        if self._pop(table, id) is not None:
            self._output.push(frame(id))
