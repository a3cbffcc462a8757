"""Listening and dialling, on real sockets."""

import errno
import os
import re
import socket
import ssl
import tempfile

import pytest
import trio
import trustme
from net_support import Do, Note, a_node, dead_letters, serve

from swactor_trio.net import (
    AuthenticationError,
    ProtocolError,
    UnreachableError,
    _handshake,
    _listeners,
)
from swactor_trio.net._transport import TRANSPORT, Transport

HOST = "127.0.0.1"
AUTHORITY = trustme.CA()


async def echoes(node, peer, value="hello"):
    return await node.runtime.ask(await peer.lookup("servant"), Do, "echo", value) == value


def server_context(name=HOST):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert(name).configure_cert(context)
    return context


def client_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    return context


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6(), reason="no IPv6 loopback")


@pytest.mark.parametrize("host", [HOST, "localhost", pytest.param("::1", marks=needs_ipv6)])
async def test_nodes_talk_over_tcp_in_both_directions(host):
    async with a_node() as server, a_node() as client:
        serve(server), serve(client)
        assert await echoes(client, await client.connect(host, await server.listen(host=host)))
        assert await echoes(server, server.peers.value[0])


@pytest.mark.parametrize("tls", [False, True])
async def test_a_64_mib_message_passes(tls):
    async with a_node() as server, a_node() as client:
        serve(server)
        port = await server.listen(ssl_context=server_context() if tls else None)
        peer = await client.connect(HOST, port, ssl_context=client_context() if tls else None)
        assert await echoes(client, peer, bytes(range(256)) * (1 << 18))


async def test_a_unix_socket_replaces_a_stale_file_but_no_live_one_and_is_removed():
    with tempfile.TemporaryDirectory() as directory:
        path = trio.Path(directory, "node")
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(str(path))
        async with a_node() as server, a_node() as client:
            serve(server)
            await server.listen_unix(path)
            with pytest.raises(OSError, match="in use"):
                await client.listen_unix(path)
            assert await echoes(client, await client.connect_unix(path))
        assert not await path.exists()


async def test_tls_can_demand_a_client_certificate():
    demanding, certified = server_context(), client_context()
    AUTHORITY.configure_trust(demanding)
    demanding.verify_mode = ssl.CERT_REQUIRED
    AUTHORITY.issue_cert("client").configure_cert(certified)
    async with a_node() as server, a_node() as client:
        serve(server)
        port = await server.listen(ssl_context=demanding)
        with pytest.raises(ConnectionError, match="certificate"):
            await client.connect(HOST, port, ssl_context=client_context())
        assert await echoes(client, await client.connect(HOST, port, ssl_context=certified))


async def test_tls_links_leave_no_descriptor_open_however_they_end():
    before = set(os.listdir("/dev/fd"))
    async with a_node() as server, a_node() as client:
        serve(server)
        port = await server.listen(ssl_context=server_context())
        assert await echoes(client, await client.connect(HOST, port, ssl_context=client_context()))
        kept = []  # Their tracebacks keep the streams from being collected.
        for name, error in (("a.test", AuthenticationError), (".", ValueError)):
            with pytest.raises(error) as raised:
                await client.connect(HOST, port, ssl_context=client_context(), server_hostname=name)
            kept.append(raised)
    assert set(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("tls", [False, True])
async def test_a_peer_that_goes_away_is_said_to_have_hung_up(tls):
    context = client_context() if tls else None
    async with a_node() as client:
        with trio.CancelScope() as scope:
            async with a_node() as server:
                serve(server)
                port = await server.listen(ssl_context=server_context() if tls else None)
                peer = await client.connect(HOST, port, ssl_context=context)
                assert await echoes(client, peer)
                remote = await peer.lookup("servant")
                scope.cancel()
                await trio.lowlevel.checkpoint()
        error = (await client.runtime.wait_stopped(remote)).error
        assert re.search("hung up|connection broke: .Errno", str(error))


async def test_an_ssl_context_must_be_one():
    async with a_node() as node:
        with pytest.raises(TypeError, match="ssl_context must be"):
            await node.listen(ssl_context=True)


async def test_a_mistake_in_tls_names_its_cause():
    async with a_node() as server, a_node() as client:
        plain, secure = (
            await server.listen(),
            await server.listen(ssl_context=server_context("a.test")),
        )
        with pytest.raises(AuthenticationError, match="certificate verify failed"):
            await client.connect(HOST, secure, ssl_context=client_context())
        with pytest.raises(ConnectionError, match="TLS"):
            await client.connect(HOST, secure)
        with pytest.raises(ConnectionError, match="TLS"):
            await client.connect(HOST, plain, ssl_context=client_context())
        with pytest.raises(ValueError, match="for the other side"):
            await server.listen(ssl_context=client_context())
        await client.connect(HOST, secure, ssl_context=client_context(), server_hostname="a.test")


async def test_off_loopback_is_judged_on_the_resolved_address_and_needs_verified_tls():
    class Elsewhere(Transport):
        async def resolve(self, host):
            return ["192.0.2.1"]

        async def dial(self, ip, port):
            raise OSError(errno.ENETUNREACH, "passed the check")

        listen = dial

    TRANSPORT.set(Elsewhere())
    careless = client_context()
    careless.check_hostname = False
    async with a_node() as node:
        with pytest.raises(ValueError, match="needs TLS"):
            await node.listen(host="localhost")
        with pytest.raises(ValueError, match="needs TLS"):
            await node.connect("localhost", 1)
        with pytest.raises(ValueError, match="must verify the server"):
            await node.connect("localhost", 1, ssl_context=careless)
        with pytest.raises(UnreachableError, match="passed the check"):
            await node.connect("localhost", 1, ssl_context=client_context())


async def test_a_secret_is_required_and_must_be_long_enough():
    with pytest.raises(ValueError, match="at least 16 bytes"):
        async with a_node(secret="fifteen letters"):
            pass
    async with a_node(secret=None) as node:
        with pytest.raises(ValueError, match="secret="):
            await node.listen()


async def test_a_wrong_secret_costs_only_that_connection(caplog):
    async with (
        a_node() as server,
        a_node(secret="another long secret") as other,
        a_node() as client,
    ):
        serve(server)
        port = await server.listen()
        with pytest.raises(AuthenticationError, match="same secret"):
            await other.connect(HOST, port)
        assert await echoes(client, await client.connect(HOST, port))
        assert len(server.peers.value) == 1
        assert "same secret" in caplog.text


async def test_a_taken_port_and_a_closed_one_are_named():
    async with a_node() as node:
        port = await node.listen()
        with pytest.raises(OSError, match=f"{port}: Address already in use"):
            await node.listen(port)
        with socket.socket() as closed:
            closed.bind((HOST, 0))
            with pytest.raises(UnreachableError, match="refused"):
                await node.connect(*closed.getsockname())


async def test_each_side_learns_of_a_wrong_version(nursery):
    async def from_the_future(stream):
        await stream.receive_some()
        await stream.send_all(b"swactor\x09" + bytes(32))

    listeners = await trio.open_tcp_listeners(0, host=HOST)
    await nursery.start(trio.serve_listeners, from_the_future, listeners)
    async with a_node() as node:
        with pytest.raises(ProtocolError, match="version 9, not 2"):
            await node.connect(*listeners[0].socket.getsockname())
        async with await trio.open_tcp_stream(HOST, await node.listen()) as stream:
            await stream.send_all(b"swactor\x09" + bytes(32))
            assert (await stream.receive_some()).startswith(b"swactor\x02")
            assert await stream.receive_some() == b""


async def test_idle_connections_are_limited_in_number_and_time(monkeypatch, mock_clock):
    monkeypatch.setattr(_listeners, "MAX_HANDSHAKES", 2)
    async with a_node() as server, a_node() as client:
        serve(server)
        port = await server.listen()
        async with (
            await trio.open_tcp_stream(HOST, port) as first,
            await trio.open_tcp_stream(HOST, port) as second,
        ):
            await trio.testing.wait_all_tasks_blocked(0.01)
            mock_clock.jump(1)
            assert await echoes(client, await client.connect(HOST, port))
            assert await first.receive_some() == b""
            mock_clock.jump(_handshake.HANDSHAKE_TIME)
            assert await second.receive_some() == b""


async def test_both_sides_may_dial_at_once():
    async def dial(node, port):
        results.append(await echoes(node, await node.connect(HOST, port)))

    results = []
    async with a_node() as one, a_node() as two:
        serve(one), serve(two)
        ports = await one.listen(), await two.listen()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(dial, one, ports[1])
            nursery.start_soon(dial, two, ports[0])
        assert results == [True, True]
        assert len(one.peers.value) == len(two.peers.value) == 2


async def test_a_lookup_waits_for_the_redial_and_old_addresses_stay_dead(autojump_clock):
    autojump_clock.autojump_threshold = 0.02
    async with a_node() as client:
        letters = dead_letters(client)
        async with a_node() as server:
            serve(server)
            port = await server.listen()
            peer = await client.connect(HOST, port)
            old = await peer.lookup("servant")
        assert peer.state.value == "down"
        async with a_node(secret="not the same secret") as impostor:
            await impostor.listen(port)
            with pytest.raises(AuthenticationError):
                await peer.lookup("servant")
        async with a_node() as server:
            serve(server)
            await server.listen(port)
            new = await peer.lookup("servant")
            client.runtime.send_to(old, Note("stale"))
            assert await client.runtime.ask(new, Do, "notes", None) == []
            assert [letter.message for letter in letters] == [Note("stale")]
            assert (new != old, peer.statistics().links) == (True, 2)


async def test_redials_back_off_and_end_when_the_peer_is_closed(autojump_clock):
    class Counting(Transport):
        async def dial(self, ip, port):
            dials.append(trio.current_time())
            if len(dials) > 1:
                raise ConnectionRefusedError
            return await super().dial(ip, port)

    dials = []
    TRANSPORT.set(Counting())
    autojump_clock.autojump_threshold = 0.005
    async with a_node() as client:
        async with a_node() as server:
            peer = await client.connect(HOST, await server.listen())
        await trio.sleep(30)
        await peer.aclose()
        count = len(dials)
        await trio.sleep(30)
        assert 10 <= count == len(dials) <= 20
        assert dials[2] - dials[1] <= 0.1 < 2.5 <= dials[-1] - dials[-2] <= 5
        with pytest.raises(UnreachableError):
            await peer.lookup("servant")
