"""examples/batcher.py: its policy on virtual time, and the rest with real processes."""

import os
import random
import re
import signal
from itertools import accumulate

import pytest
import trio
import trio.testing
from example_support import either_signal, load, start

from swactor_core import Actor
from swactor_trio import open_runtime
from swactor_trio.net import UnreachableError

batcher = load("batcher.py")

PRIMES_UP_TO = list(accumulate(n > 1 and all(n % d for d in range(2, n)) for n in range(400)))


class Echo(Actor):
    """A worker that takes ten seconds over a batch."""

    def __init__(self, batches):
        self.batches = batches

    def handle(self, ctx, msg):
        self.batches.append((ctx.now(), msg.items))
        ctx.spawn_task(trio.sleep, 10, then=lambda ctx, _: ctx.send(msg.reply_to, msg.items))


def hire(runtime, workers, *, size, wait, limit):
    batches, echoes = [], []
    echoes += (runtime.spawn(Echo, batches) for _ in range(workers))
    address = runtime.spawn(batcher.Batcher, size, wait, limit)
    for echo in echoes:
        runtime.send_to(address, batcher.Hired(echo))
    return address, batches


async def request_each(nursery, runtime, address, items):
    for item in items:
        nursery.start_soon(runtime.ask, address, batcher.Request, item)
        await trio.testing.wait_all_tasks_blocked()


async def test_a_batch_goes_when_it_is_full_or_when_its_time_is_up(autojump_clock):
    async with open_runtime() as runtime, trio.open_nursery() as nursery:
        address, batches = hire(runtime, 3, size=3, wait=5, limit=9)
        await request_each(nursery, runtime, address, [1, 2, 3])
        await trio.sleep(1)
        await request_each(nursery, runtime, address, [4])
        await trio.sleep(4)
        await request_each(nursery, runtime, address, [5])
    assert batches == [(0, [1, 2, 3]), (6, [4, 5])]


async def test_overload_is_refused_at_once_and_passes(autojump_clock):
    async with open_runtime() as runtime, trio.open_nursery() as nursery:
        address, batches = hire(runtime, 1, size=2, wait=1, limit=3)
        await request_each(nursery, runtime, address, range(5))
        with pytest.raises(batcher.OverloadedError):
            await runtime.ask(address, batcher.Request, 5)
        assert trio.current_time() == 0
        await trio.sleep(11)
        assert await runtime.ask(address, batcher.Request, 6) == 6
    assert [items for _, items in batches] == [[0, 1], [2, 3], [4, 6]]


async def test_a_stop_answers_all_that_was_accepted_without_waiting_for_more(autojump_clock):
    async with open_runtime() as runtime, trio.open_nursery() as nursery:
        address, batches = hire(runtime, 1, size=2, wait=1000, limit=9)
        await request_each(nursery, runtime, address, range(5))
        runtime.stop(address)
    assert batches == [(0, [0, 1]), (10, [2, 3]), (20, [4])]


async def test_cancelled_and_mistaken_callers_leave_the_rest_their_own_answers():
    rng, answers = random.Random(3), {}
    doomed = {n: trio.CancelScope() for n in rng.sample(range(400), 200)}
    uncancelled = list(doomed.values())

    async def caller(n):
        with doomed.get(n, trio.CancelScope()):
            answers[n] = await submit(n)
            for _ in range(min(8, len(uncancelled))):  # Some are queued, and some in a batch.
                uncancelled.pop().cancel()

    async with (
        batcher.open_batcher(processes=2, size=16, wait=0.01, limit=500) as submit,
        trio.open_nursery() as nursery,
    ):
        for n in range(400):
            nursery.start_soon(caller, n)
        for bad in (-1, "7", 10**30):
            with pytest.raises(ValueError, match="is not an int from"):
                await submit(bad)
    assert answers == {n: PRIMES_UP_TO[n] for n in answers}
    assert set(range(400)) - set(answers) <= set(doomed)
    assert len(answers) < 300


async def test_a_killed_process_costs_only_its_batch_and_is_replaced(capsys):
    results = {}

    async def caller(n):
        try:
            results[n] = await submit(n)
        except UnreachableError:
            results[n] = "lost"

    async with (
        batcher.open_batcher(processes=1, size=4, wait=1000, limit=99) as submit,
        trio.open_nursery() as nursery,
    ):
        pid = int(re.search(r"process (\d+)", capsys.readouterr().out)[1])
        os.kill(pid, signal.SIGSTOP)  # So that it is sure to die with the first batch in hand.
        for n in range(12):
            nursery.start_soon(caller, n)
            await trio.testing.wait_all_tasks_blocked()
        os.kill(pid, signal.SIGKILL)
    assert [results[n] for n in range(12)] == ["lost"] * 4 + PRIMES_UP_TO[4:12]


@either_signal
def test_a_signal_ends_it_with_nothing_lost_and_no_process_left(number):
    with start("batcher.py", "--seconds", "inf", "--callers", 40, "--limit", 4) as program:
        pids = [int(program.expect(r"process (\d+) is ready")[1]) for _ in range(2)]
        program.expect(r"^[1-9]\d* answered")
        status, out, err = program.finish(number)
    assert (status, err) == (0, "")
    assert re.fullmatch(r"[1-9]\d* answered, [1-9]\d* refused, 0 lost", out.splitlines()[-1])
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
