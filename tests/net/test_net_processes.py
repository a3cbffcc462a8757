"""Real worker processes."""

import os
import signal
import subprocess
import sys
import textwrap
import zipapp
from functools import partial
from pathlib import Path

import pytest
import trio
from net_support import Do, Note, Servant, a_node, serve

from swactor_core import Actor, Escalate
from swactor_core.patterns import Pool
from swactor_trio.net import RemoteError, UnreachableError


async def setup(node, *notes):
    serve(node, Servant, *notes)
    node.allow(Servant, Reporter)


class Reporter(Actor):
    def __init__(self, address):
        self.address, self.count = address, 0

    def handle(self, ctx, msg):
        self.count += 1

    def on_stop(self, ctx, error):
        ctx.send(self.address, self.count)


async def test_a_child_runs_actors_in_another_process_and_ends_gracefully():
    async with a_node(secret=None) as node:
        runtime = node.runtime
        address, received = runtime.open_channel()
        child = await node.start_process(setup, bytes(1 << 20), (1,))
        servant = await child.lookup("servant")
        assert await runtime.ask(servant, Do, "notes", None) == [bytes(1 << 20), (1,)]
        pid = await runtime.ask(servant, Do, "pid", None)
        reporter = await child.spawn(Reporter, address)
        for n in range(10_000):
            runtime.send_to(reporter, Note(n))
        await child.aclose()
        assert await received.receive() == 10_000
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize("routing", ["round_robin", "free"])
async def test_a_pool_spreads_work_over_processes_and_outlives_one_of_them(routing):
    async def pids():
        async def ask():
            found.add(await runtime.ask(pool, Do, "pid", None))

        found = set()
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(ask)
        return found

    async with a_node() as node:
        one, two = await node.start_process(setup), await node.start_process(setup)
        runtime, workers = node.runtime, [await one.spawn(Servant), await two.spawn(Servant)]
        pool = runtime.spawn(Pool.over(workers, routing=routing))
        doomed, spared = [await runtime.ask(worker, Do, "pid", None) for worker in workers]
        assert await pids() == {doomed, spared}
        os.kill(doomed, signal.SIGKILL)
        await runtime.wait_stopped(workers[0])
        assert await pids() == {spared}


async def failing_setup(node):
    raise FileNotFoundError("model.bin")


async def test_a_failed_setup_reaches_the_parent_with_its_cause():
    async with a_node() as node:
        with pytest.raises(UnreachableError, match=r"FileNotFoundError: model\.bin") as failure:
            await node.start_process(failing_setup)
    assert isinstance(failure.value.__cause__, RemoteError)
    assert "in failing_setup" in failure.value.__cause__.traceback


async def test_a_killed_child_fails_asks_and_tells_watchers_how_it_died():
    async with a_node() as node:
        child = await node.start_process(setup)
        servant = await child.lookup("servant")
        os.kill(await node.runtime.ask(servant, Do, "pid", None), signal.SIGKILL)
        with pytest.raises(UnreachableError, match="killed by signal 9"):
            await node.runtime.ask(servant, Do, "keep", None)
        assert "signal 9" in str((await node.runtime.wait_stopped(servant)).error)


class Fragile(Servant):
    def on_drain(self, ctx):
        raise OSError("could not flush")


async def escalating_setup(node):
    node.export("servant", node.runtime.spawn(Fragile, supervise=Escalate()))


async def test_a_child_that_fails_as_it_ends_raises_from_the_call_that_ended_it():
    with pytest.raises(UnreachableError, match="ActorFailedError") as at_the_end:
        async with a_node() as node:
            await node.start_process(escalating_setup)
    async with a_node() as node:
        child = await node.start_process(escalating_setup)
        with pytest.raises(UnreachableError, match="ActorFailedError") as earlier:
            await child.aclose()
        await child.aclose()
    for failure in (at_the_end, earlier):
        assert "could not flush" in failure.value.__cause__.traceback


async def test_an_exception_in_the_block_kills_the_child_and_comes_out_as_itself():
    with pytest.raises(KeyError):
        async with a_node() as node:
            child = await node.start_process(setup)
            pid = await node.runtime.ask(await child.lookup("servant"), Do, "pid", None)
            raise KeyError
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_what_a_child_could_not_import_is_refused_before_it_starts():
    async def local(node):
        pass

    async with a_node() as node:
        for bad, cause in ((local, "top level"), (print, "async def")):
            with pytest.raises(TypeError, match=cause):
                await node.start_process(bad)
        with pytest.raises(TypeError, match="both are str"):
            await node.start_process(setup, env={"THREADS": 1})


SCRIPT = """
    import os, re, sys, trio
    from dataclasses import dataclass
    from swactor_core import Actor, Reply
    from swactor_trio.net import open_node

    @dataclass
    class Job:
        text: str
        reply_to: "Reply[bool]"

    class Matcher(Actor):
        def handle(self, ctx, msg):
            print("matching", flush=True)
            ctx.send(msg.reply_to, bool(re.fullmatch("(a+)+", msg.text)))

    async def setup(node):
        node.allow(Matcher)

    async def main():
        async with open_node(messages=[Job]) as node:
            child = await node.start_process(setup)
            print(await node.runtime.ask(await child.spawn(Matcher), Job, sys.argv[1]))
"""
GUARDED = 'if __name__ == "__main__":\n    trio.run(main)\n'
NESTED = """
async def delegate(node):
    child = await node.start_process(setup)
    node.export("matcher", await child.spawn(Matcher))

async def main():
    async with open_node(messages=[Job]) as node:
        child = await node.start_process(delegate)
        print(await node.runtime.ask(await child.lookup("matcher"), Job, sys.argv[1]))
"""


def write_script(directory, ending=GUARDED):
    (directory / "program.py").write_text(textwrap.dedent(SCRIPT) + ending)


@pytest.mark.parametrize(
    "how",
    [
        "program.py",
        "-m program",
        "app",
        "app.pyz",
        "-m cProfile -o profile program.py",
        "-m cProfile -o profile -m program",
    ],
)
def test_a_worker_and_its_own_worker_start_however_the_program_was_run(tmp_path, how):
    write_script(tmp_path, NESTED + GUARDED)
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text((tmp_path / "program.py").read_text())
    zipapp.create_archive(tmp_path / "app")
    command = [sys.executable, "-W", "error", *how.split(), "aaa"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("matching\nTrue\n", "")


TYPED = """
    from typing import Literal, assert_type
    from swactor_trio.net import Node, Peer

    async def setup(node: Node, size: int) -> None:
        assert_type(node.peers.value, tuple[Peer, ...])
        assert_type(await node.peers.wait_value(lambda peers: len(peers) > 1), tuple[Peer, ...])
        peer = await node.start_process(setup, 1)
        assert_type(await peer.state.wait_value("up"), Literal["up", "down", "closed"])
        await peer.state.wait_value("gone")  # type: ignore[arg-type]
        await node.start_process(setup, "one")  # type: ignore[arg-type]
"""


@pytest.mark.skipif(sys.version_info[:2] != (3, 13), reason="one interpreter is enough for mypy")
def test_peers_states_and_setup_arguments_are_typed(tmp_path):
    (tmp_path / "typed.py").write_text(textwrap.dedent(TYPED))
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"]
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "typed.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_script_without_a_guard_is_told_what_to_write(tmp_path):
    write_script(tmp_path, "trio.run(main)\n")
    command = [sys.executable, "program.py", "aaa"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert 'under `if __name__ == "__main__":`' in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the child needs the GIL to exit")
def test_a_child_stuck_in_c_does_not_outlive_a_killed_parent(tmp_path):
    write_script(tmp_path)
    command = [sys.executable, "program.py", "a" * 31 + "b"]  # a match that takes a minute or so
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"matching\n"
        parent.kill()
        parent.communicate(timeout=15)  # the pipe stays open for as long as the child lives


def test_ctrl_c_ends_parent_and_child_with_one_traceback(tmp_path):
    write_script(tmp_path)
    command = [sys.executable, "program.py", "a" * 31 + "b"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell may have ignored it
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=restore, **pipes) as parent:
        assert parent.stdout.readline() == b"matching\n"
        parent.send_signal(signal.SIGINT)
        _, errors = parent.communicate(timeout=15)
    assert errors.endswith(b"\nKeyboardInterrupt\n")
    assert errors.count(b"Traceback") == 1


SERVER = """
    import sys, trio
    from net_support import a_node, serve

    async def main():
        async with a_node() as node:
            serve(node)
            print(await node.listen(int(sys.argv[1])), flush=True)
            await trio.to_thread.run_sync(sys.stdin.read)

    trio.run(main)
"""


async def test_a_peer_killed_and_restarted_on_the_same_port_is_redialled():
    def start(port):
        command = [sys.executable, "-c", textwrap.dedent(SERVER), str(port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=os.path.dirname(__file__), **pipes)

    async with a_node() as node:
        with start(0) as first:
            port = int(first.stdout.readline())
            peer = await node.connect("127.0.0.1", port)
            old = await peer.lookup("servant")
            first.kill()
        with start(port) as second:
            new = await peer.lookup("servant")
            assert await node.runtime.ask(new, Do, "pid", None) == second.pid
            with pytest.raises(UnreachableError):
                await node.runtime.ask(old, Do, "pid", None)
            await peer.aclose()


class Poller(Actor):
    def handle(self, ctx, to):
        ctx.run(self.poll, to, daemon=True)

    def poll(self, ctx, to):
        yield from ctx.ask(to, lambda reply: reply)


async def allow_pollers(node):
    node.allow(Poller)


async def test_a_daemons_ask_to_the_parent_does_not_hold_up_its_worker():
    async with a_node(secret=None) as node:
        address, received = node.runtime.open_channel()
        child = await node.start_process(allow_pollers)
        poller = await child.spawn(Poller)
        node.runtime.send_to(poller, address)
        reply = await received.receive()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(child.aclose)
            assert (await node.runtime.wait_stopped(poller)).error is None
        assert reply.abandoned
