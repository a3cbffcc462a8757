"""The asking side: an actor's asks, and asking many at once."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from threading import get_ident
from types import MethodType
from typing import Any

import outcome
from outcome import Value

from .._address import Address, Cancel, Route, not_an_address, nothing, route_of
from .._checks import check_plain, check_seconds
from .._context import Args, Fn, Handle
from .asks import Ask
from .cell import Cell
from .handles import Owned
from .system import ASK, WORK, System

Outcomes = dict[Address[Any], "outcome.Maybe[Any]"]


class Gather:
    """Asks to many targets that end together, under one deadline. Safe from any thread."""

    def __init__(
        self,
        system: System,
        asker: Cell | None,
        targets: Iterable[Address[Any]],
        done: Callable[[Outcomes], object],
    ) -> None:
        self._system = system
        self._done = done
        self._lock = threading.Lock()
        self._cancel_timer: Cancel = nothing
        self._asker = asker
        self._outcomes: dict[Address[Any], Any] = dict.fromkeys(targets)
        for target in self._outcomes:  # Before any is asked.
            route_of(target)
        self._asks: dict[Address[Any], Ask] = {}
        self._left = len(self._outcomes) + 1  # One more for `send`, so that it cannot end under it.

    def __len__(self) -> int:
        return len(self._outcomes)

    def send(self, make: Fn, args: Args, timeout: float | None) -> None:
        """Send every request, or raise with all of them given up."""
        try:
            check_timeout(self._system, timeout)
            answered = self._answered
            for target in self._outcomes:
                done = MethodType(answered, target)  # A `partial` is three objects.
                self._asks[target] = ask = Ask().open(self._system, self._asker, done, make, args)
                ask.send(target)
        except BaseException:
            self.cancel()
            raise
        if timeout is not None:
            self._cancel_timer = self._system.clock.timer(timeout, partial(self._expire, timeout))
        self._count()

    def cancel(self) -> None:
        """Give up those that are not yet answered."""
        self._cancel_timer()
        for ask in self._asks.values():
            ask.cancel()

    def fail(self, error: Exception) -> None:
        """Fail those that are not yet answered."""
        for ask in self._asks.values():
            ask.fail(error)

    def _expire(self, timeout: float) -> None:
        for target, ask in self._asks.items():
            expire(ask, target._route, timeout)

    def _answered(self, target: Address[Any], value: Any, error: Exception | None) -> None:
        self._outcomes[target] = Value(value) if error is None else outcome.Error(error)
        self._count()

    def _count(self) -> None:
        with self._lock:
            self._left -= 1
            if self._left:
                return
        self._cancel_timer()
        self._done(self._outcomes)


class Asking(Owned):
    """An actor's ask. One to another process counts as work: that side may yet answer."""

    __slots__ = ("pending",)

    noun = "an ask"

    pending: Ask | Gather

    def describe(self) -> str:
        pending = self.pending
        if isinstance(pending, Gather):
            return f"ask to {len(pending)} actors"
        target = getattr(pending, "target", None)  # Another thread may look before it is sent.
        return "ask" if target is None else f"ask to {target.describe()}"

    def answered(self, value: Any, error: Exception | None) -> None:
        cell = self.cell
        if error is not None:
            self.complete(outcome.Error(error))
        elif cell.worker.thread != get_ident() or (ready := cell._idle) is None:
            self.complete(Value(value))
        else:  # What `complete` comes to for an idle actor on this thread.
            self.result = Value(value)
            cell._idle = None
            cell.lone = self
            ready.append(cell)

    def give_up(self) -> None:
        self.pending.cancel()


def check_timeout(system: System, timeout: float | None) -> None:
    if timeout is not None:
        check_seconds("timeout", timeout)
        system.need("TIMERS", "an ask's timeout")


def expire(pending: Ask, route: Route, timeout: float) -> None:
    if not pending.ended:
        pending.fail(TimeoutError(f"{route.describe()} did not answer in {timeout} s"))


def ask(
    cell: Cell,
    to: Address[Any],
    make: Fn,
    args: Args,
    then: Fn,
    limit: float | None,
    pause: bool,
    /,
) -> Handle:
    try:
        route: Any = to._route
    except AttributeError:
        raise not_an_address(to) from None
    if getattr(then, "__code__", cell) is not cell.kind.checked_then:
        check_plain("`then`", then)
        cell.kind.checked_then = getattr(then, "__code__", None)
    if limit is not None:
        check_timeout(cell.system, limit)
    asking = Asking()
    asking.pending = pending = Ask()
    asking.own(cell, WORK if route.external else ASK, then, pause)
    try:
        pending.open(cell.system, cell, asking.answered, make, args)
        if (ready := route._idle) is cell.ctx._turn:  # `Mailbox.signal` in line, as in `Ctx.send`.
            pending.target = route
            route._idle = None
            route.lone = pending
            ready.append(route)
        else:
            pending.send(to)
    except BaseException:
        asking.withdraw()
        raise
    if limit is not None:
        pending.when_ended(cell.system.clock.timer(limit, partial(expire, pending, route, limit)))
    return asking


def ask_all(
    cell: Cell,
    to: Iterable[Any],
    make: Fn,
    args: Args,
    then: Fn,
    limit: float | None,
    pause: bool,
    /,
) -> Handle:
    targets = list(to)
    external = [route_of(target).external for target in targets]
    check_plain("`then`", then)
    asking = Asking()
    asking.pending = gather = Gather(cell.system, cell, targets, asking.complete)
    asking.own(cell, WORK if any(external) else ASK, then, pause)
    try:
        gather.send(make, args, limit)
    except BaseException:
        asking.withdraw()
        raise
    return asking
