"""Programs in which something holds what another waits for. Each must end by itself."""

import gc
import traceback
from functools import partial

import pytest
import trio

from swactor_core import Actor, AskFailedError, Restart, Resume, RuntimeConfig, Stop
from swactor_core.patterns import Child, Supervisor
from swactor_trio import current_runtime, open_runtime, pump


class Doer(Actor):
    def __init__(self, handle=None, on_start=None):
        self.handle = handle or self.handle
        self.on_start = on_start or self.on_start


def bare(reply):
    return reply


def ignore(*_):
    pass


async def raise_later(*_):
    raise OSError


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def answer_later(reply, ctx, result):
    ctx.send(reply, result.unwrap())


def answer_all(batch, ctx, result):
    for request in batch:
        ctx.send(request["reply"], result.unwrap())


HOLDERS = {
    "closure": lambda c, r: c.spawn_task(raise_later, then=lambda c, x: c.send(r, x.unwrap())),
    "partial": lambda c, r: c.spawn_task(raise_later, then=partial(answer_later, r)),
    "batch": lambda c, r: c.spawn_task(raise_later, then=partial(answer_all, [{"reply": r}])),
    "task": lambda c, r: c.spawn_task(raise_later, r),
    "blocking call": lambda c, r: c.spawn_blocking(divmod, r, 0),
}


@pytest.mark.parametrize("policy", [Stop(), Restart(), Resume()], ids=repr)
@pytest.mark.parametrize("holder", HOLDERS)
async def test_an_ask_hears_of_the_failure_of_whatever_held_its_reply(
    holder, policy, no_collector, caplog
):
    """The observer keeps the error, and pytest keeps the log record."""
    async with open_runtime() as runtime:
        events = []
        runtime.subscribe(events.append)
        back = runtime.spawn(Doer, HOLDERS[holder], supervise=policy, name="back")
        front = runtime.spawn(Doer, lambda ctx, reply: ctx.send(back, reply))
        with trio.fail_after(10), pytest.raises(AskFailedError, match="'back' failed") as caught:
            await runtime.ask(front, bare)
    assert caught.value.__cause__ is caplog.records[0].exc_info[1]


async def test_a_failed_continuation_leaves_the_replies_in_its_actors_state_alone():
    waiting = []

    def handle(ctx, reply):
        def fail(ctx, _):
            ctx.spawn_task(trio.sleep, 0, then=lambda ctx, _: ctx.send(waiting.pop(), "answer"))
            raise OSError(len(waiting))

        waiting.append(reply)
        ctx.spawn_task(trio.sleep, 0, then=fail)

    async with open_runtime() as runtime:
        assert await runtime.ask(runtime.spawn(Doer, handle, supervise=Resume()), bare) == "answer"


async def test_a_kept_error_still_says_where_it_came_from():
    def divide(ctx, reply):
        return 1 / 0

    async with open_runtime() as runtime:
        with pytest.raises(AskFailedError) as caught:
            await runtime.ask(runtime.spawn(Doer, divide), bare)
    assert "in divide\n    return 1 / 0" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("stashes", [False, True])
async def test_a_parent_that_holds_its_childs_ask_can_stop(stashes, autojump_clock):
    kept, heard = [], []

    def pull(ctx):
        ctx.ask(ctx.parent, bare, then=lambda _, result: heard.append(type(result.error)))

    def hold(ctx, reply):
        (ctx.stash if stashes else kept.append)(reply)

    async with open_runtime() as runtime:
        parent = runtime.spawn(Doer, hold, lambda ctx: ctx.spawn(Doer, None, pull))
        await trio.sleep(1)
        runtime.stop(parent)
        with trio.fail_after(1):
            await runtime.wait_stopped(parent)
    assert heard == [AskFailedError]


async def test_a_supervised_child_in_its_delay_ends_at_shutdown(autojump_clock):
    heard = []
    child = Child(Doer, lambda ctx, msg: 1 / 0)

    def ask_it(ctx):
        ctx.spawn_task(current_runtime().ask, db, bare, then=lambda _, r: heard.append(r.error))

    with trio.fail_after(5):
        async with open_runtime() as runtime:
            top = runtime.spawn(Supervisor.of(child, restart=Restart(delay=10)))
            db = await runtime.ask(top, child.find)
            runtime.send_to(db, "fail")
            runtime.spawn(Doer, None, ask_it)
            await trio.sleep(1)
    assert [type(error) for error in heard] == [AskFailedError]


async def test_a_full_pump_does_not_keep_a_hopeless_ask_from_failing(autojump_clock):
    read, handled = [], []

    async def source():
        for item in range(100):
            read.append(item)
            yield item

    def handle(ctx, item):
        handled.append(item)
        if item == 0:
            ctx.ask(holder, bare, then=ignore, pause=True)

    with trio.fail_after(1):
        async with open_runtime(RuntimeConfig(actor_max_messages=4)) as runtime:
            holder = runtime.spawn(Doer, lambda ctx, reply: ctx.stash(reply))
            runtime.spawn(Doer, handle, lambda ctx: pump(ctx, source(), int, then=ignore))
    assert handled == read


async def test_hooks_set_on_the_instance_run():
    ran = []

    def make():
        actor = Doer()
        for hook in ("on_start", "on_drain", "on_stop"):
            setattr(actor, hook, lambda *_, hook=hook: ran.append(hook))
        return actor

    async with open_runtime() as runtime:
        runtime.spawn(make)
    assert ran == ["on_start", "on_drain", "on_drain", "on_stop"]
