"""A mistake raises where it is made, says what to write, and leaves nothing behind."""

import math
from contextlib import nullcontext
from functools import partial, wraps

import pytest
from core.puppets import Bare, Call, echo, ignore

from swactor_core import AskFailedError, Restart, Resume
from swactor_trio import Outbox, open_runtime, pump

pytestmark = pytest.mark.parametrize("open_rig", ["inline"], indirect=True)


async def coroutine(*_):
    pass


def generator(*_):
    yield


async def async_generator(*_):
    yield


WAITERS = pytest.mark.parametrize("fn", [coroutine, generator, async_generator])


@WAITERS
@pytest.mark.parametrize("method", ["handle", "on_start", "on_drain", "on_stop"])
async def test_a_handler_or_hook_that_could_wait_is_refused(runtime, method, fn):
    waiter = type("Waiter", (Bare,), {method: fn})
    for _ in range(2):
        with pytest.raises(TypeError, match=rf"Waiter\.{method}.*plain `def`.*spawn_task"):
            runtime.spawn(waiter, name="x")
    assert runtime.lookup("x") is None


@WAITERS
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("way", ["alone", "in a burst", "asked"])
async def test_a_swapped_in_handler_that_could_wait_fails(open_rig, caplog, fn, traced, way):
    class Swapper(Bare):
        def on_start(self, ctx):
            self.handle = fn

    count = 3 if way == "in a burst" else 1
    async with open_rig() as rig:
        runtime = rig.runtime
        a = runtime.spawn(Swapper, supervise=Resume())
        await runtime.wait_idle()
        with runtime.trace() if traced else nullcontext():
            if way == "asked":
                with pytest.raises(AskFailedError):
                    await runtime.ask(a, lambda reply_to: reply_to)
            else:
                for n in range(count):
                    runtime.send_to(a, n)
            await runtime.wait_idle()
        assert runtime.statistics().failures == count
        assert "TypeError: handle must be a plain `def`" in caplog.text
        caplog.clear()


async def test_an_async_handler_is_refused_behind_a_decorator_too(runtime):
    logged = wraps(coroutine)(lambda *args: coroutine(*args))
    with pytest.raises(TypeError, match="plain `def`"):
        runtime.spawn(type("Waiter", (Bare,), {"handle": logged}))


@WAITERS
@pytest.mark.parametrize("wrap", [lambda fn: fn, partial], ids=["bare", "partial"])
async def test_a_continuation_that_could_wait_is_refused(rig, fn, wrap):
    a, then = await rig.spawn(), wrap(fn)
    for start in (
        lambda ctx: ctx.watch(a, then=then),
        lambda ctx: ctx.ask(a, Call, ignore, then=then),
        lambda ctx: ctx.ask_all([a], Call, ignore, then=then),
        lambda ctx: ctx.spawn_task(echo, then=then),
        lambda ctx: ctx.spawn_blocking(int, then=then),
        lambda ctx: pump(ctx, async_generator(), int, then=then),
    ):
        with pytest.raises(TypeError, match="plain `def`"):
            await rig.do(a, start)


@WAITERS
async def test_a_continuation_that_hides_its_wait_fails_its_actor(rig, runtime, caplog, fn):
    a = await rig.spawn()
    await rig.do(a, lambda ctx: ctx.spawn_task(echo, then=lambda *args: fn(*args)))
    assert not rig.alive(a)
    assert "plain `def`" in str((await runtime.wait_stopped(a)).error)
    caplog.clear()


@pytest.mark.parametrize(
    ("target", "fix"), [(None, "lookup"), ("db", r"lookup\('db'\)"), (Bare(), "spawn")], ids=repr
)
async def test_a_target_that_is_no_address_is_refused(rig, runtime, target, fix):
    a = await rig.spawn()
    for call in (
        lambda ctx: ctx.send(target, 1),
        lambda ctx: ctx.stop(target),
        lambda ctx: ctx.kill(target),
        lambda ctx: ctx.watch(target, then=ignore),
        lambda ctx: ctx.ask(target, Call, ignore, then=ignore),
        lambda ctx: ctx.ask_all([a, target], Call, ignore, then=ignore),
        lambda ctx: ctx.deliver_to(target),
        lambda _: runtime.send_to(target, 1),
        lambda _: runtime.stop(target),
        lambda _: runtime.kill(target),
        lambda _: runtime.deliver_to(target),
    ):
        with pytest.raises(TypeError, match=f"expected an Address.*{fix}"):
            await rig.do(a, call)
    for call, *args in (
        (runtime.ask, target, Call, ignore),
        (runtime.ask_all, [a, target], Call, ignore),
        (runtime.send_when_ready, target, 1),
        (runtime.wait_stopped, target),
    ):
        with pytest.raises(TypeError, match=f"expected an Address.*{fix}"):
            await call(*args)
    assert rig.alive(a)


MISTAKES = [
    (lambda c: c.spawn(Bare()), TypeError, r"write spawn\(Bare, \*args\)"),
    (lambda c: c.spawn(dict), TypeError, "subclass Actor"),
    (lambda c: c.spawn(echo), TypeError, "plain `def`"),
    (lambda c: c.spawn(Bare, supervise=Restart), TypeError, "brackets"),
    (lambda c: c.spawn(Bare, worker=9), ValueError, "num_workers"),
    (lambda c: c.spawn(Bare, worker=-1), ValueError, "worker"),
    (lambda c: c.spawn(Bare, name=1), TypeError, "name"),
    (lambda c: c.ask(c.self_addr, Call(1, 2), then=ignore), TypeError, r"ask\(to, Call, \*args\)"),
    (lambda c: c.ask(c.self_addr, Call, 1, then=None), TypeError, "`then`"),
    (lambda c: c.ask(c.self_addr, Call, 1, then=ignore, timeout=-1), ValueError, "timeout"),
    (lambda c: c.ask_all([], Call, then=ignore, timeout=-1, pause=True), ValueError, "timeout"),
    (lambda c: c.fail(c.self_addr, KeyError()), TypeError, "Reply"),
    (
        lambda c: c.ask(c.self_addr, lambda r: c.fail(r, KeyError), then=ignore),
        TypeError,
        "instance",
    ),
    (lambda c: c.spawn_task(echo()), TypeError, r"spawn_task\(fn, arg\)"),
    (lambda c: c.spawn_task(echo, pause=True, daemon=True), ValueError, "daemon"),
    (lambda c: c.spawn_blocking(echo), TypeError, "use spawn_task"),
    (lambda c: c.spawn_task(echo, c), TypeError, "deliver_to"),
    (lambda c: c.spawn_task(echo, c.send), TypeError, "deliver_to"),
    (lambda c: c.spawn_blocking(ignore, 1, c), TypeError, "deliver_to"),
    (lambda c: c.spawn_blocking(partial(ignore, c)), TypeError, "deliver_to"),
    (lambda c: c.send_after(-1, None), ValueError, "delay"),
    (lambda c: c.send_after(math.nan, None), ValueError, "delay"),
    (lambda c: c.send_after("tick", 1), TypeError, "seconds"),
    (lambda c: c.send_every(0, None), ValueError, "period"),
    (lambda c: pump(c, [1], int, then=ignore), TypeError, "async iterable"),
    (lambda c: Outbox(c, echo, limit=0), ValueError, "limit"),
]


@pytest.mark.parametrize(("mistake", "error", "fix"), MISTAKES, ids=[row[2] for row in MISTAKES])
async def test_a_mistake_in_a_handler_raises_there(rig, runtime, mistake, error, fix):
    a = await rig.spawn("a", kind=Bare)
    with pytest.raises(error, match=fix):
        await rig.do(a, mistake)
    await rig.send(a, "next")
    left = runtime.statistics()
    assert (left.actors, left.asks, left.work, left.daemons, left.timers) == (1, 0, 0, 0, 0)
    assert rig.saw("a") == ["next"]


async def test_a_plain_function_as_a_task_says_to_use_spawn_blocking(rig):
    a, results = await rig.spawn(), []
    await rig.do(a, lambda ctx: ctx.spawn_task(int, then=lambda _, r: results.append(r)))
    with pytest.raises(TypeError, match="use spawn_blocking"):
        results[0].unwrap()


@pytest.mark.parametrize("when", ["between turns", "in another's turn", "after its end"])
async def test_a_kept_ctx_refuses_everything(rig, when):
    a, b = await rig.spawn(), await rig.spawn("b", kind=Bare)
    ctx = await rig.do(a, lambda ctx: ctx)
    if when == "after its end":
        await rig.end("stop", a)
    calls = {
        **dict.fromkeys(["self_addr", "parent", "worker", "random", "now", "unstash", "stop"], ()),
        **dict.fromkeys(
            ["kill", "deliver_to", "stash", "lookup", "join_group", "leave_group"], (b,)
        ),
        **dict.fromkeys(["send", "fail", "publish", "send_after", "send_every"], (b, 1)),
        **dict.fromkeys(["spawn", "spawn_task", "spawn_blocking"], (Bare,)),
        "watch": (b,),
        **dict.fromkeys(["ask", "ask_all"], (b, Call)),
    }

    def use_all(_=None):
        for name, args in calls.items():
            options = {"then": ignore} if name in ("watch", "ask", "ask_all") else {}
            with pytest.raises(RuntimeError, match=r"after its turn.*deliver_to"):
                getattr(ctx, name)(*args, **options)

    if when == "in another's turn":
        await rig.do(b, use_all)
    else:
        use_all()
    await rig.settle()
    assert rig.saw("b") == []


async def test_bad_arguments_to_open_runtime_raise_as_themselves(open_rig):
    for options, error in (({"config": 2}, TypeError), ({"grace": -1}, ValueError)):
        with pytest.raises(error, match=next(iter(options))):
            async with open_runtime(**options):
                pytest.fail("the block ran")
