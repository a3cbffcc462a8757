"""The route to an actor on the other side of a link."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from msgspec import Raw, msgpack

from swactor_core import Address, Reply, RuntimeClosedError
from swactor_core.lowlevel import Ask, Cancel, ReplyRoute, Route, route_of

from .._protocol import frames as wire
from .._protocol.frames import MAX_BATCH
from .output import Target
from .session import Session

_MAX_BATCHED = 4096

Watcher = Callable[[Exception | None], object]


class Tables(Protocol):
    """What a route needs of the tables that its link keeps."""

    @property
    def service(self) -> RemoteRoute: ...

    def send(
        self,
        to: Route,
        msg: Any,
        addresses: list[Address[Any]],
        frame: Callable[[wire.References], wire.Frame],
    ) -> None: ...

    def is_crowded(self) -> bool: ...

    def wait_for_room(self, route: RemoteRoute, callback: Callable[[], object]) -> Cancel: ...

    def watch(self, route: RemoteRoute, watcher: Watcher) -> Cancel: ...


class RemoteRoute(Target):
    """It dies with its link.

    An ask between a parent and its worker is not `external`. The two end together, so each can
    tell when nothing will answer, as it can for a local ask.
    """

    __slots__ = (
        "__weakref__",
        "_host",
        "_output",
        "_quick",
        "_tables",
        "external",
        "session",
        "spawned",
        "waiters",
    )

    def __init__(self, session: Session, tables: Tables, id: int) -> None:
        super().__init__(id)
        self.serial = session.serial << 32 | id
        self.session = session
        self.external = not session.kin
        self.spawned = False
        """Whether this side started the actor, and so may end it."""
        self.waiters: OrderedDict[object, Callable[[], object]] = OrderedDict()
        self._tables = tables
        self._host = session.host
        self._output = session.output
        self._quick = session.quick

    def describe(self) -> str:
        return f"#{self.id} at {self.session.name}"

    def deliver(self, msg: Any) -> None:
        lower = self._quick.get(type(msg))
        if lower is None or (item := lower(msg)) is None:
            data, addresses = self.session.encode(msg)
            trace = "" if self._host.instrument is None else self._host.instrument.to_text()
            if trace or addresses or len(data) > _MAX_BATCHED:
                self._post(msg, data, addresses, None, trace)
                return
            item = Raw(data)
        run = self.run
        run.append(item)
        if (self._output.current is not self or len(run) >= MAX_BATCH) and (
            refused := self._output.turn_to(self)
        ):
            self.session.report_unsent(self, msgpack.encode(refused))

    def request(self, msg: Any, ask: ReplyRoute) -> None:
        trace = "" if self._host.instrument is None else self._host.instrument.to_text()
        data, addresses = self.session.encode(msg)
        self._post(msg, data, addresses, ask, trace)

    def stop(self) -> None:
        self._end(kill=False)

    def kill(self) -> None:
        self._end(kill=True)

    @property
    def closed(self) -> bool:
        return not self._output.takes_work

    def when_caught_up(self, callback: Callable[[], object]) -> Cancel:
        try:
            probe = Ask(self.session.runtime, lambda *_: callback())
        except RuntimeClosedError:  # A node relays for as long as its links last.
            return self.when_room(callback)
        if self.closed:
            probe.deliver(None)
        else:
            self._tables.service.request(("catch up", Address(self), Reply(probe)), probe)
        return probe.abandon

    def has_room(self) -> bool:
        return not self.waiters and self.has_credit()

    def has_credit(self) -> bool:
        theirs = self.session.theirs
        return not self._output.takes_work or (
            not self._tables.is_crowded()
            and self.used_messages + len(self.run) < theirs.window_messages
            and self.used_bytes < theirs.window_bytes
        )

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        return self._tables.wait_for_room(self, callback)

    def when_stopped(self, callback: Watcher) -> Cancel:
        return self._tables.watch(self, callback)

    def _post(
        self,
        msg: Any,
        data: bytearray,
        addresses: list[Address[Any]],
        ask: ReplyRoute | None,
        trace: str,
    ) -> None:
        tables, index = self._tables, None
        for position, address in enumerate(addresses):
            if route_of(address) is ask:
                index = position
        frame: Callable[..., wire.Frame] = wire.Post
        if trace and self.session.fits(trace, data):
            frame = partial(wire.Traced, trace)
        tables.send(self, msg, addresses, lambda to: frame(self.id, index, to, Raw(data)))

    def _end(self, *, kill: bool) -> None:
        if not self.spawned:
            raise TypeError(
                f"{self.describe()} was not started by this node's peer.spawn, "
                "so it cannot be ended from here: send it a message instead"
            )
        self._output.push(wire.Stop(self.id, kill))
