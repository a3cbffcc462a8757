"""Checks that an engine and its clock keep the contract."""

from . import clocks, jobs, runtimes, workers
from .trial import Check, Harness

__all__ = ["ENGINE_CHECKS", "Check", "Harness"]

ENGINE_CHECKS: tuple[Check, ...] = tuple(
    value
    for module in (workers, jobs, clocks, runtimes)
    for value in vars(module).values()
    if isinstance(value, Check)
)
"""Run each on a fresh engine: `await check.run(harness)`."""
