"""Stand-ins for replies and for the targets of asks, by which nothing leaves a turn too soon.

The runtime answers and fails replies by itself, as when a flow ends or a handler raises. So a
durable actor is never given a real `Reply`, and its asks never go to a real address.
"""

from collections.abc import Callable
from typing import Any, Protocol

from swactor_core import Address, Reply
from swactor_core.lowlevel import ReplyRoute, Route, route_of

from ._values import Values


class Holder(Protocol):
    """Takes what the stand-ins are given, on any thread."""

    def answer(self, reply: Reply[Any], msg: object) -> None: ...
    def refuse(self, reply: Reply[Any], error: Exception) -> None: ...
    def keep(self, reply: Reply[Any]) -> None: ...
    def request(self, to: Address[Any], msg: object, ask: ReplyRoute) -> None: ...


class _StandIn(ReplyRoute):
    """It keeps the real `Reply` alive, so that one is forgotten when this one is."""

    __slots__ = ("_route", "detached", "real", "waiting")

    def __init__(self, real: Reply[Any]) -> None:
        route: ReplyRoute = route_of(real)
        self.real, self._route = real, route
        self.waiting, self.detached = route.waiting, route.detached

    @property
    def serial(self) -> int:  # type: ignore[override]
        return self._route.serial

    def describe(self) -> str:
        return self._route.describe()

    def fail(self, error: Exception) -> bool:
        return self._route.fail(error)

    def when_ended(self, callback: Callable[[], object]) -> None:
        self._route.when_ended(callback)

    def forgotten(self) -> None:
        pass


class HeldReply(_StandIn):
    """A reply that a durable actor has. Its answer waits for the save."""

    __slots__ = ("_holder", "answered")

    def __init__(self, real: Reply[Any], holder: Holder) -> None:
        super().__init__(real)
        self._holder = holder
        self.answered = False

    def deliver(self, msg: Any) -> None:
        if not self.answered:
            self._holder.answer(self.real, msg)

    def fail(self, error: Exception) -> bool:
        self._holder.refuse(self.real, error)
        return bool(self.waiting)

    def forgotten(self) -> None:
        self._holder.keep(self.real)


class CopiedReply(_StandIn):
    """The reply of a durable actor's ask to a plain one, whose answer is encoded like any other."""

    __slots__ = ("_values",)

    def __init__(self, real: Reply[Any], values: Values) -> None:
        super().__init__(real)
        self._values = values

    def deliver(self, msg: Any) -> None:
        self._route.deliver(self._values.unpack(*self._values.pack(msg)))


class HeldTarget(Route):
    """The target of a durable actor's ask."""

    __slots__ = ("_holder", "external", "real", "serial")

    def __init__(self, real: Address[Any], holder: Holder) -> None:
        self.real = real
        self.serial = route_of(real).serial
        self.external = route_of(real).external
        self._holder = holder

    def describe(self) -> str:
        return route_of(self.real).describe()

    def request(self, msg: Any, ask: ReplyRoute) -> None:
        self._holder.request(self.real, msg, ask)


def held(address: Address[Any], holder: Holder) -> Address[Any]:
    """Put a stand-in in the place of a real reply."""
    return Reply(HeldReply(address, holder)) if isinstance(address, Reply) else address


def answer_for_good(reply: Reply[Any], msg: object) -> None:
    """Answer a held reply ahead of the runtime, whose own answer is then passed over."""
    route = route_of(reply)
    assert type(route) is HeldReply
    route.deliver(msg)
    route.answered = True


def real(address: Address[Any]) -> Address[Any]:
    """Undo `held`, for a reply that is leaving with a saved turn."""
    route = route_of(address)
    return route.real if type(route) is HeldReply else address
