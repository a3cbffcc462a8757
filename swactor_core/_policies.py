"""What happens to an actor that fails."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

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

    More than `max_restarts` restarts in `within` seconds use up the budget, and then `give_up`
    applies. Time spent waiting to restart does not count. The wait before a restart
    begins at `delay` and doubles up to `max_delay`, with up to a quarter of jitter. It begins
    again after an incarnation that lived for `within`.
    """

    max_restarts: int | None = 3
    within: float = 5.0
    delay: float = 0.0
    max_delay: float = 30.0
    give_up: Escalate | Stop = Escalate()

    def __post_init__(self) -> None:
        for name in ("within", "delay", "max_delay"):
            check_seconds(name, getattr(self, name))
        if self.max_restarts is not None:
            check_count("max_restarts", self.max_restarts, 0)
        elif not self.delay:
            raise ValueError("max_restarts=None needs a delay, or a failing actor would spin")
        if not isinstance(self.give_up, Escalate | Stop):
            raise TypeError(f"give_up must be Escalate() or Stop(), not {self.give_up!r}")
        if not self.within:
            raise ValueError("within must be more than zero, or no restart would ever count")
        if self.delay > self.max_delay:
            raise ValueError(f"delay={self.delay} is over max_delay={self.max_delay}: raise that")


@dataclass(frozen=True, slots=True)
class Delegate(Policy):
    """What the lifecycle knows of `lowlevel.Delegate`."""

    up: Callable[[Any, Address[Any]], object]
    down: Callable[[Any, Address[Any], Exception | None], object]


class PolicyTable(Protocol):
    """A dict from exception classes to policies. `Mapping` would refuse one in a variable."""

    def items(self) -> Iterable[tuple[type[Exception], Policy]]: ...


Supervision = Policy | PolicyTable
"""What `supervise=` takes: a policy, or a dict from exception classes to policies."""


class ByError(Policy):
    """A `PolicyTable` that has been checked, with the policy for all other errors."""

    __slots__ = ("entries",)

    def __init__(self, table: PolicyTable, default: Policy) -> None:
        self.entries: dict[type, Policy] = {BaseException: default}
        for kind, policy in table.items():
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                raise TypeError(f"the keys of supervise must be Exception classes, not {kind!r}")
            check_policy(None if isinstance(policy, Delegate) else policy)
            self.entries[kind] = policy

    def entry_for(self, error: Exception) -> type:
        return next(kind for kind in type(error).__mro__ if kind in self.entries)


def check_policy(value: object) -> None:
    """Require a policy."""
    if not isinstance(value, Policy):
        raise TypeError(
            f"supervise must be Stop(), Resume(), Restart() or Escalate(), with the brackets, "
            f"not {value!r}"
        )
