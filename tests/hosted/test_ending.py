"""How one actor ends: stop, kill, the order of an end, and watchers."""

import threading

import pytest
import trio
from core.puppets import Bare, Boom, Call, answer, boom, echo, ignore, keep_in

from swactor_core import Restart, Stopped

ENDS = pytest.mark.parametrize("how", ["stop", "kill", "fail"])


async def test_stop_handles_what_is_queued_and_takes_nothing_new(rig, runtime):
    a = await rig.spawn("a")
    gate = await rig.pause(a)
    rig.observe()
    await rig.send(a, 1, 2)
    runtime.stop(a)
    runtime.stop(a)
    await rig.send(a, 3)
    await rig.release(gate)
    assert rig.saw("a") == ["start", 1, 2, "drain", "stop"]
    assert rig.dead_letters() == [3]


async def test_a_stop_comes_behind_the_same_senders_messages(rig):
    a, b = await rig.spawn(), await rig.spawn("b")
    await rig.do(a, lambda ctx: ([ctx.send(b, n) for n in range(100)], ctx.stop(b)))
    assert rig.saw("b") == ["start", *range(100), "drain", "stop"]


@pytest.mark.parametrize(
    ("end", "saw", "lost"),
    [
        (lambda ctx: ctx.stop(), ["drain"], [1, 2]),
        (lambda ctx: ctx.stop(ctx.self_addr), [1, 2, "drain"], []),
        (lambda ctx: ctx.kill(ctx.self_addr), [], [1, 2]),
    ],
    ids=["stop()", "stop(self)", "kill(self)"],
)
async def test_an_actor_can_end_itself(rig, end, saw, lost):
    a = await rig.spawn("a")
    gate = await rig.pause(a)
    rig.observe()
    await rig.send(a, end, 1, 2)
    await rig.release(gate)
    assert rig.saw("a") == ["start", *saw, "stop"]
    assert rig.dead_letters() == lost


async def test_stop_ends_timers_and_waits_for_asks_and_work_with_their_continuations(rig):
    b, kept, gate = await rig.spawn(), [], trio.Event()

    def one_more(ctx, _):
        ctx.spawn_task(echo, "chained", then=rig.then("a"))

    def flush(ctx):
        ctx.spawn_task(gate.wait, then=one_more)
        ctx.send_after(0, "timer")

    a = await rig.spawn("a", on_drain=flush)
    await rig.do(a, lambda ctx: ctx.send_every(1, "timer"))
    await rig.do(a, lambda ctx: ctx.ask(b, Call, keep_in(kept), then=rig.then("a")))
    await rig.end("stop", a)
    await rig.advance(2)
    await rig.release(gate)
    assert rig.saw("a") == ["start", "drain", "chained"]
    await rig.send(kept[0], "answer")
    assert rig.saw("a") == ["start", "drain", "chained", "answer", "stop"]


async def test_a_draining_actor_can_still_ask_its_children(rig):
    def flush(ctx):
        ctx.ask(child, Call, answer("saved"), then=rig.then("a"))

    a = await rig.spawn("a", on_drain=flush)
    child = await rig.spawn(parent=a)
    await rig.end("stop", a)
    assert rig.saw("a") == ["start", "drain", "saved", "stop"]


@pytest.mark.parametrize("how", ["kill", "fail"])
@pytest.mark.parametrize("stopping", [False, True])
async def test_an_abrupt_end_cancels_the_work_and_skips_continuations(rig, runtime, how, stopping):
    a, gate = await rig.spawn("a"), trio.Event()
    await rig.do(a, lambda ctx: ctx.spawn_task(trio.sleep_forever, then=rig.then("a")))
    await rig.do(a, lambda ctx: ctx.spawn_task(gate.wait, then=boom))
    if stopping:
        await rig.end("stop", a)
    await (rig.end("kill", a) if how == "kill" else rig.release(gate))
    assert rig.saw("a") == ["start", *["drain"] * stopping, "stop"]


@pytest.mark.parametrize("how", ["stop", "kill", "fail", "restart"])
async def test_an_end_goes_children_daemons_threads_on_stop_then_name_and_watchers(rig, how):
    runtime, note = rig.runtime, lambda what: rig.log.append((what, "stop"))
    began, finish, names = threading.Event(), threading.Event(), []

    def thread():
        began.set()
        finish.wait()
        note("thread")

    async def daemon():
        try:
            await trio.to_thread.run_sync(thread)
        finally:
            note("daemon")

    async def other_daemon():
        try:
            await trio.sleep_forever()
        finally:
            note("cancelled")

    a = await rig.spawn(
        "a",
        name="x",
        supervise=Restart() if how == "restart" else None,
        on_stop=lambda ctx, error: names.append(ctx.lookup("x")),
    )
    older, newer = await rig.spawn("older", a), await rig.spawn("newer", a)
    await rig.spawn("older's", older)
    await rig.spawn("newer's", newer)
    await rig.do(a, lambda ctx: [ctx.spawn_task(f, daemon=True) for f in (daemon, other_daemon)])
    await rig.do(
        await rig.spawn(kind=Bare),
        lambda ctx: ctx.watch(a, then=lambda ctx, _: note(("watcher", ctx.lookup("x")))),
    )
    await trio.to_thread.run_sync(began.wait)
    await rig.end("fail" if how == "restart" else how, a)
    so_far = rig.who("stop")
    finish.set()
    await runtime.wait_idle()
    assert so_far == ["newer's", "newer", "older's", "older", "cancelled"]
    last = [] if how == "restart" else [("watcher", None)]
    assert rig.who("stop")[5:] == ["thread", "daemon", "a", *last]
    assert rig.who("drain") == ["a", "newer", "newer's", "older", "older's"] * (how == "stop")
    assert rig.saw("a")[-1] == ("start" if how == "restart" else "stop")
    assert names == [a]


@ENDS
@pytest.mark.parametrize("pinned", [False, True])
async def test_on_stop_waits_for_a_running_blocking_call(rig, runtime, how, pinned):
    a, began, finish = await rig.spawn("a"), threading.Event(), threading.Event()
    await rig.do(a, lambda c: c.spawn_blocking(lambda: (began.set(), finish.wait()), pinned=pinned))
    await trio.to_thread.run_sync(began.wait)
    await rig.end(how, a)
    early = rig.who("stop")
    finish.set()
    await runtime.wait_stopped(a)
    assert (early, rig.who("stop")) == ([], ["a"])


async def test_killing_a_parent_cuts_short_a_child_that_is_draining(rig):
    a = await rig.spawn("a")
    await rig.spawn("child", a, on_drain=lambda ctx: ctx.spawn_task(trio.sleep_forever))
    await rig.end("stop", a)
    assert rig.who("stop") == []
    await rig.end("kill", a)
    assert rig.who("stop") == ["child", "a"]


async def test_a_child_in_a_restart_delay_does_not_outlive_its_parent(rig):
    a = await rig.spawn("a")
    await rig.end("fail", await rig.spawn("child", a, supervise=Restart(delay=1)))
    await rig.end("stop", a)
    await rig.advance(10)
    assert (rig.saw("child"), rig.alive(a)) == (["start", "stop"], False)


@ENDS
@pytest.mark.parametrize("already_dead", [False, True])
async def test_a_watcher_is_told_once_after_the_last_message(rig, runtime, how, already_dead):
    watcher, errors = await rig.spawn("w", kind=Bare), []

    def last_words(ctx, error):
        errors.append(error)
        ctx.send(watcher, "last words")

    a = await rig.spawn(on_stop=last_words)
    if already_dead:
        await rig.end(how, a)
    await rig.do(watcher, lambda ctx: ctx.watch(a, then=rig.then("w")))
    await rig.end(how, a)
    await rig.end("kill", a)
    (error,) = errors
    assert isinstance(error, Boom) if how == "fail" else error is None
    assert rig.saw("w") == ["last words", Stopped(a, error)]
    assert await runtime.wait_stopped(a) == Stopped(a, error)


async def test_a_watch_does_not_keep_its_owner_from_stopping(rig):
    a, b = await rig.spawn(), await rig.spawn()
    await rig.do(a, lambda ctx: (ctx.watch(b, then=boom), ctx.watch(ctx.self_addr, then=boom)))
    await rig.end("stop", a)
    assert not rig.alive(a)
    assert rig.runtime.statistics().failures == 0


@pytest.mark.parametrize(
    "start",
    [
        lambda ctx: ctx.spawn(Bare),
        lambda ctx: ctx.spawn_task(echo),
        lambda ctx: ctx.spawn_blocking(int),
        lambda ctx: ctx.spawn_blocking(int, pinned=True, then=ignore),
        lambda ctx: ctx.spawn_blocking(int, pinned=True, pause=True),
        lambda ctx: ctx.send_after(1, None),
        lambda ctx: ctx.send_every(1, None),
        lambda ctx: ctx.sleep(1),
        lambda ctx: ctx.run(lambda ctx: (yield from ())),
        lambda ctx: ctx.watch(ctx.self_addr, then=ignore),
        lambda ctx: ctx.ask(ctx.self_addr, Call, ignore, then=ignore),
        lambda ctx: ctx.ask_all([], Call, ignore, then=ignore),
    ],
)
async def test_on_stop_may_start_nothing(rig, runtime, start):
    def on_stop(ctx, error):
        with pytest.raises(RuntimeError, match="on_drain"):
            start(ctx)
        rig.log.append(("a", "refused"))

    await rig.end("stop", await rig.spawn("a", on_stop=on_stop))
    assert rig.saw("a")[-1] == "refused"
    assert runtime.statistics().actors == 0


@pytest.mark.parametrize(
    "act", [lambda c: c.send_after(1, None), lambda c: c.watch(c.self_addr, then=boom).cancel()]
)
async def test_on_drain_may_cancel_and_set_what_it_likes(rig, runtime, act):
    a = await rig.spawn("a", on_drain=act)
    runtime.stop(a)
    await runtime.wait_stopped(a)
    assert rig.saw("a") == ["start", "drain", "stop"]
