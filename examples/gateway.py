"""Poll a fleet of flaky TCP thermometers, and keep every reading in SQLite.

The program starts its own devices on loopback, and prints the fleet's status now and then. With
--simulate it runs a day in virtual time instead, and the same seed gives the same day.
"""

import argparse
import math
import random
import signal
import sqlite3
import struct
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import outcome
import trio
from trio_util import move_on_when

from swactor_core import Actor, ActorFailedError, Address, Ctx, Escalate, Flow, Handle, Reply
from swactor_trio import TrioRuntime, open_runtime
from swactor_trio.testing import simulate

ANSWER = struct.Struct("!Ih")  # To each b"?": a serial number, and tenths of a degree.
POLL_TIMEOUT = 2.0
STATUS_TIMEOUT = 0.5
FIRST_BACKOFF, LONGEST_BACKOFF = 1.0, 60.0
POLLS_PER_STATUS = 5

Connect = Callable[[], Awaitable[trio.abc.Stream]]


class Reading(NamedTuple):
    device: int
    serial: int
    time: float
    celsius: float


def open_database(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=60)
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        "CREATE TABLE IF NOT EXISTS readings (device, serial, time, celsius)"
    )
    return db


class Store(Actor[Reading]):
    """Writes in the background. Whatever arrives during one write makes up the next."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.rows: list[Reading] = []
        self.writing = False
        self.db: sqlite3.Connection | None = None  # Only for the pinned thread.

    def handle(self, ctx: Ctx[Reading], msg: Reading) -> None:
        self.rows.append(msg)
        if not self.writing:
            ctx.run(self.flush, pause=False)

    def on_stop(self, ctx: Ctx[Reading], error: Exception | None) -> None:
        ctx.spawn_blocking(self.close, pinned=True)

    def flush(self, ctx: Ctx[Reading]) -> Flow[None]:
        self.writing = True
        while self.rows:
            rows, self.rows = self.rows, []
            yield from ctx.spawn_blocking(self.write, rows, pinned=True)
        self.writing = False

    def write(self, rows: list[Reading]) -> None:
        self.db = self.db or open_database(self.path)
        with self.db:
            self.db.executemany("INSERT INTO readings VALUES (?, ?, ?, ?)", rows)

    def close(self) -> None:
        if self.db is not None:
            self.db.close()


@dataclass(frozen=True)
class Poll:
    """Take a reading now. The device's own timer wants no answer."""

    reply_to: Reply[Reading] | None = None


class Device(Actor[Poll]):
    """One device and its connection. A poll pauses the mailbox, so two never overlap."""

    def __init__(
        self, number: int, connect: Connect, store: Address[Reading], period: float, epoch: float
    ) -> None:
        self.number, self.connect, self.store = number, connect, store
        self.period, self.epoch = period, epoch
        self.stream: trio.abc.Stream | None = None
        self.timer: Handle | None = None
        self.backoff = 0.0

    def on_start(self, ctx: Ctx[Poll]) -> None:
        self.schedule(ctx, ctx.random.uniform(0, self.period))

    def handle(self, ctx: Ctx[Poll], msg: Poll) -> None:
        if msg.reply_to and self.backoff:
            ctx.fail(msg.reply_to, ConnectionError("waiting to reconnect"))
        elif not (msg.reply_to and msg.reply_to.abandoned):
            ctx.run(self.take_reading, msg.reply_to)

    def on_drain(self, ctx: Ctx[Poll]) -> None:
        ctx.spawn_task(self.hang_up, pause=True)

    def on_stop(self, ctx: Ctx[Poll], error: Exception | None) -> None:
        if self.timer:
            self.timer.cancel()  # A poll that is not yet due is not lost work.

    def take_reading(self, ctx: Ctx[Poll], reply_to: Reply[Reading] | None) -> Flow[None]:
        answer = yield from ctx.spawn_task(self.poll)
        if answer is None:
            self.backoff = min(self.backoff * 2 or FIRST_BACKOFF, LONGEST_BACKOFF)
            self.schedule(ctx, self.backoff * ctx.random.uniform(0.75, 1))
            if reply_to:
                ctx.fail(reply_to, ConnectionError("the poll failed"))
            return
        serial, tenths = ANSWER.unpack(answer)
        reading = Reading(self.number, serial, self.epoch + ctx.now(), tenths / 10)
        ctx.send(self.store, reading)
        if reply_to:
            ctx.send(reply_to, reading)
        self.backoff = 0.0
        self.schedule(ctx, self.period)

    def schedule(self, ctx: Ctx[Poll], delay: float) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = ctx.send_after(delay, Poll())

    async def poll(self) -> bytes | None:
        with suppress(OSError, trio.BrokenResourceError), trio.move_on_after(POLL_TIMEOUT):
            self.stream = self.stream or await self.connect()
            await self.stream.send_all(b"?")
            answer = b""
            while chunk := await self.stream.receive_some(ANSWER.size - len(answer)):
                answer += chunk
                if len(answer) == ANSWER.size:
                    return answer
        await self.hang_up()  # Or a late answer would pass for that of the next poll.
        return None

    async def hang_up(self) -> None:
        stream, self.stream = self.stream, None
        if stream:
            await trio.aclose_forcefully(stream)


async def status(runtime: TrioRuntime, devices: list[Address[Poll]]) -> str:
    """Ask the whole fleet under one deadline, and describe what came back."""
    answers = await runtime.ask_all(devices, Poll, timeout=STATUS_TIMEOUT)
    degrees, slow, down = [], [], []
    for number, answer in enumerate(answers.values()):
        if isinstance(answer, outcome.Value):
            degrees.append(answer.value.celsius)
        elif isinstance(answer.error, TimeoutError):
            slow.append(number)
        else:
            down.append(number)
    mean = f", mean {sum(degrees) / len(degrees):.1f} C" if degrees else ""
    return f"{len(degrees)} of {len(devices)} answered{mean}; slow: {slow}; down: {down}"


async def run_gateway(
    fleet: list[Connect],
    path: str,
    period: float,
    epoch: float,
    until: Callable[[], Awaitable[object]],
) -> None:
    """Poll until `until` returns. The polls in flight are then finished, and stored."""
    async with open_runtime() as runtime:
        # The oldest actor is the last to stop, so it outlasts all who send to it.
        store = runtime.spawn(Store, path, supervise=Escalate())
        devices = [
            runtime.spawn(Device, number, connect, store, period, epoch, supervise=Escalate())
            for number, connect in enumerate(fleet)
        ]
        start = trio.current_time()
        async with move_on_when(until):
            while True:
                summary = await status(runtime, devices)
                print(f"{trio.current_time() - start:8.1f} s  {summary}", flush=True)
                await trio.sleep(period * POLLS_PER_STATUS)


class Thermometer:
    """A stand-in for real hardware. It hangs up, stalls, dawdles and goes away for a while."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.sent = 0
        self.back_at = -math.inf

    async def serve(self, stream: trio.abc.Stream) -> None:
        with suppress(trio.BrokenResourceError):
            async with stream:
                while await stream.receive_some(1) and trio.current_time() >= self.back_at:
                    luck = self.random.random()
                    if luck < 0.04:
                        self.back_at = trio.current_time() + self.random.expovariate(1 / 5)
                        return
                    if luck > 0.06:  # Otherwise it never answers.
                        await trio.sleep(1.0 if luck < 0.1 else 0.01)
                        self.sent += 1
                        await stream.send_all(ANSWER.pack(self.sent, self.random.randint(150, 250)))

    async def listen(self, nursery: trio.Nursery) -> Connect:
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, self.serve, [listener])
        return partial(trio.open_tcp_stream, *listener.socket.getsockname())


async def run(options: argparse.Namespace) -> None:
    real = options.simulate is None
    seconds = options.seconds or (math.inf if real else 24 * 3600)
    period = options.period or (1 if real else 300)
    epoch = (time.time() if real else 0) - trio.current_time()
    hardware = [Thermometer(f"{options.simulate}/{n}") for n in range(options.devices)]

    async def the_end() -> None:
        with trio.move_on_after(seconds):
            await anext(signals)

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            fleet = [await thermometer.listen(nursery) for thermometer in hardware]
            await run_gateway(fleet, options.database, period, epoch, the_end)
            nursery.cancel_scope.cancel()
    print(f"the devices gave {sum(t.sent for t in hardware)} readings; see {options.database}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", default="readings.db", help="added to; default: readings.db")
    parser.add_argument("--devices", type=int, default=20, help="default: 20")
    parser.add_argument("--period", type=float, help="seconds between polls: 1, or 300 simulated")
    parser.add_argument("--seconds", type=float, help="how long to run: no end, or a simulated day")
    parser.add_argument("--simulate", type=int, metavar="SEED", help="run in virtual time")
    options = parser.parse_args()
    for name in ("devices", "period", "seconds"):
        if (value := getattr(options, name)) is not None and not 0 < value < math.inf:
            parser.error(f"--{name} must be a number above zero")
    try:
        open_database(options.database).close()
    except sqlite3.Error as error:
        sys.exit(f"gateway: {options.database}: {error}")
    try:
        if options.simulate is None:
            trio.run(run, options)
        else:
            simulate(partial(run, options), seed=options.simulate, time_limit=math.inf)
    except* (ActorFailedError, OSError) as group:
        sys.exit(f"gateway: {group.exceptions[0]}")


if __name__ == "__main__":
    main()
