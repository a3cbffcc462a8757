"""Runs `swactor_core` actors on Trio."""

from ._channel import Receiver
from ._clock import TrioClock
from ._engine import TrioEngine
from ._hosting import host_runtime, open_runtime
from ._outbox import Outbox
from ._pump import pump
from ._runtime import TrioRuntime, current_runtime

__all__ = [
    "Outbox",
    "Receiver",
    "TrioClock",
    "TrioEngine",
    "TrioRuntime",
    "current_runtime",
    "host_runtime",
    "open_runtime",
    "pump",
]
