"""Sharing Trio's thread: virtual time, idleness, time slices and stalls."""

import threading
import time
from collections import Counter

import pytest
import trio
from core.puppets import Bare, Call, answer, boom, keep_in

from swactor_core import Restart, RuntimeConfig
from swactor_trio import open_runtime

WORKERS = pytest.mark.parametrize("workers", [1, 3])


class Steps(trio.abc.Instrument):
    """Counts the passes of Trio's scheduler, and the steps that it gives to tasks."""

    count = passes = 0

    def before_io_wait(self, timeout):
        self.passes += 1

    def before_task_step(self, task):
        self.count += 1


@pytest.fixture
def steps():
    return Steps()


@WORKERS
async def test_a_day_of_timers_delays_and_timeouts_passes_under_autojump(autojump_clock, workers):
    log, kept = [], []

    def at(label):
        return lambda ctx, *_: log.append((label, ctx.now()))

    async with open_runtime(RuntimeConfig(num_workers=workers)) as runtime:
        a, b = runtime.spawn(Bare), runtime.spawn(Bare, supervise=Restart(delay=30, max_delay=30))
        runtime.send_to(a, lambda ctx: ctx.send_every(3600, at("tick")))
        runtime.send_to(a, lambda c: c.ask(a, Call, keep_in(kept), then=at("timeout"), timeout=45))
        runtime.send_to(b, boom)
        runtime.send_to(b, at("restarted"))
        with trio.move_on_after(86_401):
            await runtime.ask(a, Call, keep_in(kept))
    assert (log[0][0], log[0][1]) == ("restarted", pytest.approx(30, rel=0.5))
    assert log[1:] == [("timeout", 45), *(("tick", 3600 * n) for n in range(1, 25))]


@pytest.mark.parametrize("threaded", [False, True])
async def test_an_idle_runtime_has_no_task_per_actor_and_uses_no_cpu(steps, threaded):
    async with open_runtime(RuntimeConfig(num_workers=2), threaded=threaded) as runtime:
        for _ in range(200):
            runtime.send_to(runtime.spawn(Bare), lambda ctx: ctx.send_after(3600, None))
        await runtime.wait_idle()
        await trio.testing.wait_all_tasks_blocked(0.02)
        assert trio.lowlevel.current_statistics().tasks_living < 20
        before, cpu = steps.count, time.process_time()
        await trio.sleep(0.1)
        assert steps.count - before <= 3
        assert time.process_time() - cpu < 0.03


@WORKERS
async def test_an_actor_that_never_runs_dry_starves_neither_trio_nor_other_actors(workers):
    def again(ctx):
        ctx.send(ctx.self_addr, again)

    async with open_runtime(RuntimeConfig(num_workers=workers)) as runtime:
        spinner, other = runtime.spawn(Bare, worker=0), runtime.spawn(Bare, worker=0)
        runtime.send_to(spinner, again)
        for n in range(10):
            await trio.sleep(0)
            assert await runtime.ask(other, Call, answer(n)) == n
        runtime.kill(spinner)


@WORKERS
@pytest.mark.parametrize("by_ask", [False, True])
async def test_however_suddenly_handlers_turn_slow_a_worker_yields(steps, workers, by_ask):
    slow_per_step = Counter()

    def slow(ctx):
        slow_per_step[steps.count] += 1
        time.sleep(0.002)

    async with open_runtime(RuntimeConfig(num_workers=workers, mailbox_waterlevel=4)) as runtime:
        actors = [runtime.spawn(Bare) for _ in range(6)]

        def flood(ctx, reply=None):
            for msg in [id] * 500 + [slow] * 5:
                for actor in actors:
                    ctx.send(actor, msg)
            if by_ask:
                ctx.send(reply, None)

        await runtime.wait_idle()
        if by_ask:
            await runtime.ask(actors[0], Call, flood)
        else:
            runtime.send_to(actors[0], flood)
    assert slow_per_step.total() == 30
    assert max(slow_per_step.values()) <= 4


async def test_a_rush_of_asks_from_many_tasks_that_turns_slow_still_lets_trio_poll(steps):
    slow_per_pass = Counter()

    def slow(ctx, reply):
        slow_per_pass[steps.passes] += 1
        time.sleep(0.002)
        ctx.send(reply, None)

    async def client():
        for fn in [answer(None)] * 20 + [slow]:
            await runtime.ask(actor, Call, fn)

    async with open_runtime(RuntimeConfig(mailbox_waterlevel=4)) as runtime:
        actor = runtime.spawn(Bare)
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(client)
    assert slow_per_pass.total() == 50
    assert max(slow_per_pass.values()) <= 8  # A turn's worth by the askers, and one by the worker.


async def test_an_actor_that_keeps_stalling_the_loop_is_named_and_no_other(caplog):
    async with open_runtime() as runtime:
        slow, quick = runtime.spawn(Bare, name="sluggard"), runtime.spawn(Bare, name="innocent")
        for _ in range(10):
            runtime.send_to(quick, id)
            runtime.send_to(slow, lambda _: time.sleep(0.06))
            await runtime.wait_idle()
            if caplog.records:
                break
    assert "sluggard" in caplog.text
    assert "spawn_blocking" in caplog.text
    assert "innocent" not in caplog.text


async def test_with_threads_a_stuck_handler_stalls_neither_trio_nor_another_worker():
    began, finish = threading.Event(), threading.Event()
    async with open_runtime(RuntimeConfig(num_workers=2), threaded=True) as runtime:
        stuck, free = runtime.spawn(Bare), runtime.spawn(Bare)
        runtime.send_to(stuck, lambda _: (began.set(), finish.wait()))
        try:
            await trio.to_thread.run_sync(began.wait)
            assert await runtime.ask(free, Call, answer(1)) == 1
        finally:
            finish.set()
