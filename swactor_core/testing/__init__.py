"""Tools for testing actors with no event loop, no threads and no real time."""

from ._clock import VirtualClock
from ._probe import Probe
from ._step_engine import PendingJob, StepEngine

__all__ = ["PendingJob", "Probe", "StepEngine", "VirtualClock"]
