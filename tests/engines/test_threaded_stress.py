"""Races across worker threads. Each test runs at full speed, and again with random stalls."""

import logging
import random
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pytest
import trio

from swactor_core import (
    Actor,
    ActorStopped,
    AskFailedError,
    DeadLetter,
    NameTakenError,
    Reply,
    Restart,
    RuntimeClosedError,
    RuntimeConfig,
)
from swactor_core.testing import Probe
from swactor_trio import open_runtime

WORKERS = 3


class Race:
    """Opens threaded runtimes whose threads may stall between any two lines of the library."""

    def __init__(self, stalls):
        self.stalls = stalls
        self.over = False
        self.random = random.Random(0).random

    def times(self, count):
        return range(max(1, count // 8) if self.stalls else count)

    def stall_this_thread(self):
        if self.stalls:
            sys.settrace(self.trace)

    def trace(self, frame, event, arg):
        if self.over:  # Trio reuses its threads.
            return sys.settrace(None)
        if not frame.f_globals.get("__name__", "").startswith("swactor_"):
            return None
        if self.random() < 0.01:
            time.sleep(self.random() * 0.0005)
        return self.trace

    @asynccontextmanager
    async def runtime(self, **config):
        config = RuntimeConfig(num_workers=WORKERS, **config)
        async with open_runtime(config, threaded=True) as runtime:
            for worker in range(WORKERS):
                runtime.spawn(Once, self.stall_this_thread, worker=worker)
            await runtime.wait_idle()
            yield runtime

    async def threads(self, fn, count=3):
        def run(index):
            self.stall_this_thread()
            fn(index)

        async with trio.open_nursery() as nursery:
            for index in range(count):
                nursery.start_soon(trio.to_thread.run_sync, run, index)


@pytest.fixture(params=[False, True], ids=["fast", "stalling"])
def race(request, caplog):
    caplog.set_level(logging.CRITICAL, "swactor")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    race = Race(request.param)
    yield race
    race.over = True
    sys.setswitchinterval(interval)


class Once(Actor):
    def __init__(self, call):
        self.call = call

    def on_start(self, ctx):
        self.call()
        ctx.stop()


class Calls(Actor):
    """Its messages are functions of its ctx."""

    def handle(self, ctx, msg):
        msg(ctx)


@dataclass
class Echo:
    value: object
    reply_to: Reply


class Log(Actor):
    """Keeps what it handles. It answers an Echo, and fails on an exception."""

    def __init__(self, log):
        self.log = log

    def handle(self, ctx, msg):
        if isinstance(msg, Exception):
            raise msg
        if isinstance(msg, Echo):
            ctx.send(msg.reply_to, msg.value)
        else:
            self.log.append(msg)


def on_each_worker(runtime, *args, **options):
    return [runtime.spawn(*args, worker=worker, **options) for worker in range(WORKERS)]


def events(runtime, kind):
    seen = []
    runtime.subscribe(lambda event: isinstance(event, kind) and seen.append(event))
    return seen


def hop(ring, left, arrive, ctx):
    if left:
        ctx.send(ring[left % len(ring)], partial(hop, ring, left - 1, arrive))
    else:
        arrive()


async def test_each_senders_messages_arrive_once_and_in_order(race):
    log, numbers = [], race.times(16_000)

    def send_all(send, sender):
        for number in numbers:
            send(target, (sender, number))

    async with race.runtime() as runtime:
        target = runtime.spawn(Log, log)
        for actor in on_each_worker(runtime, Calls):
            runtime.send_to(actor, lambda ctx: send_all(ctx.send, ctx.self_addr))
        await race.threads(partial(send_all, runtime.send_to))
    by_sender = {}
    for sender, number in log:
        by_sender.setdefault(sender, []).append(number)
    assert list(by_sender.values()) == [list(numbers)] * (WORKERS + 3)


async def test_wait_idle_never_returns_while_a_message_is_between_workers(race):
    async with race.runtime() as runtime:
        ring = on_each_worker(runtime, Calls)[:2]
        for _ in range(200):
            arrived = []
            runtime.send_to(ring[0], partial(hop, ring, 12, partial(arrived.append, True)))
            await runtime.wait_idle()
            assert arrived


async def test_wait_idle_waits_for_jobs_and_asks_on_every_worker(race):
    def begin(log, ctx):
        def blocked(ctx, _):
            ctx.ask(echo, Echo, 1, then=lambda ctx, answer: log.append(answer.unwrap()))

        ctx.spawn_task(trio.sleep, 0, then=lambda ctx, _: ctx.spawn_blocking(bool, then=blocked))

    async with race.runtime() as runtime:
        echo, actors = runtime.spawn(Log, []), on_each_worker(runtime, Calls)
        for _ in race.times(300):
            log = []
            for actor in actors:
                runtime.send_to(actor, partial(begin, log))
            await runtime.wait_idle()
            assert log == [1] * WORKERS


async def test_shutdown_lets_messages_between_workers_finish(race):
    for _ in range(30):
        arrived = []
        async with race.runtime() as runtime:
            ring = on_each_worker(runtime, Calls)[:2]
            runtime.send_to(ring[0], partial(hop, ring, 40, partial(arrived.append, True)))
        assert arrived


async def test_a_message_that_races_an_end_is_handled_or_a_dead_letter(race):
    log, sent, rounds = [], [], race.times(600)

    def churn(index):
        for number in rounds:
            with suppress(NameTakenError):
                runtime.spawn(Log, log, name="shared")
            if (target := runtime.lookup("shared")) is not None:
                for part in range(3):
                    sent.append(msg := (index, number, part))
                    runtime.send_to(target, msg)
                (runtime.stop, runtime.kill, bool)[index](target)
                time.sleep(0)

    async with race.runtime() as runtime:
        dead = events(runtime, DeadLetter)
        await race.threads(churn)
    assert log or dead
    assert Counter(log + [letter.message for letter in dead]) == Counter(sent)


async def test_every_ask_and_watch_that_races_an_end_is_told_once(race):
    answers, stops, rounds = [], [], race.times(400)

    def ask_and_watch(target, key, ctx):
        ctx.ask(target, Echo, key, then=lambda ctx, answer: answers.append((key, answer)))
        ctx.watch(target, then=lambda ctx, stopped: stops.append(key))

    def churn(index):
        for number in rounds:
            target = runtime.spawn(Log, [])
            for worker, asker in enumerate(askers):
                runtime.send_to(asker, partial(ask_and_watch, target, (index, number, worker)))
            time.sleep(0)
            (runtime.stop, runtime.kill, lambda to: runtime.send_to(to, OSError()))[index](target)

    async with race.runtime() as runtime:
        askers = on_each_worker(runtime, Calls)
        await race.threads(churn)
        await runtime.wait_idle()
        assert runtime.statistics().actors == WORKERS
        keys = [(i, n, w) for i in range(3) for n in rounds for w in range(WORKERS)]
        assert sorted(stops) == sorted(key for key, _ in answers) == keys
    for key, answer in answers:
        with suppress(AskFailedError):
            assert answer.unwrap() == key


async def test_restarts_lose_no_message_and_fail_no_queued_ask(race):
    log, numbers = [], race.times(800)

    def send(index):
        for number in numbers:
            runtime.send_to(target, (index, number))
            if number % 10 == 0:
                runtime.send_to(target, OSError())

    async def ask():
        for number in race.times(200):
            assert await runtime.ask(target, Echo, number) == number

    async with race.runtime() as runtime:
        target = runtime.spawn(Log, log, supervise=Restart(max_restarts=10_000))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask)
            await race.threads(send)
        await runtime.wait_idle()
        assert runtime.statistics().restarts == 3 * len(numbers[::10])
    for index in range(3):
        assert [number for sender, number in log if sender == index] == list(numbers)


class Tree(Actor):
    def __init__(self, depth, log):
        self.depth, self.log = depth, log

    def on_start(self, ctx):
        self.log.append(("start", ctx.self_addr, ctx.parent))
        ctx.spawn_task(trio.sleep_forever, daemon=True)
        ctx.spawn_blocking(bool, pinned=self.depth == 2)
        for _ in range(2 * bool(self.depth)):
            ctx.spawn(Tree, self.depth - 1, self.log)

    def handle(self, ctx, msg):
        raise msg

    def on_stop(self, ctx, error):
        self.log.append(("stop", ctx.self_addr, ctx.parent))


async def test_children_on_other_workers_end_before_their_parents(race):
    log = []

    def churn(index):
        for _ in race.times(60):
            root = runtime.spawn(Tree, 2, log, supervise=Restart())
            runtime.send_to(root, OSError())
            time.sleep(race.random() * 0.002)
            for end in ([runtime.stop], [runtime.kill], [runtime.stop, runtime.kill])[index]:
                end(root)

    async with race.runtime() as runtime:
        await race.threads(churn)
        await runtime.wait_idle()
        statistics = runtime.statistics()
        assert (statistics.actors, statistics.work, statistics.daemons) == (0, 0, 0)
    alive = {}
    for what, address, parent in log:
        if what == "start":
            assert address not in alive
            assert parent is None or parent in alive
            alive[address] = parent
        else:
            del alive[address]
            assert address not in alive.values()
    assert log
    assert not alive


async def test_an_ask_that_races_its_cancellation_ends_once(race):
    async def ask(index):
        for number in race.times(400):
            with trio.move_on_after(race.random() * 0.0005):
                assert await runtime.ask(targets[index % WORKERS], Echo, number) == number

    async with race.runtime() as runtime:
        targets = on_each_worker(runtime, Log, [])
        async with trio.open_nursery() as nursery:
            for index in range(6):
                nursery.start_soon(ask, index)
        await runtime.wait_idle()
        statistics = runtime.statistics()
        assert (statistics.asks, statistics.dead_letters) == (0, statistics.late_replies)


async def test_a_waiting_send_that_races_its_cancellation_is_sent_or_not(race):
    log, sent = [], []

    async def send(index):
        for number in race.times(600):
            with trio.move_on_after(race.random() * 0.001):
                await runtime.send_when_ready(target, (index, number))
                sent.append((index, number))

    async with race.runtime(actor_max_messages=2) as runtime:
        target = runtime.spawn(Log, log)
        async with trio.open_nursery() as nursery:
            for index in range(6):
                nursery.start_soon(send, index)
    assert sent
    assert sorted(log) == sorted(sent)


async def test_a_timer_cancelled_in_a_turn_is_never_handled(race):
    fired, numbers = [], race.times(800)

    def set_two(number, ctx):
        doomed = ctx.send_after(0, lambda ctx: fired.append("cancelled"))
        time.sleep(0)
        doomed.cancel()
        ctx.send_after(0.0001, lambda ctx: ctx.send(address, number))

    async with race.runtime() as runtime:
        address, received = runtime.open_channel()
        actors = on_each_worker(runtime, Calls)
        for number in numbers:
            runtime.send_to(actors[number % WORKERS], partial(set_two, number))
        assert sorted([await received.receive() for _ in numbers]) == list(numbers)
    assert not fired


@pytest.mark.parametrize("abruptly", [False, True], ids=["gracefully", "by cancellation"])
async def test_whatever_races_shutdown_is_refused_or_accounted_for(race, abruptly):
    async def once():
        log, sent, spawned, asks = [], [], [], []

        def churn(index):
            with suppress(RuntimeClosedError):
                for number in range(15):
                    spawned.append(target := runtime.spawn(Log, log))
                    runtime.send_to(target, (index, number))
                    sent.append((index, number))
                    probe.ask(target, Echo, None)
                    asks.append(target)
                    time.sleep(race.random() * 0.001)

        async with trio.open_nursery() as nursery:
            with trio.CancelScope() as scope:
                async with race.runtime() as runtime:
                    dead, stopped = events(runtime, DeadLetter), events(runtime, ActorStopped)
                    probe = Probe(runtime)
                    nursery.start_soon(race.threads, churn)
                    await trio.sleep(race.random() * 0.005)
                    if abruptly:
                        scope.cancel()
        lost = [letter.message for letter in dead if isinstance(letter.message, tuple)]
        assert sorted(log + lost) == sorted(sent)
        assert Counter(event.address for event in stopped) == Counter(spawned)
        assert len(probe.messages) == len(asks)

    for _ in race.times(48):
        await once()


async def test_looking_inside_a_busy_runtime_never_fails(race):
    log, finished = [], []

    def look_or_churn(index):
        while index and not finished:
            with runtime.trace():
                assert runtime.statistics().actors >= 1
                assert "Log#" in runtime.dump()
            time.sleep(0)
        for _ in () if index else race.times(60):
            runtime.stop(runtime.spawn(Tree, 2, log))
            time.sleep(0.001)
        finished.append(index)

    async with race.runtime() as runtime:
        runtime.spawn(Log, [])
        await race.threads(look_or_churn, 2)
    assert Counter(what for what, *_ in log) == dict.fromkeys(
        ("start", "stop"), 7 * len(race.times(60))
    )
