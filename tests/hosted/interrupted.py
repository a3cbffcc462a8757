"""A program for `test_ctrl_c.py`. For each line of input it runs a scene until SIGINT comes."""

import signal
import sys
from collections import Counter

import trio

from swactor_core import Actor, RuntimeConfig
from swactor_trio import open_runtime


def say(*words):
    print(*words, flush=True)


class Counted(Actor):
    def __init__(self, hooks):
        self.hooks = hooks

    def on_start(self, ctx):
        self.hooks.append("start")

    def handle(self, ctx, msg):
        msg(ctx)

    def on_stop(self, ctx, error):
        self.hooks.append("stop")


def spin(*_):
    say("ready")
    while True:
        pass


async def spin_in_a_task():
    spin()


async def wait_in_a_task():
    say("ready")
    await trio.sleep_forever()


def spin_in_a_flow(ctx):
    yield from ctx.sleep(0)
    spin()


def nap(ctx):
    while True:
        yield from ctx.sleep(0)


async def churn(runtime, hooks):
    def family(ctx):
        child = ctx.spawn(Counted, hooks)
        ctx.watch(child, then=lambda ctx, _: ctx.stop())
        ctx.send_after(60, id)
        ctx.spawn_task(trio.sleep_forever, daemon=True)
        ctx.run(nap, daemon=True)
        ctx.stop(child)

    runtime.subscribe(lambda event: sum(range(100)))
    say("ready")
    while True:
        for _ in range(10):
            runtime.send_to(runtime.spawn(Counted, hooks), family)
            runtime.stop(runtime.spawn(Counted, hooks))
        await runtime.ask(
            runtime.spawn(Counted, hooks), lambda r: lambda c: (c.send(r, 1), c.stop())
        )


SCENES = {
    "idle": lambda ctx: say("ready"),
    "handler": spin,
    "timer": lambda ctx: ctx.send_after(0, spin),
    "continuation": lambda ctx: ctx.spawn_task(trio.sleep, 0, then=spin),
    "flow": lambda ctx: ctx.run(spin_in_a_flow),
    "task": lambda ctx: ctx.spawn_task(spin_in_a_task),
    "leaving": lambda ctx: ctx.spawn_task(wait_in_a_task),
}


async def main(scene, threaded, hooks, runtimes):
    async with open_runtime(RuntimeConfig(num_workers=2), threaded=threaded) as runtime:
        runtimes.append(runtime)
        actor = runtime.spawn(Counted, hooks)
        if scene == "churn":
            await churn(runtime, hooks)
        if scene == "body":
            await runtime.wait_idle()
            spin()
        if scene == "ask":
            await runtime.wait_idle()
            await runtime.ask(actor, lambda reply: lambda ctx: spin(reply))
        runtime.send_to(actor, SCENES[scene])
        if scene != "leaving":
            await trio.sleep_forever()


# A shell starts background jobs with SIGINT ignored, and children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
for line in sys.stdin:
    scene, mode = line.split()
    hooks, runtimes = [], []
    try:
        trio.run(main, scene, mode == "threaded", hooks, runtimes)
    except BaseException as error:
        left, counts = runtimes[0].statistics(), Counter(hooks)
        living = left.actors + left.asks + left.work + left.daemons + left.timers
        say(type(error).__name__, living, abs(counts["start"] - counts["stop"]), left.failures)
    else:
        say("returned")
