"""`Ctx`: all that an actor sees of the runtime."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator, Hashable, Iterable
from random import Random
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar, TypeVarTuple

import outcome

from ._address import Address, Reply, Route, not_an_address, route_of
from ._events import Stopped
from ._policies import Supervision

M = TypeVar("M")
N = TypeVar("N")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

if TYPE_CHECKING:  # The default keeps a bare `Handle` valid, and `typing` has it only from 3.13.
    import typing_extensions

    T_co = typing_extensions.TypeVar("T_co", covariant=True, default=Any)
else:
    T_co = TypeVar("T_co", covariant=True)

Args = tuple[object, ...]
Fn = Callable[..., Any]
Then = Fn | Reply[Any] | None
Limit = float | None
Own = Any
"""The runtime's record of one actor, which `Ctx` only hands back to it."""

_SELF: Any = object()


class _Wait:
    """What type checkers are told that a flow yields, so that they refuse any plain `yield`."""


Flow: TypeAlias = Generator[_Wait, None, T]
"""The annotation of a flow that returns `T`: a generator that waits with `yield from handle`."""


class Handle(Generic[T_co]):
    """An ask, flow, sleep, watch, task, blocking call or timer that belongs to one incarnation."""

    __slots__ = ()

    def cancel(self) -> None:
        """Give it up: neither its `then` nor its message will run, even if already queued.

        Safe from any thread, more than once, and after it has ended.
        """
        raise NotImplementedError

    def __iter__(self) -> Flow[T_co]:
        """In a flow, `yield from handle` gives its value or raises its error."""
        raise TypeError(
            "a timer or a pump has no result to wait for: to wait a while, use ctx.sleep(seconds)"
        )


class Handler(Generic[M]):
    """The base of `Actor`, by which `Ctx.spawn` can name it. Subclass `Actor`."""

    __slots__ = ()


class ContextInner(Protocol):
    """The runtime's side of `Ctx`, where each call is documented. `_wiring.py` supplies it."""

    def parent_of(self, cell: Own, /) -> Address[Any] | None: ...
    def worker_of(self, cell: Own, /) -> int: ...
    def random_of(self, cell: Own, /) -> Random: ...
    def send_traced(self, cell: Own, route: Route, msg: object, /) -> None: ...
    def fail_reply(self, cell: Own, reply: Reply[Any], error: Exception, /) -> None: ...
    def quit(self, cell: Own, /) -> None: ...
    def now(self, cell: Own, /) -> float: ...
    def stash(self, cell: Own, msg: object, /) -> None: ...
    def unstash(self, cell: Own, /) -> None: ...
    def lookup(self, cell: Own, name: str, /) -> Address[Any] | None: ...
    def join_group(self, cell: Own, group: Hashable, /) -> None: ...
    def leave_group(self, cell: Own, group: Hashable, /) -> None: ...
    def members(self, cell: Own, group: Hashable, /) -> list[Address[Any]]: ...
    def deliver_to(self, cell: Own, address: Address[T], /) -> Callable[[T], None]: ...

    def start_timer(self, cell: Own, delay: float, msg: object, repeat: bool, /) -> Handle: ...
    def watch(self, cell: Own, address: Address[Any], then: Then, /) -> Handle: ...
    def spawn(
        self,
        cell: Own,
        fn: Fn,
        args: Args,
        name: str | None,
        policy: Supervision | None,
        on: int | None,
        /,
    ) -> Address[Any]: ...
    def ask(
        self, cell: Own, to: Any, make: Fn, args: Args, then: Then, limit: Limit, pause: bool, /
    ) -> Handle: ...
    def ask_all(
        self, cell: Own, to: Any, make: Fn, args: Args, then: Then, limit: Limit, pause: bool, /
    ) -> Handle: ...
    def sleep(self, cell: Own, seconds: float, then: Then, /) -> Handle: ...
    def run(
        self, cell: Own, fn: Fn, args: Args, then: Then, pause: bool, limit: Limit, daemon: bool, /
    ) -> Handle: ...
    def spawn_task(
        self, cell: Own, fn: Fn, args: Args, then: Then, pause: bool, daemon: bool, /
    ) -> Handle: ...
    def spawn_blocking(
        self, cell: Own, fn: Fn, args: Args, then: Then, pause: bool, pinned: bool, /
    ) -> Handle: ...


class Ctx(Generic[M]):
    """An actor's way to act. It works only during that actor's turn, and never waits.

    A `then` runs on the actor's own turn, in mailbox order, and fails it as a handler would.
    Where it would get an outcome, it may be a `Reply` instead, which gets the value or the error.
    In a flow, leave it out and write `yield from` before the call.
    With `pause=True`, messages are held until that call has ended, however it ends.
    """

    __slots__ = ("_cell", "_inner", "_turn")

    def __init__(self, inner: ContextInner, cell: Own) -> None:
        self._inner = inner
        self._cell = cell
        # During a turn, the worker's ready queue (or True while it traces, or an empty
        # tuple while it carries contexts); else False.
        self._turn: Any = False

    def _live(self) -> Own:
        if self._turn is False:
            raise RuntimeError(
                "this ctx was used after its turn. Use the ctx that each handler, hook or `then` "
                "is given; for a task, thread or callback, pass it ctx.deliver_to(address)"
            )
        return self._cell

    @property
    def self_addr(self) -> Address[M]:
        """This actor's address."""
        return Address(self._live())

    @property
    def parent(self) -> Address[Any] | None:
        """The address of the actor that spawned this one, or `None` at the top."""
        return self._inner.parent_of(self._live())

    @property
    def worker(self) -> int:
        """The index of this actor's worker."""
        return self._inner.worker_of(self._live())

    @property
    def random(self) -> Random:
        """This actor's own generator, seeded from `RuntimeConfig.seed`."""
        return self._inner.random_of(self._live())

    def send(self, to: Address[T], msg: T) -> None:
        """Send a message. It never blocks; what cannot be handled becomes a `DeadLetter`."""
        try:
            route: Any = to._route
        except AttributeError:
            raise not_an_address(to) from None
        # These are the two common cases of `Mailbox.push`, in line, because a call would cost a
        # third of a message's time. Either identity test proves at once that this is our turn,
        # and that the target is open and on our worker.
        if route._open is self._turn:
            route._queue.append(msg)
        elif route._idle is (turn := self._turn):
            route._idle = None
            route._slot = msg
            turn.append(route)
        elif type(turn) is bool:
            self._inner.send_traced(self._live(), route, msg)
        else:
            route.deliver(msg)

    def fail(self, reply: Reply[Any], error: Exception) -> None:
        """Make the ask behind `reply` raise `error`."""
        self._inner.fail_reply(self._live(), reply, error)

    def spawn(
        self,
        factory: Callable[[*Ts], Handler[N]],
        *args: *Ts,
        name: str | None = None,
        supervise: Supervision | None = None,
        worker: int | None = None,
    ) -> Address[N]:
        """Start a child, which never outlives this incarnation. See `Runtime.spawn`."""
        cell = self._cell if self._turn is not False else self._live()
        return self._inner.spawn(cell, factory, args, name, supervise, worker)

    def stop(self, addr: Address[Any] = _SELF) -> None:
        """End an actor gracefully: it handles what is queued, drains, and finishes its work.

        With no argument, end this actor, and make dead letters of what it has queued.
        """
        if addr is _SELF:
            self._inner.quit(self._live())
        else:
            self._live()
            route_of(addr).stop()

    def kill(self, addr: Address[Any]) -> None:
        """End an actor now: its mail becomes dead letters and its work is cancelled."""
        self._live()
        route_of(addr).kill()

    def watch(
        self, addr: Address[Any], *, then: Callable[[Ctx[M], Stopped], object] | None = None
    ) -> Handle[Stopped]:
        """Run `then` once, after that actor's last message, also if it has already ended."""
        return self._inner.watch(self._live(), addr, then)

    def ask(
        self,
        to: Address[N],
        make: Callable[[*Ts, Reply[T]], N],
        *args: *Ts,
        then: Callable[[Ctx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        timeout: float | None = None,
        pause: bool = False,
    ) -> Handle[T]:
        """Send `make(*args, reply)`, and run `then` with the answer or the error.

        The error is the target's own, `AskFailedError`, or `TimeoutError` after `timeout`.
        """
        cell = self._cell if self._turn is not False else self._live()
        return self._inner.ask(cell, to, make, args, then, timeout, pause)

    def ask_all(
        self,
        targets: Iterable[Address[N]],
        make: Callable[[*Ts, Reply[T]], N],
        *args: *Ts,
        then: Callable[[Ctx[M], dict[Address[N], outcome.Maybe[T]]], object] | None = None,
        timeout: float | None = None,
        pause: bool = False,
    ) -> Handle[dict[Address[N], outcome.Maybe[T]]]:
        """Ask each target once, under one deadline, and run `then` with an outcome for each.

        The outcomes are in the targets' order; those who were too slow have `TimeoutError`,
        and one whose link refuses the message has that error.
        """
        return self._inner.ask_all(self._live(), targets, make, args, then, timeout, pause)

    def spawn_task(
        self,
        async_fn: Callable[[*Ts], Awaitable[T]],
        *args: *Ts,
        then: Callable[[Ctx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        pause: bool = False,
        daemon: bool = False,
    ) -> Handle[T]:
        """Run `async_fn(*args)` on the engine. If it raises and has no `then`, this actor fails.

        A daemon is endless work: nothing waits for it, and it is cancelled when the actor ends.
        """
        return self._inner.spawn_task(self._live(), async_fn, args, then, pause, daemon)

    def spawn_blocking(
        self,
        fn: Callable[[*Ts], T],
        *args: *Ts,
        then: Callable[[Ctx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        pause: bool = False,
        pinned: bool = False,
    ) -> Handle[T]:
        """Run `fn(*args)` on a thread. If it raises and has no `then`, this actor fails.

        An incarnation's pinned calls run in order, all on one thread, as `sqlite3` needs.
        """
        return self._inner.spawn_blocking(self._live(), fn, args, then, pause, pinned)

    def run(
        self,
        flow: Callable[[Ctx[M], *Ts], Flow[T]],
        *args: *Ts,
        then: Callable[[Ctx[M], outcome.Maybe[T]], object] | Reply[T] | None = None,
        pause: bool = True,
        timeout: float | None = None,
        daemon: bool = False,
    ) -> Handle[T]:
        """Run the generator `flow(ctx, *args)`, at once up to its first wait.

        Its error goes to `then`, or to a flow that waits for it, or else fails this actor. After
        `timeout` its wait raises `TimeoutError`, and it may wait again to clean up. A daemon is
        endless: it holds no messages, nothing waits for it, and it is closed when the actor ends.
        """
        return self._inner.run(self._live(), flow, args, then, pause, timeout, daemon)

    def sleep(
        self,
        seconds: float,
        *,
        then: Callable[[Ctx[M], outcome.Maybe[None]], object] | Reply[None] | None = None,
    ) -> Handle[None]:
        """Let time pass. Unlike a timer this is work, so a graceful end waits for it."""
        return self._inner.sleep(self._live(), seconds, then)

    def deliver_to(self, addr: Address[T]) -> Callable[[T], None]:
        """Return a function that sends to `addr` from any task, thread or callback.

        It never raises. Once this incarnation has ended, it makes dead letters.
        """
        return self._inner.deliver_to(self._live(), addr)

    def send_after(self, delay: float, msg: M) -> Handle:
        """Send `msg` to this actor after `delay` seconds."""
        return self._inner.start_timer(self._live(), delay, msg, False)

    def send_every(self, period: float, msg: M) -> Handle:
        """Send `msg` to this actor every `period` seconds, without drift or pile-up."""
        return self._inner.start_timer(self._live(), period, msg, True)

    def now(self) -> float:
        """The runtime's monotonic time, in seconds."""
        return self._inner.now(self._live())

    def stash(self, msg: M) -> None:
        """Put a message aside until `unstash` or a restart."""
        self._inner.stash(self._live(), msg)

    def unstash(self) -> None:
        """Put the stashed messages back at the front of the mailbox, in order."""
        self._inner.unstash(self._live())

    def lookup(self, name: str) -> Address[Any] | None:
        """The actor that has this name, or `None`."""
        return self._inner.lookup(self._live(), name)

    def join_group(self, group: Hashable) -> None:
        """Receive what is published to `group`, until this actor leaves it or ends."""
        self._inner.join_group(self._live(), group)

    def leave_group(self, group: Hashable) -> None:
        """Stop receiving what is published to `group`."""
        self._inner.leave_group(self._live(), group)

    def publish(self, group: Hashable, msg: object) -> None:
        """Send `msg` to every member of `group`, in the order in which they joined."""
        for member in self._inner.members(self._live(), group):
            self.send(member, msg)
