from functools import partial

import pytest
from engine_harnesses import on_asyncio, on_steps, on_threads, on_trio

from swactor_core.lowlevel import Capability
from swactor_core.testing import ENGINE_CHECKS

RUNNERS = {
    "trio": partial(on_trio, threaded=False),
    "trio-threaded": partial(on_trio, threaded=True),
    "step": on_steps,
    "threads": on_threads,
    "asyncio": on_asyncio,
}


@pytest.mark.parametrize("check", ENGINE_CHECKS, ids=str)
@pytest.mark.parametrize("engine", RUNNERS)
def test_an_engine_keeps_the_contract(engine, check):
    applies = not (engine == "threads" and Capability.TASKS in check.needs)
    assert RUNNERS[engine](check) == applies
