"""`Probe`, `VirtualClock` and `StepEngine`, used as a unit test would use them."""

import asyncio
import math
from dataclasses import dataclass
from functools import partial

import pytest

from swactor_core import (
    Actor,
    ActorFailedError,
    AskFailedError,
    Escalate,
    Reply,
    Runtime,
    RuntimeClosedError,
    RuntimeConfig,
)
from swactor_core.testing import Probe, StepEngine, VirtualClock


class Calls(Actor):
    """Its messages are functions of its ctx."""

    def handle(self, ctx, msg):
        msg(ctx)


@dataclass
class Question:
    answer: object
    reply_to: Reply

    def __call__(self, ctx):
        self.answer(ctx, self.reply_to)


class Bench:
    def __init__(self):
        self.engine, self.clock = StepEngine(), VirtualClock()
        self.runtime = Runtime(RuntimeConfig(num_workers=2), self.engine, self.clock)
        self.runtime.run()
        self.probe = Probe(self.runtime)
        self.actor = self.runtime.spawn(Calls)

    def do(self, msg):
        self.runtime.send_to(self.actor, msg)
        self.engine.run_until_idle()

    def tell(self, ctx, what):
        ctx.send(self.probe.address, what)

    def tell_time(self, ctx):
        self.tell(ctx, ctx.now())

    def results(self):
        self.engine.run_until_idle()
        return [getattr(each, "error", None) or each.unwrap() for each in self.probe.messages]


@pytest.fixture
def bench():
    return Bench()


async def double(number):
    return number * 2


def test_a_probe_keeps_messages_and_answers_in_order(bench):
    bench.do(partial(bench.tell, what=None))
    bench.do(Question(lambda ctx, reply: ctx.send(reply, 42), bench.probe.reply()))
    assert (bench.probe.messages, bench.probe.errors) == ([None, 42], [])
    assert bench.runtime.statistics().actors == 1


def test_a_probe_tells_a_failed_ask_from_an_answer_that_is_an_exception(bench):
    answer, failure = ValueError(), KeyError()
    bench.do(Question(lambda ctx, reply: ctx.send(reply, answer), bench.probe.reply()))
    bench.do(Question(lambda ctx, reply: ctx.fail(reply, failure), bench.probe.reply()))
    assert (bench.probe.messages, bench.probe.errors) == ([answer, failure], [failure])


def test_a_probe_notices_a_dropped_reply(bench):
    bench.runtime.send_to(bench.actor, Question(lambda ctx, reply: None, bench.probe.reply()))
    bench.engine.run_until_idle()
    [error] = bench.probe.errors
    assert isinstance(error, AskFailedError)


def test_a_probes_ask_fails_when_the_actor_ends_holding_it(bench):
    kept = []
    bench.probe.ask(bench.actor, Question, lambda ctx, reply: kept.append(reply))
    bench.do(lambda ctx: ctx.stop())
    assert kept[0].abandoned
    assert "ended before it answered" in str(bench.probe.errors[0])


def test_a_probe_can_be_asked_and_the_test_answers(bench):
    bench.do(lambda ctx: ctx.ask(bench.probe.address, Question, None, then=bench.tell))
    bench.runtime.send_to(bench.probe.messages.pop().reply_to, "yes")
    assert bench.results() == ["yes"]


def test_a_probe_makes_no_reply_that_could_never_end(bench):
    bench.runtime.shutdown()
    bench.engine.run_until_idle()
    with pytest.raises(RuntimeClosedError):
        bench.probe.reply()


def test_a_stepped_advance_handles_every_tick_at_its_own_time(bench):
    bench.runtime.send_to(bench.actor, lambda ctx: ctx.send_every(0.1, bench.tell_time))
    bench.clock.advance(0.7, bench.engine.step)
    assert bench.probe.messages == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]


def test_actors_sleep_through_a_bare_advance(bench):
    bench.do(lambda ctx: ctx.send_every(1, bench.tell_time))
    bench.clock.advance(5.5)
    bench.engine.run_until_idle()
    assert bench.probe.messages == [5.5]


def test_small_advances_add_up_to_a_deadline():
    clock, fired = VirtualClock(), []
    clock.timer(1, lambda: fired.append(clock.now()))
    for _ in range(10):
        assert not fired
        clock.advance(0.1)
    assert fired == [1.0]


@pytest.mark.parametrize("seconds", [-1, math.nan, math.inf])
def test_a_clock_refuses_an_impossible_advance(seconds):
    with pytest.raises(ValueError, match="seconds"):
        VirtualClock().advance(seconds)


def test_a_test_runs_finishes_or_fails_jobs_in_any_order(bench):
    error = OSError()
    bench.do(lambda ctx: [ctx.spawn_task(double, n, then=bench.tell) for n in (1, 2, 3)])
    bench.do(lambda ctx: ctx.spawn_blocking(len, "four", then=bench.tell))
    first, second, third, fourth = bench.engine.jobs
    assert (first.fn, first.name, first.args, first.blocking) == (double, "double", (1,), False)
    assert fourth.blocking
    fourth.run()
    third.run()
    second.fail(error)
    first.finish("made up")
    assert (bench.results(), bench.engine.jobs) == ([4, 6, error, "made up"], [])
    with pytest.raises(RuntimeError, match="double has ended"):
        first.run()


def test_a_suspended_task_stays_pending_and_cleans_up_when_its_actor_ends(bench):
    log = []

    async def endless():
        try:
            await asyncio.sleep(0)
        finally:
            log.append("cleaned up")

    bench.do(lambda ctx: ctx.spawn_task(endless, daemon=True))
    [job] = bench.engine.jobs
    job.run()
    assert (bench.engine.jobs, job.daemon, log) == ([job], True, [])
    bench.do(lambda ctx: ctx.stop())
    assert (job.cancelled, log, bench.runtime.actors()) == (True, ["cleaned up"], [])
    with pytest.raises(RuntimeError, match="has been cancelled"):
        job.finish()


def test_pinned_calls_end_in_order_and_their_thread_is_released_unseen(bench):
    bench.do(lambda ctx: [ctx.spawn_blocking(int, n, then=bench.tell, pinned=True) for n in "12"])
    bench.do(lambda ctx: ctx.stop())
    first, second = bench.engine.jobs
    with pytest.raises(RuntimeError, match="pinned behind"):
        second.run()
    first.run()
    second.run()
    assert (bench.results(), bench.runtime.actors()) == ([1, 2], [])


def test_a_step_can_be_one_handler(bench):
    for number in range(3):
        bench.runtime.send_to(bench.actor, partial(bench.tell, what=number))
    seen = []
    while bench.engine.step(1):
        seen.append(list(bench.probe.messages))
    assert seen == [[0], [0, 1], [0, 1, 2]]


def test_an_escalated_failure_is_raised_once_after_all_actors_have_ended(bench):
    bench.do(lambda ctx: ctx.spawn_task(double, 1))
    bench.runtime.send_to(bench.runtime.spawn(Calls, supervise=Escalate()), lambda ctx: 1 / 0)
    with pytest.raises(ActorFailedError) as caught:
        bench.engine.run_until_idle()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert (bench.runtime.actors(), bench.engine.jobs, bench.engine.step()) == ([], [], False)


def test_a_base_exception_from_a_job_ends_the_runtime(bench):
    bench.do(lambda ctx: ctx.spawn_task(double, 1, then=bench.tell))
    bench.engine.jobs[0].fail(SystemExit(3))
    with pytest.raises(SystemExit):
        bench.engine.step()


def test_stepping_before_run_says_what_is_missing():
    with pytest.raises(RuntimeError, match=r"runtime\.run\(\)"):
        StepEngine().run_until_idle()


def test_a_handler_cannot_step(bench):
    bench.probe.ask(bench.actor, Question, lambda ctx, reply: bench.engine.step())
    bench.engine.run_until_idle()
    assert "from a handler" in str(bench.probe.errors[0].__cause__)
