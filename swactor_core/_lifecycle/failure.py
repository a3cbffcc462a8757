"""Where every error from an actor's code meets its policy."""

from typing import Any

from .._events import ActorFailed
from .._policies import Delegate, Escalate, Restart, Resume, Stop
from .._services.cell import ENDING, ESCALATE, RESTART, RUNNING, STOP, Cell, Life
from .._services.supervision import RestartBudget
from .end import cut_short


def fail(cell: Cell, error: Exception, where: str, msg: Any = None) -> None:
    """Report `error`, and end or restart the actor as its policy says."""
    life = cell.enliven()
    policy = None if life.stage > ENDING else life.policy or Stop()
    cell.system.reports.failure(ActorFailed(cell.address(), error, msg, policy), where)
    if policy is None:
        return
    if isinstance(life.policy, Resume) and where != "on_start":
        return
    if life.error is None:
        life.error = error
    if life.stage == ENDING:  # Too late to change the end, but not to pass the failure up.
        if isinstance(life.policy, Escalate):
            life.fate = ESCALATE
        return
    if where != "on_drain":  # Or a failing on_drain would use up the restarts at shutdown.
        life.drained = False
    cut_short(cell, _fate(cell, life))


def _fate(cell: Cell, life: Life) -> int:
    policy = life.policy
    if isinstance(policy, Escalate):
        return ESCALATE
    if life.stage != RUNNING:  # It has drained, so a new incarnation would have nothing to do.
        return STOP
    if isinstance(policy, Restart):
        life.budget = life.budget or RestartBudget(policy)
        now = cell.system.now()
        delay = life.budget.next_delay(now, lambda low, high: cell.random().uniform(low, high))
        if delay is None:
            return ESCALATE
        life.delay = delay
        return RESTART
    return RESTART if isinstance(policy, Delegate) else STOP
