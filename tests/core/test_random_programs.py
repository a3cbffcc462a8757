"""Random programs over every operation, with failures injected, under random schedules."""

import logging
from collections import Counter
from contextlib import ExitStack, suppress

from core.puppets import Boom
from core.random_programs import OPS, Op, World
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from swactor_core import ActorFailedError, Runtime, RuntimeClosedError, RuntimeConfig, lowlevel
from swactor_core.testing import Probe, StepEngine, VirtualClock

numbers, flags = st.integers(0, 11), st.booleans()
ops = st.builds(Op, st.sampled_from(OPS), numbers, st.sampled_from([0, 0, 1, 2, 4]), flags, flags)
scripts = st.lists(ops, max_size=8).map(tuple)
while_open = precondition(lambda self: not self.closed)


class Programs(RuleBasedStateMachine):
    world = None

    @initialize(
        workers=st.integers(1, 3),
        waterlevel=st.sampled_from([1, 2, 32]),
        observed=flags,
        carry=flags,
    )
    def begin(self, workers, waterlevel, observed, carry):
        self.engine, self.clock = StepEngine(), VirtualClock()
        config = RuntimeConfig(
            num_workers=workers, mailbox_waterlevel=waterlevel, seed=0, carry_context=carry
        )
        self.runtime = runtime = Runtime(config, self.engine, self.clock)
        self.world = World(runtime, self.engine, observed)
        self.asks, self.errors, self.tracing = [], [], ExitStack()
        logging.getLogger("swactor").addFilter(self.catch)
        runtime.run()
        for n in range(3):
            self.spawn(Op("spawn", n, b=n == 1), ())

    def catch(self, record):
        """Policies swallow the actors' own assertions, so fetch those from the log."""
        if record.exc_info and not isinstance(record.exc_info[1], Boom | ActorFailedError):
            self.errors.append(record.exc_info[1])
        return False

    @property
    def closed(self):
        try:
            lowlevel.check_open(self.runtime)
        except RuntimeClosedError:
            return True
        return False

    @while_open
    @rule(op=ops, script=scripts)
    def spawn(self, op, script):
        self.world.spawn(self.runtime.spawn, None, op, script)

    @while_open
    @rule(batch=st.lists(st.tuples(numbers, scripts), min_size=1, max_size=4))
    def send(self, batch):
        for n, script in batch:
            to = self.world.pick(n)
            self.runtime.send_to(to.address, self.world.write(None, to, script))

    @while_open
    @rule(n=numbers, script=scripts)
    def ask(self, n, script):
        probe, to = Probe(self.runtime), self.world.pick(n)
        probe.ask(to.address, self.world.write, None, to, script)
        self.asks.append((probe, to))

    @precondition(lambda self: self.world.handles)
    @rule(n=numbers)
    def deliver(self, n):
        deliver, to = self.world.handles[n % len(self.world.handles)]
        deliver(self.world.write(None, to, ()))

    @rule(n=numbers, how=st.sampled_from(["trace", "untrace", "stop", "kill", "shutdown"]))
    def interfere(self, n, how):
        model = self.world.pick(n)
        if how in ("stop", "kill"):
            model.root.violent |= how == "kill"
            getattr(self.runtime, how)(model.address)
        elif how == "trace":
            self.tracing.enter_context(self.runtime.trace())
        elif how == "untrace":
            self.tracing.close()
        elif n > 7:
            self.runtime.shutdown()

    @precondition(lambda self: self.engine.jobs)
    @rule(n=numbers, fails=flags)
    def end_a_job(self, n, fails):
        jobs = self.engine.jobs
        job = jobs[n % len(jobs)]
        if job.blocking:  # Pinned ones must end in order.
            job = next(each for each in jobs if each.blocking)
        (call,) = job.args
        call.over |= call.silent
        call.owner.root.violent |= fails
        job.fail(Boom()) if fails else job.finish()

    @rule(seconds=st.sampled_from([1, 2, 6]))
    def advance(self, seconds):
        self.clock.advance(seconds)

    @rule(budget=st.integers(1, 5))
    def step(self, budget):
        self.worked(budget)

    def worked(self, budget=None):
        with suppress(ActorFailedError):
            return self.engine.step(budget)
        return True

    @rule()
    def settle(self):
        assert not all(self.worked() for _ in range(5000)), "the runtime never comes to rest"
        self.no_promise_was_broken()
        living = self.world.living()
        waiting = Counter(
            letter.to for letter in self.world.letters if letter.state in ("queued", "stashed")
        )
        for model in self.world.models:
            info = living.get(model.address)
            if self.world.observed:
                assert waiting[model] <= (info.queued + info.stashed if info else 0)
            if model.name is not None:
                assert (self.runtime.lookup(model.name) == model.address) == (info is not None)
            if info is None:
                model.actor.check_cleaned_up()
                assert (
                    getattr(model.actor, "drains", None) is None or model.actor.stage == "stopped"
                )
                continue
            assert info.state in ("running", "restarting") or info.waiting_for
            if info.state in ("running", "paused"):
                assert info.state == "paused" or not info.queued
                for call in model.actor.calls:
                    assert call.over or call.target is None or call.target.address in living
        for probe, to in self.asks:
            assert probe.messages or to.address in living

    @invariant()
    def no_promise_was_broken(self):
        if self.errors:
            raise self.errors[0]
        assert isinstance(lowlevel.failure_of(self.runtime), ActorFailedError | None)
        assert all(len(probe.messages) <= 1 for probe, _ in self.asks)

    def teardown(self):
        if self.world is not None:
            try:
                self.end()
            finally:
                logging.getLogger("swactor").removeFilter(self.catch)

    def end(self):
        self.runtime.shutdown()
        self.settle()
        while not self.closed:
            jobs = [n for n, job in enumerate(self.engine.jobs) if not job.daemon]
            if jobs:
                self.end_a_job(jobs[0], False)
            else:
                assert "sleep" in (dump := self.runtime.dump()), f"shutdown hangs:\n{dump}"
                self.advance(1)
            self.settle()
        left = self.runtime.statistics()
        unhandled = sum(letter.state != "handled" for letter in self.world.letters)
        unhandled += sum(call.kind == "timer" and not call.over for call in self.world.timers)
        assert left.dead_letters - left.late_replies == unhandled + self.world.published
        assert all(len(probe.messages) == 1 for probe, _ in self.asks)
        assert all(reply.abandoned for reply in self.world.replies)
        assert not (left.actors or left.queued or left.asks or left.work or left.daemons)
        system = self.runtime._system
        assert not (left.timers or self.engine.jobs or system.names or system.groups)
        assert not len(self.clock._timers)


TestPrograms = Programs.TestCase
TestPrograms.settings = settings(
    max_examples=150,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
