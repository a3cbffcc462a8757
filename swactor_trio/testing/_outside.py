"""What a program takes from the real machine: each part is simulated, or refused by name."""

import multiprocessing.process
import os
import random
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

import outcome
import trio

from ._timeline import Timeline, duration
from ._trio_internals import threads_started_by

Refuse = Callable[[str], NoReturn]

_LONGEST_CALL = 0.05

_THREAD = "use ctx.spawn_blocking or trio.to_thread.run_sync"
_PROCESS = "run that program as a machine, with current_network().start"
_SOCKET = "use Trio's TCP or Unix sockets"
_REFUSED: list[tuple[Any, str, str, str]] = [
    (threading.Thread, "start", "a real thread (threading.Thread)", _THREAD),
    (trio.lowlevel, "start_thread_soon", "a real thread (start_thread_soon)", _THREAD),
    (threading.Condition, "wait", "waiting for another thread", "wait in a task"),
    (trio.from_thread, "run", "trio.from_thread.run", "use ctx.deliver_to"),
    (trio.from_thread, "run_sync", "trio.from_thread.run_sync", "use ctx.deliver_to"),
    (subprocess.Popen, "_execute_child", "a subprocess", _PROCESS),
    (multiprocessing.process.BaseProcess, "start", "a subprocess (multiprocessing)", _PROCESS),
    (os, "system", "a subprocess (os.system)", _PROCESS),
    (os, "fork", "a subprocess (os.fork)", _PROCESS),
    *(
        (socket.socket, name, f"a real socket (socket.{name})", _SOCKET)
        for name in ("bind", "connect", "connect_ex", "sendto")
    ),
    (socket, "create_connection", "a real socket (socket.create_connection)", _SOCKET),
    *(
        (trio.socket, name, f"a real socket (trio.socket.{name})", _SOCKET)
        for name in ("socketpair", "fromfd", "from_stdlib_socket")
    ),
    *(
        (trio.lowlevel, name, f"waiting for a file descriptor ({name})", _SOCKET)
        for name in ("wait_readable", "wait_writable")
    ),
]


def _replace(owner: Any, name: str, fake: Callable[..., Any]) -> AbstractContextManager[object]:
    """Replace a function, for this thread only."""
    real, thread = getattr(owner, name), threading.get_ident()

    def choose(*args: Any, **options: Any) -> Any:
        return (fake if threading.get_ident() == thread else real)(*args, **options)

    return patch.object(owner, name, choose)


class _Threads:
    """Runs what would be a thread's work in one go, at some moment of a seeded stretch of time."""

    def __init__(self, timeline: Timeline, random: random.Random) -> None:
        self._timeline = timeline
        self._random = random
        self._slept: float | None = None

    def start(self, *job: Any) -> None:
        trio.lowlevel.spawn_system_task(self._run, *job)

    def sleep(self, seconds: float) -> None:
        """`time.sleep`. It makes a blocking call longer; anywhere else, it holds up everybody."""
        if not seconds >= 0:
            raise ValueError("sleep length must be non-negative")
        if self._slept is None:
            self._timeline.now += seconds
        else:
            self._slept += seconds

    async def _run(
        self, fn: Callable[[], object], deliver: Callable[[Any], object], _: str | None
    ) -> None:
        await trio.sleep(duration(self._random, _LONGEST_CALL))
        self._slept = 0.0
        result = outcome.capture(fn)
        slept, self._slept = self._slept, None
        await trio.sleep(slept + duration(self._random, _LONGEST_CALL))
        deliver(result)


@contextmanager
def shut_out_the_machine(
    timeline: Timeline, seeds: random.Random, refuse: Refuse
) -> Iterator[None]:
    """Simulate blocking calls and `time.sleep`, seed `random`, and refuse the rest."""
    threads = _Threads(timeline, random.Random(seeds.random()))
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seeds.random())
        stack.enter_context(threads_started_by(threads.start))
        stack.enter_context(_replace(time, "sleep", threads.sleep))
        for owner, name, what, fix in _REFUSED:
            why = f"{what} cannot be simulated: {fix}"
            if hasattr(owner, name):  # Windows has no fork.
                stack.enter_context(_replace(owner, name, lambda *_, why=why, **__: refuse(why)))
        yield
