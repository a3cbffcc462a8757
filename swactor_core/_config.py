"""A runtime's settings."""

from dataclasses import dataclass, field

from ._capability import Capability
from ._checks import check_count
from ._placement import Placement, RoundRobin
from ._policies import Policy, Stop, check_policy


@dataclass(frozen=True, slots=True)
class BackoffPolicy:
    """How a worker on its own thread waits: poll `spins` times, then poll `yields` times while
    giving way to other threads, then park until a message comes.

    The default spin takes a few microseconds. Longer ones pay only with cores to spare and no GIL.
    """

    spins: int = 200
    yields: int = 0

    def __post_init__(self) -> None:
        check_count("spins", self.spins, 0)
        check_count("yields", self.yields, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeConfig:
    """A runtime's settings. A bad value raises here."""

    num_workers: int = 1
    """How many workers share the actors. Whether they are threads is up to the engine."""
    max_actors: int | None = None
    """A spawn beyond this many living actors raises `ActorLimitError`."""
    actor_max_messages: int = 1024
    """The mailbox depth at which waiting senders wait. It is never a reason to drop."""
    mailbox_waterlevel: int = 32
    """The most messages that one actor takes in one turn."""
    backoff: BackoffPolicy = field(default_factory=BackoffPolicy)
    """How a worker on its own thread waits."""
    placement: Placement = field(default_factory=RoundRobin)
    """Chooses the worker for spawns that name none."""
    supervise: Policy = field(default_factory=Stop)
    """The policy for spawns that name none."""
    requires: Capability | None = None
    """What actors may use. `None`: tasks and blocking calls given an engine, and the clock."""
    seed: int | None = None
    """Seeds `ctx.random` and the jitter of restarts."""
    carry_context: bool = False
    """Whether a message is handled in a copy of its sender's context variables."""

    def __post_init__(self) -> None:
        for name in ("num_workers", "actor_max_messages", "mailbox_waterlevel"):
            check_count(name, getattr(self, name))
        if self.max_actors is not None:
            check_count("max_actors", self.max_actors)
        check_policy(self.supervise)
        for name, kind, wanted in (
            ("backoff", BackoffPolicy, "a BackoffPolicy()"),
            ("placement", Placement, "an object with place(), such as RoundRobin()"),
            ("requires", Capability | None, "Capability flags or None"),
            ("carry_context", bool, "True or False"),
            ("seed", int | None, "an int or None"),
        ):
            value = getattr(self, name)
            if isinstance(value, type) or not isinstance(value, kind):
                raise TypeError(f"{name} must be {wanted}, not {value!r}")
