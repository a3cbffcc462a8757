"""The Trio engine under strain: many askers, the collector, the GIL, and a lack of threads."""

import gc
import threading
import time

import outcome
import pytest
import trio
from core.puppets import Bare, Call, answer
from hypothesis import given, settings
from hypothesis import strategies as st

from swactor_core import RuntimeConfig
from swactor_core.lowlevel import route_of
from swactor_trio import _lending, open_runtime

EITHER_WAY = pytest.mark.parametrize("threaded", [False, True])


@pytest.fixture
def spend(monkeypatch):
    """Give the slices a clock that moves only by `spend(seconds)`, whatever the machine's load."""
    now = [0.0]
    monkeypatch.setattr(_lending, "perf_counter", lambda: now[0])

    def spend(seconds):
        now[0] += seconds

    return spend


@pytest.mark.parametrize("workers", [1, 3])
async def test_thousands_of_quick_asks_stop_queueing_soon_after_a_slow_one(spend, workers):
    queued = []

    async def client(actor):
        me = trio.lowlevel.current_task()
        for turn in range(8):

            def quick(ctx, reply, turn=turn):
                spend(0.002 if turn == 1 and me is first else 5e-6)
                if trio.lowlevel.current_task() is not me:
                    queued.append(turn)
                ctx.send(reply, None)

            await runtime.ask(actor, Call, quick)

    async with open_runtime(RuntimeConfig(num_workers=workers)) as runtime:
        actors = [runtime.spawn(Bare) for _ in range(3)]
        await runtime.wait_idle()
        async with trio.open_nursery() as nursery:
            for n in range(1500):
                nursery.start_soon(client, actors[n % 3])
            first = next(iter(nursery.child_tasks))
    assert queued
    assert max(queued) <= 5


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["send", "wait", "ask", "slow"]), st.integers(0, 2))))
def test_whoever_lends_the_turns_each_actor_gets_its_messages_in_order(steps):
    got = [[], [], []]

    async def main():
        async with open_runtime(RuntimeConfig(num_workers=2)) as runtime:
            actors = [runtime.spawn(Bare) for _ in got]
            for n, (way, to) in enumerate(steps):

                def note(ctx, reply=None, n=n, way=way, to=to):
                    got[to].append(n)
                    time.sleep(0.001 if way == "slow" else 0)
                    if reply is not None:
                        ctx.send(reply, None)

                if way == "ask":
                    await runtime.ask(actors[to], Call, note)
                elif way == "send":
                    runtime.send_to(actors[to], note)
                else:
                    await runtime.send_when_ready(actors[to], note)

    trio.run(main)
    assert got == [[n for n, (_, to) in enumerate(steps) if to == i] for i in range(3)]


class SlowToCollect:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0.06)


@pytest.mark.parametrize("by_ask", [False, True])
async def test_a_pause_of_the_collector_is_blamed_on_no_actor_but_a_stall_beside_it_is(
    caplog, by_ask
):
    def collect(ctx, reply=None):
        SlowToCollect()
        gc.collect(0)
        if by_ask:
            ctx.send(reply, None)

    def stall(ctx, reply=None):
        time.sleep(0.06)
        collect(ctx, reply)

    callbacks = list(gc.callbacks)
    async with open_runtime() as runtime:
        for name, fn, times in (("innocent", collect, 5), ("sluggard", stall, 4)):
            actor = runtime.spawn(Bare, name=name)
            for _ in range(times):
                await runtime.wait_idle()
                await trio.testing.wait_all_tasks_blocked()
                if by_ask:
                    await runtime.ask(actor, Call, fn)
                else:
                    runtime.send_to(actor, fn)
    assert "innocent" not in caplog.text
    assert "sluggard" in caplog.text
    assert gc.callbacks == callbacks


def again(ctx):
    ctx.send(ctx.self_addr, again)


def again_by_timer(ctx):
    ctx.send_after(0, again_by_timer)


def ten_sleeps():
    for _ in range(10):
        time.sleep(0.001)


@EITHER_WAY
@pytest.mark.parametrize("load", [again, again_by_timer, "asks"])
async def test_every_kind_of_thread_gets_its_turns_beside_a_busy_actor(threaded, load):
    async def keep_asking():
        while True:
            await runtime.ask(busy, Call, answer(1))

    def block(ctx, reply):
        ctx.spawn_blocking(ten_sleeps, then=lambda ctx, _: ctx.send(reply, None))

    async with open_runtime(threaded=threaded) as runtime, trio.open_nursery() as nursery:
        busy = runtime.spawn(Bare)
        if load == "asks":
            nursery.start_soon(keep_asking)
        else:
            runtime.send_to(busy, load)
        own = threading.Thread(target=ten_sleeps)
        own.start()
        with trio.fail_after(10):
            while own.is_alive():
                await trio.sleep(0.001)
            await trio.to_thread.run_sync(ten_sleeps, abandon_on_cancel=True)
            await runtime.ask(runtime.spawn(Bare), Call, block)
        nursery.cancel_scope.cancel()
        runtime.kill(busy)


@pytest.fixture
def no_threads(monkeypatch):
    """While this list is not empty, no thread can be started or taken from Trio's cache."""
    refusing, start = [], trio._core._thread_cache.THREAD_CACHE.start_thread_soon

    def refuse(_, *args):
        if refusing:
            raise RuntimeError("can't start new thread")
        start(*args)

    monkeypatch.setattr(trio._core._thread_cache.ThreadCache, "start_thread_soon", refuse)
    return refusing


@EITHER_WAY
@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("threads_come_back", [False, True])
async def test_a_blocking_call_fails_if_no_thread_can_be_started_and_a_later_one_tries_again(
    no_threads, threaded, pinned, threads_come_back
):
    results = []

    def call(ctx):
        for _ in range(3):
            ctx.spawn_blocking(abs, -1, pinned=pinned, then=lambda _, ended: results.append(ended))

    with trio.fail_after(10):
        async with open_runtime(threaded=threaded) as runtime:
            actor = runtime.spawn(Bare)
            no_threads.append(True)
            runtime.send_to(actor, call)
            await runtime.wait_idle()
            assert [str(result.error) for result in results] == ["can't start new thread"] * 3
            if threads_come_back:
                no_threads.clear()
                runtime.send_to(actor, call)
                await runtime.wait_idle()
                assert results[3:] == [outcome.Value(1)] * 3
    assert runtime.statistics().failures == 0


async def test_a_runtime_whose_worker_thread_cannot_be_started_raises_that(no_threads):
    no_threads.append(True)
    with pytest.raises(RuntimeError, match="can't start new thread"):
        async with open_runtime(threaded=True):
            pass


@pytest.mark.parametrize("by_runtime", [False, True])
async def test_a_closed_channel_says_so_through_its_route(by_runtime):
    async with open_runtime() as runtime:
        address, receiver = runtime.open_channel()
        route = route_of(address)
        runtime.send_to(address, "unread")
        assert (route.closed, route.depth()) == (False, 1)
        if not by_runtime:
            receiver.close()
            assert (route.closed, route.depth()) == (True, 0)
    assert (route.closed, route.depth()) == (True, int(by_runtime))
