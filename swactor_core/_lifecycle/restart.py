"""From one incarnation to the next."""

from functools import partial

from .._address import Address
from .._events import ActorRestarted
from .._policies import Delegate
from .._services.cell import Cell
from .._stages import DOWN, RESTART, RUNNING, Place
from .._worker.worker import invoke
from .drain import drain_for_shutdown
from .end import cut_short, kill
from .start import begin, kind_of, tell_parent
from .state import RESTARTED, TO_RESTART, TOLD_TO_STOP, Step, move
from .supervision import Fate, History, history_of


def restart(cell: Cell) -> bool:
    """Arrange the next incarnation of an actor whose last has just ended, if it is to have one."""
    history = cell.find(History)
    if history is None or history.fate is not Fate.RESTART:
        return False
    policy = cell.recipe and cell.recipe.policy
    if history.delay and (cell.closed or cell.system.draining):
        return False
    if cell.closed and isinstance(policy, Delegate):
        return False
    cell.announce(RESTART)
    if cell.closed and not cell.has_messages():  # It restarts only to handle what it had accepted.
        return False
    move(cell, TO_RESTART)
    if isinstance(policy, Delegate):
        history.sleep(cell, None)
        tell_parent(cell, policy.down, cell.error)
    elif history.delay:
        history.sleep(cell, partial(revive_soon, cell))
    else:
        _revive(cell)
    return True


def revive_soon(cell: Cell) -> None:
    """Start the next incarnation of an actor that is down. Safe from any thread."""
    cell.worker.call(cell.worker.schedule, Step(cell, _revive))


def suspend(cell: Cell) -> None:
    """End a delegated actor's incarnation, if it is running."""
    if cell.stage is RUNNING:
        history_of(cell).decide(Fate.RESTART)
        cut_short(cell)


def _revive(cell: Cell) -> None:
    system, recipe = cell.system, cell.recipe
    if cell.stage is not DOWN or recipe is None:
        return
    error, cell.error = cell.error, None
    history_of(cell).wake(cell, restarted=True)
    move(cell, RESTARTED)
    if cell.closed:
        move(cell, TOLD_TO_STOP)
    system.reports.restarted()
    cell.release()
    try:
        actor = invoke(recipe.factory, recipe.args)
        cell.kind = kind_of(system, actor)
    except Exception as failure:
        system.lifecycle.fail(cell, failure, Place.FACTORY, [])
        return
    except BaseException:
        kill(cell)
        raise
    cell.actor = actor
    if system.reports.observers:
        system.reports.emit(ActorRestarted(Address(cell), error))
    begin(cell)
    if system.draining:
        drain_for_shutdown(cell)
