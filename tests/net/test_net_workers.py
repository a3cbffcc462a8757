"""A worker as a process: how it dies, what dies with it, what it inherits and what it says."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import time
import warnings
from pathlib import Path

import pytest
import trio
from net_support import Do, Note, a_node, serve

from swactor_core import Actor, AskFailedError
from swactor_trio.net import Codec, UnreachableError, open_node
from swactor_trio.net._process import parent


def fork(own_session):
    with warnings.catch_warnings(action="ignore"):  # about threads
        pid = os.fork()
    if not pid:
        if own_session:
            os.setsid()
        time.sleep(20)
        os._exit(0)
    return pid


class Agent(Actor):
    """Evaluates what it is asked in its process, and leaves a file when it stops."""

    def __init__(self, node, path):
        self.node, self.path = node, path

    def handle(self, ctx, msg):
        ctx.send(msg.reply_to, eval(msg.what, globals() | locals()))

    def on_stop(self, ctx, error):
        if self.path:
            Path(self.path).touch()


async def setup(node, path=None, *_):
    serve(node, Agent, node, path and str(path))


async def start(node, *args, **options):
    child = await node.start_process(setup, *args, **options)
    agent = await child.lookup("servant")
    return child, lambda code, value=None: node.runtime.ask(agent, Do, code, value)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until_ended(*pids):
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
SLEEPER = "os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '20')"


@on_linux
async def test_a_workers_death_is_seen_though_a_fork_lives_on_and_its_group_goes_with_it():
    async with a_node() as node:
        _, run = await start(node)
        escaped, *group = [await run(code) for code in ("fork(True)", "fork(False)", SLEEPER)]
        try:
            with trio.fail_after(10), pytest.raises(UnreachableError, match="status 3"):
                await run("os._exit(3)")
            assert is_running(escaped)
        finally:
            os.kill(escaped, signal.SIGKILL)
        wait_until_ended(*group)


async def test_sigterm_ends_a_workers_fork_and_not_the_worker():
    async with a_node() as node:
        child, run = await start(node)
        code = "os.kill(pid := fork(False), signal.SIGTERM) or os.waitpid(pid, 0)[1]"
        assert await run(code) == signal.SIGTERM
        assert (await run("1"), child.state.value) == (1, "up")


def program(tmp_path, body, *options, top=""):
    script = tmp_path / "program.py"
    script.write_text(
        "import sys\n"
        f"sys.path.insert(0, {os.path.dirname(__file__)!r})\n"
        f"from test_net_workers import *\n{top}\n"
        "async def main():\n"
        "    async with a_node() as node:\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
        "if __name__ == '__main__':\n"
        "    signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "    trio.run(main)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, *options, script]
    return subprocess.Popen(command, cwd=tmp_path, text=True, env=env, **pipes)


@on_linux
@pytest.mark.parametrize(
    "how", ["fork(True)", "ctypes.PyDLL(None).fork() or os._exit(time.sleep(20) or 0)"]
)
def test_a_worker_and_its_group_end_with_a_killed_parent_whose_fork_lives_on(tmp_path, how):
    body = f"""
        _, run = await start(node)
        print(await run("os.getpid()"), await run(SLEEPER), {how}, flush=True)
        await trio.sleep(20)
    """
    with program(tmp_path, body, top="import ctypes") as process:
        *doomed, forked = map(int, process.stdout.readline().split())
        try:
            process.kill()
            wait_until_ended(*doomed)
        finally:
            os.kill(forked, signal.SIGKILL)


@pytest.mark.parametrize("how", ["exception", "cancellation", "cancelled aclose"])
async def test_on_stop_runs_in_a_worker_however_the_parent_leaves(tmp_path, how, caplog):
    with pytest.raises(KeyError if how == "exception" else trio.TooSlowError):
        with trio.fail_after(100) as scope:
            async with a_node() as node:
                child, _ = await start(node, str(tmp_path / "stopped"))
                if how == "exception":
                    raise KeyError
                scope.cancel()
                await (trio.sleep_forever() if how == "cancellation" else child.aclose())
    assert (tmp_path / "stopped").exists()
    assert caplog.text == ""


def test_on_stop_runs_after_ctrl_c_also_in_a_worker_that_is_in_a_long_handler(tmp_path):
    body = """
        _, run = await start(node, "stopped")
        await run("print('in') or time.sleep(100)")
    """
    with program(tmp_path, body) as process:
        assert process.stdout.readline() == "in\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1].endswith("\nKeyboardInterrupt\n")
    assert (tmp_path / "stopped").exists()


async def test_sigterm_runs_a_workers_on_stop_and_is_given_as_the_cause(tmp_path):
    async with a_node() as node:
        child, run = await start(node, str(tmp_path / "stopped"))
        os.kill(await run("os.getpid()"), signal.SIGTERM)
        await child.state.wait_value("closed")
        assert "SIGTERM" in str(child.error)
        assert (tmp_path / "stopped").exists()


async def test_force_follows_sigterm_even_if_the_worker_cannot_run_python(monkeypatch, caplog):
    monkeypatch.setattr(parent, "FORCE_AFTER", 0.3)
    stuck = "ctypes.PyDLL(None).system(b'kill -TERM %d; sleep 20' % os.getpid())"
    async with a_node() as node:
        child, run = await start(node)
        with trio.fail_after(15), pytest.raises(UnreachableError, match="SIGTERM"):
            await run(stuck.replace("ctypes", "__import__('ctypes')"))
    assert f"{child.name} did not end when it was told to" in caplog.text


def test_a_worker_inherits_options_and_what_it_prints_outlasts_a_kill(tmp_path):
    body = """
        _, run = await start(node, env={"COLOUR": "red"})
        print(await run("__debug__, sys.warnoptions[-1:], sys._xoptions, os.environ['COLOUR']"))
        sys.stdout.flush()
        with pytest.raises(UnreachableError):
            await run("print('last', end='') or os.kill(os.getpid(), 9)")
    """
    options = "-O", "-Wignore::UserWarning", "-Xutf8", "-Xown=1"
    with program(tmp_path, body, *options) as process:
        inherited = False, ["ignore::UserWarning"], {"utf8": True, "own": "1"}, "red"
        assert process.communicate()[0] == f"{inherited}\nlast"


def test_the_lines_that_several_workers_print_do_not_mix(tmp_path):
    body = """
        runs = [(await start(node))[1] for _ in range(2)]
        async with trio.open_nursery() as nursery:
            for run in runs:
                nursery.start_soon(run, "[print(*'abcdefgh', sep='-') for _ in range(3000)]")
    """
    with program(tmp_path, body) as process:
        assert process.communicate()[0].splitlines() == ["a-b-c-d-e-f-g-h"] * 6000


async def test_large_arguments_pass_under_a_default_socket_timeout():
    socket.setdefaulttimeout(5)
    try:
        async with a_node() as node:
            _, run = await start(node, None, bytes(8 << 20))
            assert await run("1") == 1
    finally:
        socket.setdefaulttimeout(None)


async def test_records_reach_the_parents_handlers_at_its_levels_even_before_a_kill(caplog):
    caplog.set_level(logging.INFO, "app")
    log = "[logging.getLogger('app.part').log(n, 'at %d', n, extra={'job': [7]}) for n in (10, 20)]"
    async with a_node() as node:
        child, run = await start(node)
        pid = await run("os.getpid()")
        with pytest.raises(UnreachableError):
            await run(f"{log} and os.kill(os.getpid(), 9)")
    (record,) = (each for each in caplog.records if each.name == "app.part")
    assert (record.getMessage(), record.job) == ("at 20", [7])
    assert (record.process, record.processName) == (pid, child.name)


async def test_a_level_that_changes_later_reaches_the_worker_and_so_does_a_traceback(caplog):
    async with a_node() as node:
        _, run = await start(node)
        caplog.set_level(logging.DEBUG, "later")
        with trio.fail_after(20):
            while not await run("logging.getLogger('later').isEnabledFor(10)"):
                await trio.sleep(0.05)
        with pytest.raises(AskFailedError):
            await run("1 / 0")
    assert re.search(r"in handle\n.*ZeroDivisionError", caplog.text, re.S)


def test_handlers_that_the_script_sets_up_at_its_top_give_each_record_once(tmp_path):
    top = (
        "logging.basicConfig(level='INFO', format='root %(message)s', force=True)\n"
        "logging.getLogger('app').addHandler(logging.StreamHandler())\n"
        "logging.getLogger('swactor').setLevel('WARNING')\n"
        "async def greet(node): logging.getLogger('app').info('hello')\n"
    )
    with program(tmp_path, "await node.start_process(greet)", top=top) as process:
        assert process.communicate()[1] == "hello\nroot hello\n"


@pytest.mark.parametrize("side", ["parent", "worker"])
async def test_a_lost_link_gives_its_real_cause_and_ends_the_process(tmp_path, side):
    async with a_node(max_buffered=1 << 16) as node:
        child, run = await start(node, str(tmp_path / "stopped"))
        agent, pid = await child.lookup("servant"), await run("os.getpid()")
        if side == "parent":
            os.kill(pid, signal.SIGSTOP)
            for _ in range(100):
                node.runtime.send_to(agent, Note(bytes(50_000)))
        else:
            flood = "[ctx.send(msg.value, bytes(50_000)) for _ in range(1000)] and None"
            with pytest.raises(UnreachableError):
                await run(flood, node.runtime.open_channel()[0])
        assert "65,536 bytes waited" in str((await node.runtime.wait_stopped(agent)).error)
        with trio.fail_after(20):
            while is_running(pid):
                await trio.sleep(0.01)
    assert (tmp_path / "stopped").exists()


class Celsius:
    def __init__(self, degrees):
        self.degrees = degrees

    def lower(self):
        return self.degrees


async def test_a_worker_gets_a_codec_by_its_parts():
    async with open_node(messages=[Do, Codec(Celsius, Celsius.lower, Celsius)]) as node:
        _, run = await start(node)
        assert (await run("Celsius(msg.value.degrees + 1)", Celsius(20))).degrees == 21
    async with open_node(messages=[Codec(Celsius, lambda c: c.degrees, Celsius)]) as node:
        with pytest.raises(TypeError, match=r"cannot import .*lambda"):
            await node.start_process(setup)
