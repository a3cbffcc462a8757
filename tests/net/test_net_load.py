"""Load never ends a link."""

import copy
import time
from functools import partial

import pytest
import trio
from net_support import Do, Note, a_node, join, linked, serve

from swactor_core import Actor, AskFailedError
from swactor_trio.net._link import backlog

MIB = 1 << 20


class Loaded(Actor):
    def __init__(self):
        self.seen = []

    def handle(self, ctx, msg):
        match msg:
            case Note((n, _)):
                time.sleep(0.0002)
                self.seen.append(n)
            case Do("make", (n, size), reply):
                ctx.send(reply, (n, bytes(size)))
            case Do("measure", (n, data), reply):
                ctx.send(reply, (n, len(data)))
            case Do("seen", _, reply):
                ctx.send(reply, self.seen)


async def setup(node):
    serve(node, Loaded)


class Asker(Actor):
    def __init__(self, to, what, values, heard):
        self.asks = to, what, values, heard

    def on_start(self, ctx):
        to, what, values, heard = self.asks
        for value in enumerate(values):
            ctx.ask(to, Do, what, value, then=lambda _, result: heard(*result.unwrap()))


@pytest.mark.parametrize(
    ("what", "count", "size"), [("make", 300, MIB), ("measure", 24, 15 * MIB)], ids=["down", "up"]
)
async def test_many_large_asks_at_once_are_all_answered_in_order(what, count, size):
    def hear(n, answer):
        heard.append((n, answer if what == "measure" else len(answer)))

    heard, values = [], [size if what == "make" else bytes(size)] * count
    async with a_node() as node:
        loaded = await (await node.start_process(setup)).lookup("servant")
        node.runtime.spawn(Asker, loaded, what, values, hear)
    assert heard == [(n, size) for n in range(count)]


async def test_a_stage_that_outruns_a_worker_gets_a_warning_and_loses_nothing(caplog):
    class Stage(Actor):
        def handle(self, ctx, count):
            data = bytes(64 << 10)
            for n in range(count):
                ctx.send(loaded, Note((n, data)))

    async with a_node() as node:
        loaded = await (await node.start_process(setup)).lookup("servant")
        node.runtime.send_to(node.runtime.spawn(Stage), 8000)
        await node.runtime.wait_idle()
        assert await node.runtime.ask(loaded, Do, "seen", None) == list(range(8000))
    assert caplog.text.count("256 MiB wait to be sent to worker process") == 1


@pytest.fixture
def small_backlog(monkeypatch):
    """The same rules with a thousandth of the bytes."""
    monkeypatch.setattr(backlog, "HIGH", 256 << 10)
    monkeypatch.setattr(backlog, "_STEP", 8 << 10)


class Slow(Actor):
    """Waits for `wait(ctx, msg)` after each message, and notes how many were queued."""

    def __init__(self, wait, seen, depths):
        self.wait, self.seen, self.depths = wait, seen, depths

    def handle(self, ctx, msg):
        self.seen.append(msg.value[0])
        self.depths.append(ctx.self_addr._route.depth())
        self.wait(ctx, msg)


async def flood(count, wait, **options):
    """Send 8 KiB `count` times and leave at once. Return how many waited at most."""
    seen, depths = [], []
    async with a_node(**options) as server:
        serve(server, Slow, wait, seen, depths)
        async with a_node(**options) as client:
            echo = serve(client)
            peer = await join(client, server, trio.testing.lockstep_stream_pair())
            remote = await peer.lookup("servant")
            for n in range(count):
                client.runtime.send_to(remote, Note((n, echo, bytes(8 << 10))))
        assert "it was closed" in str(peer.error)
    assert seen == list(range(count))
    return max(depths)


@pytest.mark.parametrize("seconds", [0.01, 0.9])
async def test_a_backlog_waits_at_the_sender_and_the_pause_is_no_silence(
    seconds, small_backlog, autojump_clock, caplog
):
    def wait(ctx, msg):
        ctx.spawn_task(trio.sleep, seconds, pause=True)

    assert await flood(400, wait, link_timeout=0.2) < 100  # with a bookmark after each
    assert caplog.text.count("wait to be handled, most of it by Slow") == 1


async def test_an_actor_that_needs_an_answer_from_behind_its_backlog_gets_it(
    small_backlog, autojump_clock
):
    def wait(ctx, msg):
        if msg.value[0] == 0:
            ctx.ask(msg.value[1], Do, "echo", 1, then=lambda _, r: heard.append(r), pause=True)

    heard = []
    await flood(400, wait)
    assert len(heard) == 1
    assert trio.current_time() < 1


async def test_two_nodes_that_flood_each_others_stalled_actors_do_not_deadlock(
    small_backlog, autojump_clock
):
    def wait(ctx, msg):
        ctx.spawn_task(go.wait, pause=True)

    go, seen = trio.Event(), []
    async with a_node(link_timeout=2) as one, a_node(link_timeout=2) as two:
        await join(one, two, trio.testing.lockstep_stream_pair())
        for node in (one, two):
            serve(node, Slow, wait, seen, [], name="slow")
            serve(node)
        ends = [(node, node.peers.value[0]) for node in (one, two)]
        targets = [(node, await p.lookup("slow"), await p.lookup("servant")) for node, p in ends]
        for node, slow, _ in targets:
            for n in range(400):
                node.runtime.send_to(slow, Note((n, bytes(8 << 10))))
        await trio.sleep(20)
        assert all(peer.statistics().buffered_bytes < 100 for _, peer in ends)
        for node, _, servant in targets:
            assert await node.runtime.ask(servant, Do, "echo", 1) == 1
        go.set()
    assert len(seen) == 800


LARGE_ERRORS = {
    "text": ValueError("v" * MIB),
    "wide text": ValueError("\U0001f600\ud800" * 10_000),
    "numbers": ValueError(list(range(100_000))),
    "many parts": ValueError(*["v" * 20_000] * 5),
}


class Complainer(Actor):
    def handle(self, ctx, msg):
        error = copy.copy(LARGE_ERRORS[msg.value])
        error.code = 7
        if msg.what == "raise":
            raise error
        ctx.fail(msg.reply_to, error)


@pytest.mark.parametrize("kind", LARGE_ERRORS)
async def test_an_error_larger_than_max_buffered_keeps_its_class_and_the_link(kind):
    async with linked(max_buffered=64 << 10) as pair:
        serve(pair.server, Complainer, name="complainer")
        ask = partial(pair.client.runtime.ask, await pair.peer.lookup("complainer"), Do)
        with pytest.raises(ValueError) as refused:
            await ask("fail", kind)
        with pytest.raises(AskFailedError) as failed:
            await ask("raise", kind)
        for error in refused.value, failed.value.__cause__:
            assert isinstance(error, ValueError)
            assert error.code == 7
            assert repr(error).startswith("RemoteError('ValueError', ")
        assert await pair.ask("echo", 1) == 1
