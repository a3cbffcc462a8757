"""Nothing hangs or goes missing when a link is slow, full, broken or on its way out."""

import socket
from dataclasses import dataclass
from functools import partial

import pytest
import trio
import trio.testing
from net_support import Do, Note, Servant, Stalled, Tap, a_node, dead_letters, join, serve

from swactor_core import Actor, AskFailedError, Restart
from swactor_core.patterns import Pool


async def test_a_node_is_not_opened_in_a_cancelled_scope():
    with trio.CancelScope() as scope:
        scope.cancel()
        async with a_node():
            pass
    assert scope.cancelled_caught


async def test_leaving_waits_for_a_slow_backlog_from_the_peer(autojump_clock):
    taps = [Tap(stream) for stream in trio.testing.memory_stream_pair()]
    async with a_node() as client:
        async with a_node() as server:
            address, received = server.runtime.open_channel()
            server.export("sink", address)
            sink = await (await join(client, server, taps)).lookup("sink")
            taps[0].seconds_per_byte = 1e-4
            for _ in range(20):
                client.runtime.send_to(sink, bytes(100_000))
        assert len([each async for each in received]) == 20


@pytest.mark.parametrize("target", ["actor", "channel"])
async def test_large_messages_wait_for_a_stalled_target(target, autojump_clock):
    limit, go, sent = 1 << 17, trio.Event(), 0
    async with a_node(max_buffered=limit) as server, a_node() as client:
        address, received = server.runtime.open_channel()
        server.export("channel", address)
        serve(server, Stalled, go, name="actor")
        remote = await (await join(client, server)).lookup(target)
        with trio.move_on_after(5):
            while True:
                await client.runtime.send_when_ready(remote, Note(bytes(1000)))
                sent += 1
        assert 0 < sent * 1000 < limit / 8
        go.set()
        received.close()
        with trio.fail_after(5):
            await client.runtime.send_when_ready(remote, Note("at last"))


async def test_two_nodes_that_hold_each_others_asks_can_both_leave(autojump_clock):
    heard = []

    class Asker(Actor):
        def handle(self, ctx, to):
            ctx.ask(to, Do, "keep", None, then=lambda _, result: heard.append(result.error))

    async def side(stream, dialler):
        async with a_node() as node:
            serve(node)
            peer = await node.attach(stream, dialler=dialler)
            node.runtime.send_to(node.runtime.spawn(Asker), await peer.lookup("servant"))
            await trio.sleep(1)

    with trio.fail_after(100):
        async with trio.open_nursery() as nursery:
            for stream, dialler in zip(trio.testing.memory_stream_pair(), (0, 1), strict=True):
                nursery.start_soon(side, stream, bool(dialler))
    assert [type(error) for error in heard] == [AskFailedError] * 2


async def test_what_a_dead_socket_did_not_take_becomes_dead_letters():
    near, far = trio.socket.socketpair()
    async with a_node() as server, a_node() as client:
        serve(server)
        letters = dead_letters(client)
        peer = await join(client, server, (trio.SocketStream(near), trio.SocketStream(far)))
        remote = await peer.lookup("servant")
        near.shutdown(socket.SHUT_WR)
        for number in range(5):
            client.runtime.send_to(remote, Note(number))
        await peer.state.wait_value("closed")
    assert [letter.message for letter in letters] == [Note(number) for number in range(5)]


@dataclass
class Rooted:
    parts: list[list[str]]

    def __post_init__(self):
        self.parts[0].insert(0, "root")


@dataclass
class Failed:
    error: ValueError


async def test_a_hook_changes_nothing_twice_and_an_exception_field_keeps_its_class():
    opened = partial(a_node, messages=[Rooted, Failed])
    async with opened() as server, opened() as client:
        address, received = server.runtime.open_channel()
        server.export("sink", address)
        sink = await (await join(client, server)).lookup("sink")
        client.runtime.send_to(sink, Rooted([["a"]]))
        assert (await received.receive()).parts == [["root", "a"]]
        client.runtime.send_to(sink, Failed(ValueError("no")))
        error = (await received.receive()).error
        assert (isinstance(error, ValueError), error.args) == (True, ("no",))


async def test_an_allowed_factory_has_its_nodes_policy_and_needs_a_name():
    async with a_node() as server, a_node() as client:
        server.allow(Servant, supervise=Restart())
        remote = await (await join(client, server)).spawn(Servant)
        with pytest.raises(AskFailedError):
            await client.runtime.ask(remote, Do, "raise", "oops")
        assert await client.runtime.ask(remote, Do, "echo", 1) == 1
        with pytest.raises(TypeError, match="by its name"):
            server.allow(partial(Servant))


class Scribe(Actor):
    def handle(self, ctx, msg):
        with open(msg.value, "a") as file:
            file.write(".")


async def allow_scribes(node):
    node.allow(Scribe)


async def test_a_pool_passes_on_its_jobs_before_its_worker_process_ends(tmp_path):
    done = tmp_path / "done"
    async with a_node() as node:
        child = await node.start_process(allow_scribes)
        pool = node.runtime.spawn(Pool.over([await child.spawn(Scribe)], routing="free"))
        for _ in range(1000):
            node.runtime.send_to(pool, Note(str(done)))
    assert len(done.read_text()) == 1000


async def test_a_worker_process_ends_though_another_actor_holds_its_mail():
    go = trio.Event()
    async with a_node() as node:
        node.runtime.send_to(serve(node, Stalled, go), Note(1))
        child = await node.start_process(allow_scribes)
        await child.aclose()
        assert child.state.value == "closed"
        go.set()
