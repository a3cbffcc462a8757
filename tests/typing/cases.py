"""Type-checked and never run. Exactly the lines that are marked as wrong must be refused."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import assert_type

import outcome

from swactor_core import Actor, Address, Ctx, Flow, Handle, Reply, Restart, Resume, Stop, Stopped
from swactor_trio import Outbox, TrioRuntime, open_runtime, pump


@dataclass(frozen=True)
class Add:
    n: int


@dataclass(frozen=True)
class Get:
    reply_to: Reply[int]


@dataclass(frozen=True)
class Scale:
    by: float
    reply_to: Reply[int]


@dataclass(frozen=True)
class Other:
    reply_to: Reply[int]


Msg = Add | Get | Scale


async def fetch(url: str) -> int:
    return len(url)


async def write(data: bytes) -> None:
    pass


class Counter(Actor[Msg]):
    def __init__(self, start: int = 0) -> None:
        self.total = start

    def handle(self, ctx: Ctx[Msg], msg: Msg) -> None:
        if isinstance(msg, Get):
            ctx.send(msg.reply_to, self.total)
            ctx.send(msg.reply_to, "many")  # wrong
            ctx.fail(msg.reply_to, KeyError())
            ctx.fail(msg.reply_to, "no")  # wrong
            ctx.fail(ctx.self_addr, KeyError())  # wrong

    def got_int(self, ctx: Ctx[Msg], result: outcome.Maybe[int]) -> None:
        pass

    def got_str(self, ctx: Ctx[Msg], result: outcome.Maybe[str]) -> None:
        pass

    def got_all(self, ctx: Ctx[Msg], results: dict[Address[Msg], outcome.Maybe[int]]) -> None:
        pass

    def got_none(self, ctx: Ctx[Msg], result: outcome.Maybe[None]) -> None:
        pass

    def stopped(self, ctx: Ctx[Msg], news: Stopped) -> None:
        pass

    def of_another_actor(self, ctx: Ctx[str], result: outcome.Maybe[int]) -> None:
        pass

    def on_start(self, ctx: Ctx[Msg]) -> None:
        child = assert_type(ctx.spawn(Counter, 1, supervise=Restart()), Address[Msg])
        ctx.spawn(Counter, "one")  # wrong
        ctx.spawn(Counter, supervise=Restart)  # wrong
        ctx.send(child, Add(1))
        ctx.send(child, 1)  # wrong
        ctx.send(ctx.self_addr, "text")  # wrong
        ctx.send(ctx.lookup("maybe"), 1)  # wrong
        ctx.stop(ctx.parent)  # wrong
        ctx.deliver_to(child)(Add(1))
        ctx.deliver_to(child)(1)  # wrong
        ctx.send_after(1, Add(1))
        ctx.send_after(1, "tick")  # wrong
        ctx.send_every(1, "tick")  # wrong
        ctx.stash("text")  # wrong

        ctx.ask(child, Get, then=self.got_int)
        ctx.ask(child, Scale, 2.0, then=self.got_int, timeout=1, pause=True)
        ctx.ask(child, Get, then=lambda _, result: assert_type(result.unwrap(), int))
        ctx.ask(child, Get, then=self.got_str)  # wrong
        ctx.ask(child, Get, then=self.of_another_actor)  # wrong
        ctx.ask(child, Other, then=self.got_int)  # wrong
        ctx.ask(child, Scale, "twice", then=self.got_int)  # wrong
        ctx.ask_all([child], Get, then=self.got_all)
        ctx.ask_all([child], Get, then=self.got_int)  # wrong
        ctx.ask_all([child], Other, then=self.got_all)  # wrong
        ctx.watch(child, then=self.stopped)
        ctx.watch(child, then=self.got_int)  # wrong
        ctx.spawn_task(fetch, "url", then=self.got_int)
        ctx.spawn_task(fetch, "url", then=self.got_str)  # wrong
        ctx.spawn_task(fetch, 80)  # wrong
        ctx.spawn_task(chr, 80)  # wrong
        ctx.spawn_blocking(chr, 80, then=self.got_str)
        ctx.spawn_blocking(chr, 80, then=self.got_int)  # wrong
        ctx.spawn_blocking(chr, "P")  # wrong

    def stream(self, ctx: Ctx[Msg], numbers: AsyncIterator[int], text: AsyncIterator[str]) -> None:
        pump(ctx, numbers, Add, then=self.got_none)
        pump(ctx, text, Add, then=self.got_none)  # wrong
        pump(ctx, numbers, chr, then=self.got_none)  # wrong
        outbox = Outbox(ctx, write, limit=1)
        outbox.put(b"data")
        outbox.put("text")  # wrong


class Mismatched(Actor[Add]):
    def handle(self, ctx: Ctx[Add], msg: Get) -> None:  # wrong
        pass


class Waits(Actor[Add]):
    async def handle(self, ctx: Ctx[Add], msg: Add) -> None:  # wrong
        pass


def narrow(address: Address[Msg]) -> Address[Add]:
    return address


def widen(address: Address[Add]) -> Address[Msg]:
    return address  # wrong


async def main() -> None:
    async with open_runtime() as runtime:
        assert_type(runtime, TrioRuntime)
        counter = assert_type(runtime.spawn(Counter, 40), Address[Msg])
        runtime.spawn(Counter)
        runtime.spawn(Counter, "forty")  # wrong
        runtime.spawn(Counter, 1, 2)  # wrong
        runtime.spawn(Counter(40))  # wrong
        runtime.spawn(Add, 1)  # wrong
        runtime.send_to(counter, Add(2))
        runtime.send_to(counter, 2)  # wrong
        await runtime.send_when_ready(counter, Add(2))
        await runtime.send_when_ready(counter, 2)  # wrong
        assert_type(await runtime.ask(counter, Get), int)
        assert_type(await runtime.ask(counter, Scale, 2.0), int)
        assert_type((await runtime.ask_all([counter], Get))[counter].unwrap(), int)
        assert_type(await runtime.wait_stopped(counter), Stopped)
        await runtime.ask(counter, Other)  # wrong
        await runtime.ask(counter, Add)  # wrong
        await runtime.ask(counter, Scale)  # wrong
        await runtime.ask(counter, Scale, "twice")  # wrong
        await runtime.ask_all([counter], Other)  # wrong
        len(await runtime.ask(counter, Get))  # wrong


class Flowing(Actor[Get]):
    def __init__(self, counter: Address[Msg]) -> None:
        self.counter = counter
        self.kept: Handle | None = None

    def handle(self, ctx: Ctx[Get], msg: Get) -> None:
        assert_type(ctx.run(self.steps, "url", then=msg.reply_to), Handle[int])
        self.kept = ctx.run(self.steps, "url", then=self.got_int, timeout=1)
        ctx.run(self.steps, 1)  # wrong
        ctx.run(self.steps)  # wrong
        ctx.run(self.steps, "url", then=self.got_str)  # wrong
        ctx.run(self.text, then=msg.reply_to)  # wrong
        ctx.run(self.got_int, outcome.Value(1))  # wrong
        ctx.ask(self.counter, Get, then=msg.reply_to)
        ctx.spawn_task(fetch, "url", then=msg.reply_to)
        ctx.spawn_task(write, b"", then=msg.reply_to)  # wrong
        ctx.sleep(1, then=msg.reply_to)  # wrong
        ctx.watch(self.counter, then=msg.reply_to)  # wrong

    def steps(self, ctx: Ctx[Get], url: str) -> Flow[int]:
        assert_type((yield from ctx.ask(self.counter, Scale, 2.0)), int)
        assert_type((yield from ctx.spawn_task(fetch, url)), int)
        assert_type((yield from ctx.spawn_blocking(url.upper)), str)
        assert_type((yield from ctx.watch(self.counter)), Stopped)
        assert_type((yield from ctx.run(self.text)), str)
        assert_type((yield from self.text(ctx)), str)
        answers = yield from ctx.ask_all([self.counter], Get)
        assert_type(answers[self.counter], outcome.Maybe[int])
        yield from ctx.sleep(1)
        yield from ctx.ask(self.counter, Scale, "twice")  # wrong
        yield  # wrong
        yield ctx.sleep(1)  # wrong
        return (yield from self.text(ctx))  # wrong

    def text(self, ctx: Ctx[Get]) -> Flow[str]:
        yield from ctx.sleep(0)
        return ""

    def got_int(self, ctx: Ctx[Get], result: outcome.Maybe[int]) -> None:
        pass

    def got_str(self, ctx: Ctx[Get], result: outcome.Maybe[str]) -> None:
        pass


def policies_and_futures(runtime: TrioRuntime) -> None:
    table = {ValueError: Resume(), OSError: Restart(delay=1, give_up=Stop())}
    counter = runtime.spawn(Counter, supervise=table)
    runtime.spawn(Counter, supervise={KeyError: Resume()})
    runtime.spawn(Counter, supervise={"KeyError": Resume()})  # wrong
    runtime.spawn(Counter, supervise={KeyError: Resume})  # wrong
    Restart(give_up=Resume())  # wrong
    assert_type(runtime.ask_future(counter, Get).result(), int)
    runtime.ask_future(counter, Other)  # wrong
