"""What happens to an actor that fails."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._address import Address
from ._checks import check_count, check_seconds


class Policy:
    """The base of the values that `supervise=` takes."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Stop(Policy):
    """End this actor and its children. All others go on."""


@dataclass(frozen=True, slots=True)
class Resume(Policy):
    """Keep the state and take the next message. A failed `on_start` stops the actor."""


@dataclass(frozen=True, slots=True)
class Escalate(Policy):
    """End this actor and fail its parent. At the top, end the runtime with `ActorFailedError`."""


@dataclass(frozen=True, slots=True)
class Restart(Policy):
    """Call the factory again, keeping the address, name, groups, mailbox and stash.

    More than `max_restarts` restarts in `within` seconds escalate. The wait before a restart
    begins at `delay` and doubles up to `max_delay`, with up to a quarter of jitter. It begins
    again after an incarnation that lived for `within`.
    """

    max_restarts: int | None = 3
    within: float = 5.0
    delay: float = 0.0
    max_delay: float = 30.0

    def __post_init__(self) -> None:
        for name in ("within", "delay", "max_delay"):
            check_seconds(name, getattr(self, name))
        if self.max_restarts is not None:
            check_count("max_restarts", self.max_restarts, 0)
        elif not self.delay:
            raise ValueError("max_restarts=None needs a delay, or a failing actor would spin")
        if not self.within:
            raise ValueError("within must be more than zero, or no restart would ever count")
        if self.delay > self.max_delay:
            raise ValueError(f"delay={self.delay} is over max_delay={self.max_delay}: raise that")


@dataclass(frozen=True, slots=True)
class Delegate(Policy):
    """What the lifecycle knows of `lowlevel.Delegate`."""

    up: Callable[[Any, Address[Any]], object]
    down: Callable[[Any, Address[Any], Exception | None], object]


def check_policy(value: object) -> None:
    """Require a policy."""
    if not isinstance(value, Policy):
        raise TypeError(
            f"supervise must be Stop(), Resume(), Restart() or Escalate(), with the brackets, "
            f"not {value!r}"
        )
