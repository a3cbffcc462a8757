"""Running out of stack or memory in the bookkeeping never leaves the runtime stuck."""

import logging
import sys
import traceback

import pytest
import trio
from core.puppets import Bare, Call, Puppet, boom, echo, ignore

from swactor_core import AskFailedError, Restart, Resume, RuntimeConfig
from swactor_trio import open_runtime


def descend(depth, fn, args):
    return descend(depth - 1, fn, args) if depth else fn(*args)


def with_frames_left(count, fn, *args):
    return descend(sys.getrecursionlimit() - len(traceback.extract_stack()) - count, fn, args)


CALLS = {
    "send": lambda ctx, near, far, reply: ctx.send(far, 1),
    "answer": lambda ctx, near, far, reply: ctx.send(reply, 1),
    "ask": lambda ctx, near, far, reply: ctx.ask(far, Call, ignore, then=ignore),
    "task": lambda ctx, near, far, reply: ctx.spawn_task(echo),
    "spawn": lambda ctx, near, far, reply: ctx.spawn(Puppet, worker=1),
    "quit": lambda ctx, near, far, reply: ctx.stop(),
    "stop": lambda ctx, near, far, reply: (ctx.stop(near), ctx.stop(far)),
    "kill": lambda ctx, near, far, reply: (ctx.kill(near), ctx.kill(far)),
}


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("call", CALLS)
async def test_the_runtime_recovers_or_ends_wherever_the_stack_runs_out(call, threaded, caplog):
    caplog.set_level(logging.CRITICAL, "swactor")
    for frames in range(1, 32):
        log = []

        def act(ctx, reply, frames=frames):
            with_frames_left(frames, CALLS[call], ctx, near, far, reply)  # noqa: B023

        try:
            with trio.fail_after(20):
                async with open_runtime(RuntimeConfig(num_workers=2), threaded=threaded) as runtime:
                    near, far = (runtime.spawn(Puppet, log, n, worker=n) for n in range(2))
                    a = runtime.spawn(Bare, worker=0, supervise=Resume())
                    await runtime.wait_idle()
                    try:
                        assert await runtime.ask(a, Call, act) == 1
                    except AskFailedError:
                        await runtime.wait_idle()
        except RecursionError:
            pass
        assert sorted(who for who, what in log if what == "stop") == [0, 1]
        assert runtime.statistics().actors == 0


@pytest.mark.parametrize("error", [MemoryError, RecursionError])
@pytest.mark.parametrize("cause", ["handler", "on_stop", "dead letter"])
async def test_a_report_that_runs_out_ends_the_runtime_with_that_error(error, cause):
    class Exhausted(logging.Handler):
        def emit(self, record):
            raise error

    log, logger, handler = [], logging.getLogger("swactor"), Exhausted()
    logger.addHandler(handler)
    try:
        with pytest.raises(error), trio.fail_after(20):
            async with open_runtime() as runtime:
                hooks = {"on_stop": boom} if cause == "on_stop" else {}
                a = runtime.spawn(Puppet, log, "a", hooks)
                runtime.spawn(Puppet, log, "b", {"on_stop": boom})
                runtime.send_to(a, boom) if cause == "handler" else runtime.stop(a)
                if cause == "dead letter":
                    runtime.send_to(a, 1)
                await trio.sleep_forever()
    finally:
        logger.removeHandler(handler)
    assert sorted(who for who, what in log if what == "stop") == ["a", "b"]


@pytest.mark.parametrize("error", [MemoryError, RecursionError])
async def test_running_out_in_an_actors_own_code_is_an_ordinary_failure(error):
    def run_out(ctx):
        raise error if error is MemoryError else run_out(ctx)

    async with open_runtime() as runtime:
        runtime.send_to(runtime.spawn(Bare, supervise=Restart()), run_out)
    assert runtime.statistics().restarts == 1
