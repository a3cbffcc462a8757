"""Whether and when to restart: a pure decision."""

from collections import deque
from collections.abc import Callable

from .._policies import Restart

_JITTER = 1.25


class RestartBudget:
    """The history of one actor's restarts under a `Restart` policy."""

    __slots__ = ("_born", "_delay", "_policy", "_times")

    def __init__(self, policy: Restart) -> None:
        self._policy = policy
        self._times: deque[float] = deque()
        self._delay = policy.delay
        self._born = 0.0

    def next_delay(self, now: float, uniform: Callable[[float, float], float]) -> float | None:
        """Count a failure. Return how long to wait before restarting, or `None` to give up."""
        policy, times = self._policy, self._times
        if policy.max_restarts is not None:
            while times and now - times[0] > policy.within:
                times.popleft()
            if len(times) >= policy.max_restarts:
                return None
            times.append(now)
        if not policy.delay:
            return 0.0
        if now - self._born >= policy.within:
            self._delay = policy.delay
        longest = min(self._delay * _JITTER, policy.max_delay)
        wait = uniform(max(policy.delay, longest / _JITTER), longest)
        self._delay = min(self._delay * 2, policy.max_delay)
        self._born = now + wait
        return wait
