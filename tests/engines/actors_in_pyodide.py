"""Runs in Pyodide, and prints what happened as JSON."""

import asyncio
import json
import logging
import sys
from dataclasses import dataclass

from swactor_core import Actor, CapabilityError, Reply, Restart, Runtime, RuntimeConfig
from swactor_core.lowlevel import Capability
from swactor_core.testing import Probe


@dataclass
class Get:
    reply_to: Reply


class Counter(Actor):
    total = 0

    def handle(self, ctx, msg):
        if isinstance(msg, Get):
            ctx.send(msg.reply_to, self.total)
        else:
            self.total += msg


class Browser(Actor):
    """Waits for a timer of the runtime's, and then for a promise of JavaScript's."""

    def __init__(self, promise, to, finished):
        self.promise, self.to, self.finished = promise, to, finished

    def on_start(self, ctx):
        ctx.send_after(0.01, "timer")

    def handle(self, ctx, msg):
        ctx.send(self.to, msg)
        ctx.spawn_task(self.promise, then=self.resolved)

    def resolved(self, ctx, result):
        ctx.send(self.to, result.unwrap())
        self.finished.set()

    def on_stop(self, ctx, error):
        ctx.send(self.to, "stopped")


class Stepper(Actor):
    """Answers each message, a flow, with that flow's result."""

    def handle(self, ctx, msg):
        ctx.run(*msg[:-1], then=msg[-1])


def add_two(ctx, counter):
    before = yield from ctx.ask(counter, Get)
    ctx.send(counter, 2)
    return [before, (yield from ctx.ask(counter, Get))]


def wait_in_turn(ctx, promise):
    try:
        yield from ctx.run(oversleep, timeout=0.01)
    except TimeoutError:
        yield from ctx.sleep(0.01)
        return ["timeout", (yield from ctx.spawn_task(promise))]


def oversleep(ctx):
    yield from ctx.sleep(60)


def run_flow(runtime, flow, *args):
    return runtime.ask_future(runtime.spawn(Stepper), lambda reply: (flow, *args, reply))


def count(runtime):
    probe, counter = Probe(runtime), runtime.spawn(Counter, supervise=Restart())
    for msg in (1, "not a number", 40, 2):
        runtime.send_to(counter, msg)
    probe.ask(counter, Get)
    return probe


async def main():
    sys.path.append("/host/engines")
    from asyncio_engine import AsyncioEngine, open_asyncio_runtime
    from pyodide.code import run_js

    logging.disable()
    seen = {"platform": sys.platform, "loop": type(asyncio.get_running_loop()).__name__}

    runtime = Runtime(RuntimeConfig(num_workers=2))
    seen["by tick"] = count(runtime).messages
    added = run_flow(runtime, add_two, runtime.spawn(Counter))
    while runtime.tick():
        pass
    seen["flow by tick"] = added.result(0)

    try:
        Runtime(engine=AsyncioEngine())
    except CapabilityError as error:
        seen["refused"] = str(error).partition(",")[0]

    promise = run_js("() => new Promise(resolve => setTimeout(resolve, 5, 'promise'))")
    config = RuntimeConfig(num_workers=2, requires=Capability.TASKS | Capability.TIMERS)
    async with open_asyncio_runtime(config) as runtime:
        seen["on asyncio"] = count(runtime).messages
        probe, finished = Probe(runtime), asyncio.Event()
        runtime.spawn(Browser, promise, probe.address, finished)
        await finished.wait()
        waited = run_flow(runtime, wait_in_turn, promise)
        seen["flow on asyncio"] = await asyncio.wrap_future(waited)
    seen["waits"] = probe.messages
    print(json.dumps(seen))
