"""`Ctx`: all that an actor sees of the runtime."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable
from random import Random
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, TypeVarTuple

import outcome

from ._address import Address, Reply, Route, not_an_address, route_of
from ._events import Stopped
from ._policies import Policy

if TYPE_CHECKING:
    from ._actor import Actor

M = TypeVar("M")
N = TypeVar("N")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

Args = tuple[Any, ...]
Fn = Callable[..., Any]

_SELF: Any = object()


class Handle:
    """A watch, ask, task, blocking call or timer that belongs to one incarnation."""

    __slots__ = ()

    def cancel(self) -> None:
        """Give it up: neither its `then` nor its message will run, even if already queued.

        Safe from any thread, more than once, and after it has ended.
        """
        raise NotImplementedError


class ContextInner(Protocol):
    """The runtime's side of one actor's `Ctx`. Each method is documented there."""

    def address(self) -> Address[Any]: ...
    def parent_address(self) -> Address[Any] | None: ...
    def worker_index(self) -> int: ...
    def send_traced(self, route: Route, msg: Any, /) -> None: ...
    def spawn(
        self, factory: Fn, args: Args, name: str | None, policy: Policy | None, on: int | None, /
    ) -> Address[Any]: ...
    def fail_reply(self, reply: Reply[Any], error: Exception, /) -> None: ...
    def quit(self) -> None: ...
    def watch(self, address: Address[Any], then: Fn, /) -> Handle: ...
    def ask(
        self, to: Address[Any], make: Fn, args: Args, then: Fn, limit: float | None, pause: bool, /
    ) -> Handle: ...
    def ask_all(
        self, to: Iterable[Any], make: Fn, args: Args, then: Fn, limit: float | None, pause: bool, /
    ) -> Handle: ...
    def spawn_task(
        self, fn: Fn, args: Args, then: Fn | None, pause: bool, daemon: bool, /
    ) -> Handle: ...
    def spawn_blocking(
        self, fn: Fn, args: Args, then: Fn | None, pause: bool, pinned: bool, /
    ) -> Handle: ...
    def deliver_to(self, address: Address[Any], /) -> Callable[[Any], None]: ...
    def start_timer(self, delay: float, msg: Any, repeat: bool, /) -> Handle: ...
    def now(self) -> float: ...
    def random(self) -> Random: ...
    def stash(self, msg: Any, /) -> None: ...
    def unstash(self) -> None: ...
    def lookup(self, name: str, /) -> Address[Any] | None: ...
    def join_group(self, group: Hashable, /) -> None: ...
    def leave_group(self, group: Hashable, /) -> None: ...
    def members(self, group: Hashable, /) -> list[Address[Any]]: ...


class Ctx(Generic[M]):
    """An actor's way to act. It works only during that actor's turn, and never waits.

    A `then` runs on the actor's own turn, in mailbox order, and fails it as a handler would.
    With `pause=True`, messages are held until that call has ended, however it ends.
    """

    __slots__ = ("_inner", "_turn")

    _inner: ContextInner
    _turn: Any  # During a turn, the worker's ready queue (or True while it traces); else False.

    def _live(self) -> ContextInner:
        if self._turn is False:
            raise RuntimeError(
                "this ctx was used after its turn. Use the ctx that each handler, hook or `then` "
                "is given; for a task, thread or callback, pass it ctx.deliver_to(address)"
            )
        return self._inner

    @property
    def self_addr(self) -> Address[M]:
        """This actor's address."""
        return self._live().address()

    @property
    def parent(self) -> Address[Any] | None:
        """The address of the actor that spawned this one, or `None` at the top."""
        return self._live().parent_address()

    @property
    def worker(self) -> int:
        """The index of this actor's worker."""
        return self._live().worker_index()

    @property
    def random(self) -> Random:
        """This actor's own generator, seeded from `RuntimeConfig.seed`."""
        return self._live().random()

    def send(self, to: Address[T], msg: T) -> None:
        """Send a message. It never blocks; what cannot be handled becomes a `DeadLetter`."""
        try:
            route: Any = to._route
        except AttributeError:
            raise not_an_address(to) from None
        # The two common cases of Mailbox.push, in line. Either identity test proves at once
        # that this is our turn and that the target is open and on our worker.
        if route._open is self._turn:
            route.queue.append(msg)
        elif route._idle is (turn := self._turn):
            route._idle = None
            route.slot = msg
            turn.append(route)
        elif type(turn) is bool:
            self._live().send_traced(route, msg)
        else:
            route.deliver(msg)

    def fail(self, reply: Reply[Any], error: Exception) -> None:
        """Make the ask behind `reply` raise `error`."""
        self._live().fail_reply(reply, error)

    def spawn(
        self,
        factory: Callable[[*Ts], Actor[N]],
        *args: *Ts,
        name: str | None = None,
        supervise: Policy | None = None,
        worker: int | None = None,
    ) -> Address[N]:
        """Start a child, which never outlives this incarnation. See `Runtime.spawn`."""
        return self._live().spawn(factory, args, name, supervise, worker)

    def stop(self, addr: Address[Any] = _SELF) -> None:
        """End an actor gracefully: it handles what is queued, drains, and finishes its work.

        With no argument, end this actor, and make dead letters of what it has queued.
        """
        if addr is _SELF:
            self._live().quit()
        else:
            self._live()
            route_of(addr).stop()

    def kill(self, addr: Address[Any]) -> None:
        """End an actor now: its mail becomes dead letters and its work is cancelled."""
        self._live()
        route_of(addr).kill()

    def watch(self, addr: Address[Any], *, then: Callable[[Ctx[M], Stopped], object]) -> Handle:
        """Run `then` once, after that actor's last message, also if it has already ended."""
        return self._live().watch(addr, then)

    def ask(
        self,
        to: Address[N],
        make: Callable[[*Ts, Reply[T]], N],
        *args: *Ts,
        then: Callable[[Ctx[M], outcome.Maybe[T]], object],
        timeout: float | None = None,
        pause: bool = False,
    ) -> Handle:
        """Send `make(*args, reply)`, and run `then` with the answer or the error.

        The error is the target's own, `AskFailedError`, or `TimeoutError` after `timeout`.
        """
        if self._turn is False:
            self._live()
        return self._inner.ask(to, make, args, then, timeout, pause)

    def ask_all(
        self,
        targets: Iterable[Address[N]],
        make: Callable[[*Ts, Reply[T]], N],
        *args: *Ts,
        then: Callable[[Ctx[M], dict[Address[N], outcome.Maybe[T]]], object],
        timeout: float | None = None,
        pause: bool = False,
    ) -> Handle:
        """Ask each target once, under one deadline, and run `then` with an outcome for each.

        The outcomes are in the targets' order; those who were too slow have `TimeoutError`,
        and one whose link refuses the message has that error.
        """
        return self._live().ask_all(targets, make, args, then, timeout, pause)

    def spawn_task(
        self,
        async_fn: Callable[[*Ts], Awaitable[T]],
        *args: *Ts,
        then: Callable[[Ctx[M], outcome.Maybe[T]], object] | None = None,
        pause: bool = False,
        daemon: bool = False,
    ) -> Handle:
        """Run `async_fn(*args)` on the engine. If it raises and has no `then`, this actor fails.

        A daemon is endless work: nothing waits for it, and it is cancelled when the actor ends.
        """
        return self._live().spawn_task(async_fn, args, then, pause, daemon)

    def spawn_blocking(
        self,
        fn: Callable[[*Ts], T],
        *args: *Ts,
        then: Callable[[Ctx[M], outcome.Maybe[T]], object] | None = None,
        pause: bool = False,
        pinned: bool = False,
    ) -> Handle:
        """Run `fn(*args)` on a thread. If it raises and has no `then`, this actor fails.

        An incarnation's pinned calls run in order, all on one thread, as `sqlite3` needs.
        """
        return self._live().spawn_blocking(fn, args, then, pause, pinned)

    def deliver_to(self, addr: Address[T]) -> Callable[[T], None]:
        """Return a function that sends to `addr` from any task, thread or callback.

        It never raises. Once this incarnation has ended, it makes dead letters.
        """
        return self._live().deliver_to(addr)

    def send_after(self, delay: float, msg: M) -> Handle:
        """Send `msg` to this actor after `delay` seconds."""
        return self._live().start_timer(delay, msg, False)

    def send_every(self, period: float, msg: M) -> Handle:
        """Send `msg` to this actor every `period` seconds, without drift or pile-up."""
        return self._live().start_timer(period, msg, True)

    def now(self) -> float:
        """The runtime's monotonic time, in seconds."""
        return self._live().now()

    def stash(self, msg: M) -> None:
        """Put a message aside until `unstash` or a restart."""
        self._live().stash(msg)

    def unstash(self) -> None:
        """Put the stashed messages back at the front of the mailbox, in order."""
        self._live().unstash()

    def lookup(self, name: str) -> Address[Any] | None:
        """The actor that has this name, or `None`."""
        return self._live().lookup(name)

    def join_group(self, group: Hashable) -> None:
        """Receive what is published to `group`, until this actor leaves it or ends."""
        self._live().join_group(group)

    def leave_group(self, group: Hashable) -> None:
        """Stop receiving what is published to `group`."""
        self._live().leave_group(group)

    def publish(self, group: Hashable, msg: object) -> None:
        """Send `msg` to every member of `group`, in the order in which they joined."""
        for member in self._live().members(group):
            self.send(member, msg)
