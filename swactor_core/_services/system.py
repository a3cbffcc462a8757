"""What all the actors of one runtime share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from .._address import Address, ReplyRoute, nothing
from .._config import RuntimeConfig
from .._engine import Capability, Clock, Engine
from .._errors import CapabilityError, RuntimeClosedError
from .._policies import Stop
from .._worker.pool import AddressMap
from .._worker.worker import CoreWorker
from .reports import Reports

if TYPE_CHECKING:
    from .cell import Cell

# What an incarnation's handles are, as indexes into its worker's tally. A graceful end and
# `wait_idle` wait for the last two.
PASSIVE, TIMER, DAEMON, ASK, WORK = range(5)


@dataclass(slots=True)
class Kind:
    """An actor class that has been checked."""

    name: str
    reference: object  # A weak one to the class, which removes this from its table.
    checked_then: object = None  # The method that its last ask found to be a plain function.


def closed_error() -> RuntimeClosedError:
    """Build the error for using a runtime that has ended."""
    return RuntimeClosedError(
        "the runtime has shut down: use it inside its `async with open_runtime()` block and before "
        "shutdown(). A callback that may come late can use runtime.deliver_to(address)"
    )


class System:
    """The shared tables. Those marked * change only under `actors.lock`."""

    def __init__(self, config: RuntimeConfig, engine: Engine | None, clock: Clock | None) -> None:
        self.config = config
        # `need` guards every use of these two.
        self.engine = cast(Engine, engine)
        self.clock = cast(Clock, clock)
        self._offered = Capability(0)
        wanted = Capability(0)
        if engine is not None:
            self._offered |= engine.capabilities
            wanted |= Capability.TASKS | Capability.BLOCKING
        if clock is not None:
            self._offered |= clock.capabilities
            wanted |= clock.capabilities
        if config.requires is not None:
            wanted = config.requires
        if missing := wanted & ~self._offered:
            raise CapabilityError(
                f"the runtime requires {missing.name}, which its engine and clock do not offer: "
                "give it ones that do, or ask for less in RuntimeConfig(requires=...)"
            )
        self.granted = frozenset(str(each.name) for each in wanted)

        count = config.num_workers
        # Whether even a spawn with no options has anything to check or to choose.
        self.special_spawns = (
            count > 1 or config.max_actors is not None or type(config.supervise) is not Stop
        )
        self.workers = [CoreWorker(index, config, self.asks_pending) for index in range(count)]
        self.tallies = [[0] * (WORK + 1) for _ in range(count)]
        self.sleepers: dict[Cell, None] = {}  # Between two incarnations.
        self.reports = Reports()
        self.kinds: dict[int, Kind] = {}  # By the id of the class.
        self.on_new_class: Callable[[type], object] = nothing
        self.outside_asks: dict[ReplyRoute, None] = {}
        self.serials = itertools.count(1)
        self.actors: AddressMap[Cell] = AddressMap(count)  # *
        self.names: dict[str, Address[Any]] = {}  # *
        self.groups: dict[Hashable, dict[Cell, Address[Any]]] = {}  # *
        self.on_late_spawn: Callable[[Cell], object] | None = None  # * Set once shutdown begins.
        self.draining = False  # *
        self.closed = False  # *

    def asks_pending(self) -> bool:
        """Whether any ask is unanswered, but for actors' asks to other processes."""
        return bool(self.outside_asks) or any(tally[ASK] for tally in self.tallies)

    def now(self) -> float:
        """The time, which stands still if there is no clock."""
        return self.clock.now() if "TIME" in self.granted else 0.0

    def need(self, capability: str, use: str) -> None:
        """Raise unless actors may use the capability of this name."""
        if capability in self.granted:
            return
        if Capability[capability] in self._offered:
            fix = "add it to RuntimeConfig(requires=...)"
        elif capability.startswith("TIME"):
            fix = "use open_runtime(), or Runtime(clock=VirtualClock()) in a test"
        else:
            fix = "use open_runtime(), or Runtime(engine=StepEngine()) in a test"
        raise CapabilityError(f"{use} needs Capability.{capability}: {fix}")
