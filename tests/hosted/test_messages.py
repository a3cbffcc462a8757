"""Sending, order, dead letters, names, groups and the stash."""

import copy
import logging
from functools import partial

import pytest
import trio
from core.puppets import Bare, Boom, Call, answer, boom, echo, ignore

from swactor_core import (
    ActorFailed,
    ActorLimitError,
    ActorRestarted,
    ActorStarted,
    ActorStopped,
    DeadLetter,
    DeadLetterReason,
    NameTakenError,
    Restart,
)

ENDS = pytest.mark.parametrize("how", ["stop", "kill", "fail"])


async def test_an_address_works_at_once_and_on_start_comes_first(rig, runtime):
    class Greeter(Bare):
        def on_start(self, ctx):
            self.log.append(("a", "start"))

    await rig.send(runtime.spawn(Greeter, rig.log, "a"), 1)
    assert rig.saw("a") == ["start", 1]


async def test_any_object_is_a_message_and_is_never_copied(rig):
    a, b = await rig.spawn("a", kind=Bare), await rig.spawn("b", kind=Bare)
    messages = [None, False, [], {}, object(), Boom(), a, (None, None)]
    await rig.send(b, *messages)
    await rig.do(a, lambda ctx: [ctx.send(b, msg) for msg in messages])
    assert list(map(id, rig.saw("b"))) == list(map(id, messages * 2))


async def test_an_address_is_a_hashable_value_with_a_readable_repr(rig):
    a, b = await rig.spawn(name="db"), await rig.spawn()
    assert {a: 1, b: 2}[await rig.do(a, lambda ctx: ctx.self_addr)] == 1
    assert a != b
    assert copy.deepcopy([a]) == [a]
    assert "Puppet" in repr(a)
    assert "db" in repr(a)


async def test_an_actor_knows_its_parent_and_its_worker(rig, runtime):
    last = runtime.config.num_workers - 1
    parent = await rig.spawn(worker=0)
    child = await rig.spawn(parent=parent, worker=last)
    assert await rig.do(parent, lambda ctx: (ctx.parent, ctx.worker)) == (None, 0)
    assert await rig.do(child, lambda ctx: (ctx.parent, ctx.worker)) == (parent, last)


@pytest.mark.parametrize("same_worker", [True, False])
async def test_one_actors_messages_keep_their_order_by_whichever_call(rig, runtime, same_worker):
    seen = []
    sender = await rig.spawn(worker=0)
    target = await rig.spawn(
        worker=0 if same_worker else runtime.config.num_workers - 1,
        on_start=lambda ctx: ctx.join_group("g"),
        handle=lambda ctx, msg: seen.append(msg),
    )

    def send_all(ctx):
        ways = [
            partial(ctx.send, target),
            ctx.deliver_to(target),
            partial(ctx.publish, "g"),
            lambda n: ctx.ask(target, lambda reply: n, then=ignore),
            partial(runtime.send_to, target),
        ]
        for n in range(200):
            ways[n % len(ways)](n)

    await rig.do(sender, send_all)
    assert seen == list(range(200))


async def test_sends_from_tasks_and_threads_arrive_in_the_order_they_returned(open_rig):
    async with open_rig(actor_max_messages=2) as rig:
        runtime, a = rig.runtime, await rig.spawn("a", kind=Bare)
        for n in range(0, 100, 5):
            runtime.send_to(a, n)
            await trio.to_thread.run_sync(runtime.send_to, a, n + 1)
            runtime.deliver_to(a)(n + 2)
            await runtime.send_when_ready(a, n + 3)
            runtime.send_to(a, n + 4)
    assert rig.saw("a") == list(range(100))


async def test_a_continuation_takes_its_place_among_messages(rig):
    gone, a = await rig.spawn(), await rig.spawn("a", kind=Bare)
    await rig.end("stop", gone)

    def act(ctx):
        me = ctx.self_addr
        ctx.send(me, 1)
        ctx.ask(gone, lambda reply: ctx.send(reply, 2), then=rig.then("a"))
        ctx.send(me, 3)

    await rig.do(a, act)
    assert rig.saw("a") == [1, 2, 3]


async def test_a_pause_holds_messages_and_timers_but_not_continuations(rig):
    a, work, gate = await rig.spawn("a", kind=Bare), trio.Event(), trio.Event()

    async def finish(event, value):
        await event.wait()
        return value

    def act(ctx):
        ctx.send_after(1, "timer")
        ctx.spawn_task(finish, work, "other work", then=rig.then("a"))
        ctx.spawn_task(finish, gate, "the call", then=rig.then("a"), pause=True)

    await rig.send(a, act, 1)
    await rig.advance(1)
    await rig.send(a, 2)
    await rig.release(work)
    assert rig.saw("a") == ["other work"]
    await rig.release(gate)
    assert rig.saw("a") == ["other work", "the call", 1, "timer", 2]


async def test_messages_are_held_until_the_last_of_several_pauses_ends(rig):
    a, gates = await rig.spawn("a", kind=Bare), [trio.Event(), trio.Event()]
    await rig.send(a, lambda ctx: [ctx.spawn_task(gate.wait, pause=True) for gate in gates], 1)
    await rig.release(gates[1])
    assert rig.saw("a") == []
    await rig.release(gates[0])
    assert rig.saw("a") == [1]


@ENDS
async def test_a_message_to_an_ended_actor_is_a_dead_letter_and_reaches_no_other(rig, how):
    old = await rig.spawn("old", name="x")
    await rig.end(how, old)
    new = await rig.spawn("new", name="x")
    rig.observe()
    await rig.send(old, 1)
    await rig.do(new, lambda ctx: ctx.send(old, 2))
    assert rig.events == [DeadLetter(old, n, DeadLetterReason.STOPPED) for n in (1, 2)]
    assert rig.saw("new") == ["start"]


async def test_every_dead_letter_is_counted_but_few_are_logged(rig, runtime, caplog):
    a = await rig.spawn(name="gone")
    await rig.end("stop", a)
    await rig.send(a, *range(1000))
    assert runtime.statistics().dead_letters == 1000
    assert 1 <= len(caplog.records) <= 20
    assert {record.name for record in caplog.records} == {"swactor"}
    assert "gone" in caplog.text


async def test_observers_see_a_whole_life_until_they_unsubscribe(rig):
    unsubscribe = rig.observe()
    a = await rig.spawn(kind=Bare, supervise=Restart())
    await rig.end("fail", a)
    await rig.end("stop", a)
    unsubscribe()
    await rig.send(a, "unseen")
    failed = rig.events.pop(1)
    assert (type(failed), type(failed.error)) == (ActorFailed, Boom)
    assert (failed.address, failed.message) == (a, boom)
    assert rig.events == [ActorStarted(a), ActorRestarted(a, failed.error), ActorStopped(a, None)]


async def test_a_failing_observer_is_logged_and_hurts_nobody(rig, runtime, caplog):
    runtime.subscribe(boom)
    rig.observe()
    a = await rig.spawn()
    assert rig.events == [ActorStarted(a)]
    assert await runtime.ask(a, Call, answer(1)) == 1
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


@pytest.mark.parametrize("wrap", [lambda event: event, lambda event: [event]], ids=["bare", "list"])
async def test_an_observer_that_forwards_to_an_ended_actor_does_not_loop(rig, runtime, wrap):
    a = await rig.spawn()
    await rig.end("stop", a)
    seen = []

    def forward(event):
        seen.append(event)
        if len(seen) < 100:
            runtime.send_to(a, wrap(event))

    runtime.subscribe(forward)
    await rig.send(a, 1)
    assert 1 <= len(seen) < 10


@ENDS
async def test_a_name_and_a_group_never_outlive_their_actor(rig, runtime, how):
    a = await rig.spawn(name="x", on_start=lambda ctx: ctx.join_group("g"))
    other = await rig.spawn()
    assert runtime.lookup("x") == await rig.do(other, lambda ctx: ctx.lookup("x")) == a
    await rig.end(how, a)
    assert runtime.lookup("x") is await rig.do(other, lambda ctx: ctx.lookup("x")) is None
    runtime.publish("g", 1)
    await rig.settle()
    assert runtime.statistics().dead_letters == 0


async def test_a_name_in_use_is_refused_before_the_factory_runs(rig, runtime):
    a = await rig.spawn(name="x")
    with pytest.raises(NameTakenError, match="'x'"):
        runtime.spawn(boom, name="x")
    with pytest.raises(NameTakenError, match="'x'"):
        await rig.spawn(parent=a, name="x")
    assert runtime.lookup("x") == a


async def test_a_factorys_error_raises_in_the_caller_and_leaves_nothing(rig, runtime):
    a = await rig.spawn()
    with pytest.raises(Boom):
        runtime.spawn(boom, name="x")
    with pytest.raises(TypeError, match="positional"):
        await rig.do(a, lambda ctx: ctx.spawn(Bare, 1, 2, 3, 4, name="x"))
    assert runtime.lookup("x") is None
    assert runtime.statistics().actors == 1


async def test_max_actors_counts_the_living(open_rig):
    async with open_rig(max_actors=3) as rig:
        a, b, _ = [await rig.spawn() for _ in range(3)]
        for parent in (None, a):
            with pytest.raises(ActorLimitError, match="max_actors"):
                await rig.spawn(parent=parent)
        await rig.end("stop", b)
        assert rig.alive(await rig.spawn(parent=a))


async def test_each_member_of_a_group_gets_one_copy_until_it_leaves(rig, runtime):
    a, b, c = [await rig.spawn(label, kind=Bare) for label in "abc"]
    for member in (a, a, b):
        await rig.do(member, lambda ctx: ctx.join_group("g"))
    runtime.publish("g", 1)
    runtime.publish("nobody", 0)
    for member in (b, c):
        await rig.do(member, lambda ctx: ctx.leave_group("g"))
    await rig.do(c, lambda ctx: ctx.publish("g", 2))
    assert [rig.saw(label) for label in "abc"] == [[1, 2], [1], []]


async def test_unstash_puts_messages_back_in_front_in_order(rig):
    a = await rig.spawn("a", kind=Bare)
    gate = await rig.pause(a)
    await rig.send(a, lambda ctx: ctx.stash(1), lambda ctx: ctx.stash(2), 3)
    await rig.send(a, lambda ctx: ctx.unstash(), 4, lambda ctx: ctx.unstash())
    await rig.release(gate)
    assert rig.saw("a") == [3, 1, 2, 4]


@ENDS
async def test_a_stash_left_at_the_end_is_reported(rig, how):
    a = await rig.spawn()
    await rig.do(a, lambda ctx: (ctx.stash(1), ctx.stash(2)))
    rig.observe()
    await rig.end(how, a)
    letters = [event for event in rig.events if isinstance(event, DeadLetter)]
    assert letters == [DeadLetter(a, n, DeadLetterReason.STASHED) for n in (1, 2)]


async def test_a_task_that_delivers_and_then_returns_is_heard_in_that_order(rig, runtime):
    async def stream(deliver):
        for n in range(3):
            deliver(n)
        return await echo("end")

    a = await rig.spawn("a", kind=Bare)
    await rig.do(
        a, lambda ctx: ctx.spawn_task(stream, ctx.deliver_to(ctx.self_addr), then=rig.then("a"))
    )
    assert rig.saw("a") == [0, 1, 2, "end"]


@ENDS
async def test_a_deliver_handle_makes_dead_letters_once_its_incarnation_has_ended(rig, how):
    a, b = await rig.spawn(supervise=Restart()), await rig.spawn("b", kind=Bare)
    deliver = await rig.do(a, lambda ctx: ctx.deliver_to(b))
    await trio.to_thread.run_sync(deliver, 1)
    await rig.end(how, a)
    rig.observe()
    deliver(2)
    await rig.settle()
    assert rig.saw("b") == [1]
    assert rig.events == [DeadLetter(b, 2, DeadLetterReason.SENDER_ENDED)]
