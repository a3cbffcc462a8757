"""The end of an incarnation, and what follows: a restart, or the end of the actor.

However it came about, the order is: children, newest first; daemons; the last tasks and threads;
`on_stop`. All of this runs on the actor's worker. `advance` may run any number of times, and
does whatever has become possible.
"""

from functools import partial
from typing import Any

from .._actor import Actor
from .._errors import ActorFailedError
from .._events import ActorRestarted, ActorStopped
from .._policies import Delegate
from .._services import names
from .._services.asks import fail_taken
from .._services.cell import (
    DEAD,
    DOWN,
    ENDING,
    ESCALATE,
    LAST_WORDS,
    RESTART,
    RUNNING,
    STOP,
    Cell,
    Life,
)
from .._services.reports import summary_of
from .._services.stash import report_stash, unstash
from .._services.system import DAEMON
from .._services.tasks import release_thread
from .._worker.worker import invoke
from .start import begin, kind_of, notify_parent
from .steps import UrgentStep

_NOBODY: Actor[Any] = Actor()


def cut_short(cell: Cell, fate: int) -> None:
    """Begin an abrupt end: from now on this incarnation runs no handler or continuation."""
    life = cell.enliven()
    if life.stage == DEAD:
        return
    if life.stage == ENDING and life.abrupt and life.fate != RESTART:  # Nothing is left to cut.
        cell.signal(UrgentStep(advance))
        return
    if life.stage == DOWN:
        _wake(cell, life)
    if life.stage != LAST_WORDS:
        life.stage = ENDING
    if life.fate != ESCALATE:
        life.fate = fate
    life.abrupt = True
    _revoke(life)
    cell.hold(True)
    if fate != RESTART:
        cell.close()
    cell.signal(UrgentStep(_cancel_work))


def kill(cell: Cell) -> None:
    """End an actor now, for good."""
    cell.enliven().frozen = False
    cut_short(cell, STOP)


def suspend(cell: Cell) -> None:
    """End a delegated actor's incarnation, if it is running."""
    life = cell.enliven()
    if life.stage == RUNNING and not life.stopping:
        cut_short(cell, RESTART)


def advance(cell: Cell) -> None:
    """Take an ending incarnation as far as it can go."""
    life = cell.enliven()
    if life.stage != ENDING or life.frozen or life.ending_child is not None:
        return
    if life.children:
        life.ending_child = child = life.children.popitem()[0]
        child.worker.call(kill if life.abrupt else type(child).halt, child)
        return
    _revoke(life)
    for handle in list(life.handles):
        if not handle.cancelled:
            handle.withdraw()
    if not life.handles and life.pin is not None:
        release_thread(cell, life)
    if life.handles or life.stage != ENDING:
        return
    life.stage = LAST_WORDS
    cell.attempt("on_stop", cell.actor.on_stop, life.error)
    cell.actor = _NOBODY
    fail_taken(cell, life)
    if life.fate == RESTART and _worth_restarting(cell, life):
        _go_down(cell, life)
    else:
        bury(cell, life)


def revive(cell: Cell) -> None:
    """Start the next incarnation of an actor that is down."""
    life = cell.enliven()
    if life.stage != DOWN:
        return
    assert life.recipe is not None
    system, error = cell.system, life.error
    _wake(cell, life)
    life.stage, life.fate, life.abrupt = RUNNING, STOP, False
    life.error = life.lease = None
    life.restarts += 1
    system.reports.count("restarts")
    cell.hold(False)
    try:
        actor = invoke(life.recipe[0], *life.recipe[1])
        cell.kind = kind_of(system, actor)
    except Exception as failure:
        cell.fail(failure, "its factory")
        return
    except BaseException:
        kill(cell)
        raise
    cell.actor = actor
    system.reports.emit(ActorRestarted(cell.address(), error))
    begin(cell)
    if system.draining:
        cell.wind_down()


def discard_mail(cell: Cell) -> None:
    """Make dead letters of the queued messages, and keep what else is queued."""
    entries = cell.take_all()
    kept = [(True, item) for is_signal, item in entries if is_signal and not item.is_mail]
    if kept:
        cell.put_back(kept)
    for is_signal, item in entries:
        if is_signal:
            item.discard(cell)
        else:
            cell.refuse(item)


def has_mail(cell: Cell) -> bool:
    """Whether any message is queued."""
    return any(not is_signal or item.is_mail for is_signal, item in cell.entries())


def _revoke(life: Life) -> None:
    if life.lease:
        life.lease.clear()


def _cancel_work(cell: Cell) -> None:
    life = cell.enliven()
    if life.stage != ENDING:
        return
    for handle in list(life.handles):
        if handle.kind != DAEMON:
            handle.withdraw()
    if life.fate != RESTART:
        discard_mail(cell)
    # All children stop working now, though they end one by one.
    for child in life.children or ():
        child.worker.call(_freeze, child)
    if life.ending_child is not None:
        life.ending_child.worker.call(kill, life.ending_child)
    advance(cell)


def _freeze(cell: Cell) -> None:
    life = cell.enliven()
    if life.stage < ENDING or life.stage == DOWN:
        life.frozen = True
    cut_short(cell, STOP)


def _worth_restarting(cell: Cell, life: Life) -> bool:
    if life.stopping:  # Only to handle what it had accepted, and only at once.
        waiting = has_mail(cell) or bool(life.stash)
        return waiting and not life.delay and not isinstance(life.policy, Delegate)
    return not (life.delay and cell.system.draining)


def _go_down(cell: Cell, life: Life) -> None:
    life.stage = DOWN
    unstash(cell)
    cell.system.sleepers[cell] = None
    if isinstance(life.policy, Delegate):
        notify_parent(cell, life.policy.down, life.error)
    elif life.delay:
        wake = partial(cell.worker.call, cell.signal, UrgentStep(revive))
        life.cancel_sleep = cell.system.clock.timer(life.delay, wake)
    else:
        revive(cell)


def _wake(cell: Cell, life: Life) -> None:
    if life.cancel_sleep is not None:
        life.cancel_sleep()
        life.cancel_sleep = None
    del cell.system.sleepers[cell]


def bury(cell: Cell, life: Life) -> None:
    """End an actor for good, once nothing of it is left to run."""
    life.stage = DEAD
    cell.actor = _NOBODY
    _revoke(life)
    cell.close()
    report_stash(cell, life)
    if cell.queue:
        discard_mail(cell)
        cell.take_all()
    names.forget(cell, life)
    address, error, parent = cell.address(), life.error, cell.parent
    watchers, life.watchers = life.watchers, None
    cell.addr = cell.parent = life.recipe = life.policy = None
    del cell.ctx._inner
    if cell.system.reports.observers:
        cell.system.reports.emit(ActorStopped(address, error))
    escalated = _escalation(cell, error) if life.fate == ESCALATE else None
    if parent is not None:
        parent.worker.call(_child_ended, (parent, cell, escalated))
    elif escalated is not None:
        cell.worker.on_fatal(escalated)
    for watcher in list(watchers.values()) if watchers else ():
        watcher(error)


def _escalation(cell: Cell, error: Exception | None) -> ActorFailedError:
    if isinstance(error, ActorFailedError):  # Passed on as it is, however deep the tree.
        return error
    escalated = ActorFailedError(f"{cell.describe()} failed: {summary_of(error)}")
    escalated.__cause__ = error
    return escalated


def _child_ended(news: tuple[Cell, Cell, Exception | None]) -> None:
    cell, child, escalated = news
    life = cell.enliven()
    if escalated is not None:
        cell.fail(escalated, "a child")
    if life.ending_child is child:
        life.ending_child = None
        cell.signal(UrgentStep(advance))
    elif life.children:
        life.children.pop(child, None)
