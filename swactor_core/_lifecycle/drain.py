"""The graceful part of an end: the last messages, `on_drain`, and the work that it leaves."""

from .._services.asks import fail_descendants
from .._services.cell import DEAD, DOWN, DRAINING, ENDING, RUNNING, Cell
from .._services.stash import report_stash
from .._services.system import ASK
from .._services.timers import Timer, stop_timers
from .._services.watches import Ending, announce
from .end import advance, bury, discard_mail, kill
from .steps import Step, UrgentStep


def stop(cell: Cell) -> None:
    """Take no new messages, and end after those that are queued."""
    life = cell.enliven()
    hooks = cell.has("on_drain") or cell.has("on_stop")
    quiet = cell._idle is not None and cell.ctx._turn is False
    if quiet and not (hooks or life.handles or life.children or life.taken or life.pin):
        bury(cell, life)  # The steps below would have nothing to do.
    elif life.stage == DOWN:
        kill(cell)
    elif life.stage != DEAD and not life.stopping:
        life.stopping = True
        cell.close()
        if life.handles:
            stop_timers(life)
            announce(life, Ending.STOP)
        cell.signal(Step(_drain_for_stop))


def quit(cell: Cell) -> None:
    """Stop, and make dead letters of what is queued."""
    stop(cell)
    for handle in list(cell.enliven().handles):
        if isinstance(handle, Timer):
            handle.withdraw()
    discard_mail(cell)


def drain_for_shutdown(cell: Cell) -> None:
    """Stop an actor's timers, and queue its `on_drain`. Its mailbox stays open."""
    life = cell.life
    if life is not None and life.cancel_sleep is not None:
        kill(cell)
    elif cell.has("on_drain") or (life is not None and life.handles):
        life = cell.enliven()
        if life.stage != DEAD:
            stop_timers(life)
            cell.signal(Step(_drain_and_go_on))


def drain_again(cell: Cell) -> None:
    """Queue one more `on_drain` for an actor that is running."""
    if cell.enliven().stage == RUNNING:
        cell.signal(Step(_drain_if_running))


def progress(cell: Cell) -> None:
    """Go on with an end, if nothing is left that it waits for."""
    life = cell.enliven()
    if life.stage == DRAINING and not life.awaited and not life.finishing:
        life.finishing = True
        cell.signal(Step(_finish))
    elif life.stage == ENDING and not life.handles:
        cell.signal(UrgentStep(advance))


def _drain(cell: Cell) -> None:
    cell.attempt("on_drain", cell.actor.on_drain)
    announce(cell.enliven(), Ending.DRAIN)


def _drain_and_go_on(cell: Cell) -> None:
    life = cell.enliven()
    if life.stage == RUNNING and not life.drained:
        life.drained = True
        _drain(cell)


def _drain_if_running(cell: Cell) -> None:
    if cell.enliven().stage == RUNNING:
        _drain(cell)


def _drain_for_stop(cell: Cell) -> None:
    life = cell.enliven()
    if life.stage == RUNNING:
        life.stage = DRAINING
        life.awaited = sum(handle.kind >= ASK for handle in life.handles)
        _drain(cell)
        if not life.finishing:
            _finish(cell)


def _finish(cell: Cell) -> None:
    life = cell.enliven()
    life.finishing = False
    if life.stage != DRAINING or life.awaited:
        return
    lane = cell.detour()
    if cell.queue or lane.urgent or announce(life, Ending.LAST):
        progress(cell)
    else:
        life.stage = ENDING
        cell.hold(True)
        if life.children:  # They finish their asks, and this actor will handle nothing more.
            report_stash(cell, life)
            fail_descendants(cell, life)
        advance(cell)
