"""The stages of an actor's life, as one table. Nothing else changes a stage.

A graceful end goes through STOPPING, DRAINING and ENDING. A failure or a kill goes to ABORTING from
wherever the actor is. Either way `on_stop` runs next, and then the actor has ENDED, or is DOWN
until it is restarted. An actor keeps its mailbox through a restart, so one that was told to stop
begins its next incarnation by stopping.

An actor that has nothing to do in a stage skips it, so that a short-lived one is cheap to end.

An event that a stage does not list is ignored there: a second stop changes nothing, and a kill
does not interrupt `on_stop`.
"""

from collections.abc import Callable
from enum import IntEnum, auto
from types import MappingProxyType

from .._services.cell import Cell
from .._stages import Stage
from .._worker.mailbox import Signal
from .._worker.worker import Runnable


class Cause(IntEnum):
    """What moves an actor on."""

    ARRIVED = auto()
    TOLD_TO_STOP = auto()
    MAIL_HANDLED = auto()
    WORK_DONE = auto()
    CUT_SHORT = auto()
    PARENT_CUT_SHORT = auto()
    NOTHING_LEFT = auto()
    HOOK_RETURNED = auto()
    TO_RESTART = auto()
    RESTARTED = auto()
    FOR_GOOD = auto()


(
    ARRIVED, TOLD_TO_STOP, MAIL_HANDLED, WORK_DONE, CUT_SHORT, PARENT_CUT_SHORT, NOTHING_LEFT,
    HOOK_RETURNED, TO_RESTART, RESTARTED, FOR_GOOD,
) = Cause  # fmt: skip

_ABRUPT = MappingProxyType({CUT_SHORT: Stage.ABORTING, PARENT_CUT_SHORT: Stage.FROZEN})

TRANSITIONS = MappingProxyType(
    {
        Stage.NEW: {ARRIVED: Stage.RUNNING},
        Stage.RUNNING: {TOLD_TO_STOP: Stage.STOPPING, **_ABRUPT},
        Stage.STOPPING: {
            MAIL_HANDLED: Stage.DRAINING,
            NOTHING_LEFT: Stage.IN_ON_STOP,
            FOR_GOOD: Stage.ENDED,
            **_ABRUPT,
        },
        Stage.DRAINING: {WORK_DONE: Stage.ENDING, **_ABRUPT},
        Stage.ENDING: {NOTHING_LEFT: Stage.IN_ON_STOP, **dict.fromkeys(_ABRUPT, Stage.ABORTING)},
        Stage.FROZEN: {CUT_SHORT: Stage.ABORTING},
        Stage.ABORTING: {NOTHING_LEFT: Stage.IN_ON_STOP},
        Stage.IN_ON_STOP: {HOOK_RETURNED: Stage.CLOSING},
        Stage.CLOSING: {TO_RESTART: Stage.DOWN, FOR_GOOD: Stage.ENDED},
        Stage.DOWN: {RESTARTED: Stage.RUNNING, **_ABRUPT},
        Stage.ENDED: {},
    }
)


def move(cell: Cell, cause: Cause) -> bool:
    """Apply the table, and return whether the stage has changed."""
    following = TRANSITIONS[cell.stage].get(cause)
    if following is None:
        return False
    cell.stage = following
    return True


class Step(Runnable):
    """Calls a function on an actor's turn, whatever its mailbox holds.

    The lifecycle moves by steps and not by calls from actor to actor, so no tree is too deep for
    the stack, and hooks always run on their own actor's turn.
    """

    __slots__ = ("cell", "fn")

    def __init__(self, cell: Cell, fn: Callable[[Cell], None]) -> None:
        self.cell: Cell = cell
        self.fn = fn

    def resume(self) -> None:
        self.fn(self.cell)


class StepAfterMail(Signal):
    """Calls a function on an actor's turn, behind its messages. One serves all actors."""

    __slots__ = ("run",)

    def __init__(self, fn: Callable[[Cell], None]) -> None:
        self.run = fn  # type: ignore[method-assign]
