"""Futures for threads and asyncio, and context variables that follow a message."""

import asyncio
import concurrent.futures
import contextvars
import time

import pytest
import trio
from core.puppets import Bare, Call, answer, ignore, keep_in

from swactor_core import AskFailedError, Runtime, RuntimeClosedError, RuntimeConfig
from swactor_trio import current_runtime, open_runtime
from swactor_trio.net import open_node

request = contextvars.ContextVar("request", default=None)


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_thread_and_asyncio_can_wait_for_an_answer_or_an_error(threaded):
    async def from_asyncio(fn):
        return await asyncio.wrap_future(runtime.ask_future(a, Call, fn))

    def forget(ctx, reply):
        time.sleep(0.01)  # Until the asking thread sleeps, which matters without the GIL.

    async with open_runtime(threaded=threaded) as runtime:
        a = runtime.spawn(Bare)
        for wait in (
            lambda fn: runtime.ask_future(a, Call, fn).result(),
            lambda fn: asyncio.run(from_asyncio(fn)),
        ):
            assert await trio.to_thread.run_sync(wait, answer(1)) == 1
            with pytest.raises(AskFailedError):
                await trio.to_thread.run_sync(wait, forget)


async def test_cancelling_a_future_abandons_its_ask(rig, runtime):
    kept = []
    future = runtime.ask_future(await rig.spawn(), Call, keep_in(kept))
    await rig.settle()
    assert (future.cancel(), kept[0].abandoned, runtime.statistics().asks) == (True, True, 0)
    assert concurrent.futures.wait([future], timeout=0).done == {future}


async def test_blocking_on_the_thread_that_runs_the_actors_is_refused(rig, runtime):
    a, kept = await rig.spawn(), []
    with pytest.raises(RuntimeError, match=r"await runtime\.ask"):
        runtime.ask_future(a, Call, keep_in(kept)).result()
    with pytest.raises(RuntimeError, match=r"ctx\.ask"):
        await rig.do(a, lambda ctx: runtime.ask_future(a, Call, ignore).exception())


def test_a_future_works_under_tick_and_ends_with_the_runtime():
    runtime, kept = Runtime(), []
    a = runtime.spawn(Bare)
    answered, left = (runtime.ask_future(a, Call, fn) for fn in (answer(1), keep_in(kept)))
    runtime.shutdown()
    while runtime.tick():
        pass
    assert (answered.result(), type(left.exception())) == (1, AskFailedError)
    with pytest.raises(RuntimeClosedError):
        runtime.ask_future(a, Call, ignore)


@pytest.mark.parametrize("opener", [open_runtime, open_node])
def test_opening_under_asyncio_says_what_to_do(opener):
    async def main():
        async with opener():
            pass

    with pytest.raises(RuntimeError, match=r"trio\.run.*ask_future"):
        asyncio.run(main())


@pytest.mark.parametrize("carry", [False, True])
async def test_a_message_is_handled_in_its_senders_context_only_if_asked(open_rig, carry):
    seen = {}

    def see(name):
        return lambda *_: seen.setdefault(name, (request.get(), current_runtime()))

    async def task(name):
        see(name)()

    def flow(ctx):
        yield from ctx.spawn_task(task, "flow's task")
        see("flow")()

    def act(ctx):
        ctx.send(b, see("send"))
        ctx.ask(b, Call, lambda c, r: (see("ask")(), c.send(r, 1)), then=see("continuation"))
        ctx.send_after(0, see("timer"))
        ctx.spawn_task(task, "task")
        ctx.spawn_blocking(see("blocking"))
        ctx.spawn_blocking(see("pinned"), pinned=True)
        ctx.run(flow)

    async with open_rig(carry_context=carry, actor_max_messages=1) as rig:
        runtime, a, b = rig.runtime, await rig.spawn(), await rig.spawn(kind=Bare)
        gate = await rig.pause(b)
        request.set(7)
        runtime.send_to(a, act)
        runtime.send_to(a, lambda ctx: ctx.stash(see("stashed")))
        await runtime.ask(a, Call, lambda c, r: (see("await ask")(), c.send(r, 1)))
        await rig.settle()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(runtime.send_when_ready, b, see("waited"))
            request.set(8)
            await rig.send(a, lambda ctx: ctx.unstash())
            gate.set()
        await runtime.wait_idle()
        await rig.advance(1)
        await rig.do(a, lambda ctx: ctx.spawn_blocking(see("later pinned"), pinned=True))
    assert seen.pop("later pinned") == (8 if carry else None, runtime)
    assert (len(seen), set(seen.values())) == (12, {(7 if carry else None, runtime)})


async def test_what_a_handler_sets_reaches_its_sends_but_not_its_sender_or_the_next(open_rig):
    async with open_rig(carry_context=True) as rig:
        a, b = await rig.spawn(), await rig.spawn()

        def look(ctx):
            rig.log.append(("seen", request.get()))

        await rig.send(a, lambda ctx: (request.set(1), ctx.send(b, look), request.set(2)))
        await rig.send(a, look)
    assert (rig.saw("seen"), request.get()) == ([1, None], None)


async def test_current_runtime_is_the_actors_own_whoever_sends():
    seen = []

    async def idle():
        await current_runtime().wait_idle()
        seen.append(current_runtime())

    async def send():
        outer.send_to(a, lambda ctx: ctx.spawn_task(idle, daemon=True))

    async with open_runtime(RuntimeConfig(carry_context=True)) as outer:
        a = outer.spawn(Bare)
        async with open_runtime():
            outer.send_to(a, lambda ctx: seen.append(current_runtime()))
        contextvars.Context().run(outer.send_to, a, lambda ctx: seen.append(current_runtime()))
        outer.send_to(a, lambda ctx: ctx.spawn_task(send))
        await trio.testing.wait_all_tasks_blocked()
    assert seen == [outer] * 3
