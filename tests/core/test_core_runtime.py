"""The core with no event loop: ticks, fairness, settings, capabilities, restarts and scale."""

import gc
import logging
import weakref
from itertools import groupby, pairwise

import outcome
import pytest
from core.puppets import Bare, Boom, Call, Puppet, answer, boom, echo, ignore, keep_in

from swactor_core import (
    ActorFailedError,
    AskFailedError,
    BackoffPolicy,
    CapabilityError,
    Escalate,
    Restart,
    Runtime,
    RuntimeClosedError,
    RuntimeConfig,
    Stop,
)
from swactor_core.lowlevel import Capability
from swactor_core.testing import Probe, StepEngine, VirtualClock


def run(runtime):
    while runtime.tick():
        pass


def inside(runtime, fn, step=None):
    """Run `fn(ctx)` in a new actor, and return its result or raise its error."""
    results = []
    runtime.send_to(runtime.spawn(Bare), lambda ctx: results.append(outcome.capture(fn, ctx)))
    step() if step else run(runtime)
    return results[0].unwrap()


def test_nothing_runs_until_a_tick_and_tick_says_whether_anything_did():
    runtime, log = Runtime(), []
    runtime.send_to(runtime.spawn(Puppet, log, "a"), 1)
    assert log == []
    assert runtime.tick()
    run(runtime)
    assert log == [("a", "start"), ("a", 1)]
    assert not runtime.tick()


def test_sends_before_run_are_kept():
    engine, log = StepEngine(), []
    runtime = Runtime(RuntimeConfig(num_workers=2), engine)
    for label in "ab":
        runtime.send_to(runtime.spawn(Bare, log, label), 1)
    runtime.run()
    engine.run_until_idle()
    assert log == [("a", 1), ("b", 1)]


def test_driving_a_runtime_the_wrong_way_says_which_is_right():
    bare, hosted = Runtime(), Runtime(engine=StepEngine())
    hosted.run()
    for call, fix in (
        (bare.run, r"tick\(\)"),
        (hosted.tick, r"run\(\)"),
        (hosted.run, "already"),
        (lambda: inside(bare, lambda _: bare.tick()), "handler"),
    ):
        with pytest.raises(RuntimeError, match=fix):
            call()


def test_ready_actors_take_turns_of_at_most_the_waterlevel():
    runtime, log = Runtime(RuntimeConfig(mailbox_waterlevel=4)), []
    for label, count in (("a", 10), ("b", 6), ("c", 1)):
        actor = runtime.spawn(Bare, log, label)
        for n in range(count):
            runtime.send_to(actor, n)
    run(runtime)
    turns = [(label, len(list(turn))) for label, turn in groupby(label for label, _ in log)]
    assert turns == [("a", 4), ("b", 4), ("c", 1), ("a", 4), ("b", 2), ("a", 2)]


def test_a_tick_ends_though_an_actor_never_runs_dry():
    runtime, turns = Runtime(), []

    def again(ctx):
        turns.append(None)
        ctx.send(ctx.self_addr, again)

    runtime.send_to(runtime.spawn(Bare), again)
    assert runtime.tick()
    assert 1 <= len(turns) <= runtime.config.mailbox_waterlevel


def test_a_send_skips_the_inbox_only_on_its_own_worker_and_idle_actors_are_in_no_queue():
    runtime = Runtime(RuntimeConfig(num_workers=2))
    near, far, *_ = (runtime.spawn(Bare, worker=n % 2) for n in range(100))

    def send(ctx):
        ctx.send(near, 1)
        ctx.send(far, 1)
        assert runtime.statistics().queued == 2
        return [(each.queued, each.inbox, each.ready) for each in runtime.statistics().workers]

    assert inside(runtime, send) == [(1, 0, 1), (0, 1, 0)]
    assert runtime.statistics().handled == 3


def test_every_message_of_a_turn_counts_as_handled():
    runtime = Runtime()
    actor = runtime.spawn(Bare)
    for number in range(100):
        runtime.send_to(actor, number)
    while runtime.tick():
        pass
    assert runtime.statistics().handled == 100


def test_placement_is_round_robin_unless_the_config_or_the_spawn_says_otherwise():
    class Last:
        def place(self, spawned, num_workers):
            return num_workers - 1

    for options, expected in (({}, [0, 1, 2, 0, 1]), ({"placement": Last()}, [2, 2, 2, 2, 1])):
        runtime = Runtime(RuntimeConfig(num_workers=3, **options))
        for worker in (None, None, None, None, 1):
            runtime.spawn(Bare, worker=worker)
        assert [info.worker for info in runtime.actors()] == expected


def test_the_defaults_are_the_documented_ones():
    config = RuntimeConfig()
    assert (config.num_workers, config.max_actors, config.supervise) == (1, None, Stop())
    assert (config.actor_max_messages, config.mailbox_waterlevel) == (1024, 32)
    assert Restart() == Restart(max_restarts=3, within=5.0, delay=0.0, max_delay=30.0)


@pytest.mark.parametrize(
    ("kind", "name", "value", "error"),
    [
        (RuntimeConfig, "num_workers", 0, ValueError),
        (RuntimeConfig, "num_workers", 1.0, TypeError),
        (RuntimeConfig, "num_workers", True, TypeError),
        (RuntimeConfig, "max_actors", 0, ValueError),
        (RuntimeConfig, "actor_max_messages", 0, ValueError),
        (RuntimeConfig, "mailbox_waterlevel", -1, ValueError),
        (RuntimeConfig, "supervise", Stop, TypeError),
        (RuntimeConfig, "placement", "round robin", TypeError),
        (RuntimeConfig, "backoff", 3, TypeError),
        (RuntimeConfig, "requires", "TASKS", TypeError),
        (RuntimeConfig, "seed", "7", TypeError),
        (BackoffPolicy, "spins", -1, ValueError),
        (Restart, "max_restarts", None, ValueError),
        (Restart, "max_restarts", -1, ValueError),
        (Restart, "within", 0, ValueError),
        (Restart, "delay", float("nan"), ValueError),
        (Restart, "delay", 31, ValueError),
        (Runtime, "engine", StepEngine, TypeError),
        (Runtime, "clock", 0.0, TypeError),
    ],
)
def test_a_bad_setting_is_refused_by_name(kind, name, value, error):
    with pytest.raises(error, match=name):
        kind(**{name: value})


@pytest.mark.parametrize("needed", Capability)
def test_an_unmet_requirement_is_refused_at_construction(needed):
    config, timed = RuntimeConfig(requires=needed), needed in Capability.TIME | Capability.TIMERS
    with pytest.raises(CapabilityError, match=needed.name):
        Runtime(config, *((StepEngine(), None) if timed else (None, VirtualClock())))
    Runtime(config, *((None, VirtualClock()) if timed else (StepEngine(), None)))


@pytest.mark.parametrize(
    ("needed", "use"),
    [
        ("TASKS", lambda ctx: ctx.spawn_task(echo)),
        ("BLOCKING", lambda ctx: ctx.spawn_blocking(int)),
        ("TIME", lambda ctx: ctx.now()),
        ("TIMERS", lambda ctx: ctx.send_after(1, None)),
        ("TIMERS", lambda ctx: ctx.send_every(1, None)),
        ("TIMERS", lambda ctx: ctx.ask(ctx.self_addr, Call, ignore, then=ignore, timeout=1)),
        ("TIMERS", lambda ctx: ctx.ask_all([], Call, then=ignore, timeout=1)),
        ("TIMERS", lambda ctx: ctx.spawn(Bare, supervise=Restart(delay=1))),
    ],
)
def test_a_capability_works_by_default_and_raises_if_absent_or_not_required(needed, use):
    def attempt(requires):
        engine = StepEngine()
        runtime = Runtime(RuntimeConfig(requires=requires), engine, VirtualClock())
        runtime.run()
        inside(runtime, use, engine.run_until_idle)

    attempt(None)
    with pytest.raises(CapabilityError, match=f"{needed}.*requires"):
        attempt(~Capability[needed])
    with pytest.raises(CapabilityError, match=f"{needed}.*open_runtime"):
        inside(Runtime(), use)


def test_one_seed_gives_one_random_sequence():
    def draws(seed):
        runtime = Runtime(RuntimeConfig(seed=seed))
        return [inside(runtime, lambda ctx: ctx.random.random()) for _ in range(2)]

    assert draws(0) == draws(0) != draws(1)
    assert len({*draws(0), *draws(None), *draws(None)}) == 6


def restart_delays(seed, lives):
    """The waits between incarnations that live for these times."""
    clock, lives, times = VirtualClock(), iter(lives), []
    runtime = Runtime(RuntimeConfig(seed=seed), clock=clock)

    def on_start(ctx):
        times.append(ctx.now())
        ctx.send_after(next(lives, 1e9), boom)

    hooks = {"on_start": on_start, "on_stop": lambda ctx, _: times.append(ctx.now())}
    runtime.spawn(Puppet, [], "a", hooks, supervise=Restart(None, 5, delay=1, max_delay=10))
    clock.advance(1000, runtime.tick)
    return [up - down for down, up in pairwise(times)][1::2]


def test_a_restart_delay_doubles_with_jitter_up_to_its_cap_and_resets_after_a_long_life():
    lives = [0, 0, 4, 0, 0, 0, 6, 0]
    delays = restart_delays(1, lives)
    assert delays == pytest.approx([1, 2, 4, 8, 10, 10, 1, 2], rel=0.3)
    assert max(delays) <= 10
    assert delays == restart_delays(1, lives) != restart_delays(2, lives)


@pytest.mark.parametrize("policy", [Escalate(), Restart(max_restarts=2, within=1e-9)], ids=repr)
def test_an_escalation_leaves_tick_and_without_a_clock_within_is_endless(policy):
    runtime, log = Runtime(), []
    runtime.spawn(Puppet, log, "other")
    a = runtime.spawn(Bare, supervise=policy)
    for _ in range(3):
        runtime.send_to(a, boom)
    with pytest.raises(ActorFailedError) as raised:
        run(runtime)
    assert isinstance(raised.value.__cause__, Boom)
    assert log == [("other", "start"), ("other", "stop")]


def test_shutdown_only_begins_the_end_and_ticks_finish_it():
    runtime, log = Runtime(), []
    a = runtime.spawn(Puppet, log)
    runtime.shutdown()
    runtime.shutdown()
    runtime.send_to(a, 1)
    assert log == []
    run(runtime)
    assert [what for _, what in log if what != 1] == ["start", "drain", "drain", "stop"]
    assert (None, 1) in log
    with pytest.raises(RuntimeClosedError):
        runtime.send_to(a, 2)


def test_a_reply_in_a_reference_cycle_fails_its_ask_when_it_is_collected():
    runtime = Runtime()
    probe = Probe(runtime)
    probe.ask(runtime.spawn(Bare), Call, lambda ctx, reply: (loop := [reply]).append(loop))
    run(runtime)
    gc.collect()
    run(runtime)
    assert [type(each) for each in probe.messages] == [AskFailedError]


@pytest.mark.parametrize("end", [boom, lambda ctx: ctx.stop()], ids=["failed", "stopped"])
def test_an_address_keeps_neither_an_ended_actor_nor_its_messages_alive(end):
    runtime, actors, message = Runtime(), [Bare()], Bare()
    refs = [weakref.ref(actors[0]), weakref.ref(message)]
    a = runtime.spawn(actors.pop)
    runtime.send_to(a, message)
    runtime.send_to(a, end)
    del message
    run(runtime)
    assert [ref() for ref in refs] == [None, None]


def test_runtimes_share_nothing():
    first, second = Runtime(), Runtime()
    a, probe = first.spawn(Bare, name="x"), Probe(first)
    probe.ask(a, Call, answer(1))
    assert (second.lookup("x"), second.tick(), probe.messages) == (None, False, [])
    run(first)
    assert probe.messages == [1]


@pytest.mark.parametrize("how", ["stop", "kill", "escalate", "shutdown"])
def test_a_tree_ten_thousand_deep_ends_from_the_bottom_up(how, caplog):
    caplog.set_level(logging.CRITICAL, "swactor")
    depth, ended, leaves = 10_000, [], []

    class Link(Bare):
        def __init__(self, level):
            super().__init__()
            self.level = level

        def on_start(self, ctx):
            if self.level + 1 < depth:
                ctx.spawn(Link, self.level + 1, supervise=Escalate())
            else:
                leaves.append(ctx.self_addr)

        def on_stop(self, ctx, error):
            ended.append(self.level)

    runtime = Runtime(RuntimeConfig(num_workers=2))
    root = runtime.spawn(Link, 0)
    run(runtime)
    if how == "escalate":
        runtime.send_to(leaves[0], boom)
    elif how == "shutdown":
        assert len(runtime.dump()) < 200 * depth
        runtime.shutdown()
    else:
        getattr(runtime, how)(root)
    run(runtime)
    assert ended == list(reversed(range(depth)))
    assert runtime.statistics().actors == 0


@pytest.mark.parametrize("holder", ["the root", "a stranger"])
def test_shutdown_fails_the_stuck_ask_at_each_level_of_a_deep_tree(holder):
    depth, kept, failed = 5000, [], []

    class Link(Bare):
        def __init__(self, level, target):
            super().__init__()
            self.level, self.target = level, target

        def on_start(self, ctx):
            if self.target is not None:
                ctx.ask(self.target, Call, keep_in(kept), then=self.heard)
            if self.level < depth:
                ctx.spawn(Link, self.level + 1, self.target or stranger or ctx.self_addr)

        def heard(self, ctx, result):
            failed.append(type(result.error))

    runtime = Runtime(RuntimeConfig(num_workers=2))
    stranger = runtime.spawn(Bare) if holder == "a stranger" else None
    runtime.spawn(Link, 0, None)
    run(runtime)
    runtime.shutdown()
    run(runtime)
    assert failed == [AskFailedError] * depth
    assert runtime.statistics().actors == 0


def test_the_answers_to_ask_all_are_freed_without_the_collector():
    runtime, answers = Runtime(), [Bare()]
    target, freed = runtime.spawn(Bare), weakref.ref(answers[0])

    def give(ctx, reply):
        ctx.send(reply, answers.pop())

    gc.disable()
    try:
        inside(runtime, lambda ctx: bool(ctx.ask_all([target], Call, give, then=ignore)))
        assert (answers, freed()) == ([], None)
    finally:
        gc.enable()
