"""What all sides share: the meter, the messages and the work itself."""

import gc
import logging
import mmap
import operator
import ssl
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

ROOT = Path(__file__).parent.parent
HOST = "127.0.0.1"
BURST = 1000
"""How many messages a remote sender sends before it lets its event loop run."""
ROUNDS = 10
"""How many times a group is published to."""
CRUNCH = 200_000
"""The length of one CPU-bound job."""
DELAY = 0.001
"""The length of every timer that fires, in seconds."""
HOUR = 3600
"""The length of every timer and timeout that does not."""
AT_ONCE = 100
"""How many short-lived children live side by side."""


class Meter:
    """Collects the figures of one run of `n` operations. Each is a cost: lower is better."""

    def __init__(self, n: int) -> None:
        self.n = n
        self.figures: dict[str, float] = {}

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Record per operation its seconds, with and without the collector's, and its bytes."""
        marks: list[float] = []  # A collection's start, its end, the next one's start, ...
        gc.collect()
        gc.callbacks.append(mark := lambda *_: marks.append(perf_counter()))
        before, start = _resident(), perf_counter()
        try:
            yield
        finally:
            gc.callbacks.remove(mark)
        self.figures["time"] = (perf_counter() - start) / self.n
        collecting = sum(map(operator.sub, marks[1::2], marks[::2])) / self.n
        self.figures["own time"] = self.figures["time"] - collecting
        self.figures["bytes"] = (_resident() - before) / self.n
        if not gc.isenabled():
            raise RuntimeError("the garbage collector was switched off")

    def latencies(self, seconds: list[float]) -> None:
        """Record the median and the 99th percentile."""
        ranked = sorted(seconds)
        self.figures["median"] = ranked[len(ranked) // 2]
        self.figures["p99"] = ranked[len(ranked) * 99 // 100]

    def imports(self, module: str) -> int:
        """Time an import in `n` new interpreters, and count those that ended up with it."""
        code = (
            f"import sys, time; start = time.perf_counter(); import {module}; "
            f"print(time.perf_counter() - start, {module!r} in sys.modules)"
        )
        # The first leaves the bytecode that an installed package has, and does not count.
        command = [sys.executable, "-c", code]
        _, *runs = (subprocess.check_output(command, cwd=ROOT).split() for _ in range(self.n + 1))
        self.figures["time"] = sum(float(seconds) for seconds, _ in runs) / self.n
        return sum(loaded == b"True" for _, loaded in runs)


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


class Tally:
    """Adds up what many actors report, and sets `done` at the last report expected."""

    def __init__(self, reports: int = 0, done: Any = None) -> None:
        self.total = 0
        self.expect(reports, done)

    def expect(self, reports: int, done: Any) -> None:
        """Begin a round. `done` is an event of the side's own kind."""
        self.left = reports
        self.done = done

    def add(self, value: int) -> None:
        self.total += value
        self.left -= 1
        if not self.left:
            self.done.set()


@dataclass(slots=True)
class Echo:
    """Asks for `value` back."""

    value: int
    reply_to: Any


@dataclass(frozen=True)
class Add:
    """The one-way message between processes."""

    value: int


def batches(n: int, size: int) -> Iterator[range]:
    """Cut `range(n)` into pieces."""
    return (range(start, min(start + size, n)) for start in range(0, n, size))


def children(index: int, n: int) -> range:
    """The children of one node in a tree of `n`, ten to a parent."""
    return range(10 * index + 1, min(10 * index + 11, n))


def tenths(numbers: range) -> list[range]:
    """Deal numbers out into ten parts, or into fewer if there are not ten."""
    return [numbers[first::10] for first in range(min(10, len(numbers)))]


def cancel_most(timers: Sequence[Any], keep: int) -> None:
    """Cancel all but one in `keep`."""
    for index, timer in enumerate(timers):
        if index % keep:
            timer.cancel()


def crunch(seed: int) -> int:
    """A few milliseconds of arithmetic: the sum of `CRUNCH` numbers from `seed` up."""
    total = 0
    for value in range(seed, seed + CRUNCH):
        total += value
    return total


@contextmanager
def unprinted_log() -> Iterator[logging.Logger]:
    """Yield the logger for failures, which meanwhile makes its records but prints none."""
    logger, handler = logging.getLogger("swactor"), logging.NullHandler()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield logger
    finally:
        logger.propagate = True
        logger.removeHandler(handler)


def measure_command(python: str, side: str, workload: str, *args: int) -> list[str]:
    """The command that runs one Python workload in a process of its own."""
    return [python, "-m", "benchmarks.measure", side, workload, *map(str, args)]


@contextmanager
def server(side: str, tls: int = 0) -> Iterator[tuple[int, ssl.SSLContext | None]]:
    """Run a side's `serve` in another process. Yield its port, and a context that trusts it."""
    command, pipe = measure_command(sys.executable, side, "serve", tls), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:
        assert process.stdout and process.stdin
        port, _, authority = process.stdout.readline().partition(" ")
        pem = authority.replace("|", "\n")
        try:
            yield int(port), ssl.create_default_context(cadata=pem) if tls else None
        finally:
            process.communicate()


class Serving:
    """The other process's half of `server`."""

    def __init__(self, tls: int = 0) -> None:
        self.context: ssl.SSLContext | None = None
        self._authority = ""
        if tls:
            import trustme

            authority = trustme.CA()
            self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(HOST).configure_cert(self.context)
            self._authority = authority.cert_pem.bytes().decode().replace("\n", "|")

    def until_dismissed(self, port: int | str) -> None:
        """Announce the port, then block until the parent is done or dead."""
        print(port, self._authority, flush=True)
        sys.stdin.read()
