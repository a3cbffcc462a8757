"""The end of an incarnation, and of the actor if no restart follows.

However it came about, the order is: children, newest first; daemons; the last tasks and threads;
`on_stop`; its pinned calls. All of this runs on the actor's worker. `advance` may run any number of
times, and does whatever has become possible, so a step that is lost to Ctrl-C can be made up for.
"""

from typing import Any

from .._actor import Actor
from .._address import Address, nothing
from .._errors import ActorFailedError, summary_of
from .._events import ActorStopped
from .._services.cell import Cell
from .._stages import (
    ABORTING,
    CANCEL,
    CLOSING,
    CUT,
    DOWN,
    ENDED,
    ENDING,
    FROZEN,
    GONE,
    IN_ON_STOP,
    NEW,
    STOPPED,
    TELL,
    Place,
)
from .state import (
    CUT_SHORT,
    FOR_GOOD,
    HOOK_RETURNED,
    NOTHING_LEFT,
    PARENT_CUT_SHORT,
    Cause,
    Step,
    move,
)
from .supervision import Fate, History

_NOBODY: Actor[Any] = Actor()
"""Takes the place of an incarnation that has ended, so that its state can be freed."""

_ON_STOP = Place.ON_STOP


def cut_short(cell: Cell, cause: Cause = CUT_SHORT) -> None:
    """Begin an abrupt end: from now on this incarnation runs no handler or continuation."""
    cell.hold()
    if move(cell, cause):
        cell.worker.schedule(Step(cell, _cancel_work))


def kill(cell: Cell, cause: Cause = CUT_SHORT) -> None:
    """End an actor now, for good."""
    if cell.stage is NEW:  # Behind its start, so that `on_stop` never runs without `on_start`.
        cell.worker.post(kill, cell)
    elif cell.stage is not ENDED:
        if history := cell.find(History):
            history.decide(Fate.STOP)
            if cell.stage is DOWN:
                history.wake(cell, restarted=False)
        if cell.stage is ABORTING and not cell.closed:  # It was keeping its mail for a restart.
            cell.worker.schedule(Step(cell, _cancel_work))
        cut_short(cell, cause)
        cell.close()


def advance(cell: Cell) -> None:
    """Take an ending incarnation as far as it can go."""
    if cell.stage is ENDING or cell.stage is ABORTING:
        if cell.children:
            _end_newest_child(cell)
            return
        cell.announce(CANCEL)
        if cell.children:  # A flow's `finally` has spawned one.
            _end_newest_child(cell)
        elif not cell.busy():
            run_on_stop(cell)
    elif cell.stage is IN_ON_STOP or cell.stage is CLOSING:
        _after_on_stop(cell)


def run_on_stop(cell: Cell) -> None:
    """Go on with an incarnation that has no children or work left."""
    move(cell, NOTHING_LEFT)
    cell.attempt(_ON_STOP, cell.actor.on_stop, (cell.ctx, cell.error))
    _after_on_stop(cell)


def _after_on_stop(cell: Cell) -> None:
    if move(cell, HOOK_RETURNED):
        cell.announce(STOPPED)
        cell.actor = _NOBODY
    if not (cell.busy() or cell.system.lifecycle.restart(cell)):
        end_for_good(cell)


def _end_newest_child(cell: Cell) -> None:
    assert cell.children is not None
    # `reversed` would first pass over every child that has ended, which this removes.
    child = cell.children.popitem()[0]
    cell.children[child] = None
    child.stop() if cell.stage is ENDING else child.kill()


def ending_child(cell: Cell) -> Cell | None:
    """The child whose end this actor's end is waiting for."""
    children = cell.children if cell.stage is ENDING or cell.stage is ABORTING else None
    try:
        return next(reversed(children or {}), None)
    except RuntimeError:  # Its own thread has just changed them.
        return None


def discard_mail(cell: Cell) -> None:
    """Make dead letters of the messages in a closed mailbox, and keep what else is queued."""
    entries = cell.take_all()
    if kept := [entry for entry in entries if entry[0] and not entry[1].is_message]:
        cell.put_back(kept)
    for is_signal, item in entries:
        if is_signal:
            item.discard(cell)
        else:
            cell.worker.owner.refuse(cell, item)


def _cancel_work(cell: Cell) -> None:
    if cell.stage is not ABORTING and cell.stage is not FROZEN:
        return
    cell.announce(CUT)
    history = cell.find(History)
    if not (history and history.fate is Fate.RESTART):
        discard_mail(cell)
    for child in list(cell.children or ()):  # All stop working now, though they end one by one.
        child.worker.call(_freeze, child)
    advance(cell)


def _freeze(cell: Cell) -> None:
    if cell.stage is NEW:
        cell.worker.post(_freeze, cell)
    else:
        kill(cell, PARENT_CUT_SHORT)


def end_for_good(cell: Cell) -> None:
    """End an actor whose mailbox is closed, once nothing of it is left to run."""
    move(cell, FOR_GOOD)
    system, parent, escalated = cell.system, cell.parent, None
    cell.actor = _NOBODY
    cell.parent = cell.ctx._cell = None  # This leaves no reference cycle for the collector.
    if cell.recipe is not None:  # An address must not keep an ended actor's arguments alive.
        cell.recipe.factory, cell.recipe.args = nothing, ()
    if cell.records:
        cell.announce(GONE)
        if (
            cell.error is not None
            and (history := cell.find(History))
            and history.fate is Fate.ESCALATE
        ):
            escalated = _escalation(cell)
    if cell.held:  # Otherwise it has handled all its mail.
        cell.close()
        discard_mail(cell)
        cell.take_all()
    del system.actors.pools[cell.worker.index][cell]
    if system.reports.observers:
        system.reports.emit(ActorStopped(Address(cell), cell.error))
    if parent is None:
        if escalated is not None:
            system.abort(escalated)
    elif parent.worker is cell.worker:
        _child_ended(parent, cell, escalated)
    else:
        parent.worker.post(lambda news: _child_ended(*news), (parent, cell, escalated))
    if cell.records:
        cell.announce(TELL)


def _escalation(cell: Cell) -> ActorFailedError:
    if isinstance(cell.error, ActorFailedError):  # Passed on as it is, however deep the tree.
        return cell.error
    escalated = ActorFailedError(f"{cell.describe()} failed: {summary_of(cell.error)}")
    escalated.__cause__ = cell.error
    return escalated


def _child_ended(cell: Cell, child: Cell, escalated: Exception | None) -> None:
    assert cell.children is not None
    del cell.children[child]
    if escalated is not None:
        cell.system.lifecycle.fail(cell, escalated, Place.CHILD, [])
    if cell.stage is ENDING or cell.stage is ABORTING:
        if cell.children:
            _end_newest_child(cell)
        else:
            cell.worker.schedule(Step(cell, advance))
