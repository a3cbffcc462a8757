"""Long-lived actors keep nothing from what has come and gone."""

import gc
import logging
import types

import pytest
import trio
from core.puppets import Bare, Call, answer, boom, echo, ignore, keep_in

from swactor_core import Restart

pytestmark = pytest.mark.parametrize("open_rig", ["inline", "threaded"], indirect=True)

TIMES = 600
BATCH = 10
CODE = (type, types.ModuleType, types.CodeType, logging.Logger, trio.lowlevel.Task)


def weight(root):
    """How many references can be reached from `root`, short of code and of Trio's own tasks."""
    seen, pending, count = {id(root): root}, [root], 0
    while pending:
        each = pending.pop()
        is_function = isinstance(each, types.FunctionType)
        for inner in (each.__closure__ or ()) if is_function else gc.get_referents(each):
            count += 1
            if id(inner) not in seen and not isinstance(inner, CODE):
                seen[id(inner)] = inner
                pending.append(inner)
    return count


def short_lived_child(ctx, peer):
    key = str(ctx.random.random())
    child = ctx.spawn(Bare, name=key)
    ctx.send(child, lambda ctx: (ctx.join_group(key), ctx.watch(peer, then=ignore)))
    ctx.watch(child, then=ignore)
    ctx.stop(child)


def abandoned_ask(ctx, peer):
    ctx.ask(peer, Call, keep_in([]), then=ignore, timeout=3600).cancel()


def two_steps(ctx, peer):
    ctx.sleep(0)
    yield from ctx.ask(peer, Call, answer(1))


CHURN = {
    "flows": lambda c, peer: c.run(two_steps, peer, timeout=3600),
    "cancelled flows": lambda c, peer: c.run(two_steps, peer).cancel(),
    "answered asks": lambda c, peer: c.ask(peer, Call, answer(1), then=ignore, timeout=3600),
    "forgotten asks": lambda c, peer: c.ask(peer, Call, ignore, then=ignore, pause=True),
    "cancelled asks": abandoned_ask,
    "ask_all": lambda c, peer: c.ask_all([peer], Call, answer(1), then=ignore, timeout=3600),
    "cancelled watches": lambda c, peer: c.watch(peer, then=ignore).cancel(),
    "cancelled timers": lambda c, peer: c.send_every(3600, None).cancel(),
    "fired timers": lambda c, peer: c.send_after(0, id),
    "tasks": lambda c, peer: c.spawn_task(echo, then=ignore),
    "pinned calls": lambda c, peer: c.spawn_blocking(int, pinned=True),
    "deliver handles": lambda c, peer: c.deliver_to(peer)(id),
    "children": short_lived_child,
    "local classes": lambda c, peer: c.stop(c.spawn(type("Local", (Bare,), {}))),
    "restarts": lambda c, peer: boom(c.watch(peer, then=ignore), c.send_after(3600, None)),
}


async def growth(rig, actor, once, collect=False):
    """How much more the runtime holds after an actor has run `once` another `TIMES` times."""
    weights = []
    for times in (BATCH, TIMES):
        for _ in range(times // BATCH):
            for _ in range(BATCH):
                rig.runtime.send_to(actor, once)
            await rig.runtime.wait_idle()
            trio.lowlevel.current_clock().jump(1)
        await rig.advance(10)
        await rig.runtime.wait_idle()
        if collect:
            gc.collect()
        weights.append(weight(rig.runtime))
    return weights[1] - weights[0]


@pytest.mark.parametrize("what", CHURN)
async def test_no_table_grows_with_an_actors(rig, runtime, caplog, what):
    caplog.set_level(logging.CRITICAL, "swactor")
    a = await rig.spawn(kind=Bare, supervise=Restart(max_restarts=BATCH, within=0.5))
    peer = await rig.spawn(kind=Bare)

    collect = what == "local classes"  # A class is a reference cycle.
    assert await growth(rig, a, lambda ctx: CHURN[what](ctx, peer), collect) < TIMES
    assert runtime.statistics().failures == (BATCH + TIMES) * (what == "restarts")


@pytest.mark.parametrize("what", ["ask", "send_when_ready", "wait_stopped", "wait_idle"])
async def test_no_table_grows_with_cancelled_calls_of(open_rig, what):
    async with open_rig(actor_max_messages=1) as rig:
        kept, hoarder, full = [], await rig.spawn(kind=Bare), await rig.spawn(kind=Bare)
        gate = await rig.pause(full)
        await rig.send(full, id)
        args = {
            "ask": (hoarder, Call, keep_in(kept)),
            "send_when_ready": (full, id),
            "wait_stopped": (hoarder,),
        }.get(what, ())
        weights = []
        for times in (BATCH, TIMES):
            async with trio.open_nursery() as nursery:
                for _ in range(times):
                    nursery.start_soon(getattr(rig.runtime, what), *args)
                await rig.settle()
                nursery.cancel_scope.cancel()
            await rig.settle()
            weights.append(weight(rig.runtime))
        gate.set()
    assert weights[1] - weights[0] < TIMES


async def test_the_measure_does_see_what_is_kept(rig):
    a, peer = await rig.spawn(kind=Bare), await rig.spawn(kind=Bare)

    assert await growth(rig, a, lambda ctx: ctx.watch(peer, then=ignore)) > TIMES
