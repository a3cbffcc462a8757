"""One seed gives one run; others give others."""

import gc
import os
import random
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import trio
from sim_programs import Boom, Clerk, Doer, Note, Query, supervision_storm, tangle_of_ties

from swactor_core import AskFailedError, Reply, RuntimeConfig
from swactor_trio import open_runtime
from swactor_trio.testing import simulate

HISTORIES = """
import gc, logging, sys
import sim_programs as programs
from swactor_trio.testing import simulate

threshold, *seeds = map(int, sys.argv[1:])
gc.set_threshold(threshold)
logging.disable()
litter = [[object() for _ in range(n % 50)] for n in range(threshold)][::3]
for seed in seeds:
    for main in programs.supervision_storm, programs.network_storm, programs.tangle_of_ties:
        print(seed, main.__name__, simulate(main, seed=seed, expect=programs.Boom))
"""


def histories(hash_seed, threshold, seeds):
    done = subprocess.run(
        [sys.executable, "-c", HISTORIES, str(threshold), *seeds],
        env={**os.environ, "PYTHONHASHSEED": hash_seed},
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return sorted(done.stdout.splitlines())


def test_a_seed_gives_one_run_whatever_the_hashes_the_collector_and_the_runs_before():
    first = histories("1", 20, "1234")
    assert len({line.partition(" ")[2] for line in first}) > 8
    assert histories("2", 5000, "4321") == first


def test_a_seed_repeats_within_a_process():
    runs = [simulate(supervision_storm, seed=seed, expect=Boom) for seed in (1, -1, 1)]
    assert runs[0] == runs[2] != runs[1]


def test_seeds_interleave_workers_in_every_way_that_keeps_each_senders_order():
    async def main():
        notes = []
        async with open_runtime(RuntimeConfig(num_workers=3), threaded=True) as runtime:
            clerk = runtime.spawn(Clerk, notes)
            for letters in ("ab", "xy"):
                sender = runtime.spawn(Doer)
                for letter in letters:
                    runtime.send_to(sender, lambda ctx, note=letter: ctx.send(clerk, Note(note)))
        return "".join(notes)

    seen = {simulate(main, seed=seed) for seed in range(400)}
    assert seen == {"abxy", "xyab", "axby", "axyb", "xaby", "xayb"}


@pytest.mark.parametrize(("given", "different"), [(None, 2), (5, 1)])
def test_ctx_random_follows_the_runs_seed_unless_the_config_has_its_own(given, different):
    async def main():
        drawn = []
        async with open_runtime(RuntimeConfig(seed=given)) as runtime:
            runtime.send_to(runtime.spawn(Doer), lambda ctx: drawn.append(ctx.random.random()))
        return drawn[0]

    assert len({simulate(main, seed=seed) for seed in (1, 2, 1)}) == different


def test_a_reply_forgotten_in_a_cycle_fails_its_ask_and_is_no_deadlock():
    async def main():
        async with open_runtime() as runtime:
            await runtime.ask(runtime.spawn(Clerk, []), Query, "tangle", None)

    with pytest.raises(AskFailedError, match="dropped unanswered"):
        simulate(main)


def test_replies_that_one_collection_finds_fail_oldest_first():
    assert simulate(tangle_of_ties)[-30:] == list(range(30))


@pytest.mark.parametrize("collecting", [True, False])
def test_a_run_leaves_the_process_as_it_found_it_even_when_it_fails(collecting):
    def state():
        functions = time.sleep, threading.Thread.start, socket.socket.bind, Reply.__del__
        return gc.isenabled(), list(gc.callbacks), random.getstate(), functions

    async def main():
        assert not gc.isenabled()
        raise Boom(random.random())

    (gc.enable if collecting else gc.disable)()
    try:
        before = state()
        with pytest.raises(Boom):
            simulate(main)
        assert state() == before
        assert gc.get_freeze_count() == 0
    finally:
        gc.enable()
    assert trio.run(trio.to_thread.run_sync, threading.get_ident) != threading.get_ident()
