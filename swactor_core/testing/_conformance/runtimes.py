"""The engine under a real runtime."""

from threading import Event
from typing import Any

from ... import Actor, Address, Ctx, Runtime, RuntimeConfig, lowlevel
from ...lowlevel import Capability, Clock, Engine
from .._probe import Probe
from .trial import Trial, check, require


@check()
async def each_side_offers_only_its_own_capabilities(trial: Trial) -> None:
    engine, clock = trial.engine, trial.harness.clock
    of_clocks = Capability.TIME | Capability.TIMERS
    require(isinstance(engine, Engine), "the engine lacks a method of Engine")
    require(not engine.capabilities & of_clocks, "the engine offers what only a clock can")
    if clock is not None:
        require(isinstance(clock, Clock), "the clock lacks a method of Clock")
        require(clock.capabilities in of_clocks, "the clock offers what only an engine can")


class _Stage(Actor[Any]):
    """Passes each message on by way of every kind of job, and says when it has stopped."""

    def __init__(self, trial: Trial, to: Address[Any]) -> None:
        self.trial = trial
        self.to = to

    def on_start(self, ctx: Ctx[Any]) -> None:
        if Capability.TASKS in self.trial.offered:
            ctx.spawn_task(self.trial.harness.park, daemon=True)

    def handle(self, ctx: Ctx[Any], msg: Any) -> None:
        async def task() -> None:
            pass

        if Capability.TASKS in self.trial.offered:
            ctx.spawn_task(task, pause=True)
        if Capability.BLOCKING in self.trial.offered:
            ctx.spawn_blocking(bool, pause=True)
            ctx.spawn_blocking(bool, pinned=True).cancel()
        ctx.send(self.to, msg)

    def on_stop(self, ctx: Ctx[Any], error: Exception | None) -> None:
        ctx.send(self.to, error or "stopped")


@check()
async def a_runtime_runs_actors_and_shuts_down(trial: Trial) -> None:
    config = RuntimeConfig(num_workers=2, requires=trial.offered)
    runtime, closed = Runtime(config, trial.engine, trial.harness.clock), Event()
    probe = Probe(runtime)
    first = runtime.spawn(_Stage, trial, runtime.spawn(_Stage, trial, probe.address))
    for number in range(10):
        runtime.send_to(first, number)
    lowlevel.when_runtime(runtime, "closed", closed.set)
    trial.cleanup.callback(lowlevel.abort, runtime)
    runtime.run()
    runtime.shutdown()
    await trial.expect(closed, "the runtime never closed")
    expected = [*range(10), "stopped", "stopped"]
    require(probe.messages == expected, f"a pipeline gave {probe.messages}, not {expected}")
