"""The runtime's own guarantees, under many seeds. SWACTOR_SEEDS says how many."""

import logging
import os

import pytest
from sim_programs import Boom, network_storm, supervision_storm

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
