"""Things that an incarnation owns, and the continuations that report on them."""

from collections.abc import Callable
from typing import Any

from .._checks import check_finished
from .._context import Handle
from .._worker.mailbox import Signal
from .cell import ENDING, Cell, Life
from .system import ASK


class Owned(Handle, Signal):
    """Counts for its incarnation until it is released, which happens exactly once.

    Only `complete` and `cancel` may be called off the owner's worker.
    """

    __slots__ = ("cancelled", "cell", "kind", "life", "pause", "result", "then")

    noun = "a handle"

    result: Any

    def own(self, cell: Cell, kind: int, then: Callable[..., Any] | None, pause: bool) -> None:
        """Take the place of `__init__`, which is a slower call. `describe` must work already."""
        life = cell.life
        if life is None or life.stage:
            life = cell.starter(self.noun)
            life.awaited += kind >= ASK
        self.cell = cell
        self.life: Life | None = life  # None once released.
        self.kind = kind
        self.then = then
        self.pause = pause
        self.cancelled = False
        life.handles[self] = None
        life.tally[kind] += 1
        if pause:
            life.pauses += 1
            cell.hold(True)  # Which moves a continuation that was in the slot to the queue.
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
            self.give_up()
            self.release(self.life)

    def arrive(self, result: Any) -> None:
        life = self.life
        if life is None:
            return
        self.result = result
        if life.pauses:
            self.cell.urge(self)
        else:
            self.cell.signal(self)

    def enqueued(self) -> None:
        if self.life is not None:
            self.life.queued[self] = None

    def run(self, cell: Cell, /) -> None:
        """Like `invoke`, this is where user code begins. `release` is shielded by itself."""
        life = self.life
        if life is not None and not self.cancelled and life.stage < ENDING:
            then: Any = self.then
            result = self.result
            self.release(life)
            try:
                returned = then(cell.ctx, result)
                if returned is not None:
                    check_finished("`then`", returned)
            except Exception as error:
                cell.fail(error, "a continuation")

    def give_up(self) -> None:
        """Stop whatever it waits for. No continuation will see `result`."""

    def release(self, life: Life) -> None:
        self.life = self.then = self.result = None
        del life.handles[self]
        if life.queued:
            life.queued.pop(self, None)
        life.tally[self.kind] -= 1
        if self.pause:
            life.pauses -= 1
            if not life.pauses and life.stage < ENDING:
                self.cell.hold(False)
        if life.stage:
            life.awaited -= self.kind >= ASK
            self.cell.progress()
