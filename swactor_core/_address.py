"""Addresses, and the routes behind them.

An address is an inert value that points at a `Route`. The route does the work: it is an actor's
mailbox, a pending ask, or whatever a transport supplies.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from typing import Any, Generic, NoReturn, Self, TypeVar, overload

M_contra = TypeVar("M_contra", contravariant=True)

Cancel = Callable[[], object]
"""Withdraws a request. Safe from any thread, more than once, and after the request has ended."""


def nothing(*_: object) -> None:
    """Do nothing: the `Cancel` of a request that has already ended."""


class Route:
    """Where the messages for an address go. Subclass it to add a kind of destination.

    Every method may be called from any thread, and none may block. Addresses are equal if their
    routes are, so a route that defines `__eq__` is compared by value. The attributes `system`,
    `_idle` and `_open` are the core's.
    """

    __slots__ = ()

    serial: int
    """The hash of this route's addresses. Count it up, so that sets iterate repeatably."""

    external = False
    """Whether answers come from outside the process, so that shutdown must wait for them."""

    system: object = None  # The core's: the runtime of a local actor.

    # `Ctx.send` tests these first. Only a local mailbox sets them.
    _idle: Any = None
    _open: Any = None

    def describe(self) -> str:
        """Name the destination, for logs and `repr`."""
        return f"{type(self).__name__}#{self.serial}"

    def deliver(self, msg: Any) -> None:
        """Pass `msg` on in order, report it as a dead letter, or raise to refuse it."""
        raise NotImplementedError

    def deliver_all(self, batch: list[Any], refused: Callable[[Any, Exception], object]) -> None:
        """`deliver` each message, passing any that it refuses to `refused` with the error."""
        for msg in batch:
            try:
                self.deliver(msg)
            except Exception as error:
                refused(msg, error)

    def request(self, msg: Any, ask: ReplyRoute) -> None:
        """Deliver the message of an ask. Fail `ask` if the destination ends before the answer."""
        self.deliver(msg)

    def depth(self) -> int:
        """How many messages wait at the destination, as far as is known."""
        return 0

    @property
    def closed(self) -> bool:
        """Whether it is known to take no more messages, though it may not have ended yet."""
        return False

    def when_caught_up(self, callback: Callable[[], object]) -> Cancel:
        """Call back once, when all that was delivered so far is handled, or it has closed.

        A route that cannot tell waits for room instead. It may call back even if cancelled.
        """
        return self.when_room(callback)

    def has_room(self) -> bool:
        """Whether a waiting sender may send at once. When in doubt, say no."""
        return True

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        """Call back once, in order of arrival, when there is room or the destination has ended.

        Whatever `callback` sends must count before the next waiter is considered.
        """
        callback()
        return nothing

    def when_stopped(self, callback: Callable[[Exception | None], object]) -> Cancel:
        """Call back once with the destination's error or `None`, when or if it has ended."""
        raise TypeError(f"{self.describe()} is not an actor, so it cannot be watched")

    def stop(self) -> None:
        """End the destination gracefully, after what was delivered so far."""
        raise TypeError(f"{self.describe()} is not an actor, so it cannot be stopped")

    def kill(self) -> None:
        """End the destination now."""
        raise TypeError(f"{self.describe()} is not an actor, so it cannot be killed")


class ReplyRoute(Route):
    """The route behind a `Reply`. It ends once; `deliver` gives the answer.

    To make one, use or subclass `Ask`. It must never refer to its `Reply`, or a forgotten one
    would not be noticed.
    """

    __slots__ = ()

    waiting: Sized
    """It is empty once the ask has been answered, failed or given up."""

    detached = False
    """Whether only code outside the actors waits, so that the answer itself wakes no actor."""

    @property
    def ended(self) -> bool:
        return not self.waiting

    @property
    def awaited(self) -> bool:
        """Whether its asker's graceful end waits for it, which is not so for a daemon's."""
        return True

    def fail(self, error: Exception) -> bool:
        """Make the ask raise `error`. Return `False` if it had already ended."""
        raise NotImplementedError

    def when_ended(self, callback: Callable[[], object]) -> None:
        """Call back once, when or if it has ended in any way."""
        raise NotImplementedError

    def forgotten(self) -> None:
        """Take note that the `Reply` is garbage. This runs in a finalizer: only defer work."""
        raise NotImplementedError


class Address(Generic[M_contra]):
    """Where to send messages of type `M`.

    It is hashable, works as soon as `spawn` returns, stays valid across restarts and never
    reaches a different actor. It does not keep a stopped actor's state alive.
    """

    __slots__ = ("_route",)

    def __init__(self, route: Route) -> None:
        self._route = route

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._route.describe()}>"

    def __hash__(self) -> int:
        return self._route.serial

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and self._route == other._route

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self!r} cannot be pickled: send it in a message over a node's link")


class Reply(Address[M_contra]):
    """An address that takes one answer. It may be stored and forwarded.

    Dropping it unanswered fails the ask with `AskFailedError`.
    """

    __slots__ = ()
    _route: ReplyRoute

    @property
    def abandoned(self) -> bool:
        """Whether nobody waits for the answer any more."""
        return not self._route.waiting

    def __del__(self) -> None:
        if self._route.waiting:
            self._route.forgotten()


def not_an_address(value: object) -> TypeError:
    """Build the error for a target that is no address, with the likely fix."""
    if value is None:
        fix = "lookup() gives None for an unknown name, and ctx.parent is None at the top"
    elif isinstance(value, str):
        fix = f"for a name, use lookup({value!r}); for an ask, make the Reply the last field"
    else:
        fix = "pass what spawn() returned, or ctx.self_addr, as the first argument"
    return TypeError(f"expected an Address, got {type(value).__name__}: {fix}")


@overload
def route_of(address: Reply[Any]) -> ReplyRoute: ...
@overload
def route_of(address: Address[Any]) -> Route: ...
def route_of(address: Address[Any]) -> Route:
    """Return the route behind an address, or raise `TypeError` if it is no address."""
    try:
        return address._route
    except AttributeError:
        raise not_an_address(address) from None
