"""The graceful part of an end: the last messages, `on_drain`, and the work that it leaves."""

from .._services.cell import Cell
from .._stages import CHILDREN, DOWN, DRAIN, DRAINING, LAST, NEW, RUNNING, STOP, STOPPING, Place
from .._worker.inbox import EXHAUSTED
from .end import advance, discard_mail, end_for_good, kill, run_on_stop
from .state import MAIL_HANDLED, TOLD_TO_STOP, WORK_DONE, Step, StepAfterMail, move
from .supervision import History


def stop(cell: Cell) -> None:
    """Take no new messages, and end after those that are queued."""
    if cell.closed:
        return
    if not move(cell, TOLD_TO_STOP):
        if cell.stage is NEW:
            cell.worker.post(stop, cell)
            return
        if cell.stage is DOWN:
            kill(cell)
            return
    cell.close(_DRAIN_FOR_STOP)
    if cell.records:
        cell.announce(STOP)


def quit(cell: Cell) -> None:
    """Stop, on the actor's own turn, and make dead letters of what is queued."""
    try:
        stop(cell)
        if cell.has_messages():
            discard_mail(cell)
    except EXHAUSTED as error:
        cell.system.after_tick.append((cell.system.abort, error))
        raise


def drain_for_shutdown(cell: Cell) -> None:
    """Queue an actor's `on_drain`. Its mailbox stays open."""
    if cell.stage is DOWN and (history := cell.find(History)) and history.delay:
        kill(cell)
    elif cell.has_drain_hook() or (cell.records and (cell.held or cell.depth())):
        cell.signal(_DRAIN_ONCE)
    elif cell.records:
        cell.announce(DRAIN)


def drain_again(cell: Cell) -> None:
    """Queue one more `on_drain`."""
    cell.signal(StepAfterMail(_drain_if_running))


def progress(cell: Cell) -> None:
    """Go on with an end, since one of the actor's records is no longer busy."""
    if cell.stage is DRAINING:
        cell.signal(_FINISH)
    else:
        cell.worker.schedule(Step(cell, advance))


def _drain(cell: Cell) -> None:
    cell.attempt(Place.ON_DRAIN, cell.actor.on_drain, (cell.ctx,))
    if cell.records:
        cell.announce(DRAIN)


def _drain_if_running(cell: Cell) -> None:
    if cell.stage is RUNNING:
        _drain(cell)


def _drain_once(cell: Cell) -> None:
    """Once for each incarnation, but a failing `on_drain` is not to use up the restarts."""
    history = cell.find(History)
    incarnation = history.restarts if history else 0
    failed_here = history is not None and history.place is Place.ON_DRAIN
    if cell.system.drained.get(cell) != incarnation and not failed_here:
        cell.system.drained[cell] = incarnation
        _drain_if_running(cell)


def _drain_for_stop(cell: Cell) -> None:
    if cell.stage is not STOPPING:
        return
    if not (cell.records or cell.children or cell.has_end_hooks()):
        end_for_good(cell)
    elif not (cell.children or cell.busy() or cell.has_drain_hook()):
        run_on_stop(cell)
    else:
        move(cell, MAIL_HANDLED)
        _drain(cell)
        _finish(cell)


def _finish(cell: Cell) -> None:
    if cell.stage is not DRAINING:
        return
    if cell.records:
        if cell.busy():
            return
        if cell.has_messages():  # It has unstashed them.
            progress(cell)
            return
        cell.announce(LAST)
        if cell.busy():
            return
    move(cell, WORK_DONE)
    cell.hold()
    if cell.children:
        cell.announce(CHILDREN)
    advance(cell)


_DRAIN_FOR_STOP, _DRAIN_ONCE, _FINISH = map(StepAfterMail, (_drain_for_stop, _drain_once, _finish))
