"""Every entry point against every policy, and what a restart keeps and drops."""

import logging
import threading

import pytest
import trio
from core.puppets import Bare, Boom, Call, Puppet, answer, async_boom, boom, echo, ignore, keep_in

from swactor_core import (
    ActorFailed,
    ActorFailedError,
    ActorRestarted,
    ActorStarted,
    ActorStopped,
    AskFailedError,
    DeadLetter,
    Escalate,
    Restart,
    Resume,
    Stop,
    Stopped,
)
from swactor_trio import Outbox, pump

POLICIES = pytest.mark.parametrize(
    "policy", [Stop(), Resume(), Restart(), Escalate()], ids=lambda each: type(each).__name__
)


async def no_items():
    return
    yield


def first_time_only(fn):
    calls = iter([fn])
    return lambda *args: next(calls, ignore)(*args)


def watch_a_child_end(ctx):
    child = ctx.spawn(Bare)
    ctx.watch(child, then=boom)
    ctx.stop(child)


ENTRY_POINTS = {
    "handle": boom,
    "ask's handler": lambda ctx: ctx.ask(ctx.self_addr, Call, boom, then=ignore),
    "send_after": lambda ctx: ctx.send_after(0, boom),
    "send_every": lambda ctx: ctx.send_every(1, boom),
    "unstashed": lambda ctx: (ctx.stash(boom), ctx.unstash()),
    "then of ask": lambda ctx: ctx.ask(ctx.self_addr, Call, answer(1), then=boom),
    "then of ask_all": lambda ctx: ctx.ask_all([], Call, ignore, then=boom),
    "then of watch": watch_a_child_end,
    "then of task": lambda ctx: ctx.spawn_task(echo, then=boom, pause=True),
    "then of blocking": lambda ctx: ctx.spawn_blocking(int, then=boom),
    "then of pump": lambda ctx: pump(ctx, no_items(), int, then=boom),
    "task": lambda ctx: ctx.spawn_task(async_boom),
    "daemon": lambda ctx: ctx.spawn_task(async_boom, daemon=True),
    "blocking": lambda ctx: ctx.spawn_blocking(boom, pause=True),
    "pinned": lambda ctx: ctx.spawn_blocking(boom, pinned=True),
    "outbox": lambda ctx: Outbox(ctx, lambda _: async_boom(), limit=1).put(1),
    "on_start": ignore,
}


@POLICIES
@pytest.mark.parametrize("entry", ENTRY_POINTS)
async def test_a_failure_at_any_entry_point_meets_the_policy(rig, runtime, caplog, entry, policy):
    rig.observe()
    parent, bystander = await rig.spawn(), await rig.spawn()
    hooks = {"on_start": first_time_only(boom)} if entry == "on_start" else {}
    a = await rig.spawn("a", parent, supervise=policy, name="victim", **hooks)
    await rig.send(a, ENTRY_POINTS[entry])
    await rig.advance(1)
    await runtime.wait_idle()
    await rig.send(a, "next")

    expected = {Resume: ["start", "next"], Restart: ["start", "stop", "start", "next"]}
    if entry == "on_start":
        del expected[Resume]
    assert rig.saw("a") == expected.get(type(policy), ["start", "stop"])
    failed = [(e.address, type(e.error)) for e in rig.events if isinstance(e, ActorFailed)]
    escalated = [(parent, ActorFailedError)] if policy == Escalate() else []
    assert failed == [(a, Boom), *escalated]
    assert (rig.alive(parent), rig.alive(bystander)) == (not escalated, True)
    record = next(each for each in caplog.records if each.levelno == logging.ERROR)
    assert "victim" in record.getMessage()
    assert isinstance(record.exc_info[1], Boom)
    assert record.exc_info[2] is not None


@POLICIES
async def test_a_failure_in_on_drain_meets_the_policy_and_the_stop_is_final(rig, runtime, policy):
    parent = await rig.spawn()
    a = await rig.spawn("a", parent, supervise=policy, on_drain=boom)
    await rig.end("stop", a)
    assert rig.saw("a") == ["start", "drain", "stop"]
    assert isinstance((await runtime.wait_stopped(a)).error, Boom) == (policy != Resume())
    assert rig.alive(parent) == (policy != Escalate())


@POLICIES
async def test_a_failure_in_on_stop_is_only_logged(rig, runtime, caplog, policy):
    parent = await rig.spawn()
    a = await rig.spawn("a", parent, supervise=policy, on_stop=boom)
    await rig.end("stop", a)
    assert rig.saw("a") == ["start", "drain", "stop"]
    assert await runtime.wait_stopped(a) == Stopped(a, None)
    assert rig.alive(parent)
    assert "on_stop" in caplog.text


async def test_the_log_names_the_actor_the_message_type_and_the_line(rig, caplog):
    await rig.send(await rig.spawn(name="db", handle=boom), 1.5)
    assert all(word in caplog.text for word in ("Puppet", "'db'", "float", "raise Boom"))


@POLICIES
async def test_an_error_that_cannot_be_shown_is_still_only_that_actors(rig, runtime, policy):
    class Unprintable(Boom):
        __repr__ = __str__ = boom

    def fail(ctx, reply):
        raise Unprintable

    bystander = await rig.spawn()
    a = await rig.spawn(parent=await rig.spawn(), supervise=policy)
    with pytest.raises(AskFailedError) as raised:
        await runtime.ask(a, Call, fail)
    assert isinstance(raised.value.__cause__, Unprintable)
    await rig.settle()
    assert rig.alive(bystander)


async def test_a_message_that_cannot_be_inspected_is_still_only_a_dead_letter(rig, runtime):
    class UnboundProxy:
        __getattribute__ = boom

    bystander, a = await rig.spawn(), await rig.spawn()
    await rig.end("stop", a)
    await rig.send(a, UnboundProxy())
    assert (rig.alive(bystander), runtime.statistics().dead_letters) == (True, 1)


async def test_the_configs_policy_is_for_spawns_that_name_none(open_rig):
    async with open_rig(supervise=Resume()) as rig:
        a, b = await rig.spawn(), await rig.spawn(supervise=Stop())
        actors = [a, b, await rig.spawn(parent=a)]
        for actor in actors:
            await rig.end("fail", actor)
        assert list(map(rig.alive, actors)) == [True, False, True]


async def test_by_default_a_failure_ends_the_actor_and_its_children_only(rig):
    top = await rig.spawn("top")
    a, _ = await rig.spawn("a", top), await rig.spawn("sibling", top)
    await rig.spawn("child", a, supervise=Restart())
    rig.observe()
    await rig.send(a, boom, "queued")
    assert rig.who("stop") == ["child", "a"]
    assert rig.dead_letters() == ["queued"]


@pytest.mark.parametrize(("policy", "total"), [(Resume(), 13), (Restart(), 12)])
async def test_resume_keeps_the_state_and_restart_calls_the_factory_again(runtime, policy, total):
    class Sum(Bare):
        def __init__(self, total):
            self.total = total

        def handle(self, ctx, msg):
            if isinstance(msg, Call):
                ctx.send(msg.reply, self.total)
            else:
                self.total += msg or boom()

    a = runtime.spawn(Sum, 10, supervise=policy)
    for n in (1, 0, 2):
        runtime.send_to(a, n)
    assert await runtime.ask(a, Call, None) == total


async def test_a_restart_keeps_address_name_mailbox_and_stash_but_not_the_poison(rig, runtime):
    a, watcher = await rig.spawn("a", supervise=Restart(), name="x"), await rig.spawn()
    await rig.do(watcher, lambda ctx: ctx.watch(a, then=rig.then("watcher")))
    gate = await rig.pause(a)
    await rig.send(a, lambda ctx: (ctx.stash(1), ctx.stash(2)), boom, 3, 4)
    await rig.release(gate)
    assert rig.saw("a") == ["start", "stop", "start", 1, 2, 3, 4]
    assert runtime.lookup("x") == a
    assert rig.saw("watcher") == []
    numbers = runtime.statistics()
    assert (numbers.failures, numbers.restarts, numbers.dead_letters) == (1, 1, 0)


@pytest.mark.parametrize("queued", [True, False], ids=["already queued", "still pending"])
async def test_nothing_from_before_a_restart_reaches_the_new_state(rig, runtime, queued):
    a, b, kept = await rig.spawn("a", supervise=Restart()), await rig.spawn(), []
    task_gate, thread_gate, stale = trio.Event(), threading.Event(), rig.then("a")

    def begin(ctx):
        ctx.send_after(1, "stale")
        ctx.send_every(1, "stale")
        ctx.spawn_task(task_gate.wait, then=stale)
        ctx.spawn_blocking(thread_gate.wait, then=stale)
        ctx.ask(b, Call, keep_in(kept), then=stale, timeout=5)
        ctx.watch(b, then=stale)

    def finish(*_):
        thread_gate.set()
        runtime.send_to(kept[0], "stale")
        runtime.stop(b)

    await rig.do(a, begin)
    if queued:
        gate = await rig.pause(a)
        await rig.send(a, lambda ctx: boom(finish()))
        await rig.advance(1)
        await rig.release(gate)
    else:
        await rig.end("fail", a)
        finish()
    task_gate.set()
    await runtime.wait_idle()
    await rig.advance(10)
    assert rig.saw("a") == ["start", "stop", "start"]


async def test_a_spent_budget_escalates_with_the_first_cause(rig, runtime):
    parent = await rig.spawn()
    a = await rig.spawn("a", parent, supervise=Restart(max_restarts=2))
    await rig.send(a, boom, boom, boom)
    assert rig.saw("a") == ["start", "stop"] * 3
    error = (await runtime.wait_stopped(parent)).error
    assert (type(error), type(error.__cause__)) == (ActorFailedError, Boom)


async def test_only_restarts_within_the_window_count(rig):
    a = await rig.spawn(parent=await rig.spawn(), supervise=Restart(max_restarts=1, within=5))
    for wait, alive in ((0, True), (5.5, True), (5.5, True), (4.5, False)):
        await rig.advance(wait)
        await rig.end("fail", a)
        assert rig.alive(a) == alive


async def test_a_factory_that_fails_at_a_restart_uses_up_the_budget(rig, runtime):
    parent, factories = await rig.spawn(), [boom, boom, Bare]
    a = await rig.do(parent, lambda c: c.spawn(lambda: factories.pop()(), supervise=Restart(2)))
    await rig.end("fail", a)
    assert factories == []
    assert isinstance((await runtime.wait_stopped(parent)).error, ActorFailedError)


async def test_a_restart_delay_keeps_the_mail_and_the_name(rig, runtime):
    a = await rig.spawn("a", supervise=Restart(delay=4), name="x")
    await rig.send(a, boom, 1)
    await rig.advance(2)
    await rig.send(runtime.lookup("x"), 2)
    assert rig.saw("a") == ["start", "stop"]
    await rig.advance(4)
    assert rig.saw("a") == ["start", "stop", "start", 1, 2]


@pytest.mark.parametrize("how", ["stop", "kill"])
async def test_a_stop_during_a_restart_delay_is_final(rig, how):
    a = await rig.spawn("a", supervise=Restart(delay=1))
    rig.observe()
    await rig.send(a, lambda ctx: ctx.stash(1), boom, 2)
    await rig.end(how, a)
    assert not rig.alive(a)
    await rig.advance(10)
    assert rig.saw("a") == ["start", "stop"]
    assert rig.dead_letters() == [1, 2]


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("delay", [0, 1])
async def test_stopping_an_actor_that_is_still_cleaning_up_does_not_restart_it(rig, how, delay):
    a, gate = await rig.spawn("a", supervise=Restart(delay=delay)), trio.Event()

    async def slow_to_cancel():
        with trio.CancelScope(shield=True):
            await gate.wait()

    await rig.send(a, lambda ctx: ctx.spawn_task(slow_to_cancel), boom)
    await rig.end(how, a)
    await rig.release(gate)
    await rig.advance(10)
    assert rig.saw("a") == ["start", "stop"]
    assert not rig.alive(a)


async def test_a_stop_still_handles_what_was_queued_behind_a_failure(rig):
    a = await rig.spawn("a", supervise=Restart())
    gate = await rig.pause(a)
    await rig.send(a, boom, 1)
    await rig.end("stop", a)
    await rig.release(gate)
    assert rig.saw("a") == ["start", "stop", "start", 1, "drain", "stop"]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [(Stop(), ["start", "stop"]), (Resume(), ["start"]), (Restart(), ["start", "stop", "start"])],
)
async def test_an_escalation_climbs_to_the_first_policy_that_takes_it(rig, policy, expected):
    top = await rig.spawn("top", supervise=policy)
    middle = await rig.spawn("middle", top, supervise=Escalate())
    await rig.end("fail", await rig.spawn("leaf", middle, supervise=Escalate()))
    assert rig.who("stop")[:2] == ["leaf", "middle"]
    assert rig.saw("top") == expected


@pytest.mark.parametrize("policy", [Escalate(), Restart(max_restarts=0)], ids=repr)
async def test_at_the_top_a_bare_actor_failed_error_leaves_the_block(open_rig, policy):
    with pytest.raises(ActorFailedError) as raised:
        async with open_rig() as rig:
            await rig.spawn("other")
            rig.runtime.send_to(await rig.spawn(supervise=policy), boom)
            await trio.sleep_forever()
    assert isinstance(raised.value.__cause__, Boom)
    assert rig.saw("other") == ["start", "stop"]


async def test_an_escalation_while_the_block_is_left_is_not_lost(open_rig):
    with pytest.raises(ActorFailedError):
        async with open_rig() as rig:
            await rig.spawn(supervise=Escalate(), on_drain=boom)


def leave(*_):
    raise SystemExit(3)


async def async_leave():
    leave()


EXITS = {
    "handle": leave,
    "timer": lambda ctx: ctx.send_after(0, leave),
    "then": lambda ctx: ctx.spawn_task(echo, then=leave),
    "task": lambda ctx: ctx.spawn_task(async_leave, then=ignore),
    "blocking": lambda ctx: ctx.spawn_blocking(leave, then=ignore),
    "pinned": lambda ctx: ctx.spawn_blocking(leave, then=ignore, pinned=True),
    "factory": lambda ctx: ctx.spawn(leave),
    "on_start": lambda ctx: ctx.spawn(type("Leaver", (Bare,), {"on_start": leave})),
    "on_drain": lambda ctx: ctx.stop(ctx.spawn(type("Leaver", (Bare,), {"on_drain": leave}))),
    "on_stop": lambda ctx: ctx.kill(ctx.spawn(type("Leaver", (Bare,), {"on_stop": leave}))),
}


@pytest.mark.parametrize("entry", EXITS)
async def test_a_base_exception_passes_the_policy_and_ends_the_runtime(open_rig, entry):
    with pytest.raises(SystemExit, match="3"):
        async with open_rig(supervise=Resume()) as rig:
            rig.runtime.send_to(await rig.spawn("a"), EXITS[entry])
            await trio.sleep_forever()
    assert rig.saw("a") == ["start", "stop"]
    assert rig.runtime.statistics().failures == 0


@pytest.mark.parametrize(
    "event", [ActorStarted, ActorFailed, ActorRestarted, DeadLetter, ActorStopped]
)
async def test_a_base_exception_in_an_observer_ends_the_runtime_cleanly(open_rig, event):
    exit_once = first_time_only(leave)

    def live_and_die(ctx):
        child = ctx.spawn(Puppet, rig.log, "child", supervise=Restart())
        for msg in (boom, lambda ctx: ctx.stop(), 1, 2):
            ctx.send(child, msg)

    with pytest.raises(SystemExit):
        async with open_rig() as rig:
            parent = await rig.spawn("parent")
            rig.runtime.subscribe(lambda each: isinstance(each, event) and exit_once())
            rig.runtime.send_to(parent, live_and_die)
            await trio.sleep_forever()
    assert rig.saw("parent") == ["start", "stop"]
    assert rig.saw("child").count("start") == rig.saw("child").count("stop")
    assert rig.runtime.statistics().dead_letters >= 2
