"""Hearing of an end: another actor's, or the stages of one's own."""

from enum import Enum, auto
from typing import Any

from .._address import Address, Cancel, nothing, route_of
from .._checks import check_plain
from .._context import Fn, Handle
from .._events import Stopped
from .cell import DRAINING, Cell, Life
from .handles import Owned
from .system import PASSIVE


class Watch(Owned):
    __slots__ = ("target", "undo")

    noun = "a watch"

    target: Address[Any]
    undo: Cancel

    def describe(self) -> str:
        return f"watch of {self.target._route.describe()}"

    def give_up(self) -> None:
        self.undo()

    def stopped(self, error: Exception | None) -> None:
        self.complete(Stopped(self.target, error))


def watch(cell: Cell, address: Address[Any], then: Fn, /) -> Handle:
    route = route_of(address)
    check_plain("`then`", then)
    handle = Watch()
    handle.target, handle.undo = address, nothing
    handle.own(cell, PASSIVE, then, False)
    try:
        handle.undo = route.when_stopped(handle.stopped)
    except BaseException:
        handle.withdraw()
        raise
    return handle


class Ending(Enum):
    """The moments of a graceful end. A kill or a failure has none of them."""

    STOP = auto()
    """It has just been told to stop, and takes no new messages."""
    DRAIN = auto()
    """`on_drain` has run, for a stop or for the runtime's shutdown."""
    LAST = auto()
    """Its work is finished. Work that starts now is still waited for."""


class Hook(Owned):
    __slots__ = ("moment",)

    noun = "a hook"

    moment: Ending | None

    def enqueued(self) -> None:
        if self.result is not None:  # One from `after_mail` is held like a message.
            super().enqueued()

    def fire(self) -> None:
        moment, self.moment = self.moment, None
        if moment is Ending.STOP:
            self.result = moment
            self.cell.urge(self)
        else:
            self.arrive(moment)


def when_ending(cell: Cell, moment: Ending, then: Fn) -> Handle:
    check_plain("`then`", then)
    hook = Hook()
    hook.own(cell, PASSIVE, then, False)
    hook.moment, hook.result = moment, None
    life = cell.enliven()
    drained = life.stage == DRAINING or cell.system.draining
    if (moment is Ending.STOP and life.stopping) or (moment is Ending.DRAIN and drained):
        hook.fire()
    return hook


def after_mail(cell: Cell, then: Fn) -> Handle:
    check_plain("`then`", then)
    hook = Hook()
    hook.own(cell, PASSIVE, then, False)
    hook.moment = hook.result = None
    cell.signal(hook)
    return hook


def announce(life: Life, moment: Ending) -> bool:
    """Queue the hooks for this moment. Return whether there were any."""
    hooks = [each for each in life.handles if isinstance(each, Hook) and each.moment is moment]
    for hook in hooks:
        hook.fire()
    return bool(hooks)
