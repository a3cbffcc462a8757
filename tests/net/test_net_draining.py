"""A parent and its workers drain together, and nothing that they hold is lost."""

import os
import signal
import time

import pytest
import trio
from net_support import Do, Note, Servant, a_node, serve

from swactor_core import Actor, AskFailedError, RuntimeConfig, lowlevel
from swactor_trio import _hosting, current_runtime, open_runtime


class Batcher(Actor):
    def __init__(self, to):
        self.to, self.held = to, []

    def handle(self, ctx, msg):
        self.held.append(msg)
        if len(self.held) == 100:
            self.on_drain(ctx)

    def on_drain(self, ctx):
        for msg in self.held:
            ctx.send(self.to, msg)
        self.held = []


class Stage(Actor):
    def __init__(self, to, seconds):
        self.to, self.seconds = to, seconds

    def handle(self, ctx, msg):
        ctx.spawn_task(trio.sleep, self.seconds, then=lambda c, _: c.send(self.to, msg), pause=True)


class Sink(Actor):
    def __init__(self, got):
        self.got = got

    def handle(self, ctx, msg):
        self.got.append(msg)


class Chatterer(Actor):
    def __init__(self, to):
        self.to = to

    def handle(self, ctx, msg):
        pass

    def on_drain(self, ctx):
        ctx.send(self.to, ctx.self_addr)


class Asker(Actor):
    """Asks at its start or in each drain, and writes down what came of it."""

    def __init__(self, to, what, when, path):
        self.to, self.what, self.when, self.path = to, what, when, path

    def on_start(self, ctx):
        if self.when == "start":
            ctx.ask(self.to, Do, self.what, "answer", then=self.write)

    def on_drain(self, ctx):
        if self.when == "drain":
            ctx.ask(self.to, Do, self.what, "answer", then=self.write)

    def handle(self, ctx, msg):
        time.sleep(1000)

    def write(self, ctx, result):
        with open(self.path, "a") as file:
            print(getattr(result, "value", None) or type(result.error).__name__, file=file)


async def setup(node):
    serve(node)
    node.allow(Batcher, Daemon, Stage, Chatterer, Asker, Servant)


async def nesting_setup(node):
    class Front(Actor):
        def handle(self, ctx, msg):
            ctx.spawn_task(grandchild.spawn, Batcher, msg.value, then=self.answer(msg.reply_to))

        def answer(self, reply):
            return lambda ctx, result: ctx.send(reply, result.unwrap())

    grandchild = await node.start_process(setup)
    serve(node, Front)


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize(
    "stages",
    [
        "slow W0:slow",
        "batch W0:slow",
        "slow W0:batch",
        "slow batch W0:batch",
        "W0:batch W0:batch W0:batch",
        "slow W0:batch W1:batch W0:batch",
        "slow batch W1:batch batch W0:batch batch",
    ],
)
async def test_every_job_passes_a_pipeline_that_is_left_at_once(stages, threaded, caplog):
    got = []
    async with a_node(RuntimeConfig(num_workers=1 + threaded), threaded=threaded) as node:
        workers = [await node.start_process(setup) for _ in range(1 + ("W1" in stages))]
        to = node.runtime.spawn(Sink, got)
        for stage in reversed(stages.split()):
            where, _, kind = stage.rpartition(":")
            recipe = (Batcher, to) if kind == "batch" else (Stage, to, 0.0005)
            to = (
                await workers[int(where[1])].spawn(*recipe)
                if where
                else node.runtime.spawn(*recipe)
            )
        for n in range(250):
            node.runtime.send_to(to, n)
    assert got == list(range(250))
    assert caplog.text == ""


async def test_after_wait_idle_a_worker_that_is_closed_early_has_had_every_job():
    got = []
    async with a_node() as node:
        child = await node.start_process(setup)
        batcher = await child.spawn(Batcher, node.runtime.spawn(Sink, got))
        stage = node.runtime.spawn(Stage, batcher, 0.01)
        for n in range(5):
            node.runtime.send_to(stage, n)
        await node.runtime.wait_idle()
        await child.aclose()
    assert got == list(range(5))


async def test_a_worker_waits_for_a_stage_that_is_quiet_for_long():
    got = []
    async with a_node() as node:
        child = await node.start_process(setup)
        stage = node.runtime.spawn(
            Stage, await child.spawn(Batcher, node.runtime.spawn(Sink, got)), 0.15
        )
        for n in range(4):
            node.runtime.send_to(stage, n)
    assert got == [0, 1, 2, 3]


async def test_a_workers_own_workers_drain_with_the_rest():
    got = []
    async with a_node() as node:
        runtime, front = (
            node.runtime,
            await (await node.start_process(nesting_setup)).lookup("servant"),
        )
        batcher = await runtime.ask(front, Do, "spawn", runtime.spawn(Sink, got))
        runtime.send_to(runtime.spawn(Stage, batcher, 0.1), "late")
    assert got == ["late"]


async def test_an_on_drain_that_always_sends_and_is_always_answered_comes_to_an_end():
    class Answerer(Actor):
        def handle(self, ctx, address):
            heard.append(address)
            ctx.send(address, "more")

    heard = []
    async with a_node() as node:
        await (await node.start_process(setup)).spawn(Chatterer, node.runtime.spawn(Answerer))
    assert 1 <= len(heard) <= 10


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("keeper", ["parent", "sibling"])
async def test_a_workers_ask_that_nothing_can_answer_fails(tmp_path, keeper, early):
    path = tmp_path / "heard"
    async with a_node() as node:
        sibling = keeper == "sibling" and await node.start_process(setup)
        to = await sibling.lookup("servant") if sibling else serve(node)
        child = await node.start_process(setup)
        await child.spawn(Asker, to, "keep", "start", str(path))
        if early:
            await child.aclose()
    assert path.read_text() == "AskFailedError\n"


async def test_a_parents_ask_that_nothing_can_answer_fails(tmp_path):
    async with a_node() as node:
        keeper = await (await node.start_process(setup)).lookup("servant")
        node.runtime.spawn(Asker, keeper, "keep", "start", tmp_path / "heard")
    assert (tmp_path / "heard").read_text() == f"{AskFailedError.__name__}\n"


class Timed(Actor):
    def handle(self, ctx, msg):
        if isinstance(msg, Do):
            ctx.send_after(1.3, (msg.reply_to, msg.value))
        else:
            ctx.send(*msg)


@pytest.mark.parametrize("how", ["task", "timer"])
async def test_a_worker_that_is_closed_early_gets_the_answers_of_a_slow_parent(tmp_path, how):
    path = tmp_path / "heard"
    async with a_node() as node:
        runtime = node.runtime
        slow = runtime.spawn(Stage, serve(node), 1.3) if how == "task" else runtime.spawn(Timed)
        child = await node.start_process(setup)
        await child.spawn(Asker, slow, "echo", "start", str(path))
        await child.spawn(Asker, serve(node), "echo", "drain", str(path))
        await child.aclose()
        assert path.read_text() == "answer\n" * 3


async def test_a_worker_gets_the_answer_of_a_third_node_that_it_asked_through_its_parent(tmp_path):
    async with a_node() as server:
        serve(server, Stage, server.runtime.spawn(Servant), 0.5)
        port = await server.listen()
        async with a_node() as node:
            far = await (await node.connect("127.0.0.1", port)).lookup("servant")
            child = await node.start_process(setup)
            await child.spawn(Asker, far, "echo", "start", str(tmp_path / "heard"))
    assert (tmp_path / "heard").read_text() == "answer\n"


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("how", ["stuck", "stopped"])
async def test_a_long_wait_is_logged_and_grace_kills(how, early, caplog, monkeypatch):
    monkeypatch.setattr(_hosting, "_COMPLAIN_AFTER", (0.2,))
    async with a_node(grace=0.6) as node:
        child = await node.start_process(setup)
        pid = await node.runtime.ask(await child.lookup("servant"), Do, "pid", None)
        if how == "stuck":
            node.runtime.send_to(await child.spawn(Asker, None, "", "", ""), Note(0))
        else:
            os.kill(pid, signal.SIGSTOP)
        if early:
            await child.aclose()
    waiting, *_, killing = (text for text in caplog.messages if "did not end" not in text)
    assert "waiting for" in waiting
    assert child.name in waiting
    assert f"killing {child.name}" in killing
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_shut_gate_holds_the_actors_until_it_is_retried_or_the_grace_is_over(
    autojump_clock,
):
    class Stopper(Actor):
        def handle(self, ctx, msg):
            pass

        def on_stop(self, ctx, error):
            stopped.append(trio.current_time())

    async def retry_at_one():
        await trio.sleep(1)
        retries[0]()

    def gate(retry):
        retries.append(retry)
        return len(retries) == 2

    stopped, retries = [], []
    async with trio.open_nursery() as nursery, open_runtime(grace=3) as runtime:
        lowlevel.gate_shutdown(runtime, gate)
        runtime.spawn(Stopper), runtime.spawn(Stopper)
        nursery.start_soon(retry_at_one)
    assert stopped == [1, 3]


class Daemon(Actor):
    """Never pauses. It does not hold up a local shutdown, so it must not hold up this one."""

    def __init__(self, how, to):
        self.how, self.to = how, to

    def on_start(self, ctx):
        ctx.spawn_task(self.run, daemon=True)

    def handle(self, ctx, msg):
        pass

    async def run(self):
        while True:
            if self.how == "ask":
                await current_runtime().ask(self.to, Do, "echo", 1)
            else:
                await current_runtime().send_when_ready(self.to, Note(1))


@pytest.mark.parametrize("how", ["ask", "send"])
@pytest.mark.parametrize("where", ["parent", "worker"])
async def test_a_daemon_that_never_stops_talking_does_not_hold_up_the_end(where, how, caplog):
    got = []
    async with a_node(grace=20) as node:
        runtime, child = node.runtime, await node.start_process(setup)
        batcher = await child.spawn(Batcher, runtime.spawn(Sink, got))
        if where == "parent":
            runtime.spawn(Daemon, how, await child.lookup("servant"))
        else:
            await child.spawn(Daemon, how, serve(node))
        runtime.send_to(runtime.spawn(Stage, batcher, 0.1), "late")
    assert got == ["late"]
    assert "grace" not in caplog.text
