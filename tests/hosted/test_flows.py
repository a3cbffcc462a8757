"""Flows: steps in sequence, on the actor's own turns."""

import contextvars
import traceback

import pytest
import trio
from core.puppets import Bare, Boom, Call, answer, async_boom, boom, echo, ignore, keep_in, plain

from swactor_core import AskFailedError, HandleCancelledError, Restart, Resume, Runtime
from swactor_core.testing import Probe, StepEngine, VirtualClock
from swactor_trio import open_runtime, pump


def waiting_on(start):
    """A flow that waits for what `start(ctx)` returns."""

    def flow(ctx):
        return (yield from start(ctx))

    return flow


async def run(rig, flow, *args, actor=None, **options):
    """Run a flow in a new actor, whose label "a" gets its result. Return the actor and handle."""
    actor = actor or await rig.spawn("a", kind=Bare)
    options = {"then": rig.then("a"), **options}
    return actor, await rig.do(actor, lambda ctx: ctx.run(flow, *args, **options))


async def test_a_flow_waits_for_each_kind_of_work_in_turn(rig):
    b, gone = await rig.spawn(), await rig.spawn()
    await rig.end("stop", gone)

    def inner(ctx, value):
        yield from ctx.sleep(1)
        return value

    def flow(ctx, first):
        asked = yield from ctx.ask(b, Call, answer(2))
        many = yield from ctx.ask_all([b], Call, answer(3))
        task = yield from ctx.spawn_task(echo, 4)
        stopped = yield from ctx.watch(gone)
        same = yield from inner(ctx, 5)
        return [first, asked, many[b].value, task, same, (yield from ctx.run(inner, 6)), stopped]

    await run(rig, flow, 1)
    for _ in range(2):
        assert rig.saw("a") == []
        await rig.advance(1)
    ((*numbers, stopped),) = rig.saw("a")
    assert (numbers, stopped.address) == ([1, 2, 3, 4, 5, 6], gone)


@pytest.mark.parametrize("pinned", [False, True])
async def test_a_flow_waits_for_a_blocking_call(rig, pinned):
    await run(rig, waiting_on(lambda ctx: ctx.spawn_blocking(int, "7", pinned=pinned)))
    await rig.runtime.wait_idle()
    assert rig.saw("a") == [7]


def test_a_flow_runs_under_tick_and_under_a_step_engine():
    def flow(ctx, to):
        yield from ctx.sleep(1)
        return (yield from ctx.ask(to, Call, answer(1))) + (
            engine and (yield from ctx.spawn_task(echo))
        )

    for engine in (0, StepEngine()):
        clock = VirtualClock()
        runtime = Runtime(engine=engine or None, clock=clock)
        step, probe, b = (
            engine.step if engine else runtime.tick,
            Probe(runtime),
            runtime.spawn(Bare),
        )
        if engine:
            runtime.run()
        probe.ask(runtime.spawn(Bare), Call, lambda ctx, reply, b=b: ctx.run(flow, b, then=reply))
        clock.advance(1, step)
        if engine:
            engine.jobs[0].finish(2)
            engine.run_until_idle()
        assert probe.messages == [3 if engine else 1]


@pytest.mark.parametrize("pause", [True, False])
async def test_messages_are_held_until_the_flow_ends_but_continuations_run(rig, pause):
    def flow(ctx):
        rig.log.append(("a", "at once"))
        ctx.spawn_task(echo, "continuation", then=rig.then("a"))
        yield from ctx.sleep(1)
        return "end"

    a, _ = await run(rig, flow, pause=pause)
    await rig.send(a, "message")
    await rig.advance(1)
    rest = ["end", "message"] if pause else ["message", "end"]
    assert rig.saw("a") == ["at once", "continuation", *rest]


STARTS = {
    "flow": lambda ctx, b, fn, then: ctx.run(waiting_on(lambda c: c.ask(b, Call, fn)), then=then),
    "ask": lambda ctx, b, fn, then: ctx.ask(b, Call, fn, then=then),
}


@pytest.mark.parametrize("start", STARTS)
async def test_a_reply_as_then_gets_the_value_or_the_error_and_nobody_fails(rig, runtime, start):
    a, b = await rig.spawn(), await rig.spawn()

    def relay(fn):
        return runtime.ask(a, Call, lambda ctx, reply: STARTS[start](ctx, b, fn, reply))

    assert await relay(answer(1)) == 1
    with pytest.raises(KeyError):
        await relay(lambda ctx, reply: ctx.fail(reply, KeyError()))
    assert await runtime.ask(a, Call, lambda c, r: c.spawn_task(echo, 2, then=r)) == 2
    assert await runtime.ask(a, Call, lambda c, r: c.spawn_blocking(int, then=r)) == 0
    assert await runtime.ask(a, Call, lambda c, r: c.sleep(0, then=r)) is None
    assert runtime.statistics().failures == 0


async def test_an_error_for_a_reply_that_nobody_waits_on_is_logged(rig, caplog):
    def flow(ctx):
        yield from ctx.sleep(1)
        raise Boom

    a, asker = await rig.spawn(), await rig.spawn()
    ask = (a, Call, lambda ctx, reply: ctx.run(flow, then=reply))
    (await rig.do(asker, lambda ctx: ctx.ask(*ask, then=ignore))).cancel()
    await rig.settle()
    await rig.advance(1)
    assert ([type(each.exc_info[1]) for each in caplog.records], rig.alive(a)) == ([Boom], True)


@pytest.mark.parametrize("at_once", [False, True])
async def test_an_error_with_nobody_to_hear_fails_the_actor_through_the_flows_lines(rig, at_once):
    def step(ctx):
        yield from boom() if at_once else ctx.spawn_task(async_boom)

    def whole(ctx):
        yield from step(ctx)

    a, _ = await run(rig, whole, then=None)
    error = (await rig.runtime.wait_stopped(a)).error
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    assert (type(error), names[:2], names[-1][-4:]) == (Boom, ["whole", "step"], "boom")


async def test_any_flow_can_wait_for_a_handle_also_after_its_end(rig):
    a = await rig.spawn("a", kind=Bare)
    good = await rig.do(a, lambda ctx: ctx.run(waiting_on(lambda c: c.sleep(1)), pause=False))
    bad = await rig.do(a, lambda ctx: ctx.spawn_task(lambda: fail_after_a_second()))
    cancelled = await rig.do(a, lambda ctx: ctx.sleep(9))

    async def wait_for_all():
        for handle in (good, bad, bad, cancelled):
            await run(rig, waiting_on(lambda _, it=handle: it), actor=a, pause=False)

    await wait_for_all()
    await rig.advance(1)
    cancelled.cancel()
    good.cancel()
    await rig.settle()
    await wait_for_all()
    assert sorted(rig.saw("a"), key=str) == [Boom] * 4 + [HandleCancelledError] * 2 + [None] * 2
    assert rig.runtime.statistics().failures == 0


async def fail_after_a_second():
    await trio.sleep(1)
    raise Boom


@pytest.mark.parametrize("end", ["return", "raise", "cancel"])
async def test_what_a_flow_has_not_waited_for_goes_on_only_if_it_returns(rig, end):
    b, kept = await rig.spawn(), []

    def flow(ctx):
        ctx.ask(b, Call, keep_in(kept))
        ctx.ask(b, Call, keep_in(kept), then=ignore)
        yield from ctx.sleep(1)
        if end == "raise":
            raise Boom

    _, handle = await run(rig, flow)
    if end == "cancel":
        handle.cancel()
        await rig.settle()
    await rig.advance(1)
    assert [reply.abandoned for reply in kept] == [end != "return", False]
    await rig.send(kept[0], None)


@pytest.mark.parametrize("end", ["wait", "return", "raise", "cancel"])
async def test_an_error_that_a_flow_never_waited_for_is_not_lost(rig, end, caplog):
    def flow(ctx):
        task = ctx.spawn_task(async_boom)
        yield from ctx.sleep(1)
        if end == "wait":
            yield from task
        elif end == "raise":
            raise KeyError

    a, handle = await run(rig, flow)
    assert caplog.records == []
    if end == "cancel":
        handle.cancel()
        await rig.settle()
    await rig.advance(1)
    assert (rig.alive(a), len(caplog.records)) == (end != "return", end != "wait")


async def test_a_timeout_raises_at_the_wait_and_the_flow_may_wait_again(rig):
    b, kept = await rig.spawn(), []

    def flow(ctx):
        try:
            yield from ctx.ask(b, Call, keep_in(kept))
        except TimeoutError:
            yield from ctx.sleep(5)
        return "cleaned up"

    await run(rig, flow, timeout=2)
    await rig.advance(2)
    assert (rig.saw("a"), kept[0].abandoned) == ([], False)
    await rig.advance(5)
    assert (rig.saw("a"), kept[0].abandoned) == (["cleaned up"], True)


@pytest.mark.parametrize("how", ["cancel", "cancel itself", "kill", "fail", "restart"])
async def test_a_flow_is_closed_on_its_actors_turn_before_on_stop(rig, how):
    a = await rig.spawn("a", supervise=Restart() if how == "restart" else None)
    sink, asker, handles = await rig.spawn("sink", kind=Bare), await rig.spawn(kind=Bare), []

    def flow(ctx):
        try:
            yield from ctx.sleep(1)
            handles[0].cancel()
            yield from ctx.sleep(1)
            rig.log.append(("a", "too far"))
        finally:
            ctx.send(sink, "released")
            rig.log.append(("a", "finally"))

    def start(ctx, reply):
        handles.append(ctx.run(flow, then=reply, pause=False))

    await rig.do(asker, lambda ctx: ctx.ask(a, Call, start, then=rig.then("asker")))
    if how == "cancel":
        await trio.to_thread.run_sync(handles[0].cancel)
        await rig.settle()
    elif how != "cancel itself":
        await rig.end("kill" if how == "kill" else "fail", a)
    for _ in range(2):
        await rig.advance(1)
    after = {"kill": ["stop"], "fail": ["stop"], "restart": ["stop", "start"]}.get(how, [])
    assert rig.saw("a") == ["start", "finally", *after]
    assert (rig.saw("sink"), rig.saw("asker")) == (["released"], [AskFailedError])


@pytest.mark.parametrize("daemon", [False, True])
async def test_a_closed_flow_cannot_wait_and_leaves_nothing_behind(rig, caplog, daemon):
    def flow(ctx):
        try:
            yield from ctx.sleep(9)
        finally:
            ctx.spawn(Bare)
            ctx.watch(ctx.self_addr, then=boom)
            yield from ctx.sleep(9)

    a, _ = await run(rig, flow, daemon=daemon)
    await rig.end("stop" if daemon else "kill", a)
    assert (rig.runtime.actors(), "but not wait" in caplog.text) == ([], True)
    caplog.clear()


async def test_a_graceful_end_and_wait_idle_wait_for_a_flow_and_its_sleep(rig):
    a = await rig.spawn("a")
    await run(rig, waiting_on(lambda ctx: ctx.sleep(1)), actor=a, pause=False)
    await rig.end("stop", a)
    assert (rig.saw("a"), rig.runtime.statistics().work) == (["start", "drain"], 1)
    await rig.advance(1)
    assert rig.saw("a") == ["start", "drain", None, "stop"]


async def test_nothing_waits_for_a_daemon_or_for_what_it_waits_for(open_rig):
    kept = []

    def poll(ctx, start):
        try:
            while True:
                yield from start(ctx)
        finally:
            rig.log.append(("a", "closed"))

    async with open_rig() as rig:
        b, a = await rig.spawn(), await rig.spawn("a", kind=Bare)
        for start in (
            lambda ctx: ctx.sleep(1),
            lambda ctx: ctx.ask(b, Call, keep_in(kept)),
            lambda ctx: ctx.spawn_task(trio.sleep_forever),
        ):
            await run(rig, poll, start, actor=a, daemon=True)
        await rig.advance(1)
        await rig.send(a, "not held")
        await rig.runtime.wait_idle()
        assert "daemon flow" in rig.runtime.dump()
    assert rig.saw("a") == ["not held", *["closed"] * 3]


@pytest.mark.parametrize("wait", ["ask", "watch", "daemon"])
async def test_at_shutdown_a_wait_that_nothing_can_end_raises(open_rig, wait):
    async with open_rig() as rig:
        b, kept = await rig.spawn(), []
        start = {
            "ask": lambda ctx: ctx.ask(b, Call, keep_in(kept)),
            "watch": lambda ctx: ctx.watch(b),
            "daemon": lambda ctx: ctx.spawn_task(trio.sleep_forever, daemon=True),
        }[wait]
        await run(rig, waiting_on(start))
    assert rig.saw("a") == [AskFailedError]


async def test_a_paused_flow_that_asks_its_own_actor_fails_at_once(rig):
    await run(rig, waiting_on(lambda ctx: ctx.ask(ctx.self_addr, Call, answer(1))))
    await run(rig, waiting_on(lambda ctx: ctx.ask(ctx.self_addr, Call, answer(1))), pause=False)
    assert rig.saw("a") == [AskFailedError, 1]


async def test_a_request_that_a_paused_flow_will_answer_closes_a_certain_cycle(rig, runtime):
    a, b = await rig.spawn(name="a"), await rig.spawn(name="b")

    def ask_on(to, fn):
        return lambda ctx, reply: ctx.run(waiting_on(lambda c: c.ask(to, Call, fn)), then=reply)

    with pytest.raises(AskFailedError, match=r"deadlock.*'a' \(flow .*test_flows.py:\d+.*'b'"):
        await runtime.ask(a, Call, ask_on(b, ask_on(a, answer(1))))


async def test_flows_that_would_wait_for_each_other_are_told(rig):
    def first(ctx):
        yield from ctx.sleep(1)
        yield from handles[1]

    def start(ctx):
        handles.append(ctx.run(first))
        handles.append(ctx.run(waiting_on(lambda _: handles[0])))
        ctx.run(waiting_on(lambda _: handles[1]), then=rig.then("a"))

    handles = []
    await rig.do(await rig.spawn(), start)
    await rig.advance(1)
    assert rig.saw("a") == [RuntimeError]


async def test_a_flow_keeps_the_context_variables_that_it_started_in(rig):
    variable = contextvars.ContextVar("variable", default=None)

    def flow(ctx, value):
        before = variable.get()
        variable.set(value)
        yield from ctx.sleep(1)
        return before, variable.get()

    a = await rig.spawn("a", kind=Bare)
    for value in (1, 2):
        await run(rig, flow, value, actor=a, pause=False)
    await rig.advance(1)
    await run(rig, flow, 3, actor=a, then=lambda *_: rig.log.append(("then", variable.get())))
    await rig.advance(1)
    assert rig.saw("then") == [None]
    assert (rig.saw("a"), await rig.do(a, lambda _: variable.get())) == (
        [(None, 1), (None, 2)],
        None,
    )


async def nothing_at_all():
    return
    yield


MISTAKES = {
    "bare `yield`": lambda ctx, other: (yield),
    "`yield from handle`": lambda ctx, other: (yield ctx.sleep(1)),
    "leave that out": lambda ctx, other: (yield from ctx.sleep(1, then=ignore)),
    "ctx.sleep": lambda ctx, other: (yield from ctx.send_every(1, None)),
    "a pump": lambda ctx, other: (yield from pump(ctx, nothing_at_all(), id, then=ignore)),
    "another actor's": lambda ctx, other: (yield from other),
}


@pytest.mark.parametrize("fix", MISTAKES)
async def test_a_wrong_wait_raises_in_the_flow_with_the_fix(rig, fix):
    other, results = await rig.do(await rig.spawn(), lambda ctx: ctx.sleep(9)), []
    await run(rig, MISTAKES[fix], other, then=lambda _, result: results.append(result))
    assert (plain(results[0]), fix in str(results[0].error)) == (TypeError, True)


@pytest.mark.parametrize(
    ("fix", "act"),
    [
        ("yield from", lambda ctx: ctx.run(ignore)),
        ("spawn_task", lambda ctx: ctx.run(echo)),
        (r"run\(flow, arg\)", lambda ctx: ctx.run(waiting_on(id)(ctx))),
        ("then=", lambda ctx: ctx.ask(ctx.self_addr, Call, ignore)),
        ("then=", lambda ctx: ctx.ask_all([], Call, ignore)),
        ("then=", lambda ctx: ctx.watch(ctx.self_addr)),
        (r"ctx\.run", lambda ctx: ctx.sleep(1, then=lambda ctx, _: (yield))),
        (r"ctx\.run", lambda ctx: ctx.spawn(type("Gen", (Bare,), {"handle": lambda *_: (yield)}))),
    ],
)
async def test_a_wrong_start_raises_with_the_fix(rig, fix, act):
    with pytest.raises(TypeError, match=fix):
        await rig.do(await rig.spawn(), act)
    assert rig.runtime.statistics().asks == 0


async def test_the_tree_shows_the_line_at_which_a_flow_waits(rig):
    def step(ctx):
        yield from ctx.sleep(9)

    await run(rig, waiting_on(step))
    assert f"test_flows.py:{step.__code__.co_firstlineno + 1}" in rig.runtime.dump()


def test_waits_that_are_over_at_once_neither_grow_the_stack_nor_starve_others():
    runtime, log = Runtime(), []

    def flow(ctx):
        done = ctx.run(lambda ctx: (yield from ()))
        ctx.send(other, "other")
        for _ in range(10_000):
            yield from done
        log.append((None, "end"))

    other = runtime.spawn(Bare, log)
    runtime.send_to(runtime.spawn(Bare), lambda ctx: ctx.run(flow))
    while runtime.tick():
        pass
    assert [what for _, what in log] == ["other", "end"]


def test_a_long_chain_of_flows_that_wait_for_each_other_ends():
    clock, ended = VirtualClock(), []
    runtime = Runtime(clock=clock)

    def link(ctx, before):
        yield from before
        ended.append(None)

    def start(ctx):
        last = ctx.sleep(1)
        for _ in range(20_000):
            last = ctx.run(link, last, pause=False)

    runtime.send_to(runtime.spawn(Bare, supervise=Resume()), start)
    clock.advance(1, runtime.tick)
    assert len(ended) == 20_000


async def test_cancelling_a_flow_closes_any_depth_of_flows_under_it(rig):
    closed = []

    def nest(ctx, depth):
        try:
            yield from ctx.sleep(0 if depth else 9)
            yield from ctx.run(nest, depth - 1)
        finally:
            closed.append(depth)

    _, handle = await run(rig, nest, 600)
    while rig.runtime.statistics().asks <= 600:
        await trio.sleep(0)
    handle.cancel()
    await rig.runtime.wait_idle()
    assert closed == list(reversed(range(601)))


async def test_the_asker_hears_why_a_flow_that_held_its_reply_has_failed(rig, runtime):
    def flow(ctx, msg):
        yield from ctx.spawn_task(async_boom)

    a = await rig.spawn(handle=lambda ctx, msg: ctx.run(flow, msg), supervise=Resume())
    with pytest.raises(AskFailedError) as caught:
        await runtime.ask(a, Call, None)
    assert isinstance(caught.value.__cause__, Boom)


async def test_a_daemon_that_is_always_answered_does_not_keep_the_block_open():
    def poll(ctx):
        while True:
            yield from ctx.ask(b, Call, answer(1))

    async with open_runtime() as runtime:
        b = runtime.spawn(Bare)
        runtime.send_to(runtime.spawn(Bare), lambda ctx: ctx.run(poll, daemon=True))
        await runtime.wait_idle()
    assert runtime.statistics().failures == 0


async def test_a_flow_that_a_daemon_leaves_behind_is_waited_for(rig):
    def job(ctx):
        yield from ctx.sleep(1)
        rig.log.append(("a", "done"))

    def daemon(ctx):
        ctx.run(job, pause=False)
        yield from ()

    a, _ = await run(rig, daemon, daemon=True, then=None)
    await rig.end("stop", a)
    await rig.advance(1)
    assert rig.saw("a") == ["done"]


async def test_a_flow_that_a_daemon_waits_for_holds_no_messages_either(open_rig):
    def daemon(ctx):
        while True:
            yield from ctx.run(waiting_on(lambda ctx: ctx.sleep(1)))

    async with open_rig() as rig:
        a, _ = await run(rig, daemon, daemon=True)
        await rig.send(a, "not held")
        await rig.runtime.wait_idle()
    assert rig.saw("a") == ["not held"]


async def test_a_flows_timeout_does_not_cancel_what_another_flow_also_waits_for(rig):
    loads = []

    def load(ctx):
        loads.append(loads[0] if loads else ctx.sleep(2))
        return (yield from loads[0])

    a, _ = await run(rig, load, timeout=1, pause=False)
    await run(rig, load, actor=a, pause=False)
    for _ in range(2):
        await rig.advance(1)
    assert rig.saw("a") == [TimeoutError, None]
