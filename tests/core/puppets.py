"""Actors that do what a test tells them, and a rig that runs them on Trio."""

from dataclasses import dataclass
from typing import Any

import outcome
import trio
from trio.testing import wait_all_tasks_blocked

from swactor_core import Actor, DeadLetter


class Boom(Exception):
    """The failure that tests inject. Any other in the log fails the test."""


def boom(*_):
    raise Boom


async def async_boom():
    raise Boom


async def echo(value=None):
    return value


def ignore(*_):
    pass


def plain(result):
    """An outcome's value, or the type of its error."""
    if isinstance(result, outcome.Error):
        return type(result.error)
    return result.value if isinstance(result, outcome.Value) else result


@dataclass(frozen=True)
class Call:
    """A request that a puppet handles by calling `fn(ctx, reply)`."""

    fn: Any
    reply: Any


def answer(value):
    return lambda ctx, reply: ctx.send(reply, value)


def keep_in(replies):
    return lambda ctx, reply: replies.append(reply)


class Bare(Actor):
    """Runs functions and calls, and logs other messages. With no hooks, it takes the fast paths."""

    def __init__(self, log=None, label=None, hooks=None):
        self.log = [] if log is None else log
        self.label = label
        self.hooks = hooks or {}

    def handle(self, ctx, msg):
        if callable(msg):
            msg(ctx)
        elif "handle" in self.hooks:
            self.hooks["handle"](ctx, msg)
        elif isinstance(msg, Call):
            msg.fn(ctx, msg.reply)
        else:
            self.log.append((self.label, msg))


class Puppet(Bare):
    """Also logs its hooks, and runs the test's own."""

    def on_start(self, ctx):
        self._hook("start", ctx)

    def on_drain(self, ctx):
        self._hook("drain", ctx)

    def on_stop(self, ctx, error):
        self._hook("stop", ctx, error)

    def _hook(self, name, *args):
        self.log.append((self.label, name))
        self.hooks.get(f"on_{name}", ignore)(*args)


class Rig:
    """A runtime on a clock that moves only when told. Its async methods return once it is quiet."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.log = []
        self.events = []
        # Watching an ended actor is a round trip through its worker that leaves no trace.
        self._ended = [runtime.spawn(Bare, worker=i) for i in range(runtime.config.num_workers)]
        for address in self._ended:
            runtime.kill(address)

    def observe(self):
        """Record events. An observer takes the runtime off some fast paths, so tests opt in."""
        return self.runtime.subscribe(self.events.append)

    def dead_letters(self):
        return [event.message for event in self.events if isinstance(event, DeadLetter)]

    def saw(self, label):
        return [what for who, what in self.log if who == label]

    def who(self, wanted):
        return [who for who, what in self.log if what == wanted]

    def then(self, label):
        """A continuation that logs its result."""
        return lambda ctx, result: self.log.append((label, plain(result)))

    async def settle(self):
        """Like `wait_idle`, but asks and work may be outstanding."""
        before, calm = None, 0
        while calm < 3:
            for address in self._ended:
                await self.runtime.wait_stopped(address)
            await wait_all_tasks_blocked()
            workers = self.runtime.statistics().workers
            now = sum(each.handled for each in workers)
            quiet = now == before and not any(each.ready for each in workers)
            before, calm = now, calm + 1 if quiet else 0

    async def advance(self, seconds):
        trio.lowlevel.current_clock().jump(seconds)
        await self.settle()

    async def spawn(self, label=None, parent=None, kind=Puppet, **options):
        hooks = {key: options.pop(key) for key in list(options) if key.startswith(("on_", "hand"))}
        args = (kind, self.log, label, hooks)
        if parent is not None:
            return await self.do(parent, lambda ctx: ctx.spawn(*args, **options))
        address = self.runtime.spawn(*args, **options)
        await self.settle()
        return address

    async def send(self, to, *messages):
        for msg in messages:
            self.runtime.send_to(to, msg)
        await self.settle()

    async def do(self, actor, fn):
        """Run `fn(ctx)` on the actor's turn, and return its result or raise its error here."""
        results = []
        await self.send(actor, lambda ctx: results.append(outcome.capture(fn, ctx)))
        return results.pop().unwrap()

    async def pause(self, actor):
        """Hold the actor's messages until the returned event is set."""
        gate = trio.Event()
        await self.do(actor, lambda ctx: ctx.spawn_task(gate.wait, pause=True))
        return gate

    async def release(self, gate):
        gate.set()
        await self.settle()

    async def end(self, how, actor):
        """End an incarnation by "stop", "kill" or "fail"."""
        if how == "fail":
            self.runtime.send_to(actor, boom)
        else:
            getattr(self.runtime, how)(actor)
        await self.settle()

    def alive(self, actor):
        return any(info.address == actor for info in self.runtime.actors())
