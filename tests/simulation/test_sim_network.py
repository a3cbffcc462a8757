"""The in-memory network and its faults, under nodes and under plain Trio sockets."""

import math
import ssl
from contextlib import asynccontextmanager
from functools import partial, wraps

import pytest
import trio
import trio.testing
import trustme
from sim_programs import PORT, Boom, Clerk, Note, Query, a_node, server

from swactor_trio.net import AuthenticationError, UnreachableError, open_node
from swactor_trio.testing import current_network, simulate, sweep


def simulated(test):
    """Run an async test under a few seeds."""

    @wraps(test)
    def run(**arguments):
        sweep(partial(test, **arguments), seeds=5)

    return run


@asynccontextmanager
async def client(**options):
    """Give the network, a node, its peer, and a function that asks for an echo."""
    net = current_network()
    await net.start("server", server, [], PORT, options)
    async with a_node(**options) as node:
        peer = await node.connect("127.0.0.1", PORT)

        async def echo(value):
            return await node.runtime.ask(await peer.lookup("clerk"), Query, "echo", value)

        yield net, node, peer, echo


async def echo_server(stream):
    async for data in stream:
        await stream.send_all(data)


async def say(word, stream):
    await stream.send_all(word)


async def read_all(stream):
    return b"".join([data async for data in stream])


@simulated
async def test_a_short_partition_only_holds_traffic_back():
    async with client() as (net, _, peer, echo):
        await echo(0)
        net.partition("main", "server")
        with trio.move_on_after(10) as waiting:
            await echo(1)
        assert waiting.cancelled_caught
        net.heal("server")
        assert await echo(2) == 2
        assert peer.statistics().links == 1


@simulated
async def test_a_long_partition_loses_the_link_and_blocks_redials_until_it_heals():
    async with client() as (net, node, peer, echo):
        clerk = await peer.lookup("clerk")
        net.partition("server")
        with pytest.raises(UnreachableError, match="silent for 30 seconds"):
            await node.runtime.ask(clerk, Query, "echo", 1)
        await trio.sleep(300)
        assert peer.state.value == "down"
        net.heal()
        assert await echo(2) == 2


@pytest.mark.parametrize(("fault", "soonest", "latest"), [("cut", 0, 1), ("freeze", 30, 40)])
@simulated
async def test_a_cut_or_frozen_link_is_replaced_with_no_healing(fault, soonest, latest):
    async with client() as (net, node, peer, echo):
        clerk = await peer.lookup("clerk")
        getattr(net, fault)("server", "main")
        with pytest.raises(UnreachableError):
            await node.runtime.ask(clerk, Query, "echo", 1)
        assert await echo(2) == 2
        assert soonest <= trio.current_time() <= latest
        assert peer.statistics().links == 2


@simulated
async def test_a_delay_counts_each_way_and_a_slow_transfer_is_no_deadlock():
    async with client(link_timeout=math.inf) as (net, node, peer, echo):
        clerk, start = await peer.lookup("clerk"), trio.current_time()
        net.delay(100, "server")
        await node.runtime.ask(clerk, Query, "echo", 1)
        assert 200 <= trio.current_time() - start < 201
        assert len(await echo(bytes(4 << 20))) == 4 << 20
        net.heal()
        start = trio.current_time()
        await echo(1)
        assert trio.current_time() - start < 1


@simulated
async def test_a_fault_between_two_machines_spares_the_others():
    async with client() as (net, node, peer, echo):
        await net.start("other", server, [], PORT + 1)
        other = await node.connect("localhost", PORT + 1)
        net.partition()
        net.heal("main", "server")
        await trio.sleep(60)
        assert (peer.state.value, other.state.value, await echo(1)) == ("up", "down", 1)


@simulated
async def test_a_crashed_machine_says_no_last_word_and_comes_back_on_a_restart():
    notes, lives = [], []

    async def talker():
        lives.append("begun")
        async with a_node() as node:
            clerk = await (await node.connect("127.0.0.1", PORT)).lookup("clerk")
            node.runtime.send_to(clerk, Note("hello"))
            try:
                await trio.sleep_forever()
            finally:
                node.runtime.deliver_to(clerk)(Note("goodbye"))
                with trio.CancelScope(shield=True):
                    await trio.sleep(1)
                lives.append("ended")

    net = current_network()
    node = await net.start("server", server, notes)
    net.start_soon("talker", talker)
    await trio.sleep(1)
    net.crash("talker")
    await trio.sleep(0.1)
    assert node.peers.value == ()
    net.restart("talker")
    await trio.sleep(5)
    assert (notes, lives) == (["hello", "hello"], ["begun", "ended", "begun"])


@simulated
async def test_a_crash_fails_pending_asks_and_the_peer_redials_the_restarted_machine():
    async with client() as (net, node, peer, echo):
        clerk = await peer.lookup("clerk")
        net.restart("server")
        with pytest.raises(UnreachableError):
            await node.runtime.ask(clerk, Query, "echo", 1)
        assert await echo(2) == 2


@simulated
async def test_a_block_can_act_as_a_machine():
    net = current_network()
    async with a_node() as one, a_node() as two:
        with net.on("one"):
            port = await one.listen()
        with net.on("two"):
            peer = await two.connect("127.0.0.1", port)
        net.partition("one", "two")
        await trio.sleep(100)
        assert peer.state.value == "down"


def test_chaos_is_seeded_uses_every_fault_and_ends_healed():
    async def main():
        async with client() as (net, _, peer, echo):
            await net.chaos(100, every=5, crash=["server"])
            await trio.sleep(60)
            assert await echo(1) == 1
            raise Boom(peer.statistics().links)

    def faults(seed):
        with pytest.raises(Boom) as caught:
            simulate(main, seed=seed)
        return caught.value.__notes__[0]

    reports = [faults(seed) for seed in (1, 2, 3, 1)]
    assert reports[0] == reports[3] != reports[1]
    for fault in ("partition", "freeze", "cut", "delay", "heal", "crash", "restart"):
        assert f" {fault}" in "".join(reports)


def test_an_error_on_a_machine_fails_the_run():
    async def fail():
        raise Boom

    async def main():
        current_network().start_soon("weak", fail)
        await trio.sleep(1)

    with pytest.raises(Boom):
        simulate(main)


@simulated
async def test_the_real_handshake_runs():
    await current_network().start("server", server, [])
    async with open_node(secret="not the servers secret") as node:
        with pytest.raises(AuthenticationError):
            await node.connect("127.0.0.1", PORT)
        with pytest.raises(UnreachableError, match="refused"):
            await node.connect("127.0.0.1", PORT + 1)


@simulated
async def test_nodes_link_over_tls_and_over_unix_sockets_that_leave_no_file(tmp_path):
    authority = trustme.CA()
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    dialling = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("localhost").configure_cert(serving)
    authority.configure_trust(dialling)
    async with a_node() as one, a_node() as two:
        one.export("clerk", one.runtime.spawn(Clerk, []))
        port = await one.listen(ssl_context=serving)
        await one.listen_unix(tmp_path / "node")
        for peer in (
            await two.connect("localhost", port, ssl_context=dialling),
            await two.connect_unix(tmp_path / "node"),
        ):
            assert await two.runtime.ask(await peer.lookup("clerk"), Query, "echo", 1) == 1
        assert not list(tmp_path.iterdir())


def test_simulated_sockets_pass_trios_checks_of_a_stream():
    async def pair():
        (listener,) = await trio.open_tcp_listeners(0)
        async with listener:
            near = await trio.open_tcp_stream("127.0.0.1", listener.socket.getsockname()[1])
            return near, await listener.accept()

    async def clogged():
        streams = await pair()
        for stream in streams:
            with trio.move_on_after(1):
                await stream.send_all(bytes(1 << 20))
        return streams

    simulate(partial(trio.testing.check_half_closeable_stream, pair, clogged))


def test_plain_tcp_splits_bytes_anywhere_and_keeps_their_order():
    async def main():
        await current_network().start("device", trio.serve_tcp, echo_server, PORT)
        async with await trio.open_tcp_stream("127.0.0.1", PORT) as stream:
            await stream.send_all(b"one two three")
            await stream.send_eof()
            return tuple([data async for data in stream])

    seen = {simulate(main, seed=seed) for seed in range(30)}
    assert {b"".join(pieces) for pieces in seen} == {b"one two three"}
    assert len(seen) > 3


@simulated
async def test_machines_may_share_a_port_and_are_told_apart_by_name():
    net = current_network()
    for name in ("left", "right"):
        await net.start(name, trio.serve_tcp, partial(say, name.encode()), PORT)
    for host, answer in (("right", b"right"), ("left", b"left"), ("127.0.0.1", b"left")):
        assert await read_all(await trio.open_tcp_stream(host, PORT)) == answer
    with net.on("right"):
        assert await read_all(await trio.open_tcp_stream("127.0.0.1", PORT)) == b"right"
        with pytest.raises(OSError, match="in use"):
            await trio.open_tcp_listeners(PORT)
    with pytest.raises(OSError, match="no simulated machine is called 'middle'"):
        await trio.open_tcp_stream("middle", PORT)


@simulated
async def test_closing_with_bytes_unread_resets_the_connection():
    await current_network().start("deaf", trio.serve_tcp, lambda _: trio.sleep(1), PORT)
    stream = await trio.open_tcp_stream("deaf", PORT)
    await stream.send_all(b"unread")
    with pytest.raises(trio.BrokenResourceError, match="reset"):
        await stream.receive_some()


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda net: net.cut("sever"), LookupError, "'sever': there are main, server"),
        (lambda net: net.crash("main"), ValueError, "cannot crash"),
        (lambda net: net.restart("main"), LookupError, "function to start"),
        (lambda net: net.delay(-1), ValueError, "zero or more seconds"),
        (lambda net: net.delay(math.inf), ValueError, "must end"),
        (lambda net: net.delay("server", 1), TypeError, "seconds"),
        (lambda net: net.start_soon("server", trio.sleep, 1), ValueError, "already"),
        (lambda net: net.start_soon(trio.sleep, int), TypeError, "name comes first"),
        (lambda net: net.chaos(1, every=0), ValueError, "every"),
    ],
)
@simulated
async def test_a_mistake_in_a_script_says_what_is_wrong(mistake, error, words):
    current_network().start_soon("server", trio.sleep_forever)
    with pytest.raises(error, match=words):
        await mistake(current_network())
