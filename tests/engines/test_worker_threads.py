"""What `open_runtime(threaded=True)` promises beyond the engine contract."""

import contextvars
import gc
import sys
import threading
import time
from dataclasses import dataclass

import pytest
import trio

from swactor_core import (
    Actor,
    ActorFailedError,
    AskFailedError,
    BackoffPolicy,
    Escalate,
    Reply,
    RuntimeConfig,
)
from swactor_trio import current_runtime, open_runtime

LADDERS = {
    "default": BackoffPolicy(),
    "park": BackoffPolicy(spins=0),
    "spin": BackoffPolicy(spins=500),
    "yield": BackoffPolicy(spins=0, yields=5),
    "all": BackoffPolicy(spins=50, yields=2),
}
every_ladder = pytest.mark.parametrize("backoff", LADDERS.values(), ids=LADDERS)


@dataclass
class Call:
    fn: object
    reply_to: Reply


class Caller(Actor):
    def handle(self, ctx, msg):
        ctx.send(msg.reply_to, msg.fn())


def threaded(workers=2, **config):
    return open_runtime(RuntimeConfig(num_workers=workers, **config), threaded=True)


class Gate:
    """Blocks a handler until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        return self.opened.wait(30)


async def test_each_worker_keeps_a_thread_of_its_own():
    async with threaded(3) as runtime:
        actors = [runtime.spawn(Caller) for _ in range(6)]
        threads = [await runtime.ask(actor, Call, threading.get_ident) for actor in actors]
    assert threads[:3] == threads[3:]
    assert len({*threads, threading.get_ident()}) == 4


async def test_more_workers_than_trios_thread_limit_all_run_at_once():
    barrier = threading.Barrier(50, timeout=30)
    async with threaded(50) as runtime:
        actors = [runtime.spawn(Caller) for _ in range(50)]
        places = await runtime.ask_all(actors, Call, barrier.wait)
        assert await trio.to_thread.run_sync(int) == 0
    assert sorted(place.unwrap() for place in places.values()) == list(range(50))


async def test_a_blocked_handler_stalls_neither_trio_nor_other_workers():
    class Busy(Actor):
        def handle(self, ctx, msg):
            if isinstance(msg, Call):
                ctx.spawn_task(trio.sleep, 0, then=lambda ctx, _: ctx.send_after(0, msg.reply_to))
            else:
                ctx.send(msg, "by task and timer")

    gate = Gate()
    async with threaded() as runtime:
        address, answers = runtime.open_channel()
        runtime.send_to(runtime.spawn(Caller, worker=0), Call(gate, address))
        await trio.to_thread.run_sync(gate.reached.wait)
        assert await runtime.ask(runtime.spawn(Busy, worker=1), Call, None) == "by task and timer"
        gate.opened.set()
        assert await answers.receive() is True


async def test_a_task_that_blocks_trio_stalls_no_worker():
    gate = Gate()
    async with threaded() as runtime:
        runtime.send_to(runtime.spawn(Caller), Call(gate.opened.set, runtime.open_channel()[0]))
        assert gate()


async def test_wait_idle_waits_for_a_blocked_handler():
    gate = Gate()
    async with threaded() as runtime:
        address, answers = runtime.open_channel()
        runtime.send_to(runtime.spawn(Caller), Call(gate, address))
        with trio.move_on_after(0.05) as scope:
            await runtime.wait_idle()
        gate.opened.set()
        assert scope.cancelled_caught
        assert await answers.receive() is True


async def test_a_cancelled_block_still_joins_a_blocked_handler():
    gate, order = Gate(), []
    with trio.CancelScope() as scope:
        async with threaded() as runtime:
            call = Call(lambda: order.append(gate()), runtime.open_channel()[0])
            runtime.send_to(runtime.spawn(Caller), call)
            await trio.to_thread.run_sync(gate.reached.wait)
            opener = threading.Timer(0.05, gate.opened.set)
            opener.start()
            scope.cancel()
    order.append("left")
    opener.join()
    assert order == [True, "left"]


@every_ladder
async def test_a_parked_worker_uses_no_cpu(backoff):
    async with threaded(1, backoff=backoff) as runtime:
        actor = runtime.spawn(Caller)
        before = await runtime.ask(actor, Call, time.thread_time)
        await trio.sleep(0.3)
        assert await runtime.ask(actor, Call, time.thread_time) - before < 0.02


@every_ladder
async def test_no_wake_up_is_lost_on_any_rung(backoff):
    def one_at_a_time():
        handled = threading.Semaphore(0)
        for count in range(400):
            runtime.send_to(actor, handled.release)
            assert handled.acquire(timeout=30)
            sum(range(count * 10))  # Each send meets the worker a little further down the ladder.

    class Runner(Actor):
        def handle(self, ctx, msg):
            msg()

    async with threaded(1, backoff=backoff) as runtime:
        actor = runtime.spawn(Runner)
        await trio.to_thread.run_sync(one_at_a_time)


@pytest.mark.parametrize(("spins", "yields"), [(0, 0), (7, 0), (0, 3), (7, 3)])
async def test_an_idle_worker_spins_then_yields_then_parks(spins, yields):
    calls, parked = [], threading.Event()

    def record(frame, event, function):
        if event == "c_call" and function.__name__ in ("empty", "sleep", "get"):
            calls.append(function.__name__)
            if frame.f_globals["__name__"].startswith("swactor_trio") and calls[-1] == "get":
                sys.setprofile(None)
                parked.set()

    class Profiled(Actor):
        def on_start(self, ctx):
            sys.setprofile(record)

    async with threaded(1, backoff=BackoffPolicy(spins, yields)) as runtime:
        runtime.spawn(Profiled)
        assert await trio.to_thread.run_sync(parked.wait, 30)
    assert calls == ["empty"] * spins + ["empty", "sleep"] * yields + ["get"]


@pytest.mark.parametrize("backoff", [BackoffPolicy(10**12), BackoffPolicy(0, 10**12)], ids=str)
async def test_a_worker_that_never_parks_still_hears_messages_and_shutdown(backoff):
    async with threaded(1, backoff=backoff) as runtime:
        actor = runtime.spawn(Caller)
        assert [await runtime.ask(actor, Call, int) for _ in range(3)] == [0] * 3


async def test_a_reply_collected_on_another_thread_wakes_a_parked_worker():
    kept = []

    class Keeper(Actor):
        def handle(self, ctx, msg):
            kept.append(msg)
            ctx.send(address, "kept")

    async def drop():
        await received.receive()
        kept.clear()
        gc.collect()

    async with threaded() as runtime, trio.open_nursery() as nursery:
        address, received = runtime.open_channel()
        nursery.start_soon(drop)
        with pytest.raises(AskFailedError, match="dropped unanswered"):
            await runtime.ask(runtime.spawn(Keeper), Call, None)


async def test_handlers_see_the_context_that_the_runtime_was_opened_in():
    variable = contextvars.ContextVar("variable")
    variable.set("outer")
    async with threaded() as runtime:
        variable.set("inner")
        actor = runtime.spawn(Caller)
        assert await runtime.ask(actor, Call, variable.get) == "outer"
        assert await runtime.ask(actor, Call, current_runtime) is runtime


@pytest.mark.parametrize(("fn", "raised"), [([].pop, ActorFailedError), (sys.exit, SystemExit)])
async def test_a_fatal_error_on_a_worker_thread_leaves_the_block(fn, raised):
    with pytest.raises(raised):
        async with threaded() as runtime:
            runtime.send_to(runtime.spawn(Caller, supervise=Escalate(), worker=1), Call(fn, None))
            await trio.sleep_forever()
