"""One simulated run: its parts put together, and the first thing that went wrong in it."""

import dataclasses
import inspect
import reprlib
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import Any, NoReturn

import trio

from swactor_core import ActorFailed, Event, RuntimeConfig, Stop, Trace, lowlevel

from .._clock import TrioClock
from .._hosting import builder
from .._runtime import TrioRuntime
from ..cluster._store.local import DISK
from ..cluster._store.shared import SIMULATED
from ._database import SimulatedDatabase
from ._disk import SimulatedDisk
from ._engine import SimulatedEngine
from ._network import Network, network
from ._outside import shut_out_the_machine
from ._report import SimulationError, section, waiting_tasks
from ._sockets import Machine
from ._timeline import Timeline
from ._trio_internals import scopes_of, seeded_scheduler
from ._watchdog import Watchdog, all_tasks
from ._wires import Wires, here

Expected = type[Exception] | tuple[type[Exception], ...]

_MOST_FAULTS = 20
_MOST_RUNTIMES = 8
_MOST_ATTEMPTS = 100


@dataclasses.dataclass(frozen=True)
class Options:
    """What `simulate` and `sweep` both take. A bad value raises here."""

    expect: Expected = ()
    time_limit: float = 2 * 86_400.0
    last_messages: int = 20

    def __post_init__(self) -> None:
        for kind in self.expect if isinstance(self.expect, tuple) else (self.expect,):
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                raise TypeError(f"expect takes an exception class or a tuple of them, not {kind!r}")
        lowlevel.check_seconds("time_limit", self.time_limit)
        lowlevel.check_count("last_messages", self.last_messages, 0)


class _Unasked(Stop):
    """The default policy, told apart from a `Stop()` that a spawn asked for."""


class Run:
    """Use it once, with the garbage collector under control."""

    def __init__(self, main: Callable[[], Awaitable[object]], seed: int, options: Options) -> None:
        self.failure: SimulationError | None = None
        self._main, self._seed, self._options = main, seed, options
        self._seeds = Random(f"swactor/{seed}")  # Random(-1) would be Random(1).
        self._timeline = Timeline()
        self._watchdog = Watchdog(self._timeline, options.time_limit, self._stuck)
        self._wires = Wires(self._timeline, self._random(), self._refuse, self._watchdog.progress)
        self._watchdog.longest_delay = lambda: self._wires.longest_delay
        self._disk = SimulatedDisk(self._timeline)
        self._scope = trio.CancelScope()
        self._faults: deque[str] = deque(maxlen=_MOST_FAULTS)
        self._opened = 0
        self._open: dict[TrioRuntime, tuple[str, Trace]] = {}
        self._closed: deque[tuple[str, Trace]] = deque(maxlen=_MOST_RUNTIMES)
        self._attempts = 0

    def run(self) -> Any:
        """Return or raise what `main` does. Once there is a `failure`, that means nothing."""
        timeline = self._timeline
        token = here.set(self._wires.machines["main"])
        try:
            with (
                seeded_scheduler(self._random()),
                shut_out_the_machine(timeline, self._random(), self._refuse),
            ):
                return trio.run(self._host, clock=timeline, instruments=[timeline, self._watchdog])
        finally:
            here.reset(token)
            self._disk.close()

    def report(self) -> str:
        """Say how to replay the run, and what happened last."""
        name, seed = getattr(self._main, "__name__", ""), self._seed
        if not name.isidentifier():  # A partial or a lambda.
            name = "<the same function>"
        rest = "" if self._options == Options() else ", ..."
        lines = [
            f"Seed {seed} failed after {self._timeline.now:g} simulated seconds. "
            f"Replay it with simulate({name}, seed={seed}{rest})."
        ]
        lines += section("Last faults", self._faults)
        for label, trace in [*self._closed, *self._open.values()][-_MOST_RUNTIMES:]:
            entries = trace.entries
            lines += section(f"Last messages of {label}", map(str, entries), len(entries))
        return "\n".join(lines)

    async def _host(self) -> object:
        builder.set(self._build)
        self._wires.install()
        DISK.set(self._disk)
        SIMULATED.set(SimulatedDatabase(self._wires).open)
        result = None
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    network.set(Network(self._wires, nursery, self._faults))
                    if not inspect.isawaitable(running := self._main()):
                        raise TypeError(f"main must be an async function, not {self._main!r}")
                    result = await running
                    for machine in self._wires.machines.values():
                        machine.crashed = True
                    nursery.cancel_scope.cancel()
            return result
        except BaseExceptionGroup as group:
            error = group.exceptions[0] if len(group.exceptions) == 1 else group
        raise error

    def _random(self) -> Random:
        return Random(self._seeds.random())

    def _build(self, nursery: trio.Nursery, config: RuntimeConfig | None, _: bool) -> TrioRuntime:
        random, machine = self._random(), here.get()
        config = RuntimeConfig() if config is None else config
        if isinstance(config, RuntimeConfig):  # Anything else is the runtime's to refuse.
            config = dataclasses.replace(
                config,
                seed=random.getrandbits(64) if config.seed is None else config.seed,
                supervise=_Unasked() if type(config.supervise) is Stop else config.supervise,
            )
        runtime = TrioRuntime(config, SimulatedEngine(nursery, random), TrioClock(nursery))
        self._opened += 1
        name, tracing = f"runtime {self._opened} on {machine.name}", ExitStack()
        last = self._options.last_messages
        trace = tracing.enter_context(runtime.trace(last)) if last else Trace()
        self._open[runtime] = name, trace
        machine.on_crash[runtime] = partial(lowlevel.abort, runtime)
        runtime.subscribe(partial(self._observe, machine))

        def closed() -> None:
            tracing.close()
            machine.on_crash.pop(runtime, None)
            self._closed.append(self._open.pop(runtime))

        lowlevel.when_runtime(runtime, "closed", closed)
        return runtime

    def _observe(self, machine: Machine, event: Event) -> None:
        if (
            isinstance(event, ActorFailed)
            and isinstance(event.policy, _Unasked | None)
            and not isinstance(event.error, self._options.expect)
            and not machine.crashed
        ):
            on = "" if event.message is None else f" on {reprlib.repr(event.message)}"
            self._fail(
                f"{event.address!r} failed{on} with {event.error!r}, and no policy asked for that: "
                "fix it, give the actor a supervise=, or expect= the error",
                cause=event.error,
            )

    def _refuse(self, why: str) -> NoReturn:
        """Fail the run, even if the program catches the error."""
        error = SimulationError(why, self._seed)
        self._fail(why, cause=error)
        raise error

    def _stuck(self, why: str) -> None:
        tasks = all_tasks()
        if self.failure is None:
            waiting = section("Tasks", waiting_tasks(tasks))
            for runtime, (name, _) in self._open.items():
                busy = [a for a in runtime.actors() if a.waiting_for or a.queued or a.unanswered]
                waiting += section(f"Actors of {name}", map(str, busy or runtime.actors()))
            self._fail("\n".join([why, *waiting]))
            return
        # Cancelling was not enough.
        self._attempts += 1
        if self._attempts > _MOST_ATTEMPTS:
            raise self.failure
        for task in tasks:
            for scope in scopes_of(task):
                scope.shield = False

    def _fail(self, why: str, cause: Exception | None = None) -> None:
        if self.failure is None:
            self.failure = SimulationError(f"{why}\n{self.report()}", self._seed)
            self.failure.__cause__ = cause
            self._scope.cancel()
