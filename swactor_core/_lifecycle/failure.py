"""Where every error from an actor's code meets its policy."""

from .._address import Address
from .._errors import ends_the_program
from .._events import ActorFailed
from .._policies import ByError, Delegate, Escalate, Policy, Restart, Resume, Stop
from .._services.cell import Cell
from .._stages import ENDING, IN_ON_STOP, STOPPING, Place
from .end import cut_short
from .supervision import Fate, history_of

_NOT_STARTED = (Place.FACTORY, Place.ON_START)
"""After a failure here, there is no state to resume with."""


def handler_failed(cell: Cell, error: Exception, msg: object) -> None:
    fail(cell, error, Place.HANDLE, [msg])


def fail(cell: Cell, error: Exception, place: Place, held: list[object], detail: str = "") -> None:
    """Report `error`, and end or restart the actor as its policy says.

    `held` is what the code that raised was working with: the message, or a continuation and its
    result. The asks in there fail with it. The list is emptied, so keep no other reference.
    """
    if ends_the_program(error):
        cell.hold()
        cell.system.abort(error)
        return
    policy = None if cell.stage >= IN_ON_STOP else cell.recipe.policy if cell.recipe else Stop()
    entry: type = BaseException  # Each entry of a table has its own budget.
    if isinstance(policy, ByError):
        policy = policy.entries[entry := policy.entry_for(error)]
    event = ActorFailed(Address(cell), error, held[0] if place is Place.HANDLE else None, policy)
    cell.system.reports.failure(event, cell.kind.name, place, detail, held)
    if policy is None or (isinstance(policy, Resume) and place not in _NOT_STARTED):
        return
    if cell.error is None:
        cell.error = error
    if isinstance(policy, Escalate):  # Even if it is too late to change the end.
        history_of(cell).decide(Fate.ESCALATE)
    if cell.stage < ENDING:
        restarts = cell.stage <= STOPPING and _plan_restart(cell, policy, entry, place)
        cut_short(cell)
        if not restarts:
            cell.close()


def _plan_restart(cell: Cell, policy: Policy, entry: type, place: Place) -> bool:
    if not isinstance(policy, Restart | Delegate):
        return False
    history = history_of(cell)
    delay = history.next_delay(cell, policy, entry) if isinstance(policy, Restart) else 0.0
    if delay is not None:
        history.decide(Fate.RESTART, place, delay)
    elif isinstance(policy, Restart) and isinstance(policy.give_up, Escalate):
        history.decide(Fate.ESCALATE)
    return delay is not None
