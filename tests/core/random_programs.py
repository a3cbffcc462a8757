"""Actors that run random scripts, and check each promise at the moment it could be broken.

A script is a flat list of `Op`s. An op that causes code to run later (a message, a continuation,
a hook) takes the next `span` ops as that code's script.
"""

import itertools
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import outcome
from core.puppets import Boom, echo

from swactor_core import (
    Actor,
    AskFailedError,
    DeadLetter,
    Escalate,
    HandleCancelledError,
    NameTakenError,
    Restart,
    Resume,
    Stop,
)
from swactor_core.lowlevel import failure_of

POLICIES = [Stop(), Restart(), Resume(), Restart(None, delay=1), Escalate(), Restart(1)]
HOOKS = ["on_start", "on_drain", "on_stop", None]
STARTS = ["spawn", "ask", "ask_all", "watch", "task", "blocking", "timer", "flow"]
OPS = [
    *STARTS,
    *["send", "deliver", "publish", "join", "leave", "stash", "unstash", "cancel"],
    *["answer", "keep", "forward", "stop", "kill", "quit", "raise"],
]
FUEL = 400  # Hooks and periods can cause each other without end.


class Op(NamedTuple):
    name: str
    n: int = 0
    span: int = 0
    a: bool = False
    b: bool = False


@dataclass
class Msg:
    number: int
    script: tuple
    reply: Any = None


@dataclass
class Letter:
    """What has become of a message: queued, stashed, handled or dead."""

    sender: Any
    to: "Model"
    state: str = "queued"
    was_stashed: bool = False


@dataclass(eq=False)
class Call:
    """An ask, watch, job or timer."""

    kind: str
    target: "Model | None" = None
    pause: bool = False
    over: bool = False
    silent: bool = False  # It has no `then`.
    owner: "Model | None" = None
    handle: Any = None


@dataclass(eq=False)
class Model:
    """What is expected of one address."""

    policy: Any
    parent: "Model | None"
    hooks: dict
    name: str | None
    address: Any = None
    actor: Any = None
    children: list = field(default_factory=list)
    stash: list = field(default_factory=list)
    front: deque = field(default_factory=deque)  # Unstashed, so due before all else.
    last_from: dict = field(default_factory=dict)
    has_paused: bool = False
    violent: bool = False  # On a root: something in its tree has failed or been killed.

    @property
    def root(self):
        return self.parent.root if self.parent else self

    def unstash(self):
        self.front.extendleft(reversed(self.stash))
        self.stash.clear()


class Handles:
    """Stands for a flow's handle, which its own first step may cancel before `run` returns it."""

    cancelled, handle = False, None

    def add(self, handle):
        self.handle = handle
        if self.cancelled:
            self.cancel()

    def cancel(self):
        self.cancelled = True
        if self.handle is not None:
            self.handle.cancel()


class World:
    """The runtime under test, and a record of all that was asked of it."""

    def __init__(self, runtime, engine, observed):
        self.runtime, self.engine, self.observed = runtime, engine, observed
        self.models, self.letters, self.replies, self.handles = [], [], [], []
        self.groups = {False: set(), True: set()}
        self.timers = []
        self.published = 0  # Copies that have not been handled.
        self.fuel = FUEL
        if observed:
            runtime.subscribe(self.observe)

    def pick(self, n):
        return self.models[-1 - n % len(self.models)]

    def living(self):
        return {info.address: info for info in self.runtime.actors()}

    def write(self, sender, to, script, reply=None):
        self.letters.append(Letter(sender, to))
        return Msg(len(self.letters) - 1, script, reply)

    def spawn(self, spawn, parent, op, script):
        hook, policy = HOOKS[op.span and op.n % 4], POLICIES[op.n % len(POLICIES)]
        model = Model(policy, parent, {hook: script}, f"name{op.n % 2}" if op.a else None)
        kind = Scripted if op.b and not script else Hooked
        try:
            model.address = spawn(kind, self, model, supervise=policy, name=model.name)
        except NameTakenError:
            assert self.runtime.lookup(model.name) in self.living()
            return
        self.models.append(model)
        if parent is not None:
            parent.children.append(model)

    def observe(self, event):
        if isinstance(event, DeadLetter) and isinstance(event.message, Msg):
            letter = self.letters[event.message.number]
            assert letter.state in ("queued", "stashed")
            assert event.to == letter.to.address
            letter.state = "dead"

    def check_answer(self, result):
        if isinstance(result, outcome.Error):
            assert isinstance(result.error, AskFailedError | TimeoutError | Boom)
        else:
            assert result.value == "answer"


class Scripted(Actor):
    """One incarnation. It has no hooks, so it takes the paths of actors that have none."""

    def __init__(self, world, model):
        if model.actor is not None:
            assert isinstance(model.policy, Restart)
            assert model.actor.stage == "stopped" or type(model.actor) is Scripted
            model.actor.check_cleaned_up()
            model.actor.stage = "stopped"
            model.unstash()
        self.world, self.model, self.calls = world, model, []
        self.flows = set()
        self.stage = "running"
        model.actor = self

    def check_cleaned_up(self):
        living = self.world.living()
        assert not self.flows
        assert not any(child.address in living for child in self.model.children)
        assert not any(job.args[0] in self.calls for job in self.world.engine.jobs)

    def check_free_to_handle(self):
        assert self.stage == "running"
        assert not any(call.pause and not call.over for call in self.calls)

    def handle(self, ctx, msg):
        self.check_free_to_handle()
        model = self.model
        if not isinstance(msg, Msg):
            assert not model.front
            msg(ctx, self)
            return
        letter = self.world.letters[msg.number]
        assert letter.to is model
        if model.front:
            assert (msg.number, letter.state) == (model.front.popleft(), "stashed")
        else:
            assert letter.state == "queued"
            assert msg.number > model.last_from.get(letter.sender, -1)
            model.last_from[letter.sender] = msg.number
        letter.state = "handled"
        self.run(ctx, msg.script, msg)

    def run(self, ctx, script, msg=None):
        ops = iter(script)
        for op in ops:
            self.world.fuel -= 1
            if self.world.fuel < 0:
                return
            inner = tuple(itertools.islice(ops, op.span))
            if self.stage != "stopped" or op.name not in STARTS:
                getattr(self, f"do_{op.name}")(ctx, op, inner, msg)

    def start(self, kind, script, check, target=None, pause=False):
        """Return a new call, and its continuation."""
        call = Call(kind, target, pause, owner=self.model)
        self.calls.append(call)
        self.model.has_paused |= pause

        def then(ctx, result):
            assert (self.stage, call.over) == ("running", False)
            call.over = True
            check(result)
            self.run(ctx, script)

        return call, then

    def do_spawn(self, ctx, op, script, msg):
        self.world.spawn(ctx.spawn, self.model, op, script)

    def do_send(self, ctx, op, script, msg):
        to = self.world.pick(op.n)
        ctx.send(to.address, self.world.write(self.model, to, script))

    def do_deliver(self, ctx, op, script, msg):
        to = self.world.pick(op.n)
        deliver = ctx.deliver_to(to.address)
        self.world.handles.append((deliver, to))
        deliver(self.world.write(self.model, to, script))

    def do_publish(self, ctx, op, script, msg):
        living = self.world.living()
        members = {each for each in self.world.groups[op.a] if each.address in living}
        self.world.published += len(members)

        def receive(ctx, actor):
            members.remove(actor.model)
            self.world.published -= 1

        ctx.publish(op.a, receive)

    def do_join(self, ctx, op, script, msg):
        self.world.groups[op.a].add(self.model)
        ctx.join_group(op.a)

    def do_leave(self, ctx, op, script, msg):
        self.world.groups[op.a].discard(self.model)
        ctx.leave_group(op.a)

    def do_ask(self, ctx, op, script, msg):
        world, to = self.world, self.world.pick(op.n)
        call, then = self.start("ask", script[2:], world.check_answer, to, op.a)
        options = {"then": then, "pause": op.a, "timeout": 2 if op.b else None}
        call.handle = ctx.ask(to.address, world.write, self.model, to, script[:2], **options)

    def do_ask_all(self, ctx, op, script, msg):
        targets = list(dict.fromkeys(self.world.pick(op.n + i) for i in range(op.n % 4)))
        addresses, waiting = [to.address for to in targets], iter(targets)

        def make(reply):
            return self.world.write(self.model, next(waiting), script[:2], reply)

        def check(results):
            assert list(results) == addresses
            for result in results.values():
                self.world.check_answer(result)

        call, then = self.start("ask", script[2:], check, pause=op.a)
        call.handle = ctx.ask_all(addresses, make, then=then, pause=op.a, timeout=op.b or None)

    def do_watch(self, ctx, op, script, msg):
        to = self.world.pick(op.n)

        def check(stopped):
            assert stopped.address == to.address
            assert to.address not in self.world.living()
            unread = [
                letter
                for letter in self.world.letters
                if (letter.sender, letter.to, letter.state) == (to, self.model, "queued")
            ]
            queued = self.world.living()[self.model.address].state == "running"
            assert not (unread and queued and self.world.observed) or self.model.has_paused

        call, then = self.start("watch", script, check, to)
        call.handle = ctx.watch(to.address, then=then)

    def do_task(self, ctx, op, script, msg):
        daemon = op.b and not op.a
        call, then = self.start("daemon" if daemon else "job", script, id, pause=op.a)
        call.silent, then = not script, then if script else None
        call.handle = ctx.spawn_task(echo, call, then=then, pause=op.a, daemon=daemon)

    def do_blocking(self, ctx, op, script, msg):
        call, then = self.start("job", script, id, pause=op.a)
        call.silent, then = not script, then if script else None
        call.handle = ctx.spawn_blocking(id, call, then=then, pause=op.a, pinned=op.b)

    def do_timer(self, ctx, op, script, msg):
        call, due = Call("ticker" if op.a else "timer"), ctx.now() + op.n % 3 + op.a
        self.calls.append(call)
        self.world.timers.append(call)

        def tick(ctx, actor):
            assert (actor, call.over) == (self, False)
            assert ctx.now() >= due - 1e-6
            call.over = not op.a
            self.run(ctx, script)

        call.handle = (ctx.send_every if op.a else ctx.send_after)(op.n % 3 + op.a, tick)

    def do_flow(self, ctx, op, script, msg):
        """Run each op of the script as a step, with a wait before it."""
        daemon = op.a and op.b
        call, then = self.start("daemon" if daemon else "flow", (), id, pause=op.a and not op.b)

        def steps(ctx):
            self.flows.add(call)
            try:
                for step in script:
                    with suppress(AskFailedError, TimeoutError, HandleCancelledError, Boom):
                        yield from self.wait_for(ctx, step)
                    assert (self.stage, call.over) == ("running", False)
                    self.run(ctx, (step,) if step.name != "raise" else ())
                    if call.over or self.stage != "running":
                        return
            finally:
                assert self.stage != "stopped"
                self.flows.remove(call)

        timeout = 2 if op.n % 3 == 0 else None
        call.handle = Handles()
        call.handle.add(ctx.run(steps, then=then, pause=op.a, daemon=daemon, timeout=timeout))

    def wait_for(self, ctx, op):
        to = self.world.pick(op.n)
        if op.a:
            return ctx.ask(to.address, self.world.write, self.model, to, (Op("answer"),)[: op.b])
        return ctx.watch(to.address) if op.b and op.n % 2 else ctx.sleep(op.n % 2)

    def do_cancel(self, ctx, op, script, msg):
        if self.calls:
            call = self.calls[-1 - op.n % len(self.calls)]
            call.over = True
            call.handle.cancel()

    def do_stash(self, ctx, op, script, msg):
        if msg is not None and not (letter := self.world.letters[msg.number]).was_stashed:
            letter.state, letter.was_stashed = "stashed", True
            self.model.stash.append(msg.number)
            ctx.stash(msg)

    def do_unstash(self, ctx, op, script, msg):
        self.model.unstash()
        ctx.unstash()

    def do_answer(self, ctx, op, script, msg):
        reply = (msg and msg.reply) or (self.world.replies and self.world.replies.pop())
        if reply and op.a:
            ctx.fail(reply, Boom())
        elif reply:
            ctx.send(reply, "answer")

    def do_keep(self, ctx, op, script, msg):
        if msg and msg.reply:
            self.world.replies.append(msg.reply)

    def do_forward(self, ctx, op, script, msg):
        to = self.world.pick(op.n)
        ctx.send(to.address, self.world.write(self.model, to, script, msg and msg.reply))

    def do_stop(self, ctx, op, script, msg):
        ctx.stop(self.world.pick(op.n).address)

    def do_kill(self, ctx, op, script, msg):
        victim = self.world.pick(op.n)
        victim.root.violent = True
        ctx.kill(victim.address)
        if victim is self.model and self.stage != "stopped":
            self.stage = "cut short"

    def do_quit(self, ctx, op, script, msg):
        self.model.front.clear()
        ctx.stop()

    def do_raise(self, ctx, op, script, msg):
        self.model.root.violent = True
        if self.stage == "running" and self.model.policy != Resume():
            self.stage = "cut short"
        raise Boom


class Hooked(Scripted):
    def __init__(self, world, model):
        super().__init__(world, model)
        self.stage, self.drains = "new", 0

    def on_start(self, ctx):
        assert self.stage == "new"
        self.stage = "running"
        self.run(ctx, self.model.hooks.get("on_start", ()))

    def on_drain(self, ctx):
        self.check_free_to_handle()
        self.drains += 1
        assert self.drains <= 2
        self.run(ctx, self.model.hooks.get("on_drain", ()))

    def on_stop(self, ctx, error):
        assert self.stage in ("running", "cut short")
        self.stage = "stopped"
        self.check_cleaned_up()
        if not (self.model.root.violent or failure_of(self.world.runtime)):
            assert (error, bool(self.drains)) == (None, True)
            assert all(call.over for call in self.calls if call.kind in ("ask", "job", "flow"))
        self.run(ctx, self.model.hooks.get("on_stop", ()))
