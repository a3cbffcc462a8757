"""Runs a whole program on virtual time and an in-memory network, the same way for each seed."""

from ._kit import DurableKit
from ._network import Network, current_network
from ._report import SimulationError
from ._simulate import simulate, sweep

__all__ = ["DurableKit", "Network", "SimulationError", "current_network", "simulate", "sweep"]
