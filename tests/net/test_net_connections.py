"""Crowds of clients, scarce descriptors, and hosts with unusual addresses."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio
from net_support import a_node

from swactor_trio.net import _listeners
from swactor_trio.net._transport import TRANSPORT, Transport

HOST = "127.0.0.1"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's sockets")


async def run(body, *, under=()):
    """Run the body of an async function in a process of its own, and return what it prints."""
    program = f"""
import os, resource, sys, trio
sys.path.insert(0, {str(Path(__file__).parent)!r})
from net_support import a_node
from swactor_trio.net import UnreachableError
def allow_descriptors(count):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
async def main():{body}
trio.run(main)
"""
    command = [*under, sys.executable, "-c", program]
    return (await trio.run_process(command, capture_stdout=True)).stdout.decode().strip()


@linux_only
async def test_600_clients_that_connect_at_once_all_get_in():
    async with a_node() as server:
        printed = await run(f"""
    allow_descriptors(1024)
    async with a_node() as node:
        async with trio.open_nursery() as nursery:
            for _ in range(600):
                nursery.start_soon(node.connect, {HOST!r}, {await server.listen()})
        print(len(node.peers.value))""")
    assert printed == "600"


async def test_a_crowd_larger_than_the_places_waits_its_turn(monkeypatch, mock_clock):
    monkeypatch.setattr(_listeners, "MAX_HANDSHAKES", 2)
    async with a_node() as server, a_node() as client:
        port = await server.listen()
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(client.connect, HOST, port)
        assert len(client.peers.value) == 20


@linux_only
@pytest.mark.parametrize("taken", [0, 40])
async def test_idlers_cannot_keep_a_client_out_of_a_node_that_is_short_of_descriptors(
    taken, tmp_path
):
    async def knock():
        while not (tmp_path / "port").exists():
            await trio.sleep(0.02)
        port = int((tmp_path / "port").read_text())
        async with contextlib.AsyncExitStack() as idlers, a_node() as client:
            for _ in range(200):
                await idlers.enter_async_context(await trio.open_tcp_stream(HOST, port))
            await client.connect(HOST, port)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(knock)
        printed = await run(f"""
    os.chdir({str(tmp_path)!r})
    async with a_node() as node:
        await trio.Path("new").write_text(str(await node.listen()))
        kept = [os.dup(1) for _ in range({taken})]
        allow_descriptors(64)
        os.rename("new", "port")
        with trio.fail_after(30):
            print(len(await node.peers.wait_value(bool)))""")
    assert printed == "1"


@linux_only
async def test_a_link_takes_one_descriptor_and_with_none_the_peer_is_unreachable():
    async with a_node() as server:
        port = await server.listen()
        printed = await run(f"""
    async with a_node() as node:
        await (await node.connect({HOST!r}, {port})).aclose()  # so that all is imported
        os.close(spare := os.dup(1))
        allow_descriptors(spare + 1)
        print((await node.connect({HOST!r}, {port})).state.value)
        try:
            await node.connect({HOST!r}, {port})
        except UnreachableError as error:
            print(error)""")
    assert printed == f"up\ncannot reach {HOST}:{port}: [Errno 24] Too many open files"


@linux_only
async def test_a_stream_closed_under_its_link_is_not_written_through_a_reused_descriptor():
    near, far = trio.socket.socketpair()
    number, shortcut = near.fileno(), Transport().shortcut(trio.SocketStream(near))
    with far:
        near.close()
        os.dup2(far.fileno(), number)
        assert shortcut.write(b"astray") == 0
        with pytest.raises(trio.BrokenResourceError, match="was closed"):
            await shortcut.wait_send_all_might_not_block()
        del shortcut
        os.close(number)  # which raises if the shortcut has closed it


@linux_only
async def test_a_link_local_address_keeps_its_scope():
    setup = 'ip link set lo up && ip address add fe80::1/64 dev lo nodad && exec "$@"'
    alone = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", setup, "sh"]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("no network namespace can be made here")
    printed = await run(
        """
    from test_net_sockets import client_context, server_context
    async with a_node() as server, a_node() as client:
        port = await server.listen(host="fe80::1%lo", ssl_context=server_context("fe80::1"))
        peer = await client.connect("fe80::1%lo", port, ssl_context=client_context())
        print(peer.state.value)""",
        under=alone,
    )
    assert printed == "up"


class Resolver(trio.abc.HostnameResolver):
    """Gives every name these addresses."""

    def __init__(self, *ips):
        self.ips = ips

    async def getaddrinfo(self, host, port, *_):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (ip, port)) for ip in self.ips]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@linux_only
async def test_an_address_that_drops_the_attempt_does_not_hold_up_the_next(autojump_clock):
    autojump_clock.autojump_threshold = 0.2
    async with a_node() as server, a_node() as client:
        port = await server.listen()
        full = "127.0.0.2", port
        with socket.create_server(full, backlog=0), socket.create_connection(full):
            trio.socket.set_custom_hostname_resolver(Resolver(full[0], HOST))
            await client.connect("twins.test", port)
        assert 0 < trio.current_time() < 1


async def test_the_address_that_was_really_dialled_is_judged_before_anything_is_sent():
    class Elsewhere(trio.socket.SocketType):
        """Stands in for a connection to a name whose second lookup gave another answer."""

        def __init__(self):
            pass

        def getpeername(self):
            return "192.0.2.1", 1

    class Rebound(Transport):
        async def dial(self, host, port):
            return near

    near, far = trio.testing.memory_stream_pair()
    near.socket = Elsewhere()
    TRANSPORT.set(Rebound())
    async with a_node() as node:
        with pytest.raises(ValueError, match=r"\(192\.0\.2\.1\) is not loopback"):
            await node.connect(HOST, 1)
    assert await far.receive_some() == b""
