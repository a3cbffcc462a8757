"""Actors as synchronous handlers, in a core that never waits.

To run them on Trio, see `swactor_trio.open_runtime`.
"""

from ._actor import Actor
from ._address import Address, Reply
from ._config import BackoffPolicy, RuntimeConfig
from ._context import Ctx, Flow, Handle
from ._errors import (
    ActorFailedError,
    ActorLimitError,
    AskFailedError,
    CapabilityError,
    HandleCancelledError,
    NameTakenError,
    RuntimeClosedError,
)
from ._events import (
    ActorFailed,
    ActorRestarted,
    ActorStarted,
    ActorStopped,
    DeadLetter,
    DeadLetterReason,
    Event,
    Stopped,
)
from ._observe.statistics import ActorInfo, Statistics, WorkerStatistics
from ._observe.trace import Trace, TraceEntry
from ._placement import Placement, RoundRobin
from ._policies import Escalate, Policy, Restart, Resume, Stop, Supervision
from ._runtime import Runtime

__all__ = [
    "Actor",
    "ActorFailed",
    "ActorFailedError",
    "ActorInfo",
    "ActorLimitError",
    "ActorRestarted",
    "ActorStarted",
    "ActorStopped",
    "Address",
    "AskFailedError",
    "BackoffPolicy",
    "CapabilityError",
    "Ctx",
    "DeadLetter",
    "DeadLetterReason",
    "Escalate",
    "Event",
    "Flow",
    "Handle",
    "HandleCancelledError",
    "NameTakenError",
    "Placement",
    "Policy",
    "Reply",
    "Restart",
    "Resume",
    "RoundRobin",
    "Runtime",
    "RuntimeClosedError",
    "RuntimeConfig",
    "Statistics",
    "Stop",
    "Stopped",
    "Supervision",
    "Trace",
    "TraceEntry",
    "WorkerStatistics",
]
