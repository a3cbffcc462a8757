"""Programs for simulations: small parts, and two storms that check the runtime's guarantees.

A storm draws its own shape from `random`, which a simulation seeds, and returns its history.
"""

import gc
import random
from collections import Counter
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any

import outcome
import trio

from swactor_core import (
    Actor,
    ActorFailedError,
    AskFailedError,
    DeadLetter,
    Escalate,
    HandleCancelledError,
    Reply,
    Restart,
    Resume,
    RuntimeClosedError,
    RuntimeConfig,
    Stop,
)
from swactor_core.patterns import Child, Supervisor
from swactor_trio import open_runtime
from swactor_trio.net import UnreachableError, open_node
from swactor_trio.testing import current_network

PORT = 7000
STEPPING = ContextVar("the number of the flow that is running")
IN_DAEMON = ContextVar("in_daemon", default=None)


class Boom(Exception):
    pass


@dataclass(frozen=True)
class Note:
    value: Any


@dataclass(frozen=True)
class Query:
    what: str
    value: Any
    reply_to: Reply[Any]


class Doer(Actor):
    """Calls each message with its ctx."""

    def handle(self, ctx, msg):
        msg(ctx)


class Clerk(Actor):
    def __init__(self, notes):
        self.notes = notes
        self.kept = []

    def handle(self, ctx, msg):
        match msg:
            case Note(value):
                self.notes.append(value)
            case Query("echo", value, reply):
                ctx.send(reply, value)
            case Query("slow", value, reply):
                ctx.spawn_task(trio.sleep, 1, then=lambda c, _: c.send(reply, value), pause=True)
            case Query("flow", value, reply):
                ctx.run(self.echo_later, value, then=reply, pause=False)
            case Query("bounce", (address, value), reply):
                ctx.send(address, Query("echo", value, reply))
            case Query("keep", _, reply):
                self.kept.append(reply)
            case Query("tangle", _, reply):
                cycle = [reply]
                cycle.append(cycle)
            case Query("raise", _, _):
                raise Boom

    def echo_later(self, ctx, value):
        yield from ctx.sleep(1)
        return (yield from ctx.ask(ctx.self_addr, Query, "echo", value))


def a_node(config=None, **options):
    return open_node(config, messages=[Note, Query], secret="sixteen bytes at least", **options)


async def server(notes, port=PORT, options=None, task_status=trio.TASK_STATUS_IGNORED):
    async with a_node(**options or {}) as node:
        node.export("clerk", node.runtime.spawn(Clerk, notes, supervise=Resume()))
        await node.listen(port)
        task_status.started(node)
        await trio.sleep_forever()


def some_config():
    return RuntimeConfig(
        num_workers=random.choice([1, 2, 3]),
        mailbox_waterlevel=random.choice([1, 4, 32]),
        actor_max_messages=random.choice([2, 1024]),
    )


# Supervision.


@dataclass(frozen=True)
class Order:
    number: int
    what: str
    reply_to: Reply[int] | None = None


ORDERS = ["plain"] * 4 + [
    *("raise", "child", "child", "task", "bad task", "daemon", "blocking", "pinned"),
    *("timer", "ask", "ask", "watch", "quit", "stop", "kill", "keep", "tangle"),
    *("stash", "unstash", "cancel", "flow", "flow", "flow", "answer by flow", "daemon flow"),
]
WAITS = ["sleep", "task", "bad task", "blocking", "ask", "ask", "ask all", "watch", "flow"]
ASIDES = ["plain"] * 8 + ["raise", "task", "child", "cancel", "stop", "kill", "quit"]


def some_policy():
    delayed = Restart(max_restarts=None, delay=0.01)
    return random.choice([Stop(), Resume(), Escalate(), Restart(2), Restart(50), delayed])


class World:
    def __init__(self):
        self.history = []
        self.broken = []
        self.numbers = count()
        self.sent, self.stashed = set(), set()
        self.ended = Counter()
        self.addresses = []
        self.alive = {}

    def check(self, holds, promise):
        # Not an assert, which the actor's policy would swallow.
        if not holds:
            self.broken.append(promise)

    def order(self, what, reply_to=None):
        self.sent.add(number := next(self.numbers))
        return Order(number, what, reply_to)

    def observe(self, event):
        if isinstance(event, DeadLetter) and isinstance(event.message, Order):
            self.ended[event.message.number] += 1
        error = getattr(event, "error", None)
        self.check(isinstance(error, Boom | ActorFailedError | None), f"unforeseen {error!r}")
        self.history.append(type(event).__name__)


class Subject(Actor):
    def __init__(self, world, parent=None):
        self.world, self.parent = world, parent
        self.running = self.children = self.flows = self.pausing = 0
        self.last = -1
        self.pinned, self.kept, self.handles = [], [], []
        self.over = False

    def on_start(self, ctx):
        world, me = self.world, ctx.self_addr
        world.check(me not in world.alive, "one incarnation at a time")
        world.alive[me] = self
        if me not in world.addresses:
            world.addresses.append(me)
        if self.parent:
            world.check(not self.parent.over, "no child starts after its parent")
            self.parent.children += 1
        if random.random() < 0.02:
            raise Boom

    def on_drain(self, ctx):
        self.act(
            ctx, random.choice(["plain"] * 9 + ["raise", "timer", "task", "ask", "cancel", "flow"])
        )

    def on_stop(self, ctx, error):
        world = self.world
        world.check(world.alive.pop(ctx.self_addr, None) is self, "on_stop follows on_start, once")
        world.check(not self.running, "tasks end before on_stop")
        world.check(not self.flows, "flows are closed before on_stop")
        world.check(not self.children, "children end before on_stop")
        world.check(self.pinned == sorted(self.pinned), "pinned calls run in order")
        self.over = True
        if self.parent:
            self.parent.children -= 1

    def then(self, ctx, result):
        self.world.check(not self.over, "no continuation after on_stop")

    def block(self, calls, number):
        self.world.check(not self.over, "no blocking call after on_stop")
        calls.append(number)

    async def work(self, seconds, fail=False):
        self.running += 1
        try:
            await trio.sleep(seconds)
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.001)
            self.running -= 1
        if fail:
            raise Boom

    def handle(self, ctx, msg):
        world = self.world
        world.check(not self.over, "no message after on_stop")
        world.check(not self.pausing, "no message while a flow pauses the actor")
        if not isinstance(msg, Order):
            return
        if msg.what == "stash" and msg.number not in world.stashed:
            world.stashed.add(msg.number)
            ctx.stash(msg)
            return
        world.ended[msg.number] += 1
        world.history.append((ctx.now(), repr(ctx.self_addr), msg.number, ctx.random.random()))
        if msg.what not in ("relayed", "stash"):
            world.check(msg.number > self.last, "one sender's messages keep their order")
            self.last = msg.number
        if msg.what == "keep":
            self.kept.append(msg.reply_to)
        elif msg.what == "tangle":
            cycle = [msg.reply_to]
            cycle.append(cycle)
        elif msg.what == "answer by flow":
            self.handles.append(self.start_flow(ctx, msg.number, then=msg.reply_to))
        else:
            self.handles.append(self.act(ctx, msg.what))
            if msg.reply_to is not None:
                ctx.send(msg.reply_to, msg.number)

    def start_flow(self, ctx, value=None, depth=2, **options):
        pause, limit = random.random() < 0.5, random.choice([0.01, None, None])
        # What a daemon starts with no `then` is a daemon too.
        daemon = options.get("daemon") or (IN_DAEMON.get() is self and not options.get("then"))
        args = value, depth, pause and not daemon, daemon
        return ctx.run(self.flow, *args, pause=pause, timeout=limit, **options)

    def flow(self, ctx, value, depth, holds, daemon):
        world = self.world
        IN_DAEMON.set(self if daemon else None)
        self.flows += 1
        self.pausing += holds
        STEPPING.set(number := next(world.numbers))
        try:
            for _ in range(random.randint(0, 3)):
                for handle in [self.start_wait(ctx, depth) for _ in range(random.randint(1, 2))]:
                    with suppress(Boom, TimeoutError, AskFailedError, HandleCancelledError):
                        yield from handle
                    world.check(not self.over, "no step of a flow after on_stop")
                    world.check(STEPPING.get() == number, "a flow keeps its own variables")
                world.history.append((ctx.now(), repr(ctx.self_addr), "step"))
                self.act(ctx, random.choice(ASIDES))
            return value
        finally:
            self.flows -= 1
            self.pausing -= holds
            self.world.check(ctx.self_addr in self.world.alive, "`finally` has its actor's turn")

    def start_wait(self, ctx, depth):
        other, soon = random.choice(self.world.addresses), random.random() / 50
        match random.choice(WAITS):
            case "task" | "bad task" as what:
                return ctx.spawn_task(self.work, soon, what == "bad task")
            case "blocking":
                return ctx.spawn_blocking(self.block, [], 0)
            case "ask":
                return ctx.ask(other, self.world.order, "relayed")
            case "ask all":
                targets = self.world.addresses[:2]
                return ctx.ask_all(targets, self.world.order, "relayed", timeout=soon)
            case "watch":
                return ctx.watch(other)
            case "flow" if depth:
                self.handles.append(inner := self.start_flow(ctx, depth=depth - 1))
                return inner
        return ctx.sleep(soon)

    def act(self, ctx, what):
        world, pause = self.world, random.random() < 0.5
        other, soon = random.choice(world.addresses), random.random() / 50
        match what:
            case "raise":
                raise Boom
            case "child":
                ctx.spawn(Subject, world, self, supervise=some_policy())
            case "task":
                return ctx.spawn_task(self.work, soon, then=self.then, pause=pause)
            case "bad task":
                return ctx.spawn_task(self.work, soon, True)
            case "daemon":
                return ctx.spawn_task(self.work, float("inf"), daemon=True)
            case "blocking":
                return ctx.spawn_blocking(self.block, [], 0, then=self.then)
            case "pinned":
                for _ in range(2):
                    ctx.spawn_blocking(self.block, self.pinned, next(world.numbers), pinned=True)
            case "timer":
                return ctx.send_every(soon + 0.1, "tick")
            case "ask":
                limit = random.choice([0.01, None])
                return ctx.ask(
                    other, world.order, "relayed", then=self.then, timeout=limit, pause=pause
                )
            case "watch":
                return ctx.watch(other, then=self.then)
            case "flow":
                return self.start_flow(ctx, then=random.choice([None, self.then]))
            case "daemon flow":
                return self.start_flow(ctx, daemon=True)
            case "cancel":
                for handle in filter(None, self.handles):
                    handle.cancel()
            case "unstash":
                ctx.unstash()
            case "quit":
                ctx.stop()
            case "stop":
                ctx.stop(other)
            case "kill":
                ctx.kill(other)
        return None


def some_tree(world, depth):
    children = [
        Child(some_tree(world, depth - 1)) if depth and random.random() < 0.4 else None
        for _ in range(random.randint(1, 3))
    ]
    return Supervisor.of(
        *(child or Child(Subject, world) for child in children),
        strategy=random.choice(["one_for_one", "one_for_all", "rest_for_one"]),
        restart=Restart(random.choice([1, 50]), delay=random.choice([0, 0.01])),
    )


async def supervision_storm():
    world = World()
    patient = Restart(max_restarts=None, delay=0.01)

    async def ask(to, what):
        numbers = []

        def make(reply):
            order = world.order(what, reply)
            numbers.append(order.number)
            return order

        try:
            world.check([await runtime.ask(to, make)] == numbers, "an ask gets its own answer")
        except RuntimeClosedError:
            world.sent.difference_update(numbers)
        except AskFailedError:
            pass
        except Boom:
            world.check(what == "answer by flow", "only a flow answers with its own error")

    async def pester():
        for _ in range(60):
            to, what = random.choice(world.addresses), random.choice(ORDERS)
            if random.random() < 0.3:
                outside.start_soon(ask, to, what)
            else:
                runtime.send_to(to, world.order(what))
            if random.random() < 0.5:
                await trio.sleep(random.choice([0, 0, 0.001, 0.02]))

    # The asks outlive the runtime, so one that it never ends is a deadlock.
    async with trio.open_nursery() as outside:
        with suppress(ActorFailedError), trio.move_on_after(random.choice([0.1, 1e3, 1e3])):
            async with open_runtime(some_config(), grace=random.choice([0.01, 1e4])) as runtime:
                runtime.subscribe(world.observe)
                runtime.spawn(some_tree(world, 2), supervise=random.choice([Stop(), patient]))
                for policy in (patient, Resume(), Restart(8)):
                    world.addresses.append(runtime.spawn(Subject, world, supervise=policy))
                with suppress(RuntimeClosedError):
                    await pester()
    left = runtime.statistics()
    assert not world.broken
    assert trio.current_time() < 1e3, "it shuts down by itself"
    assert not world.alive
    assert world.ended == Counter(world.sent), "each message is handled or a dead letter, once"
    assert (left.actors, left.asks, left.work, left.daemons, left.timers) == (0, 0, 0, 0, 0)
    return world.history


# The network.

QUERIES = ["echo", "slow", "flow", "bounce", "raise", "drop", "tangle"]


async def network_storm():
    net, history = current_network(), []
    notes = {"a": [], "b": []}
    options = {"config": some_config(), "link_timeout": random.choice([12, 20])}
    calm = trio.Event()

    async def restless_server(task_status):
        """It leaves gracefully now and then, and opens a new node."""
        while True:
            async with a_node(**options) as node:
                node.export("clerk", node.runtime.spawn(Clerk, notes["b"], supervise=Resume()))
                await node.listen(PORT + 1)
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
                await trio.sleep(random.uniform(1, 30))
                if trio.current_time() > 15:
                    await trio.sleep_forever()

    await net.start("a", server, notes["a"], PORT, options)
    await net.start("b", restless_server)

    async def ask(runtime, clerk, what, value, echo):
        request = (echo, value) if what == "bounce" else value
        with trio.move_on_after(3 if what == "tangle" else 1e3) as patience:
            result = await outcome.acapture(runtime.ask, clerk, Query, what, request)
            await trio.lowlevel.checkpoint()
            history.append((trio.current_time(), value, type(result).__name__))
            if isinstance(result, outcome.Value):
                assert result.value == value
            else:
                assert isinstance(result.error, UnreachableError | AskFailedError), result.error
        assert what == "tangle" or not patience.cancelled_caught, "every ask ends"

    async def use(node, peer, name):
        runtime, numbers = node.runtime, count()
        echo = runtime.spawn(Clerk, [])
        async with trio.open_nursery() as asks:
            for link in count():
                clerk = await peer.lookup("clerk")
                if calm.is_set():
                    break
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(until_lost, runtime, clerk, nursery.cancel_scope)
                    for sent in count():
                        padding = bytes(random.choice([0] * 6 + [5000, 300_000]))
                        await runtime.send_when_ready(clerk, Note((link, sent, padding)))
                        what = random.choice(QUERIES)
                        asks.start_soon(ask, runtime, clerk, what, next(numbers), echo)
                        await trio.sleep(random.choice([0, 0.01, 8]))
                        if calm.is_set():
                            nursery.cancel_scope.cancel()
        await trio.sleep(20)  # A link that had fallen silent is replaced by now.
        clerk = await peer.lookup("clerk")
        assert await runtime.ask(clerk, Query, "echo", name) == name
        left = peer.statistics()
        assert (left.state, left.pending_asks, left.watches) == ("up", 0, 0)
        assert not left.waiting_senders
        for number in range(20):
            runtime.send_to(clerk, Note(("last", number, b"")))

    async def until_lost(runtime, clerk, scope):
        stopped = await runtime.wait_stopped(clerk)
        assert isinstance(stopped.error, UnreachableError | None)
        scope.cancel()

    async with a_node(some_config(), link_timeout=random.choice([12, 20])) as node:
        peers = [await node.connect("127.0.0.1", port) for port in (PORT, PORT + 1)]
        async with trio.open_nursery() as nursery:
            for peer, name in zip(peers, notes, strict=True):
                nursery.start_soon(use, node, peer, name)
            await net.chaos(40, every=random.choice([1, 6]), crash=notes)
            calm.set()
    await trio.sleep(1)

    for name, got in notes.items():
        by_link = {}
        for link, number, _ in got:
            by_link.setdefault(link, []).append(number)
        for link, numbers in by_link.items():
            assert numbers == list(range(len(numbers))), f"link {link} to {name} is a prefix"
        assert len(by_link["last"]) == 20, "leaving gracefully flushes the link"
        history.append(by_link)
    return history


# What the order of memory addresses would decide, if it were left to.


async def tangle_of_ties():
    heard = []

    def ask_all_then_forget(ctx):
        for number in range(30):
            ctx.ask(keeper, Query, "keep", 0, then=lambda *_, n=number: heard.append(n))

    async def give_up_at(deadline, number):
        def abort(_):
            heard.append(number)
            return trio.lowlevel.Abort.SUCCEEDED

        with trio.move_on_at(deadline):
            await trio.lowlevel.wait_task_rescheduled(abort)

    async with trio.open_nursery() as nursery:
        for number in range(60):
            nursery.start_soon(give_up_at, 1 if number % 2 else 9, number)
        nursery.cancel_scope.deadline = 2

    async with open_runtime() as runtime:
        clerk = Clerk([])
        keeper = runtime.spawn(lambda: clerk)
        runtime.send_to(runtime.spawn(Doer), ask_all_then_forget)
        await trio.sleep(1)
        cycles = {Doer() for _ in clerk.kept}
        for cycle in cycles:
            cycle.held = cycle, clerk.kept.pop()
        gc.collect()  # Puts the replies in the order of the set.
        del cycles, cycle
        await runtime.wait_idle()
    return heard
