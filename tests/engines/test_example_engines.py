import asyncio
import subprocess
import sys
import threading

import pytest
from engine_harnesses import EXAMPLES, asyncio_engine, thread_engine

from swactor_core import Actor, ActorFailedError, Escalate, RuntimeConfig
from swactor_core.lowlevel import Capability

CONFIG = RuntimeConfig(num_workers=2, requires=Capability.BLOCKING | Capability.TIMERS)


def on_threads(body):
    with thread_engine.open_thread_runtime(CONFIG) as runtime:
        body(runtime)


def on_asyncio(body):
    async def main():
        async with asyncio_engine.open_asyncio_runtime(CONFIG) as runtime:
            body(runtime)

    asyncio.run(main())


class Divider(Actor):
    def __init__(self, log):
        self.log = log

    def handle(self, ctx, msg):
        ctx.spawn_blocking(divmod, 1, msg, pinned=True)

    def on_stop(self, ctx, error):
        self.log.append("stopped")


def output_of(script):
    command = [sys.executable, "-W", "error", EXAMPLES / script]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert ran.stderr == ""
    return ran.stdout.splitlines()


def test_the_thread_engine_refuses_tasks_and_reads_a_socket():
    refusal, data = output_of("thread_engine.py")
    assert refusal.startswith("refused: the runtime requires TASKS")
    assert data == "read b'hello'"


def test_the_asyncio_engine_runs_tasks():
    assert output_of("asyncio_engine.py") == ["first woke", "second woke"]


@pytest.mark.parametrize("run", [on_threads, on_asyncio])
def test_an_escalated_failure_leaves_the_block(run):
    with pytest.raises(ActorFailedError, match="ZeroDivisionError"):
        run(lambda runtime: runtime.send_to(runtime.spawn(Divider, [], supervise=Escalate()), 0))


@pytest.mark.parametrize("run", [on_threads, on_asyncio])
def test_an_error_in_the_block_ends_its_actors_and_threads(run):
    log, before = [], set(threading.enumerate())

    def body(runtime):
        runtime.send_to(runtime.spawn(Divider, log), 1)
        raise KeyError

    with pytest.raises(KeyError):
        run(body)
    assert log == ["stopped"]
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()
