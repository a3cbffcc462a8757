"""Things that an incarnation owns, and the continuations that report on them."""

from collections.abc import Callable
from typing import Any

from .._address import Cancel, nothing
from .._checks import check_finished
from .._context import Handle
from .._worker.mailbox import Signal
from .cell import DRAINING, ENDING, Cell, Life
from .system import ASK


class Owned(Handle, Signal):
    """Counts for its incarnation until it is released, which happens exactly once.

    Only `complete` and `cancel` may be called off the owner's worker.
    """

    __slots__ = ("cancelled", "cell", "kind", "life", "pause", "result", "then", "undo")

    noun = "a handle"

    def own(self, cell: Cell, kind: int, then: Callable[..., Any] | None, pause: bool) -> None:
        """Take the place of `__init__`, which is a slower call."""
        life = cell.life
        if life is None or life.stage:
            life = cell.starter(self.noun)
        self.cell = cell
        self.life: Life | None = life  # None once released.
        self.kind = kind
        self.then = then
        self.pause = pause
        self.cancelled = False
        self.result: Any = None
        self.undo: Cancel = nothing
        life.handles[self] = None
        life.tally[kind] += 1
        if kind >= ASK:
            life.awaited += 1
        if pause:
            life.pauses += 1
            cell.hold(True)
            # Each leaves a spent copy behind in the queue.
            for queued in life.queued:
                cell.urge(queued)
            life.queued.clear()

    def describe(self) -> str:
        """Say what it waits for."""
        return self.noun

    def complete(self, result: Any) -> None:
        """Queue the continuation."""
        self.cell.worker.call(self.arrive, result)

    def cancel(self) -> None:
        self.cancelled = True
        self.cell.worker.call(type(self).withdraw, self)

    def withdraw(self) -> None:
        """Cancel, on the owner's worker."""
        self.cancelled = True
        if self.life is not None:
            self.undo()
            self.unheard(self.result)
            self.release(self.life)

    def arrive(self, result: Any) -> None:
        life = self.life
        if life is None:
            return
        self.result = result
        if life.pauses:
            self.cell.urge(self)
        else:
            life.queued[self] = None
            self.cell.signal(self)

    def run(self, cell: Cell, /) -> None:
        life = self.life
        if life is not None and not self.cancelled and life.stage < ENDING:
            then, result = self.then, self.result
            self.release(life)
            self.resume(cell, then, result)

    def resume(self, cell: Cell, then: Any, result: Any) -> None:
        """Run the continuation. Like `invoke`, this is where user code begins."""
        try:
            returned = then(cell.ctx, result)
            if returned is not None:
                check_finished("`then`", returned)
        except Exception as error:
            cell.fail(error, "a continuation")

    def unheard(self, result: Any) -> None:
        """Take note of a result that no continuation will see."""

    def release(self, life: Life) -> None:
        self.life = self.then = self.result = None
        self.undo = nothing
        del life.handles[self]
        life.queued.pop(self, None)
        life.tally[self.kind] -= 1
        if self.kind >= ASK:
            life.awaited -= 1
        if self.pause:
            life.pauses -= 1
            if not life.pauses and life.stage < ENDING:
                self.cell.hold(False)
        if life.stage >= DRAINING:
            self.cell.progress()
