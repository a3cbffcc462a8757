"""Tools for testing actors with no event loop, threads or real time, and for testing engines."""

from ._clock import VirtualClock
from ._conformance import ENGINE_CHECKS, Check, Harness
from ._probe import Probe
from ._step_engine import PendingJob, StepEngine

__all__ = ["ENGINE_CHECKS", "Check", "Harness", "PendingJob", "Probe", "StepEngine", "VirtualClock"]
