"""`DurableCtx`: all that a durable actor sees of the runtime."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from random import Random
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple

import outcome

from swactor_core import Address, Ctx, Flow, Handle, Reply

from ._placement import Key

M = TypeVar("M")
N = TypeVar("N")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

Args = tuple[object, ...]
Fn = Callable[..., Any]
Limit = float | None

_ASK_TIMEOUT = 30.0


class Keyed(Generic[M]):
    """The base of `Durable`, by which `DurableCtx.address` can name it. Subclass `Durable`."""

    __slots__ = ()


class Effects(Protocol):
    """What a turn holds back. Each call raises outside a turn. `_effects.py` supplies it."""

    @property
    def key(self) -> Key: ...
    def own_address(self) -> Address[Any]: ...
    def address(self, kind: type[Keyed[N]], key: str, /) -> Address[N]: ...
    def time(self) -> float: ...
    def send(self, to: Address[Any], msg: object, /) -> None: ...
    def fail(self, reply: Reply[Any], error: Exception, /) -> None: ...
    def publish(self, group: str, msg: object, /) -> None: ...
    def set_timer(self, name: str, delay: float, msg: object, /) -> None: ...
    def cancel_timer(self, name: str, /) -> None: ...
    def delete(self) -> None: ...


class Starter(Protocol):
    """What starts a durable actor's work on the runtime. `_work.py` supplies it."""

    def core(self) -> Ctx[Any]: ...
    def ask(self, to: Any, make: Fn, args: Args, then: Any, limit: Limit, pause: bool) -> Any: ...
    def ask_all(
        self, to: Any, make: Fn, args: Args, then: Any, limit: Limit, pause: bool
    ) -> Any: ...
    def run(self, flow: Fn, args: Args, then: Any, limit: Limit, pause: bool) -> Any: ...
    def sleep(self, seconds: float, then: Any) -> Any: ...
    def spawn(self, fn: Fn, args: Args, then: Any, pause: bool, blocking: bool) -> Any: ...


class DurableCtx(Generic[M]):
    """A durable actor's way to act. It works only during that actor's turn, and never waits.

    Whatever a turn sends is encoded at once, and whatever it sends or starts leaves only when the
    turn has been saved. If the turn raises, none of it happens.
    """

    __slots__ = ("_effects", "_starter")

    def __init__(self, effects: Effects, starter: Starter) -> None:
        self._effects = effects
        self._starter = starter

    @property
    def key(self) -> str:
        """This actor's key."""
        return self._effects.key.name

    @property
    def self_addr(self) -> Address[M]:
        """This actor's address."""
        return self._effects.own_address()

    @property
    def random(self) -> Random:
        """This actor's own generator, seeded from `RuntimeConfig.seed`. It is not saved."""
        return self._starter.core().random

    def address(self, kind: type[Keyed[N]], key: str) -> Address[N]:
        """The address of the durable actor of this kind and key."""
        return self._effects.address(kind, key)

    def time(self) -> float:
        """Seconds since the epoch, fit to store. In a simulation they are virtual."""
        return self._effects.time()

    def lookup(self, name: str) -> Address[Any] | None:
        """The plain actor that has this name on the node that this actor is on, or `None`."""
        return self._starter.core().lookup(name)

    def send(self, to: Address[T], msg: T) -> None:
        """Send a message. To a durable actor it is saved with this turn, and handled exactly once.

        Raises `MessageError` if it cannot be encoded, or is to be saved and holds a `Reply` or a
        plain actor's address.
        """
        self._effects.send(to, msg)

    def fail(self, reply: Reply[Any], error: Exception) -> None:
        """Make the ask behind `reply` raise `error`, as it would arrive from another node."""
        self._effects.fail(reply, error)

    def publish(self, group: str, msg: object) -> None:
        """Send `msg` to the members of `group` on every node, at most once, after the save."""
        self._effects.publish(group, msg)

    def set_timer(self, name: str, delay: float, msg: M) -> None:
        """Save a timer that sends `msg` to this actor once, in place of any of the same name.

        It fires no sooner than `delay` seconds after the save, whether or not this actor is active.
        """
        self._effects.set_timer(name, delay, msg)

    def cancel_timer(self, name: str) -> None:
        """Cancel the timer of this name, if there is one. It will not fire, even if it is due."""
        self._effects.cancel_timer(name)

    def delete(self) -> None:
        """Erase this actor's state, timers and dead letters with this turn, and cancel its work.

        Mail to it and from it stays, and its next message finds the defaults.
        """
        self._effects.delete()

    def ask(
        self,
        to: Address[N],
        make: Callable[[*Ts, Reply[T]], N],
        *args: *Ts,
        then: Callable[[DurableCtx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        timeout: float | None = _ASK_TIMEOUT,
        pause: bool = False,
    ) -> Handle[T]:
        """As `Ctx.ask`. The ask is not saved, so it dies with this node."""
        handle: Handle[T] = self._starter.ask(to, make, args, then, timeout, pause)
        return handle

    def ask_all(
        self,
        targets: Iterable[Address[N]],
        make: Callable[[*Ts, Reply[T]], N],
        *args: *Ts,
        then: Callable[[DurableCtx[M], dict[Address[N], outcome.Maybe[T]]], object] | None = None,
        timeout: float | None = _ASK_TIMEOUT,
        pause: bool = False,
    ) -> Handle[dict[Address[N], outcome.Maybe[T]]]:
        """As `Ctx.ask_all`."""
        handle: Handle[Any] = self._starter.ask_all(targets, make, args, then, timeout, pause)
        return handle

    def run(
        self,
        flow: Callable[[DurableCtx[M], *Ts], Flow[T]],
        *args: *Ts,
        then: Callable[[DurableCtx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        pause: bool = True,
        timeout: float | None = None,
    ) -> Handle[T]:
        """As `Ctx.run`. Each step is saved as a turn, but the flow itself dies with this node.

        A step that raises out of the flow is undone, even if `then` gets the error.
        """
        handle: Handle[T] = self._starter.run(flow, args, then, timeout, pause)
        return handle

    def sleep(
        self,
        seconds: float,
        *,
        then: Callable[[DurableCtx[M], outcome.Maybe[None]], object] | Reply[None] | None = None,
    ) -> Handle[None]:
        """As `Ctx.sleep`. It keeps this actor in memory and dies with this node, unlike a timer."""
        handle: Handle[None] = self._starter.sleep(seconds, then)
        return handle

    def spawn_task(
        self,
        async_fn: Callable[[*Ts], Awaitable[T]],
        *args: *Ts,
        then: Callable[[DurableCtx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        pause: bool = False,
    ) -> Handle[T]:
        """As `Ctx.spawn_task`. The task starts once this turn is saved.

        An argument that could be a field of state is copied, so no later turn changes it.
        """
        handle: Handle[T] = self._starter.spawn(async_fn, args, then, pause, False)
        return handle

    def spawn_blocking(
        self,
        fn: Callable[[*Ts], T],
        *args: *Ts,
        then: Callable[[DurableCtx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        pause: bool = False,
    ) -> Handle[T]:
        """As `Ctx.spawn_blocking`. It starts, and has its arguments, as with `spawn_task`."""
        handle: Handle[T] = self._starter.spawn(fn, args, then, pause, True)
        return handle
