"""Ready-made actors, written on the core's public API alone."""

from ._pool import Pool
from ._supervisor import Child, Find, Supervisor

__all__ = ["Child", "Find", "Pool", "Supervisor"]
