"""Fixtures that run one test on every way of hosting workers."""

import math
from contextlib import asynccontextmanager

import pytest
import trio
from core.puppets import Boom, Rig
from trio.testing import MockClock

from swactor_core import ActorFailedError, RuntimeConfig, lowlevel
from swactor_trio import open_runtime

MODES = {"inline": (1, False), "workers": (3, False), "threaded": (2, True)}


def run_on_a_mock_clock(test, *, clock, instruments):
    return trio.run(test, clock=clock or MockClock(), instruments=instruments)


def pytest_collection_modifyitems(items):
    # On free-threaded Python each simulation walks the whole heap, which other tests make large.
    items.sort(key=lambda item: item.path.parent.name != "simulation")
    # pytest-trio looks for a clock only among a test's own arguments, not its fixtures'.
    for item in items:
        if "open_rig" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.trio(run=run_on_a_mock_clock), append=False)


@pytest.fixture(params=MODES)
def open_rig(request, caplog):
    """`async with open_rig(**config) as rig`, which also checks that the end leaves nothing."""
    workers, threaded = MODES[request.param]

    @asynccontextmanager
    async def open_rig(grace=math.inf, **options):
        config = RuntimeConfig(num_workers=workers, **options)
        async with open_runtime(config, threaded=threaded, grace=grace) as runtime:
            rig = Rig(runtime)
            await rig.settle()
            yield rig
        left = runtime.statistics()
        assert (left.actors, left.asks, left.work, left.daemons, left.timers) == (0, 0, 0, 0, 0)
        # A policy would otherwise swallow a mistake in the test's own handlers.
        for record in caplog.get_records("call"):
            if record.exc_info and not isinstance(record.exc_info[1], Boom | ActorFailedError):
                raise record.exc_info[1]

    return open_rig


@pytest.fixture
async def rig(open_rig):
    """An open `Rig`, whose actors are killed after the test."""
    async with open_rig() as rig:
        yield rig
        lowlevel.abort(rig.runtime)


@pytest.fixture
def runtime(rig):
    """The runtime of `rig`."""
    return rig.runtime
