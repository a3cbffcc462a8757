"""Tasks, blocking calls, timers, handles, context variables and `wait_idle`."""

import contextvars
import sqlite3
import threading

import pytest
import trio
from core.puppets import Bare, Boom, Call, answer, async_boom, boom, echo, ignore, keep_in, plain
from trio.testing import assert_checkpoints

from swactor_core import Restart
from swactor_trio import current_runtime

CALLS = {
    "task": lambda ctx, fails, **kw: ctx.spawn_task(*([async_boom] if fails else [echo, 7]), **kw),
    "blocking": lambda ctx, fails, **kw: ctx.spawn_blocking(boom if fails else int, "7", **kw),
    "pinned": lambda ctx, fails, **kw: ctx.spawn_blocking(
        boom if fails else int, "7", pinned=True, **kw
    ),
    "ask": lambda ctx, fails, **kw: ctx.ask(
        ctx.spawn(Bare), Call, (lambda c, r: c.fail(r, Boom())) if fails else answer(7), **kw
    ),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("fails", [False, True])
async def test_then_gets_the_outcome_and_the_pause_ends_either_way(rig, runtime, call, fails):
    a = await rig.spawn("a", kind=Bare)
    await rig.send(a, lambda ctx: CALLS[call](ctx, fails, then=rig.then("a"), pause=True), "held")
    await runtime.wait_idle()
    assert rig.saw("a") == [Boom if fails else 7, "held"]


@pytest.mark.parametrize("call", CALLS)
async def test_cancelling_a_call_skips_its_then_and_ends_its_pause(rig, runtime, call):
    a = await rig.spawn("a", kind=Bare)
    await rig.send(a, lambda ctx: CALLS[call](ctx, False, then=boom, pause=True).cancel(), "held")
    await runtime.wait_idle()
    assert rig.saw("a") == ["held"]


@pytest.mark.parametrize("what", ["send_after", "send_every", "watch", "task", "ask"])
async def test_nothing_runs_after_cancel_even_if_it_was_already_queued(rig, runtime, what):
    gone, a, handles = await rig.spawn(), await rig.spawn("a", kind=Bare), []
    await rig.end("stop", gone)
    then, gate = rig.then("a"), trio.Event()

    def cancel(*_):
        handles[0].cancel()
        handles[0].cancel()

    def start(ctx):
        if what.startswith("send"):  # The tick queues up behind the pause.
            handles.append(getattr(ctx, what)(1, "tick"))
            ctx.spawn_task(gate.wait, then=cancel, pause=True)
            return
        ctx.send(ctx.self_addr, cancel)
        if what == "watch":
            handles.append(ctx.watch(gone, then=then))
        else:
            handles.append(CALLS[what](ctx, False, then=then))

    await rig.do(a, start)
    await rig.advance(1)
    await rig.release(gate)
    await rig.advance(5)
    await rig.send(a, "next")
    assert rig.saw("a") == ["next"]
    assert runtime.statistics().timers == 0


async def test_an_error_in_a_cancelled_tasks_cleanup_is_logged(rig, caplog):
    async def bad_cleanup():
        try:
            await trio.sleep_forever()
        finally:
            boom()

    a = await rig.spawn()
    await rig.do(a, lambda ctx: ctx.spawn_task(bad_cleanup, then=ignore))
    await rig.end("kill", a)
    assert "bad_cleanup" in caplog.text
    assert "Boom" in caplog.text


async def test_tasks_run_on_trio_and_blocking_calls_off_it(rig, runtime):
    async def where():
        return threading.get_ident(), current_runtime()

    a = await rig.spawn("a", kind=Bare)
    await rig.do(a, lambda ctx: ctx.spawn_task(where, then=rig.then("task")))
    await rig.do(a, lambda ctx: ctx.spawn_blocking(threading.get_ident, then=rig.then("call")))
    await runtime.wait_idle()
    assert rig.saw("task") == [(threading.get_ident(), runtime)]
    (thread,) = rig.saw("call")
    assert thread not in (threading.get_ident(), await rig.do(a, lambda _: threading.get_ident()))


async def test_pinned_calls_run_in_order_on_one_thread_as_sqlite_needs(rig, runtime):
    db = []

    def work(ctx):
        ctx.spawn_blocking(lambda: db.append(sqlite3.connect(":memory:")), pinned=True)
        for sql in ["create table t (n)", *(f"insert into t values ({n})" for n in range(20))]:
            ctx.spawn_blocking(lambda sql: db[0].execute(sql).close(), sql, pinned=True)

    def read():
        rows = db[0].execute("select n from t order by rowid").fetchall()
        db[0].close()
        return rows

    a = await rig.spawn(
        on_start=work, on_drain=lambda c: c.spawn_blocking(read, pinned=True, then=rig.then("rows"))
    )
    await runtime.wait_idle()
    runtime.stop(a)
    await runtime.wait_stopped(a)
    assert rig.saw("rows") == [[(n,) for n in range(20)]]


async def test_blocking_calls_leave_trios_own_thread_limiter_alone(rig, runtime):
    trio.to_thread.current_default_thread_limiter().total_tokens = 1
    meeting = threading.Barrier(4, timeout=30)
    await rig.do(await rig.spawn(), lambda ctx: [ctx.spawn_blocking(meeting.wait) for _ in "abc"])
    await trio.to_thread.run_sync(meeting.wait)
    await runtime.wait_idle()
    assert runtime.statistics().failures == 0


async def test_timers_fire_at_their_deadlines_and_ties_in_creation_order(rig):
    a = await rig.spawn("a", kind=Bare)
    await rig.do(a, lambda ctx: [ctx.send_after(2 - n % 2, n) for n in range(20)])
    await rig.advance(0.75)
    assert rig.saw("a") == []
    await rig.advance(0.25)
    assert rig.saw("a") == list(range(1, 20, 2))
    await rig.advance(5)
    assert rig.saw("a")[10:] == list(range(0, 20, 2))


async def test_a_period_does_not_drift_and_at_most_one_tick_is_pending(rig):
    ticks = []
    a = await rig.spawn(on_start=lambda ctx: ctx.send_every(1, lambda c: ticks.append(c.now())))
    for step in (1.25, 0.75):
        await rig.advance(step)
    gate = await rig.pause(a)
    for step in (1, 1, 1.5):
        await rig.advance(step)
    await rig.release(gate)
    await rig.advance(0.5)
    assert ticks == [1.25, 2, 5.5, 6]


async def test_no_callers_context_variable_shows_in_a_handler_or_task(open_rig):
    var, seen = contextvars.ContextVar("var"), []

    def look(*_):
        seen.append(var.get())

    def look_and_set():
        look()
        var.set("some work's")

    async def task():
        look_and_set()
        await current_runtime().ask(a, Call, lambda ctx, reply: ctx.send(reply, look()))

    def act(ctx, reply):
        look()
        ctx.send_after(0, look)
        ctx.spawn_task(task, then=look)
        ctx.spawn_blocking(look_and_set, then=look)
        ctx.spawn_blocking(look, pinned=True)
        ctx.send(reply, None)

    var.set("the host's")
    async with open_rig() as rig:
        var.set("a caller's")
        a = await rig.spawn(on_start=look)
        for _ in range(2):
            await rig.runtime.ask(a, Call, act)
            await rig.advance(0)
            await rig.runtime.wait_idle()
        assert var.get() == "a caller's"
    assert seen == ["the host's"] * 17


async def test_a_handlers_context_variable_does_not_reach_its_caller_or_any_task(rig, runtime):
    var, a = contextvars.ContextVar("var", default=None), await rig.spawn()

    async def look():
        return var.get()

    def act(ctx, reply):
        var.set("a handler's")
        ctx.spawn_task(look, then=lambda ctx, seen: ctx.send(reply, seen.unwrap()))

    assert await runtime.ask(a, Call, act) is None
    assert var.get() is None


@pytest.fixture
def is_idle(rig, nursery):
    """Start `wait_idle`, and return an event that is set when it returns."""

    async def is_idle():
        idle = trio.Event()

        async def wait():
            await rig.runtime.wait_idle()
            idle.set()

        nursery.start_soon(wait)
        await rig.settle()
        return idle

    return is_idle


@pytest.mark.parametrize("what", ["task", "ask", "outside ask", "mail in a restart delay"])
async def test_wait_idle_waits_for(rig, runtime, nursery, is_idle, what):
    a, b = await rig.spawn(supervise=Restart(delay=0.5)), await rig.spawn()
    kept = []
    if what == "task":
        await rig.do(a, lambda ctx: ctx.spawn_task(trio.sleep, 1))
    elif what == "ask":
        await rig.do(a, lambda ctx: ctx.ask(b, Call, keep_in(kept), then=ignore))
    elif what == "outside ask":
        nursery.start_soon(runtime.ask, b, Call, keep_in(kept))
    else:
        await rig.send(a, boom, 1)
    await rig.settle()
    idle = await is_idle()
    assert not idle.is_set()
    await (rig.send(kept[0], None) if kept else rig.advance(1))
    await idle.wait()


async def test_wait_idle_does_not_wait_for_timers_daemons_watches_or_a_stash(rig, runtime):
    def act(ctx):
        ctx.send_every(1, None)
        ctx.spawn_task(trio.sleep_forever, daemon=True)
        ctx.watch(ctx.spawn(Bare), then=ignore)
        ctx.stash(1)

    await rig.do(await rig.spawn(), act)
    await runtime.wait_idle()
    left = runtime.statistics()
    assert (left.timers, left.daemons) == (1, 1)


async def test_wait_idle_sees_a_message_that_hops_between_workers(rig, runtime):
    ring, hops = [await rig.spawn(kind=Bare) for _ in range(3)], []

    def hop(ctx):
        hops.append(None)
        if len(hops) < 500:
            ctx.send(ring[len(hops) % 3], hop)

    runtime.send_to(ring[0], hop)
    await runtime.wait_idle()
    assert len(hops) == 500


@pytest.mark.parametrize(("daemon", "result"), [(False, RuntimeError), (True, None)])
async def test_a_task_that_would_wait_for_itself_is_refused(rig, runtime, daemon, result):
    def start(ctx):
        ctx.spawn_task(runtime.wait_idle, then=lambda c, r: c.send(address, r), daemon=daemon)

    address, results = runtime.open_channel()
    await rig.do(await rig.spawn(), start)
    assert plain(await results.receive()) is result


@pytest.mark.parametrize("name", ["ask", "ask_all", "send_when_ready", "wait_stopped", "wait_idle"])
async def test_every_async_method_is_a_checkpoint_and_sends_nothing_if_cancelled(rig, name):
    seen, gone = [], await rig.spawn()
    a = await rig.spawn(handle=lambda ctx, msg: (seen.append(1), ctx.send(msg.reply, None)))
    await rig.end("stop", gone)
    args = {
        "ask": (a, Call, None),
        "ask_all": ([a], Call, None),
        "send_when_ready": (a, seen.append),
        "wait_stopped": (gone,),
    }.get(name, ())
    with trio.CancelScope() as scope:
        scope.cancel()
        await getattr(rig.runtime, name)(*args)
    await rig.settle()
    assert (scope.cancelled_caught, seen) == (True, [])
    with assert_checkpoints():
        await getattr(rig.runtime, name)(*args)
