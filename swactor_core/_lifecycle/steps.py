"""Steps of the lifecycle, as signals."""

from collections.abc import Callable

from .._services.cell import Cell
from .._worker.mailbox import Signal


class Step(Signal):
    """Calls a function on an actor's turn, behind its messages.

    The lifecycle moves by steps and not by calls from actor to actor, so no tree is too deep for
    the stack, and hooks always run on their own actor's turn.
    """

    __slots__ = ("run",)

    def __init__(self, run: Callable[[Cell], None]) -> None:
        self.run = run  # type: ignore[method-assign]


class UrgentStep(Step):
    """Calls a function on an actor's turn, ahead of its messages."""

    __slots__ = ()

    urgent = True
