"""For helpers that live inside an actor, such as a pump: hearing of that actor's own end."""

from enum import Enum

from .._context import Fn
from .._stages import DRAIN, DRAINING, LAST, STOP, Moment
from .._system import DUE, FREE
from .cell import Cell
from .work import InLine, Work


class Ending(Enum):
    """The moments of a graceful end. A kill or a failure has none of them."""

    STOP = STOP
    """It has just been told to stop, and takes no new messages."""
    DRAIN = DRAIN
    """`on_drain` has run, for a stop or for the runtime's shutdown."""
    LAST = LAST
    """Its work is finished. Work that starts now is still waited for."""


class Hook(Work):
    noun = "a hook"
    needs_then = True
    gives_outcome = False

    def __init__(self, cell: Cell, ending: Ending | None, then: Fn) -> None:
        super().__init__(cell, FREE if ending else DUE, then, False)
        self.value = self._ending = ending

    def at(self, moment: Moment) -> None:
        if self._ending and self._ending.value is moment and self.weight == FREE:
            self.reweigh(DUE)
            if moment is STOP:  # Ahead of the messages, which may be many.
                self.cell.worker.schedule(self)
            else:
                self.complete(self._ending)
        super().at(moment)


def when_ending(cell: Cell, ending: Ending, then: Fn) -> Hook:
    hook = Hook(cell, ending, then)
    if cell.closed:
        hook.at(STOP)
    if cell.stage is DRAINING or cell.system.draining:
        hook.at(DRAIN)
    return hook


def after_mail(cell: Cell, then: Fn) -> Hook:
    hook = Hook(cell, None, then)
    cell.signal(InLine(hook))
    return hook
