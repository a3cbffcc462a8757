"""What a runtime tells its observers and watchers."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ._address import Address
from ._policies import Policy


class DeadLetterReason(Enum):
    """Why a message will never be handled."""

    STOPPED = "the target has stopped, or takes no new messages"
    STASHED = "it was still in the stash when the actor ended"
    SENDER_ENDED = "the incarnation that made the deliver handle has ended"
    UNSENT = "it was still in that actor's outbox when the outbox closed"
    TIMER_DROPPED = "its timer had not fired when the actor or the runtime ended"
    LATE_REPLY = "the ask had already ended"
    UNREACHABLE = "the link to the target is lost"
    REFUSED = "the transport or the receiving side refused it"


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that will never be handled."""

    to: Address[Any]
    message: Any
    reason: DeadLetterReason


@dataclass(frozen=True, slots=True)
class ActorStarted:
    """A spawned actor is about to run `on_start`."""

    address: Address[Any]


@dataclass(frozen=True, slots=True)
class ActorFailed:
    """An actor's code raised. `message` is what it was handling, if anything.

    `policy` is the one that the failure meets, or `None` for a failure in `on_stop`.
    """

    address: Address[Any]
    error: Exception
    message: Any = None
    policy: Policy | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class ActorRestarted:
    """A new incarnation is about to run `on_start`. `error` ended the one before."""

    address: Address[Any]
    error: Exception | None


@dataclass(frozen=True, slots=True)
class ActorStopped:
    """An actor has ended for good. `error` is `None` after a stop or a kill."""

    address: Address[Any]
    error: Exception | None


@dataclass(frozen=True, slots=True)
class Stopped:
    """What a watcher is told. `error` is `None` after a stop or a kill."""

    address: Address[Any]
    error: Exception | None


Event = DeadLetter | ActorStarted | ActorFailed | ActorRestarted | ActorStopped
