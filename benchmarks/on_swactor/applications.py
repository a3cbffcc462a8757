"""Actors as applications have them: with a parent, a policy, a timer or an end."""

import trio

from swactor_core import Actor, Address, Ctx, Restart
from swactor_trio import TrioRuntime, open_runtime

from ..common import AT_ONCE, HOUR, Meter, Tally, batches, tenths, unprinted_log


class Skynet(Actor[int]):
    """Sends up the sum of `numbers`, which it has ten children work out, and stops."""

    def __init__(self, numbers: range, parent: Address[int]) -> None:
        self.numbers, self.parent = numbers, parent

    def on_start(self, ctx: Ctx[int]) -> None:
        if len(self.numbers) == 1:
            ctx.send(self.parent, self.numbers[0])
            ctx.stop()
            return
        parts, me = tenths(self.numbers), ctx.self_addr
        self.left, self.total = len(parts), 0
        for part in parts:
            ctx.spawn(Skynet, part, me)

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        self.total += msg
        self.left -= 1
        if not self.left:
            ctx.send(self.parent, self.total)
            ctx.stop()


async def skynet(meter: Meter, n: int) -> int:
    async with open_runtime() as runtime:
        out, answers = runtime.open_channel()
        with meter.timed():
            await runtime.wait_stopped(runtime.spawn(Skynet, range(n), out))
            total: int = await answers.receive()
    return total


class Request(Actor[int]):
    """Answers one message, and stops."""

    def __init__(self, parent: Address[int]) -> None:
        self.parent = parent

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        ctx.send(self.parent, msg)
        ctx.stop()


class Server(Actor[int]):
    """Gives each number below `n` to a child of its own, `AT_ONCE` at a time."""

    def __init__(self, n: int, out: Address[int]) -> None:
        self.n, self.out, self.left, self.total = n, out, n, 0
        self.begun = min(n, AT_ONCE)

    def on_start(self, ctx: Ctx[int]) -> None:
        self.me = ctx.self_addr
        for value in range(self.begun):
            ctx.send(ctx.spawn(Request, self.me), value)

    def handle(self, ctx: Ctx[int], msg: int) -> None:
        self.total += msg
        self.left -= 1
        if self.begun < self.n:
            ctx.send(ctx.spawn(Request, self.me), self.begun)
            self.begun += 1
        elif not self.left:
            ctx.send(self.out, self.total)


async def churn(meter: Meter, n: int) -> int:
    async with open_runtime() as runtime:
        out, answers = runtime.open_channel()
        with meter.timed():
            runtime.spawn(Server, n, out)
            total: int = await answers.receive()
    return total


class Session(Actor[None]):
    """Ends after an hour, or with the runtime."""

    def __init__(self, value: int, started: Tally, ended: Tally) -> None:
        self.value, self.started, self.ended = value, started, ended

    def on_start(self, ctx: Ctx[None]) -> None:
        ctx.send_after(HOUR, None)
        self.started.add(0)

    def handle(self, ctx: Ctx[None], msg: None) -> None:
        ctx.stop()

    def on_stop(self, ctx: Ctx[None], error: Exception | None) -> None:
        self.ended.add(self.value)


class Sessions(Actor[range]):
    def __init__(self, started: Tally, ended: Tally) -> None:
        self.started, self.ended, self.policy = started, ended, Restart()

    def handle(self, ctx: Ctx[range], msg: range) -> None:
        for value in msg:
            ctx.spawn(Session, value, self.started, self.ended, supervise=self.policy)


async def _start_sessions(runtime: TrioRuntime, n: int, batch: int, ended: Tally) -> None:
    parent = runtime.spawn(Sessions, started := Tally(), ended)
    for values in batches(n, batch):
        started.expect(len(values), trio.Event())
        runtime.send_to(parent, values)
        await started.done.wait()


async def sessions(meter: Meter, n: int) -> int:
    ended = Tally(n, trio.Event())
    with unprinted_log(), meter.timed():
        async with open_runtime() as runtime:
            await _start_sessions(runtime, n, n, ended)
    return ended.total


async def idle_sessions(meter: Meter, n: int, batch: int) -> int:
    ended = Tally(n, trio.Event())
    with unprinted_log():
        async with open_runtime() as runtime:
            with meter.timed():
                await _start_sessions(runtime, n, batch, ended)
    return ended.total
