"""The runtime's own guarantees, under many seeds. SWACTOR_SEEDS says how many."""

import logging
import os

import pytest
from sim_programs import Boom, Doer, network_storm, supervision_storm

from swactor_core import ActorFailed, Escalate, RuntimeConfig, Stop
from swactor_trio import open_runtime
from swactor_trio.testing import sweep

SEEDS = int(os.environ.get("SWACTOR_SEEDS", "200"))


@pytest.fixture(autouse=True)
def no_log():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.timeout(60 + SEEDS)
@pytest.mark.parametrize("storm", [supervision_storm, network_storm])
@pytest.mark.parametrize("traced", [False, True])  # A trace takes workers off their fast path.
def test_the_guarantees_hold_in_a_storm(storm, traced):
    sweep(storm, seeds=range(traced, SEEDS, 2), expect=Boom, last_messages=20 * traced)


def test_a_child_that_escalates_while_its_parent_fails_is_heard_before_the_parent_ends():
    def boom(_):
        raise Boom

    def fail_together(ctx):
        ctx.send(ctx.spawn(Doer, supervise=Escalate()), boom)
        ctx.send(ctx.self_addr, lambda ctx: ctx.send(ctx.self_addr, boom))

    async def main():
        events = []
        async with open_runtime(RuntimeConfig(num_workers=2)) as runtime:
            runtime.subscribe(events.append)
            runtime.send_to(runtime.spawn(Doer, supervise=Stop()), fail_together)
        assert all(event.policy for event in events if isinstance(event, ActorFailed))

    sweep(main, seeds=200)
