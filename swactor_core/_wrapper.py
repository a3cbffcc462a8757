"""The seam by which an actor's turns can be made into transactions."""

from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


class TurnWrapper(Protocol):
    """Stands around an actor's turns, and decides when what they start may happen."""

    def turn(self, step: Callable[[], T], /) -> T:
        """Return `step()`, which is a continuation or a step of a flow, or raise.

        A flow's first step, and the `finally` of one that is cancelled, may run inside a turn.
        """

    def hold(self, effect: Callable[[], None], /) -> None:
        """Call `effect` later, on the actor's worker, or never if its work has been cancelled.

        It sends an ask, starts a task or blocking call, or answers a `then=reply`. That last is
        held just after the turn that made the answer.
        """
