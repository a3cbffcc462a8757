"""What is left when an actor ends: timers that never fired, and resources that it had pinned."""

import sqlite3
import threading
from bdb import BdbQuit
from contextlib import closing

import pytest
import trio
from core.puppets import Bare, Boom, Call, Puppet, answer, boom, echo, ignore

from swactor_core import (
    ActorFailedError,
    AskFailedError,
    DeadLetter,
    DeadLetterReason,
    Escalate,
    Restart,
    Resume,
)
from swactor_core.patterns import Child, Supervisor
from swactor_trio import current_runtime, open_runtime


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("how", ["stop", "kill", "fail", "restart", "quit"])
async def test_a_pending_send_after_is_a_silent_dead_letter_when_its_incarnation_ends(
    rig, how, caplog
):
    a = await rig.spawn(supervise=Restart() if how == "restart" else None)
    rig.observe()
    await rig.do(a, lambda ctx: [ctx.send_after(5, n) for n in range(3)][1].cancel())
    await rig.do(a, lambda ctx: ctx.send_every(5, "tick"))
    if how == "quit":
        await rig.do(a, lambda ctx: ctx.stop())
    else:
        await rig.end("fail" if how == "restart" else how, a)
    dead = [event for event in rig.events if isinstance(event, DeadLetter)]
    assert dead == [DeadLetter(a, n, DeadLetterReason.TIMER_DROPPED) for n in (0, 2)]
    assert warnings_in(caplog) == []


async def test_a_tick_that_is_queued_when_its_actor_is_killed_is_a_dead_letter(rig):
    a = await rig.spawn()
    await rig.do(a, lambda ctx: ctx.send_after(1, "tick"))
    await rig.pause(a)
    await rig.advance(1)
    rig.observe()
    await rig.end("kill", a)
    assert rig.dead_letters() == ["tick"]


async def test_leaving_logs_the_timers_that_it_dropped_in_one_line(open_rig, caplog):
    async with open_rig() as rig:
        for _ in range(3):
            await rig.do(await rig.spawn(), lambda ctx: [ctx.send_after(9, x) for x in (1, "a")])
        await rig.spawn(on_drain=lambda ctx: ctx.send_every(1, None))
    (line,) = warnings_in(caplog)
    assert all(words in line for words in ("6 message(s)", "3 int", "3 str", "on_drain"))
    assert rig.runtime.statistics().dead_letters == 6


async def test_a_timer_that_is_cancelled_while_leaving_is_not_reported(open_rig, caplog):
    timers = []

    def cancel_later(ctx):
        timers.pop().cancel()
        ctx.spawn_task(echo, then=lambda *_: timers.pop().cancel())

    async with open_rig() as rig:
        a = await rig.spawn(on_drain=lambda ctx: timers and cancel_later(ctx))
        timers += await rig.do(a, lambda ctx: [ctx.send_after(9, n) for n in range(2)])
    assert (rig.runtime.statistics().dead_letters, caplog.records) == (0, [])


async def test_timers_that_an_error_in_the_body_drops_are_not_logged(open_rig, caplog):
    with pytest.raises(Boom):
        async with open_rig() as rig:
            await rig.do(await rig.spawn(), lambda ctx: ctx.send_after(9, None))
            raise Boom
    assert (rig.runtime.statistics().dead_letters, caplog.records) == (1, [])


async def test_a_request_that_waits_in_a_timer_does_not_hold_up_leaving(open_rig):
    def put_off(ctx, reply):
        ctx.send_after(9, Call(answer(1), reply))

    async with open_rig() as rig:
        a, b = await rig.spawn(), await rig.spawn(kind=Bare)
        ask = (current_runtime().ask, b, Call, put_off)
        await rig.do(a, lambda ctx: ctx.spawn_task(*ask, then=rig.then("then")))
    assert rig.saw("then") == [AskFailedError]


@pytest.mark.parametrize("how", ["leave", "kill"])
async def test_a_supervisors_own_timer_is_not_reported(open_rig, how):
    child = Child(Bare)
    async with open_rig() as rig:
        top = rig.runtime.spawn(Supervisor.of(child, restart=Restart(delay=9)))
        await rig.end("fail", await rig.runtime.ask(top, child.find))
        if how == "kill":
            await rig.end("kill", top)
    assert rig.runtime.statistics().dead_letters == 0


@pytest.mark.parametrize("supervised", [False, True])
async def test_time_spent_waiting_to_restart_does_not_refill_the_budget(rig, supervised):
    policy, starts = Restart(delay=1), []

    def start(ctx):
        starts.append(ctx.now())
        ctx.send(ctx.self_addr, boom)

    args = (Puppet, [], "a", {"on_start": start})
    parent = await rig.spawn()
    if supervised:
        await rig.do(parent, lambda ctx: ctx.spawn(Supervisor.of(Child(*args), restart=policy)))
    else:
        await rig.do(parent, lambda ctx: ctx.spawn(*args, supervise=policy))
    for _ in range(12):
        await rig.advance(5)
    assert len(starts) == 1 + policy.max_restarts


async def test_on_stop_can_close_a_pinned_database_behind_the_last_write(open_rig, tmp_path):
    db = []

    def start(ctx):
        ctx.spawn_blocking(lambda: db.append(sqlite3.connect(tmp_path / "db")), pinned=True)

    def write(ctx, _):
        script = "CREATE TABLE t (n); INSERT INTO t VALUES (7)"
        ctx.spawn_blocking(lambda: db[0].executescript(script), pinned=True)

    def close(ctx, error):
        ctx.spawn_blocking(lambda: db.pop().close(), pinned=True)

    async with open_rig() as rig:
        a = await rig.spawn(on_start=start, on_stop=close)
        rig.runtime.send_to(a, lambda ctx: ctx.spawn_task(echo, then=write))
    with closing(sqlite3.connect(tmp_path / "db")) as reader:
        assert (db, reader.execute("SELECT n FROM t").fetchall()) == ([], [(7,)])


@pytest.mark.parametrize("how", ["stop", "kill", "fail", "restart"])
async def test_pinned_calls_from_on_stop_finish_before_the_end_whatever_happens(rig, how, caplog):
    began, finish, threads = threading.Event(), threading.Event(), []

    def note():
        threads.append(threading.get_ident())

    def close(ctx, error):
        for call in (began.set, finish.wait, boom, note):
            ctx.spawn_blocking(call, pinned=True)

    a = await rig.spawn("a", on_stop=close, supervise=Restart() if how == "restart" else None)
    await rig.do(a, lambda ctx: ctx.spawn_blocking(note, pinned=True))
    await rig.runtime.wait_idle()
    await rig.end("fail" if how == "restart" else how, a)
    await trio.to_thread.run_sync(began.wait)
    await rig.end("kill", a)
    early = rig.alive(a), rig.saw("a").count("start")
    finish.set()
    stopped = await rig.runtime.wait_stopped(a)
    assert (early, threads[1:]) == ((True, 1), threads[:1])
    assert (stopped.error is None) == (how in ("stop", "kill"))
    assert "failed in work boom" in caplog.text


def quit_debugger(*_):
    raise BdbQuit


async def quit_debugger_later():
    raise BdbQuit


@pytest.mark.parametrize("policy", [Restart(), Resume()], ids=repr)
@pytest.mark.parametrize(
    "act",
    [
        quit_debugger,
        lambda ctx: ctx.spawn_task(echo, then=quit_debugger),
        lambda ctx: ctx.spawn_task(quit_debugger_later, then=ignore),
        lambda ctx: ctx.spawn_blocking(quit_debugger),
        lambda ctx: ctx.spawn(Puppet, [], "b", {"on_start": quit_debugger}),
        lambda ctx: (current_runtime().subscribe(quit_debugger), ctx.spawn(Bare)),
    ],
)
async def test_quitting_the_debugger_ends_the_program(act, policy):
    log = []
    with pytest.raises(BdbQuit):
        async with open_runtime() as runtime:
            runtime.send_to(runtime.spawn(Puppet, log, "a", supervise=policy), act)
            await trio.sleep_forever()
    assert (log, runtime.statistics().failures) == ([("a", "start"), ("a", "stop")], 0)


@pytest.mark.parametrize("many", [False, True])
async def test_an_ask_to_an_actor_of_an_outer_runtime_holds_the_inner_block(autojump_clock, many):
    heard = []

    def slowly(ctx, reply):
        ctx.spawn_task(trio.sleep, 1, then=lambda ctx, _: ctx.send(reply, "answer"))

    def ask(ctx):
        if many:
            ctx.ask_all([far], Call, slowly, then=lambda _, all: heard.append(all[far].unwrap()))
        else:
            ctx.ask(far, Call, slowly, then=lambda _, result: heard.append(result.unwrap()))

    async with open_runtime() as outer:
        far = outer.spawn(Bare)
        async with open_runtime() as inner:
            inner.send_to(inner.spawn(Bare), ask)
        assert heard == ["answer"]


async def test_leaving_fails_the_local_part_of_an_ask_all_once_the_rest_is_answered():
    heard, kept = [], []

    def ask(ctx):
        ctx.ask_all([far, near], Call, None, then=lambda _, all: heard.extend(all.values()))

    async with open_runtime() as outer:
        far = outer.spawn(Bare, [], "far", {"handle": lambda ctx, msg: ctx.send(msg.reply, 1)})
        async with open_runtime() as inner:
            near = inner.spawn(Bare, [], "near", {"handle": lambda ctx, msg: kept.append(msg)})
            inner.send_to(inner.spawn(Bare), ask)
    assert (heard[0].value, type(heard[1].error)) == (1, AskFailedError)


async def test_what_on_stop_unstashes_is_a_dead_letter(rig):
    class Hoarder(Bare):
        def on_stop(self, ctx, error):
            ctx.unstash()

    a = await rig.spawn(kind=Hoarder)
    rig.observe()
    await rig.do(a, lambda ctx: [ctx.stash(n) for n in range(2)])
    await rig.end("stop", a)
    assert rig.dead_letters() == [0, 1]


async def test_many_escalations_at_once_take_steps_in_proportion(caplog):
    caplog.set_level("CRITICAL", "swactor")
    with pytest.raises(ActorFailedError):
        async with open_runtime() as runtime:
            for _ in range(500):
                runtime.send_to(runtime.spawn(Bare, supervise=Escalate()), boom)
    assert runtime.statistics().handled < 500 * 10


async def test_quitting_the_debugger_wins_over_the_error_that_it_causes_in_the_body():
    with pytest.raises(BdbQuit):
        async with open_runtime(threaded=True) as runtime:
            with trio.CancelScope(shield=True):
                await runtime.ask(runtime.spawn(Bare), Call, quit_debugger)
