"""`Runtime`: what code outside actors uses."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar, TypeVarTuple

from . import _wiring
from ._actor import Actor
from ._address import Address, Cancel, Reply, not_an_address, route_of
from ._checks import check_count, check_plain
from ._config import RuntimeConfig
from ._engine import Clock, Engine
from ._events import Event
from ._futures import AskFuture
from ._lifecycle.idle import Idleness
from ._lifecycle.shutdown import Shutdown
from ._lifecycle.start import spawn
from ._observe import statistics
from ._observe.recorder import Recorder
from ._observe.reports import Reports
from ._observe.statistics import ActorInfo, Statistics
from ._observe.trace import Trace
from ._policies import Supervision
from ._services import names
from ._services.asks import fail_reply
from ._services.carrying import wrap
from ._services.cell import Cell
from ._services.deliver import deliverer
from ._system import Instrument, System, closed_error

M = TypeVar("M")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Runtime:
    """A set of actors and the workers that run them. Every method is safe from any thread.

    With an engine, call `run()` once. With none, call `tick()` whenever actors should run.
    Raises `CapabilityError` if the engine and clock do not offer what `config.requires`.
    """

    def __init__(
        self,
        config: RuntimeConfig | None = None,
        engine: Engine | None = None,
        clock: Clock | None = None,
    ) -> None:
        for name, value, kind in (
            ("config", config, RuntimeConfig),
            ("engine", engine, Engine),
            ("clock", clock, Clock),
        ):
            if value is not None and (isinstance(value, type) or not isinstance(value, kind)):
                raise TypeError(f"{name} must be an instance of {kind.__name__}, not {value!r}")
        self._reports = reports = Reports(self._abort)
        system: System[Cell] = System(
            config or RuntimeConfig(), engine, clock, _wiring, reports, self._abort, self._adopt
        )
        self._system = system
        self._engine = engine
        self._idleness = Idleness(system)
        self._shutdown = Shutdown(system, self._idleness)
        self._recorder = Recorder(system)
        self._context = system.context.copy()
        self._tick_lock = threading.RLock()
        self._driven = self._raised = False
        self._shutdown.milestones["closed"].add(self._reports.log_dropped_timers)
        self._intercept()

    @property
    def config(self) -> RuntimeConfig:
        """Its settings."""
        return self._system.config

    def spawn(
        self,
        factory: Callable[[*Ts], Actor[M]],
        *args: *Ts,
        name: str | None = None,
        supervise: Supervision | None = None,
        worker: int | None = None,
    ) -> Address[M]:
        """Start a top-level actor from `factory(*args)`, which is called here and at each restart.

        `name` is for `lookup`, and raises `NameTakenError` if it is in use. `supervise` and
        `worker` override the config's policy and placement. `supervise` may also map exception
        classes to policies: the nearest class decides, and any other error meets the config's.
        """
        return spawn(None, factory, args, name, supervise, worker, self._system)

    def send_to(self, to: Address[M], msg: M) -> None:
        """Send a message. It never blocks; what cannot be handled becomes a `DeadLetter`."""
        if self._system.closed:
            raise closed_error()
        try:
            route = to._route
        except AttributeError:
            raise not_an_address(to) from None
        route.deliver(msg)

    def ask_future(
        self, to: Address[M], make: Callable[[*Ts, Reply[T]], M], *args: *Ts
    ) -> Future[T]:
        """Send `make(*args, reply)`, and return a future for the answer or the error.

        A thread waits with `result()`, and asyncio with `asyncio.wrap_future`. Cancelling the
        future does not take the message back, but makes its reply `abandoned`.
        """
        future: AskFuture[T] = AskFuture(self._system, self._runs_actors_here)
        future.ask.send(to, future.ask.prepare(make, args))
        return future

    def fail(self, reply: Reply[Any], error: Exception) -> None:
        """Make the ask behind `reply` raise `error`."""
        fail_reply(self._system, reply, error)

    def deliver_to(self, addr: Address[M]) -> Callable[[M], None]:
        """Return a function that sends to `addr` and never raises, even after the runtime's end."""
        return deliverer(self._system, addr, [None])

    def stop(self, addr: Address[Any]) -> None:
        """End an actor gracefully: it handles what is queued, drains, and finishes its work."""
        route_of(addr).stop()

    def kill(self, addr: Address[Any]) -> None:
        """End an actor now: its mail becomes dead letters and its work is cancelled."""
        route_of(addr).kill()

    def lookup(self, name: str) -> Address[Any] | None:
        """The actor that has this name, or `None`."""
        return self._system.names.get(name)

    def publish(self, group: Hashable, msg: object) -> None:
        """Send `msg` to every member of `group`, in the order in which they joined."""
        if self._system.closed:
            raise closed_error()
        for member in names.members(self._system, group):
            member._route.deliver(msg)

    def subscribe(self, observer: Callable[[Event], object]) -> Cancel:
        """Call `observer` with each event, until the returned function is called.

        It runs on the thread that caused the event and must not wait. Its errors are logged.
        """
        check_plain("an observer", observer)
        return self._reports.subscribe(observer)

    def statistics(self) -> Statistics:
        """Counts for the runtime and each worker. It takes time in proportion to the actors."""
        return statistics.statistics(self._system, self._reports)

    def actors(self) -> list[ActorInfo]:
        """What each living actor is doing, oldest first."""
        return statistics.actors(self._system)

    def dump(self) -> str:
        """The tree of actors as text, with what each has queued and is waiting for."""
        return statistics.dump(self._system)

    @contextmanager
    def trace(self, limit: int = 100_000) -> Iterator[Trace]:
        """Record the last `limit` messages that are handled during the `with` block."""
        check_count("limit", limit)
        trace = Trace(limit=limit)
        self._set_traces(lambda traces: [*traces, trace])
        try:
            yield trace
        finally:
            self._set_traces(lambda traces: [each for each in traces if each is not trace])

    def shutdown(self) -> None:
        """Begin the graceful end, and return.

        Once the last actor has ended, `spawn`, `send_to` and `ask` raise `RuntimeClosedError`.
        """
        self._shutdown.begin()

    def run(self) -> None:
        """Hand the workers to the engine. Whatever was sent before is kept."""
        if self._engine is None:
            raise RuntimeError("run() needs an engine: without one, call tick()")
        with self._tick_lock:
            if self._driven:
                raise RuntimeError("this runtime is already running")
            self._driven = True
        for worker in self._system.workers:
            worker.attach(self._engine.host_worker(worker))

    def tick(self) -> bool:
        """Give each ready actor one turn. Return whether there was anything to do.

        A failure that escalates to the top, or a `BaseException`, kills all actors and is
        raised from here.
        """
        if self._engine is not None:
            raise RuntimeError("this runtime's engine does the ticking: call run() once instead")
        with self._tick_lock:
            if self._driven:
                raise RuntimeError("tick() cannot be called from a handler")
            self._driven = True
            try:
                worked = self._context.run(self._round)
                if self._shutdown.error is not None and not self._raised:
                    self._raised = True
                    while self._context.run(self._round):
                        pass
                    raise self._shutdown.error
            finally:
                self._driven = False
        return worked

    def _abort(self, error: BaseException) -> None:
        self._shutdown.abort(error)

    def _adopt(self, cell: Cell) -> None:
        self._shutdown.late_spawn(cell)

    def _round(self) -> bool:
        worked = False
        for worker in self._system.workers:
            if worker.finished or worker.quiet():
                continue
            worked = True
            worker.receive(worker.envelope)
            worker.receive(worker.deferred)
            worker.round()
        return worked

    def _set_traces(self, change: Callable[[list[Trace]], list[Trace]]) -> None:
        recorder = self._recorder
        with self._system.actors.lock:
            recorder.traces = change(recorder.traces)
            self._intercept()

    def _set_instrument(self, instrument: Instrument) -> None:
        with self._system.actors.lock:
            if self._system.instrument is not None:
                raise RuntimeError("this runtime is instrumented already")
            self._system.instrument = instrument
            self._intercept()
        for callback in self._system.on_instrument:
            callback(instrument)

    def _when_instrumented(self, callback: Callable[[Instrument], object]) -> None:
        with self._system.actors.lock:
            if (instrument := self._system.instrument) is None:
                self._system.on_instrument.append(callback)
                return
        callback(instrument)

    def _intercept(self) -> None:
        system = self._system
        carries = system.config.carry_context or system.instrument is not None
        for worker in system.workers:
            worker.intercept(
                self._recorder if self._recorder.traces else None, wrap if carries else None
            )

    def _runs_actors_here(self) -> bool:
        return any(worker.thread == threading.get_ident() for worker in self._system.workers)
