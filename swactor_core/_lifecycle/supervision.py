"""What an actor's policy has decided, and whether and when it may restart."""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from random import Random

from .._address import Cancel, nothing
from .._policies import Restart
from .._services.cell import Cell, Record
from .._stages import Place

_JITTER = 1.25


class Fate(Enum):
    """What follows the end of an incarnation."""

    STOP = auto()
    RESTART = auto()
    ESCALATE = auto()


class RestartBudget:
    """The history of one actor's restarts under a `Restart` policy.

    Time spent waiting to restart does not count, or a long delay would push every failure out of
    `within`, and the budget would never be used up.
    """

    __slots__ = ("_delay", "_failed_at", "_policy", "_times", "_waited")

    def __init__(self, policy: Restart) -> None:
        self._policy = policy
        self._times: deque[float] = deque()
        self._delay = policy.delay
        self._failed_at = self._waited = 0.0

    def next_delay(self, now: float, uniform: Callable[[float, float], float]) -> float | None:
        """Count a failure. Return how long to wait before restarting, or `None` to give up."""
        policy, times = self._policy, self._times
        now -= self._waited
        lived, self._failed_at = now - self._failed_at, now
        if policy.max_restarts is not None:
            while times and now - times[0] > policy.within:
                times.popleft()
            if len(times) >= policy.max_restarts:
                return None
            times.append(now)
        if not policy.delay:
            return 0.0
        if lived >= policy.within:
            self._delay = policy.delay
        longest = min(self._delay * _JITTER, policy.max_delay)
        wait = uniform(max(policy.delay, longest / _JITTER), longest)
        self._delay = min(self._delay * 2, policy.max_delay)
        return wait

    def waited(self, seconds: float) -> None:
        """Take note of how long the wait for a restart really took."""
        self._waited += seconds


class History(Record):
    """What has gone wrong with an actor, and what is to follow. Most never need one."""

    __slots__ = ("_budgets", "_cancel_sleep", "_failed_at", "delay", "fate", "place", "restarts")

    def __init__(self) -> None:
        self.fate = Fate.STOP
        self.place: Place | None = None  # Of the failure that ended the last incarnation.
        self.delay = 0.0
        self.restarts = 0
        self._budgets: dict[type, RestartBudget] = {}
        self._failed_at = 0.0
        self._cancel_sleep: Cancel = nothing

    def decide(self, fate: Fate, place: Place | None = None, delay: float = 0.0) -> None:
        """Say what follows this incarnation. Nothing takes an escalation back."""
        if self.fate is not Fate.ESCALATE:
            self.fate, self.place, self.delay = fate, place, delay

    def next_delay(self, cell: Cell, policy: Restart, entry: type) -> float | None:
        if entry not in self._budgets:
            self._budgets[entry] = RestartBudget(policy)
        self._failed_at = now = cell.system.now()
        return self._budgets[entry].next_delay(now, lambda *span: random_of(cell).uniform(*span))

    def sleep(self, cell: Cell, wake: Callable[[], object] | None) -> None:
        """Wait between two incarnations, and call `wake` after the delay if there is one."""
        cell.system.sleepers[cell] = None
        if wake is not None:
            self._cancel_sleep = cell.system.clock.timer(self.delay, wake)

    def wake(self, cell: Cell, restarted: bool) -> None:
        self._cancel_sleep()
        self._cancel_sleep = nothing
        cell.system.sleepers.pop(cell, None)
        self.fate, self.delay = Fate.STOP, 0.0
        self.restarts += restarted
        for budget in self._budgets.values():
            budget.waited(cell.system.now() - self._failed_at)


class _Generator(Record):
    __slots__ = ("random",)

    def __init__(self, cell: Cell) -> None:
        seed = cell.system.config.seed
        self.random = Random(None if seed is None else f"{seed}/{cell.serial}")


def history_of(cell: Cell) -> History:
    return cell.find(History) or cell.keep(History())


def random_of(cell: Cell) -> Random:
    """An actor's own generator, which lasts across restarts."""
    return (cell.find(_Generator) or cell.keep(_Generator(cell))).random
