"""An actor's own asks."""

from collections.abc import Iterable
from functools import partial
from threading import get_ident
from types import MethodType
from typing import Any

import outcome
from outcome import Value

from .._address import Address, Route, blank, not_an_address, route_of
from .._checks import check_plain
from .._context import Args, Fn, Handle
from .asks import Ask, check_timeout, expire
from .cell import Cell
from .gather import Gather
from .handles import Owned
from .system import ASK, WORK

# `Value` is frozen, which makes its `__init__` twice as slow as filling its slots. A test holds
# the two equal.
_set_value, _set_unwrapped = (getattr(Value, slot).__set__ for slot in ("value", "_unwrapped"))


class Asking(Owned):
    """An actor's ask. One to another process counts as work: that side may yet answer."""

    __slots__ = ("pending", "whom")

    noun = "an ask"

    pending: Ask | Gather
    whom: Route | int

    def describe(self) -> str:
        whom = self.whom
        return f"ask to {f'{whom} actors' if isinstance(whom, int) else whom.describe()}"

    def answered(self, value: Any, error: Exception | None) -> None:
        cell = self.cell
        if error is not None:
            self.complete(outcome.Error(error))
        elif cell.worker.thread != get_ident() or (ready := cell._idle) is None:
            self.complete(Value(value))
        else:  # What `complete` comes to for an idle actor on this thread.
            self.result = result = blank(Value)
            _set_value(result, value)
            _set_unwrapped(result, False)
            cell._idle = None
            cell.lone = self
            ready.append(cell)

    def give_up(self) -> None:
        self.pending.cancel()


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
    if type(then) is not MethodType or then.__func__ is not cell.kind.checked_then:
        check_plain("`then`", then)
        cell.kind.checked_then = getattr(then, "__func__", None)
    if limit is not None:
        check_timeout(cell.system, limit)
    asking = Asking()
    asking.whom = route
    asking.pending = pending = Ask()
    asking.own(cell, WORK if route.external else ASK, then, pause)
    try:
        pending.open(cell.system, cell, asking, make, args)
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
    asking.whom = len(targets)
    asking.pending = gather = Gather(cell.system, cell, targets, asking.complete)
    asking.own(cell, WORK if any(external) else ASK, then, pause)
    try:
        gather.send(make, args, limit)
    except BaseException:
        asking.withdraw()
        raise
    return asking
