"""Each report of an actor that is slow or stuck shows the line at which its flow waits."""

import time

import pytest
import trio

from swactor_core import Actor
from swactor_trio import open_runtime
from swactor_trio._stalls import STALL
from swactor_trio.testing import SimulationError, simulate


def wait_for(start, ctx):
    yield from start(ctx)


LINE = f"{__file__}:{wait_for.__code__.co_firstlineno + 1}"


class Waiter(Actor):
    """Each message starts something, which an inner step of a flow then waits for."""

    def handle(self, ctx, msg):
        ctx.run(self.flow, msg)

    def flow(self, ctx, start):
        yield from wait_for(start, ctx)


class Staller(Waiter):
    def flow(self, ctx, start):
        for _ in range(8):
            yield from wait_for(start, ctx)
            time.sleep(STALL * 1.2)


async def test_the_stall_warning_shows_the_line(caplog):
    async with open_runtime() as runtime:
        runtime.send_to(runtime.spawn(Staller), lambda ctx: ctx.sleep(0))
    warnings = [each.message for each in caplog.records if each.name == "swactor.stalls"]
    assert LINE in warnings[0]


async def test_the_shutdown_reports_show_the_line(caplog, autojump_clock):
    async with open_runtime(grace=6) as runtime:
        runtime.send_to(runtime.spawn(Waiter), lambda ctx: ctx.sleep(100))
    waiting, killing = caplog.messages
    assert "shutdown is waiting" in waiting and LINE in waiting
    assert "killing" in killing and LINE in killing


def test_a_simulations_deadlock_report_shows_the_line():
    async def main():
        async with open_runtime() as runtime:
            runtime.send_to(runtime.spawn(Waiter), lambda ctx: ctx.spawn_task(trio.sleep_forever))
            await runtime.wait_idle()

    with pytest.raises(SimulationError, match=r"(?i)deadlock") as caught:
        simulate(main)
    assert LINE in str(caught.value)
