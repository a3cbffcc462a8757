"""The Pool: who gets what, and that nothing is lost, hung or piled up on the way."""

import gc
import os
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass

import pytest
import trio

from swactor_core import (
    Actor,
    ActorFailedError,
    AskFailedError,
    DeadLetter,
    Reply,
    RuntimeConfig,
    Stop,
)
from swactor_core.patterns import Pool
from swactor_trio import open_runtime
from swactor_trio.net import MessageError, UnreachableError, open_node

SMALL = RuntimeConfig(actor_max_messages=8)
ROUTINGS = {
    "round_robin": {},
    "free": {"routing": "free"},
    "broadcast": {"routing": "broadcast"},
    "key": {"key": lambda job: job.n},
}
every_routing = pytest.mark.parametrize("options", ROUTINGS.values(), ids=ROUTINGS)


@dataclass(frozen=True)
class Job:
    n: int
    seconds: float = 0.0
    reply_to: Reply[int] | None = None


class Worker(Actor):
    """Takes `seconds` over each job, and fails at the end of a negative one."""

    def __init__(self, log):
        self.log = log

    def handle(self, ctx, job):
        self.job, self.cycle = job, self
        if job.seconds:
            ctx.spawn_task(trio.sleep, job.seconds, then=self.finish, pause=True)
        else:
            self.finish(ctx, None)

    def finish(self, ctx, _):
        if self.job.n < 0:
            raise RuntimeError("poison")
        self.log.append((ctx.self_addr, self.job.n))
        if self.job.reply_to is not None:
            ctx.send(self.job.reply_to, self.job.n * 2)


def shares(log, workers):
    return [[n for who, n in log if who == worker] for worker in workers]


def pool_over(runtime, size, **options):
    log = []
    workers = [runtime.spawn(Worker, log) for _ in range(size)]
    return runtime.spawn(Pool.over(workers, **options)), workers, log


def copies(options, size):
    return size if options.get("routing") == "broadcast" else 1


async def test_round_robin_gives_each_worker_a_turn():
    async with open_runtime() as runtime:
        pool, workers, log = pool_over(runtime, 3)
        for n in range(7):
            runtime.send_to(pool, Job(n))
    assert shares(log, workers) == [[0, 3, 6], [1, 4], [2, 5]]


async def test_round_robin_passes_over_a_worker_that_is_stuck(autojump_clock):
    async with open_runtime(SMALL) as runtime:
        pool, _, log = pool_over(runtime, 2)
        for n in range(100):
            await runtime.send_when_ready(pool, Job(n, 0 if n else 60))
        await trio.sleep(1)
        assert trio.current_time() == 1
        assert len(log) >= 100 - 9


async def test_a_broadcast_reaches_all_in_order_and_an_ask_gets_the_first_answer():
    async with open_runtime() as runtime:
        pool, workers, log = pool_over(runtime, 3, routing="broadcast")
        runtime.send_to(pool, Job(1))
        assert await runtime.ask(pool, Job, 2, 0) == 4
    assert shares(log, workers) == [[1, 2]] * 3


async def test_a_slow_job_holds_up_no_other_when_routing_to_the_free(autojump_clock):
    async with open_runtime() as runtime:
        pool, workers, log = pool_over(runtime, 2, routing="free")
        for n in range(10):
            runtime.send_to(pool, Job(n, 1 if n else 9))
        await runtime.wait_idle()
        assert trio.current_time() == 9
    assert shares(log, workers) == [[0], list(range(1, 10))]


async def test_a_worker_that_owes_an_answer_is_not_free(autojump_clock):
    class Unpaused(Actor):
        def handle(self, ctx, job):
            answer = lambda ctx, _: ctx.send(job.reply_to, ctx.now())  # noqa: E731
            ctx.spawn_task(trio.sleep, job.seconds, then=answer)

    async def ask():
        times.append(await runtime.ask(pool, Job, 0, 1))

    times = []
    async with open_runtime() as runtime, trio.open_nursery() as nursery:
        pool = runtime.spawn(Pool.of(Unpaused, size=2, routing="free"))
        for _ in range(5):
            nursery.start_soon(ask)
    assert times == [1, 1, 2, 2, 3]


async def test_only_the_keys_of_a_dead_worker_move():
    async with open_runtime() as runtime:
        pool, workers, log = pool_over(runtime, 4, key=lambda job: f"user{job.n}")
        rounds = []
        for victim in workers[:3]:
            for n in range(400):
                runtime.send_to(pool, Job(n))
            await runtime.wait_idle()
            rounds.append({n: who for who, n in log})
            log.clear()
            runtime.kill(victim)
    assert all(70 < count < 130 for count in Counter(rounds[0].values()).values())
    for victim, before, after in zip(workers, rounds, rounds[1:], strict=False):
        assert len(after) == 400
        assert all((after[n] != who) == (who == victim) for n, who in before.items())


KEYS = """
from uuid import UUID
from swactor_core import Actor, Runtime
from swactor_core.patterns import Pool

class Teller(Actor):
    def __init__(self, place): self.place = place
    def handle(self, ctx, msg): print(self.place, end=" ")

runtime = Runtime()
pool = runtime.spawn(Pool.over([runtime.spawn(Teller, n) for n in range(97)], key=lambda m: m))
for key in ["ada", "\\udcff", b"raw", 1, True, -2**80, None, UUID(int=7), ("a", (2, None))]:
    runtime.send_to(pool, key)
    while runtime.tick(): pass
"""


@pytest.mark.parametrize("seed", ["1", "2"])
def test_a_key_has_the_same_place_whatever_the_hash_seed(seed):
    env = {**os.environ, "PYTHONHASHSEED": seed}
    printed = subprocess.check_output([sys.executable, "-c", KEYS], env=env, text=True)
    assert printed == "40 87 66 11 11 41 72 66 64 "


async def test_a_key_that_raises_or_is_unstable_costs_only_its_message():
    async with open_runtime() as runtime:
        pool, _, _ = pool_over(runtime, 2, key=lambda job: {1: "fine", 2: frozenset()}[job.n])
        for n, cause in ((3, KeyError), (2, TypeError)):
            with pytest.raises(AskFailedError) as caught:
                await runtime.ask(pool, Job, n, 0)
            assert isinstance(caught.value.__cause__, cause)
        assert await runtime.ask(pool, Job, 1, 0) == 2


@every_routing
@pytest.mark.parametrize("workers", [1, 3])
async def test_slow_workers_slow_a_waiting_producer(autojump_clock, options, workers):
    log = []
    async with open_runtime(RuntimeConfig(actor_max_messages=8, num_workers=workers)) as runtime:
        pool = runtime.spawn(Pool.of(Worker, log, size=2, **options))
        for n in range(200):
            await runtime.send_when_ready(pool, Job(n, 1))
            assert n - len(log) // copies(options, 2) <= 3 * 9
    assert Counter(n for _, n in log) == dict.fromkeys(range(200), copies(options, 2))


@every_routing
async def test_nothing_is_lost_or_reordered_between_threads(options):
    log = []
    config = RuntimeConfig(actor_max_messages=8, num_workers=3)
    async with open_runtime(config, threaded=True) as runtime:
        pool = runtime.spawn(Pool.of(Worker, log, size=3, **options))
        for n in range(1000):
            runtime.send_to(pool, Job(n))
        assert await runtime.ask(pool, Job, 1000, 0) == 2000
    assert Counter(n for _, n in log) == dict.fromkeys(range(1001), copies(options, 3))
    assert all(share == sorted(share) for share in shares(log, {who for who, _ in log}))


@every_routing
@pytest.mark.parametrize("own", [True, False], ids=["of", "over"])
async def test_a_stopped_pool_finishes_its_work_and_its_asks(autojump_clock, options, own):
    async def ask(n):
        assert await runtime.ask(pool, Job, n, 1) == n * 2

    async with open_runtime(SMALL) as runtime, trio.open_nursery() as nursery:
        pool, _, log = pool_over(runtime, 2, **options)
        if own:
            pool = runtime.spawn(Pool.of(Worker, log, size=2, **options))
        for n in range(50):
            nursery.start_soon(ask, n)
        await trio.sleep(0.5)
        runtime.stop(pool)
        assert (await runtime.wait_stopped(pool)).error is None
    assert len(log) == 50 * copies(options, 2)


async def test_shutdown_hands_over_what_workers_will_answer_only_at_their_stop():
    class Hoarder(Actor):
        def __init__(self):
            self.jobs = []

        def handle(self, ctx, job):
            self.jobs.append(job)

        def on_stop(self, ctx, error):
            seen.extend(job.n for job in self.jobs)

    class Asker(Actor):
        def handle(self, ctx, pool):
            for n in range(5):
                ctx.ask(pool, Job, n, 0, then=lambda *_: None)

    seen = []
    async with open_runtime() as runtime:
        asker = runtime.spawn(Asker)
        runtime.send_to(asker, runtime.spawn(Pool.of(Hoarder, size=2, routing="free")))
    assert sorted(seen) == [0, 1, 2, 3, 4]


@every_routing
async def test_a_failed_worker_fails_its_ask_at_once_and_keeps_its_mail(autojump_clock, options):
    log = []
    gc.disable()  # The worker holds the Reply in a cycle: the ask must not depend on a collection.
    try:
        async with open_runtime() as runtime:
            pool = runtime.spawn(Pool.of(Worker, log, size=2, **options))
            with trio.fail_after(2), pytest.raises(AskFailedError) as caught:
                await runtime.ask(pool, Job, -1, 1)
            assert str(caught.value.__cause__) == "poison"
            for n in (-1, *range(10)):
                runtime.send_to(pool, Job(n, 1))
    finally:
        gc.enable()
    assert len(log) == 10 * copies(options, 2)


@every_routing
@pytest.mark.parametrize("how", ["kill", "stop"])
async def test_a_worker_that_is_ending_is_given_nothing_more(autojump_clock, options, how):
    class Lingering(Worker):
        def on_start(self, ctx):
            ctx.spawn_task(self.linger)

        async def linger(self):
            with trio.CancelScope(shield=True):
                await trio.sleep(5)

    events, log = [], []
    async with open_runtime() as runtime:
        runtime.subscribe(events.append)
        workers = [runtime.spawn(Lingering, log) for _ in range(2)]
        pool = runtime.spawn(Pool.over(workers, **options))
        await trio.sleep(1)
        getattr(runtime, how)(workers[0])
        for n in range(20):
            runtime.send_to(pool, Job(n))
    assert shares(log, workers) == [[], list(range(20))]
    assert not any(isinstance(event, DeadLetter) for event in events)


@every_routing
async def test_a_pool_fails_with_its_last_worker_and_reports_its_mail(autojump_clock, options):
    events = []
    async with open_runtime(SMALL) as runtime:
        runtime.subscribe(events.append)
        pool = runtime.spawn(Pool.of(Worker, [], size=1, supervise=Stop(), **options))
        for n in range(-1, 30):
            runtime.send_to(pool, Job(n, 1))
        with pytest.raises(AskFailedError) as caught:
            await runtime.ask(pool, Job, 30, 0)
        assert isinstance(caught.value.__cause__, ActorFailedError)
        assert str((await runtime.wait_stopped(pool)).error.__cause__) == "poison"
    lost = [event.message.n for event in events if isinstance(event, DeadLetter)]
    assert sorted(lost) == list(range(31))


@every_routing
async def test_a_pool_stops_when_its_last_worker_has_stopped(options):
    async with open_runtime() as runtime:
        pool, (worker,), _ = pool_over(runtime, 1, **options)
        runtime.kill(worker)
        with pytest.raises(AskFailedError):
            await runtime.ask(pool, Job, 1, 0)
        assert (await runtime.wait_stopped(pool)).error is None


@every_routing
async def test_a_pool_over_remote_workers_survives_a_bad_message_and_a_lost_link(options):
    def node():
        return open_node(SMALL, messages=[Job], secret="sixteen bytes or more")

    log = []
    async with node() as one, node() as two, node() as home:
        peers = []
        for far in (one, two):
            far.export("worker", far.runtime.spawn(Worker, log))
            peers.append(await home.connect("127.0.0.1", await far.listen()))
        runtime = home.runtime
        workers = [await peer.lookup("worker") for peer in peers]
        pool = runtime.spawn(Pool.over(workers, **options))
        for n in range(100):
            await runtime.send_when_ready(pool, Job(n))
        with pytest.raises(AskFailedError) as caught:
            await runtime.ask(pool, Job, 1, object())
        assert isinstance(caught.value.__cause__, MessageError)
        await peers[0].aclose()
        assert [await runtime.ask(pool, Job, n, 0.0) for n in range(4)] == [0, 2, 4, 6]
        assert len(log) == 100 * copies(options, 2) + 4
        await peers[1].aclose()
        assert isinstance((await runtime.wait_stopped(pool)).error.__cause__, UnreachableError)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Pool.of(Worker([]), size=2), r"write Pool.of\(Worker, \*args\)"),
        (lambda: Pool.of(Worker, size=0), "size must be at least 1"),
        (lambda: Pool.of(Worker, size=1, routing="random"), "'round_robin'"),
        (lambda: Pool.of(Worker, size=1, routing="free", key=str), "leave out routing"),
        (lambda: Pool.of(Worker, size=1, key="user"), "key must be a function"),
        (lambda: Pool.over([]), "one worker or more"),
        (lambda: Pool.over([None]), "expected an Address"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()
