"""Leaving the block: gracefully, after `grace`, by an error, and by cancellation."""

import threading
from contextlib import asynccontextmanager

import pytest
import trio
from core.puppets import Bare, Boom, Call, Puppet, answer, boom, echo, ignore, keep_in

from swactor_core import AskFailedError, Restart, RuntimeClosedError, RuntimeConfig
from swactor_trio import current_runtime, host_runtime


@pytest.fixture
def leaving(open_rig, nursery):
    """Like `open_rig`, but the test goes on while the runtime ends. `rig.left` says it has."""

    @asynccontextmanager
    async def leaving(**options):
        leave, left = trio.Event(), trio.Event()

        async def host(task_status):
            async with open_rig(**options) as rig:
                task_status.started(rig)
                await leave.wait()
            left.set()

        rig = await nursery.start(host)
        rig.left = left
        yield rig
        await rig.release(leave)

    return leaving


@pytest.mark.parametrize("kind", [Bare, Puppet])
async def test_leaving_handles_everything_that_was_accepted_and_all_it_causes(open_rig, kind):
    async with open_rig() as rig:
        first, second = await rig.spawn("first", kind=kind), await rig.spawn(kind=kind)

        def relay(ctx, n):
            ctx.spawn_task(echo, n, then=lambda c, r: c.send(first, r.unwrap()), pause=True)

        third = await rig.spawn(kind=kind, handle=relay)
        for n in range(100):
            rig.runtime.send_to(second, lambda ctx, n=n: ctx.send(third, n))
    assert [n for n in rig.saw("first") if isinstance(n, int)] == list(range(100))
    assert rig.runtime.statistics().dead_letters == 0


async def test_every_actor_drains_and_then_the_top_ones_stop_newest_first(open_rig):
    async with open_rig() as rig:
        a = await rig.spawn("a")
        await rig.spawn("child", a)
        await rig.spawn("b")
        rig.log.clear()
        rig.runtime.send_to(a, 1)
    assert rig.saw("a")[0] == 1
    rig.log.remove(("a", 1))
    assert sorted(rig.log[:3]) == [("a", "drain"), ("b", "drain"), ("child", "drain")]
    assert rig.log[3:] == [
        *[("b", "drain"), ("b", "stop")],
        *[("a", "drain"), ("child", "drain"), ("child", "stop"), ("a", "stop")],
    ]


async def test_a_pipeline_flushes_stage_by_stage(open_rig):
    class Batcher(Bare):
        def __init__(self, downstream):
            self.downstream, self.batch = downstream, []

        def handle(self, ctx, msg):
            self.batch.append(msg)

        def on_drain(self, ctx):
            while self.batch:
                ctx.send(self.downstream, self.batch.pop(0))

    async with open_rig() as rig:
        head = await rig.spawn("sink", kind=Bare)
        for _ in range(6):
            head = rig.runtime.spawn(Batcher, head)
        await rig.send(head, 1, 2, 3)
    assert rig.saw("sink") == [1, 2, 3]


async def test_an_actor_spawned_while_leaving_drains_behind_its_mail(open_rig):
    def spawn_late(ctx):
        if len(rig.saw("a")) == 2:
            ctx.send(ctx.spawn(Puppet, rig.log, "child"), 1)
            ctx.send(rig.runtime.spawn(Puppet, rig.log, "top"), 1)

    async with open_rig() as rig:
        await rig.spawn("a", on_drain=spawn_late)
    for label in ("child", "top"):
        assert [what for what in rig.saw(label) if what != 1] == ["start", "drain", "drain", "stop"]
        assert rig.saw(label).index(1) < 3


async def test_work_keeps_the_block_open_while_timers_stop_and_asks_still_time_out(leaving):
    async with leaving() as rig:
        a, b, kept = await rig.spawn("a"), await rig.spawn(), []
        await rig.do(a, lambda ctx: (ctx.send_every(1, "tick"), ctx.spawn_task(trio.sleep, 3)))
        await rig.do(a, lambda c: c.ask(b, Call, keep_in(kept), then=rig.then("a"), timeout=2))
    await rig.send(a, "still open", lambda ctx: ctx.send_after(0, "tick"))
    await rig.advance(2)
    assert not rig.left.is_set()
    await rig.advance(1)
    await rig.left.wait()
    assert rig.saw("a") == ["start", "drain", "still open", TimeoutError, "drain", "stop"]


async def test_an_ask_that_running_work_will_answer_is_waited_for(leaving):
    def slowly(ctx, reply):
        ctx.spawn_task(trio.sleep, 1, then=lambda ctx, _: ctx.send(reply, "answer"))

    async with leaving() as rig:
        b, a = await rig.spawn(), await rig.spawn()
        await rig.do(a, lambda ctx: ctx.ask(b, Call, slowly, then=rig.then("then")))
    await rig.advance(1)
    await rig.left.wait()
    assert rig.saw("then") == ["answer"]


@pytest.mark.parametrize("pause", [False, True])
@pytest.mark.parametrize("asker", ["older", "newer", "child", "both"])
async def test_asks_that_nothing_can_answer_fail(open_rig, asker, pause):
    kept = []
    async with open_rig() as rig:
        older, newer = await rig.spawn(), await rig.spawn()
        pairs = {
            "older": [(older, newer)],
            "newer": [(newer, older)],
            "child": [(await rig.spawn(parent=newer), older)],
            "both": [(older, newer), (newer, older)],
        }[asker]
        for source, target in pairs:
            await rig.do(
                source,
                lambda c, to=target: c.ask(to, Call, keep_in(kept), then=rig.then(0), pause=pause),
            )
    assert rig.saw(0) == [AskFailedError] * len(pairs)


async def test_leaving_frees_the_last_child_of_an_actor_that_was_already_ending(open_rig):
    async with open_rig() as rig:
        await rig.spawn(kind=Bare)
        parent, kept = await rig.spawn(kind=Bare), []
        child = await rig.spawn(parent=parent)
        await rig.do(child, lambda c: c.ask(child, Call, keep_in(kept), then=rig.then("then")))
        await rig.end("stop", parent)
    assert rig.saw("then") == [AskFailedError]


async def test_an_outside_ask_does_not_outlive_the_block(open_rig, nursery):
    failed, kept = trio.Event(), []

    async def ask(to):
        with pytest.raises(AskFailedError):
            await rig.runtime.ask(to, Call, keep_in(kept))
        failed.set()

    async with open_rig() as rig:
        nursery.start_soon(ask, await rig.spawn())
        await rig.settle()
    await failed.wait()
    assert kept[0].abandoned


@pytest.mark.parametrize("fails_first", [False, True])
@pytest.mark.parametrize(("delay", "restarts"), [(0, True), (1, False)])
async def test_while_leaving_only_a_restart_with_no_delay_goes_ahead(
    leaving, fails_first, delay, restarts
):
    async with leaving() as rig:
        a = await rig.spawn("a", supervise=Restart(delay=delay))
        gate = await rig.pause(await rig.spawn())
        if fails_first:
            await rig.send(a, boom, 1)
    if not fails_first:
        await rig.send(a, boom, 1)
    await rig.release(gate)
    await rig.left.wait()
    assert (rig.saw("a").count("start"), 1 in rig.saw("a")) == (1 + restarts, restarts)
    assert rig.runtime.statistics().dead_letters == (not restarts)


async def test_a_long_wait_says_what_it_is_for_and_grace_ends_it(leaving, caplog):
    async def stuck_upload():
        await trio.sleep_forever()

    async with leaving(grace=20) as rig:
        a = await rig.spawn("a", name="uploader")
        await rig.do(a, lambda ctx: ctx.spawn_task(stuck_upload))
    await rig.advance(4.5)
    assert caplog.text == ""
    await rig.advance(1)
    assert "uploader" in caplog.text
    assert "stuck_upload" in caplog.text
    await rig.advance(14)
    assert not rig.left.is_set()
    await rig.advance(0.5)
    await rig.left.wait()
    assert rig.saw("a") == ["start", "drain", "stop"]


async def test_a_running_thread_is_joined_even_after_grace(leaving):
    began, finish = threading.Event(), threading.Event()
    async with leaving(grace=1) as rig:
        a = await rig.spawn("a")
        await rig.do(a, lambda ctx: ctx.spawn_blocking(lambda: (began.set(), finish.wait())))
        await trio.to_thread.run_sync(began.wait)
    await rig.advance(2)
    early = rig.left.is_set(), rig.who("stop")
    finish.set()
    await rig.left.wait()
    assert (early, rig.who("stop")) == ((False, []), ["a"])


@pytest.mark.parametrize(
    "error", [Boom(), SystemExit(), KeyboardInterrupt(), ExceptionGroup("", [Boom()])], ids=repr
)
async def test_the_bodys_error_comes_out_as_itself_after_actors_are_killed(open_rig, error):
    with pytest.raises(type(error)) as raised:
        async with open_rig() as rig:
            await rig.pause(await rig.spawn("a"))
            raise error
    assert raised.value is error
    assert rig.saw("a") == ["start", "stop"]


async def test_actors_answer_until_a_cancelled_body_has_ended(open_rig):
    def by_a_task(ctx, reply):
        ctx.spawn_task(trio.sleep, 0, then=lambda ctx, r: ctx.send(reply, r.unwrap() or "bye"))

    with trio.CancelScope() as scope:
        async with open_rig() as rig:
            a = await rig.spawn("a")
            scope.cancel()
            try:
                await trio.sleep_forever()
            finally:
                with trio.CancelScope(shield=True):
                    rig.log.append(("a", await rig.runtime.ask(a, Call, by_a_task)))
    assert scope.cancelled_caught
    assert rig.saw("a") == ["start", "bye", "stop"]


async def test_cancellation_cuts_a_graceful_end_short_but_waits_for_cleanup(open_rig):
    async def cancel_and_clean_up():
        try:
            scope.cancel()
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.testing.wait_all_tasks_blocked()
            rig.log.append(("a", "cleaned up"))

    with trio.CancelScope() as scope:
        async with open_rig() as rig:
            await rig.spawn("a", on_drain=lambda ctx: ctx.spawn_task(cancel_and_clean_up))
    assert scope.cancelled_caught
    assert rig.saw("a") == ["start", "drain", "cleaned up", "stop"]


async def test_nothing_outlives_the_block(open_rig):
    def tasks(task):
        below = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
        return {task}.union(*map(tasks, below))

    def busy(ctx):
        ctx.spawn_task(trio.sleep_forever, daemon=True)
        ctx.spawn_blocking(int, pinned=True)
        ctx.send_every(1, None)

    before = tasks(trio.lowlevel.current_root_task())
    async with open_rig() as rig:
        await rig.spawn(on_start=busy)
        assert current_runtime() is rig.runtime
    assert tasks(trio.lowlevel.current_root_task()) == before
    with pytest.raises(RuntimeError, match="open_runtime"):
        current_runtime()


async def test_a_closed_runtime_refuses_work_but_a_deliver_handle_never_raises(open_rig):
    async with open_rig() as rig:
        runtime, a = rig.runtime, await rig.spawn()
        handles = [runtime.deliver_to(a), await rig.do(a, lambda ctx: ctx.deliver_to(a))]
    for call, *args in [(runtime.spawn, Bare), (runtime.send_to, a, 1), (runtime.open_channel,)]:
        with pytest.raises(RuntimeClosedError, match="open_runtime"):
            call(*args)
    for call, *args in [
        (runtime.ask, a, Call, ignore),
        (runtime.ask_all, [a], Call, ignore),
        (runtime.send_when_ready, a, 1),
    ]:
        with pytest.raises(RuntimeClosedError):
            await call(*args)
    rig.observe()
    for n, deliver in enumerate(handles):
        await trio.to_thread.run_sync(deliver, n)
    assert rig.dead_letters() == [0, 1]
    await runtime.wait_idle()
    assert (await runtime.wait_stopped(a)).error is None


async def test_two_runtimes_in_one_run_are_independent(open_rig):
    async with open_rig() as outer:
        a = await outer.spawn(name="x")
        async with open_rig() as inner:
            b = await inner.spawn(name="x")
            assert (a != b, current_runtime()) == (True, inner.runtime)
        assert await outer.runtime.ask(a, Call, answer(1)) == 1
        assert current_runtime() is outer.runtime


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("how", ["shutdown", "cancel"])
async def test_host_runtime_ends_gracefully_on_shutdown_and_kills_on_cancel(threaded, how):
    async def host(task_status):
        await host_runtime(RuntimeConfig(), threaded=threaded, task_status=task_status)

    log = []
    async with trio.open_nursery() as nursery:
        runtime = await nursery.start(host if threaded else host_runtime)
        assert await runtime.ask(runtime.spawn(Puppet, log), Call, answer(1)) == 1
        if how == "shutdown":
            await trio.to_thread.run_sync(runtime.shutdown)
        else:
            nursery.cancel_scope.cancel()
    assert [what for _, what in log] == ["start", *["drain"] * 2 * (how == "shutdown"), "stop"]
