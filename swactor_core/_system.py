"""What all the actors of one runtime share."""

import itertools
from collections import deque
from collections.abc import Callable, Hashable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar, cast

from ._address import Address, Cancel, ReplyRoute, Route
from ._address_map import AddressMap
from ._capability import Capability
from ._checks import check_seconds
from ._config import RuntimeConfig
from ._context import ContextInner
from ._engine import Clock, Engine
from ._errors import CapabilityError, RuntimeClosedError
from ._events import ActorFailed, DeadLetterReason, Event
from ._policies import Stop
from ._stages import Place
from ._worker.inbox import Errand, Owner
from ._worker.worker import CoreWorker

C = TypeVar("C")
C_contra = TypeVar("C_contra", contravariant=True)


# What waits for a piece of an actor's work is its *weight*. Nothing waits for one that is FREE, as
# a watch or a daemon is. The actor's graceful end waits for one whose continuation is DUE.
# `wait_idle` also waits for an ASK, which only another actor can end. Shutdown also waits for WORK,
# which goes on outside the runtime. They are plain numbers, which index a list twice as fast.
FREE, DUE, ASK, WORK = range(4)
_ASKS = itemgetter(ASK)


class Lifecycle(Owner, ContextInner, Protocol[C_contra]):
    """What the services need from the layers above them. `_wiring.py` supplies it."""

    def fail(
        self, cell: C_contra, error: Exception, place: Place, held: list[object], detail: str = ""
    ) -> None: ...
    def progress(self, cell: C_contra, /) -> None: ...
    def stop(self, cell: C_contra, /) -> None: ...
    def kill(self, cell: C_contra, /) -> None: ...
    def restart(self, cell: C_contra, /) -> bool: ...
    def when_stopped(
        self, cell: C_contra, callback: Callable[[Exception | None], object], /
    ) -> Cancel: ...


class Reporter(Protocol):
    """How the services make things known. `_observe/reports.py` documents each method."""

    observers: dict[object, Callable[[Event], object]]
    after_tick: deque[Errand]

    def emit(self, event: Event) -> None: ...
    def dead_letter(
        self, to: Address[Any], msg: Any, reason: DeadLetterReason, cause: Exception | None = None
    ) -> None: ...
    def failure(
        self, event: ActorFailed, kind: str, place: Place, detail: str, held: list[object]
    ) -> None: ...
    def restarted(self) -> None: ...
    def refusal(self, to: Address[Any], msg: Any, error: Exception) -> None: ...
    def unheard(self, who: Route, what: str, error: Exception) -> None: ...
    def dropped_timer(self, to: Route, msg: Any, by_shutdown: bool) -> None: ...
    def current_failure(self) -> tuple[str, Exception] | None: ...


class Instrument(Protocol):
    """Watches messages and flows, as a tracing library does. Its methods must not raise."""

    def capture(self) -> Callable[[], object]:
        """In a sender's context: return a function that sets, in the handler's, what must follow.

        It is not needed, and not called, where all of the sender's variables follow.
        """

    def to_text(self) -> str:
        """In a sender's context: return what must follow to another process, or `""`."""

    def from_text(self, text: str) -> None:
        """Set what `to_text` returned there, in place of what is set here. It may be any text."""

    def handling(
        self, to: Address[Any], kind: str, msg: object, handle: Callable[[], None]
    ) -> None:
        """Call `handle()`, which has an actor of the class `kind` handle `msg`.

        A failure does not come out of it, but reaches observers during it.
        """

    def flow_started(self, actor: Address[Any], name: str) -> Callable[[Exception | None], object]:
        """In a new flow's own context: return what is to be called there when it has ended.

        That takes its error, if any. A cancelled flow's is a `HandleCancelledError` never raised.
        """


@dataclass(slots=True)
class Kind:
    """An actor class that has been checked."""

    name: str
    reference: object  # A weak one to the class, which removes this from its table.
    checked_then: object = None  # The method that was last found to be a plain function.


class System(Generic[C]):
    """The shared tables, each with the one module that changes it. `C` is the type of an actor."""

    def __init__(
        self,
        config: RuntimeConfig,
        engine: Engine | None,
        clock: Clock | None,
        lifecycle: Lifecycle[C],
        reports: Reporter,
        abort: Callable[[BaseException], object],
        on_late_spawn: Callable[[C], object],
    ) -> None:
        self.config = config
        # `need` guards every use of these two.
        self.engine = cast(Engine, engine)
        self.clock = cast(Clock, clock)
        self.lifecycle = lifecycle
        self.reports = reports
        self.abort = abort
        self.on_late_spawn = on_late_spawn
        self._offered = wanted = clock.capabilities if clock else Capability(0)
        if engine is not None:
            self._offered |= engine.capabilities
            wanted |= Capability.TASKS | Capability.BLOCKING
        if config.requires is not None:
            wanted = config.requires
        if missing := wanted & ~self._offered:
            raise CapabilityError(
                f"the runtime requires {missing.name}, which its engine and clock do not offer: "
                "give it ones that do, or ask for less in RuntimeConfig(requires=...)"
            )
        self.granted = frozenset(str(each.name) for each in wanted)

        count = config.num_workers
        self.plain = count == 1 and config.max_actors is None and type(config.supervise) is Stop
        """Whether a spawn with no options has nothing to check or to choose."""
        self.after_tick = reports.after_tick
        self.workers = [
            CoreWorker(index, config, lifecycle, abort, self.after_tick, self.asks_pending)
            for index in range(count)
        ]
        self.actors: AddressMap[C] = AddressMap(count)
        self.serials = itertools.count(1)

        # _runtime.py: what context variables handlers see, and who watches them.
        self.context = copy_context()
        self.own_variables: dict[ContextVar[Any], object] = {}
        self.instrument: Instrument | None = None
        self.on_instrument: list[Callable[[Instrument], object]] = []
        # _services/work.py: how much work of each weight each worker's actors have.
        self.tallies = [[0] * (WORK + 1) for _ in range(count)]
        # _services/asks.py: the asks that no actor owns.
        self.outside_asks: dict[ReplyRoute, None] = {}
        # _services/names.py, under `actors.lock`.
        self.names: dict[str, Address[Any]] = {}
        self.groups: dict[Hashable, dict[Address[Any], None]] = {}
        # _lifecycle/start.py: by the id of the class.
        self.kinds: dict[int, Kind] = {}
        # _lifecycle/supervision.py: the actors that are between two incarnations.
        self.sleepers: dict[C, None] = {}
        # _lifecycle/drain.py: which incarnation of an actor has drained for the shutdown.
        self.drained: dict[C, int] = {}
        # _lifecycle/shutdown.py, under `actors.lock`. An end that began with kills is not graceful.
        self.draining = self.graceful = self.closed = False

    def asks_pending(self) -> bool:
        """Whether any ask is unanswered, but for actors' asks that count as work."""
        return bool(self.outside_asks) or any(map(_ASKS, self.tallies))

    def now(self) -> float:
        """The time, which stands still if there is no clock."""
        return self.clock.now() if "TIME" in self.granted else 0.0

    def check_delay(self, name: str, seconds: float, use: str) -> None:
        """Raise unless a timer can be set for so many seconds."""
        if not (type(seconds) in (float, int) and seconds >= 0 and "TIMERS" in self.granted):
            self.need("TIMERS", use)
            check_seconds(name, seconds)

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


def closed_error() -> RuntimeClosedError:
    """Build the error for using a runtime that has ended."""
    return RuntimeClosedError(
        "the runtime has shut down: use it inside its `async with open_runtime()` block and before "
        "shutdown(). A callback that may come late can use runtime.deliver_to(address)"
    )
