"""A real SIGINT ends a real process's runtime cleanly, whatever it is doing."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import trio
from core.puppets import Bare, Puppet
from trio._core._ki import _CODE_KI_PROTECTION_STATUS_WMAP
from trio.lowlevel import currently_ki_protected

from swactor_core import Address, RuntimeConfig
from swactor_core.lowlevel import Route
from swactor_trio import open_runtime

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal"),
    pytest.mark.timeout(30),
]


@pytest.fixture
def interrupt():
    """Run a scene, interrupt it, and check that it left nothing and skipped no `on_stop`."""
    command = [sys.executable, Path(__file__).with_name("interrupted.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as child:

        def interrupt(scene, mode, after=0.0):
            print(scene, mode, file=child.stdin, flush=True)
            assert child.stdout.readline() == "ready\n"
            time.sleep(after)  # Only to vary where the signal lands.
            child.send_signal(signal.SIGINT)
            name, living, unpaired, failures = child.stdout.readline().split()
            assert (scene, name, living, failures) == (scene, "KeyboardInterrupt", "0", "0")
            # The signal may land in one hook before it has made its note.
            assert int(unpaired) <= (scene == "churn")

        try:
            yield interrupt
        finally:
            child.kill()


@pytest.mark.parametrize("mode", ["inline", "threaded"])
def test_ctrl_c_ends_an_idle_waiting_or_looping_program(interrupt, mode):
    # Python delivers signals to the main thread only, so only there can a handler be interrupted.
    handlers = ["handler", "timer", "continuation", "ask", "flow"] if mode == "inline" else []
    for scene in ["idle", "leaving", "body", "task", *handlers]:
        interrupt(scene, mode)


@pytest.mark.parametrize("mode", ["inline", "threaded"])
def test_ctrl_c_during_spawn_and_stop_churn_never_hangs(interrupt, mode):
    moments = random.Random(1)
    for _ in range(40):
        interrupt("churn", mode, moments.uniform(0, 0.01))


async def test_bookkeeping_is_shielded_from_ctrl_c_and_user_code_is_not():
    """A real signal seldom hits the few lines where it would do harm, so ask Trio directly."""
    bookkeeping, user_code = [], []

    class Spy(Route):
        def deliver(self, msg):
            bookkeeping.append(currently_ki_protected())

        def place(self, spawned, num_workers):
            self.deliver(None)
            return 0

    def look(*_):
        user_code.append(currently_ki_protected())

    async def task():
        look()

    def flow(ctx):
        look()
        yield from ctx.sleep(0)
        look()

    def act(ctx):
        look()
        ctx.send(Address(spy), None)
        ctx.spawn(lambda: look() or Bare())
        ctx.spawn_task(task, then=look)
        ctx.run(flow)

    spy = Spy()
    async with open_runtime(RuntimeConfig(num_workers=2, placement=spy)) as runtime:
        runtime.send_to(Address(spy), None)
        runtime.send_to(runtime.spawn(Puppet, [], "a", {"on_start": look, "on_stop": look}), act)
    assert (bookkeeping, user_code) == ([True] * 4, [False] * 8)


async def test_protection_that_a_user_has_set_stays():
    seen = {}

    class Mixin:
        @trio.lowlevel.enable_ki_protection
        def careful(self, ctx, msg):
            seen[msg] = currently_ki_protected()

    class Mixed(Mixin, Bare):
        def handle(self, ctx, msg):
            seen["handle"] = currently_ki_protected()
            self.careful(ctx, "called")
            self.handle = self.careful

    async with open_runtime() as runtime:
        actor = runtime.spawn(Mixed)
        for msg in (None, "as the handler"):
            runtime.send_to(actor, msg)
    assert seen == {"handle": False, "called": True, "as the handler": True}


async def test_every_task_of_the_runtimes_own_is_shielded():
    def begin(ctx):
        ctx.send_every(60, id)
        ctx.spawn_blocking(int, pinned=True)

    async with open_runtime(threaded=True) as runtime:
        runtime.send_to(runtime.spawn(Bare), begin)
        await runtime.wait_idle()
        await trio.testing.wait_all_tasks_blocked()
        tasks = [trio.lowlevel.current_task()]
        for task in tasks:
            tasks += (child for nursery in task.child_nurseries for child in nursery.child_tasks)
        assert len(tasks) >= 5
        for task in tasks[1:]:
            assert _CODE_KI_PROTECTION_STATUS_WMAP[task.coro.cr_code]


@pytest.mark.parametrize("mode", ["inline", "threaded"])
def test_no_handled_signal_makes_trio_miss_a_wake_up(mode):
    command = [sys.executable, Path(__file__).with_name("signalled.py"), mode]
    assert subprocess.check_output(command, text=True, timeout=20) == "done\n"


async def test_a_signal_wakes_nested_runtimes_that_sleep_and_none_stays_blocked_after_them():
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    async with open_runtime(threaded=True):
        async with open_runtime(threaded=True):
            with trio.open_signal_receiver(signal.SIGUSR1) as signals:
                sender = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGUSR1))
                sender.start()
                assert await anext(signals) == signal.SIGUSR1
                sender.join()
        await trio.sleep(0.001)
        assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == before
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == before
