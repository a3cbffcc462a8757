"""An ask ends once, and never hangs."""

import time
from dataclasses import make_dataclass
from functools import partial
from typing import NamedTuple

import attrs
import outcome
import pytest
import trio
from core.puppets import Bare, Boom, Call, answer, boom, ignore, keep_in, plain

from swactor_core import AskFailedError, Restart, Resume, Stop


@pytest.fixture(params=["from_trio", "from_an_actor"])
async def start_asking(request, rig, nursery):
    """Call `ask` or `ask_all`, and return the list that what `then` would get goes in."""
    asker = await rig.spawn(kind=Bare)

    async def start_asking(method, *args, **options):
        results = []

        async def wait():
            result = await outcome.acapture(partial(getattr(rig.runtime, method), *args, **options))
            results.append(result if method == "ask" else result.unwrap())

        def start(ctx):
            getattr(ctx, method)(*args, then=lambda _, result: results.append(result), **options)

        if request.param == "from_trio":
            nursery.start_soon(wait)
            await rig.settle()
        else:
            await rig.do(asker, start)
        return results

    return start_asking


@pytest.fixture
async def ask(start_asking):
    return partial(start_asking, "ask")


@pytest.fixture
async def ask_all(start_asking):
    return lambda targets, **options: start_asking("ask_all", targets, Call, None, **options)


async def test_an_answer_is_an_ordinary_value(rig, ask):
    (result,) = await ask(await rig.spawn(kind=Bare), Call, answer(7))
    assert (type(result), result, repr(result)) == (outcome.Value, outcome.Value(7), "Value(7)")
    assert result.unwrap() == 7
    with pytest.raises(outcome.AlreadyUsedError):
        result.unwrap()


def cause_of(results):
    """The type of what caused the one `AskFailedError` in `results`."""
    assert list(map(plain, results)) == [AskFailedError]
    cause = results[0].error.__cause__
    return cause and type(cause)


@pytest.mark.parametrize("value", [42, None, Boom()], ids=repr)
async def test_any_value_is_an_answer(rig, ask, value):
    assert await ask(await rig.spawn(), Call, answer(value)) == [outcome.Value(value)]


async def test_fail_makes_the_ask_raise_that_error_and_the_actor_goes_on(rig, ask):
    a, error = await rig.spawn(), KeyError("x")
    assert await ask(a, Call, lambda ctx, reply: ctx.fail(reply, error)) == [outcome.Error(error)]
    assert rig.alive(a)


async def test_a_reply_can_be_stored_forwarded_and_answered_from_anywhere(rig, runtime, ask):
    a, b, kept = await rig.spawn(), await rig.spawn(), []
    results = await ask(a, Call, lambda ctx, reply: ctx.send(b, Call(keep_in(kept), reply)))
    assert (results, kept[0].abandoned) == ([], False)
    await trio.to_thread.run_sync(runtime.send_to, kept[0], 7)
    await rig.settle()
    assert results == [outcome.Value(7)]


@pytest.mark.parametrize(("how", "cause"), [("stop", None), ("kill", None), ("fail", Boom)])
@pytest.mark.parametrize("when", ["before", "taken", "forwarded", "stashed"])
async def test_an_ask_fails_at_once_when_its_target_ends(rig, ask, when, how, cause):
    a, b, kept = await rig.spawn(), await rig.spawn(), []
    fn = {
        "forwarded": lambda ctx, reply: ctx.send(b, Call(keep_in(kept), reply)),
        "stashed": lambda ctx, reply: (kept.append(reply), ctx.stash(Call(ignore, reply))),
    }.get(when, keep_in(kept))
    if when == "before":
        await rig.end(how, a)
    results = await ask(a, Call, fn)
    if when != "before":
        assert results == []
        await rig.end(how, a)
    assert cause_of(results) is cause


async def test_a_queued_ask_fails_when_its_target_is_killed(rig, ask):
    a = await rig.spawn()
    await rig.pause(a)
    results = await ask(a, Call, answer(1))
    await rig.end("kill", a)
    assert cause_of(results) is None


async def test_a_restart_fails_the_asks_it_took_but_not_the_stashed_or_queued(rig, ask):
    a, kept = await rig.spawn(supervise=Restart()), []
    taken = await ask(a, Call, keep_in(kept))
    stashed = await ask(a, Call, lambda ctx, reply: ctx.stash(Call(answer(1), reply)))
    gate = await rig.pause(a)
    await rig.send(a, boom)
    queued = await ask(a, Call, answer(2))
    await rig.release(gate)
    assert cause_of(taken) is Boom
    assert (stashed, queued) == ([outcome.Value(1)], [outcome.Value(2)])


@pytest.mark.parametrize("policy", [Stop(), Resume(), Restart()], ids=repr)
async def test_an_ask_fails_with_the_error_of_the_handler_that_it_broke(rig, ask, policy):
    kept = []
    a = await rig.spawn(supervise=policy)
    assert cause_of(await ask(a, Call, lambda ctx, reply: boom(kept.append(reply)))) is Boom


class Plain:
    def __init__(self, reply):
        self.reply = reply


class Named(NamedTuple):
    reply: object


@attrs.define
class Attrs:
    reply: object


Slotted = make_dataclass("Slotted", ["reply"], slots=True)


@pytest.mark.parametrize("shape", [Plain, Named, Attrs, Slotted])
@pytest.mark.parametrize("fate", ["failure", "dead letter"])
async def test_an_ask_fails_with_any_message_that_carries_its_reply(rig, ask, shape, fate):
    a, b, kept = await rig.spawn(), await rig.spawn(handle=boom, supervise=Resume()), []
    if fate == "dead letter":
        await rig.end("stop", b)
    results = await ask(a, Call, lambda ctx, r: (kept.append(r), ctx.send(b, shape(r))))
    assert cause_of(results) is (Boom if fate == "failure" else None)


async def test_forgetting_to_answer_is_an_error_and_not_a_hang(rig, ask):
    a = await rig.spawn(name="forgetful")
    results = await ask(a, Call, ignore)
    assert cause_of(results) is None
    assert "forgetful" in str(results[0].error)
    assert "ctx.send(reply" in str(results[0].error)


@pytest.mark.parametrize("by_an_actor", [False, True])
async def test_forgetting_is_noticed_though_the_askers_thread_is_asleep(rig, runtime, by_an_actor):
    """Without the GIL, an object is freed by the thread that made it."""
    asker, a = await rig.spawn(), await rig.spawn()
    args = (a, Call, lambda ctx, reply: time.sleep(0.01))
    if by_an_actor:
        runtime.send_to(asker, lambda ctx: ctx.ask(*args, then=rig.then("then")))
        await runtime.wait_idle()
        assert rig.saw("then") == [AskFailedError]
    else:
        with pytest.raises(AskFailedError):
            await runtime.ask(*args)


async def test_a_reply_in_the_state_of_a_failed_helper_fails_its_ask(rig, ask):
    class Hoarder(Bare):
        def handle(self, ctx, msg):
            if isinstance(msg, Call):
                self.kept = msg
            else:
                raise Boom

    a, helper = await rig.spawn(), await rig.spawn(kind=Hoarder)
    results = await ask(a, Call, lambda ctx, reply: ctx.send(helper, Call(None, reply)))
    await rig.end("fail", helper)
    assert list(map(plain, results)) == [AskFailedError]


async def test_a_second_reply_is_counted_but_not_logged_and_hurts_nobody(rig, ask, caplog):
    a = await rig.spawn()
    results = await ask(a, Call, lambda ctx, reply: (ctx.send(reply, 1), ctx.send(reply, 2)))
    assert results == [outcome.Value(1)]
    assert rig.runtime.statistics().late_replies == 1
    assert rig.alive(a)
    assert caplog.records == []


async def test_a_late_failure_is_counted_like_a_late_reply(rig, ask):
    a = await rig.spawn()
    results = await ask(a, Call, lambda ctx, reply: (ctx.send(reply, 1), ctx.fail(reply, Boom())))
    assert results == [outcome.Value(1)]
    assert rig.runtime.statistics().late_replies == 1


async def test_one_cancelled_caller_does_not_break_a_batch_for_the_rest(rig, runtime):
    a, kept, answers, scopes = await rig.spawn(), [], {}, [trio.CancelScope() for _ in range(3)]

    async def call(n):
        with scopes[n]:
            answers[n] = await runtime.ask(a, Call, keep_in(kept))

    async with trio.open_nursery() as nursery:
        for n in range(3):
            nursery.start_soon(call, n)
            await rig.settle()
        scopes[1].cancel()
        await rig.settle()
        assert [reply.abandoned for reply in kept] == [False, True, False]
        await rig.do(a, lambda ctx: [ctx.send(reply, n) for n, reply in enumerate(kept)])
    assert answers == {0: 0, 2: 2}


async def test_an_actors_ask_times_out_once_and_its_pause_ends(rig):
    a, b, kept = await rig.spawn("a", kind=Bare), await rig.spawn(), []

    def act(ctx):
        ctx.ask(b, Call, keep_in(kept), then=rig.then("a"), timeout=2, pause=True)

    await rig.send(a, act, "held")
    await rig.advance(1.75)
    assert rig.saw("a") == []
    await rig.advance(0.25)
    assert kept[0].abandoned
    await rig.send(kept[0], "late")
    assert rig.saw("a") == [TimeoutError, "held"]


@pytest.mark.parametrize("how", ["cancel", "kill", "fail"])
async def test_a_reply_is_abandoned_when_its_asker_gives_up_or_ends(rig, how):
    a, b, kept = await rig.spawn(supervise=Restart()), await rig.spawn(), []
    handle = await rig.do(a, lambda ctx: ctx.ask(b, Call, keep_in(kept), then=rig.then("then")))
    await (rig.do(a, lambda _: handle.cancel()) if how == "cancel" else rig.end(how, a))
    assert kept[0].abandoned
    await rig.send(kept[0], "late")
    assert rig.saw("then") == []


async def test_an_error_in_making_the_message_raises_in_the_caller(rig, runtime):
    a = await rig.spawn("a", kind=Bare)
    with pytest.raises(Boom):
        await runtime.ask(a, boom)
    with pytest.raises(Boom):
        await runtime.ask_all([a], boom)
    with pytest.raises(Boom):
        await rig.do(a, lambda ctx: ctx.ask(a, boom, then=rig.then("a"), pause=True))
    with pytest.raises(Boom):
        await rig.do(a, lambda ctx: ctx.ask_all([a], boom, then=rig.then("a"), pause=True))
    await rig.send(a, "not paused")
    assert rig.saw("a") == ["not paused"]
    assert runtime.statistics().asks == 0


async def test_ask_all_gives_partial_results_in_order_at_one_deadline(rig, ask_all):
    kept = []
    behaviours = [
        lambda ctx, msg: kept.append(msg.reply),
        lambda ctx, msg: ctx.send(msg.reply, "yes"),
        lambda ctx, msg: ctx.fail(msg.reply, KeyError()),
        boom,
        lambda ctx, msg: kept.append(msg.reply),
    ]
    targets = [await rig.spawn(handle=each) for each in behaviours]
    results = await ask_all(iter(targets), timeout=2)
    await rig.advance(1.75)
    assert results == []
    await rig.advance(0.25)
    (outcomes,) = results
    assert list(outcomes) == targets
    expected = [TimeoutError, "yes", KeyError, AskFailedError, TimeoutError]
    assert list(map(plain, outcomes.values())) == expected
    assert [reply.abandoned for reply in kept] == [True, True]


@pytest.mark.parametrize("count", [0, 1, 3])
async def test_ask_all_asks_each_target_once_and_ends_with_the_last_answer(rig, ask_all, count):
    asked = []

    def reply(ctx, msg):
        asked.append(ctx.self_addr)
        ctx.send(msg.reply, ctx.self_addr)

    targets = [await rig.spawn(handle=reply) for _ in range(count)]
    assert await ask_all(targets * 2, timeout=9) == [{t: outcome.Value(t) for t in targets}]
    assert len(asked) == count


async def test_ask_all_sends_nothing_if_a_message_cannot_be_made(rig, runtime):
    targets, makers = [await rig.spawn("target", kind=Bare) for _ in range(2)], [boom, ignore]
    with pytest.raises(Boom):
        await runtime.ask_all(targets, lambda reply: makers.pop()())
    await runtime.wait_idle()
    assert rig.saw("target") == []


async def test_a_cancelled_ask_all_abandons_every_reply(rig, runtime):
    asker, kept = await rig.spawn("asker", kind=Bare), []
    targets = [await rig.spawn() for _ in range(2)]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(runtime.ask_all, targets, Call, keep_in(kept))
        await rig.settle()
        nursery.cancel_scope.cancel()
    handle = await rig.do(
        asker, lambda ctx: ctx.ask_all(targets, Call, keep_in(kept), then=boom, pause=True)
    )
    await rig.send(asker, "held")
    assert rig.saw("asker") == []
    handle.cancel()
    await runtime.wait_idle()
    assert [reply.abandoned for reply in kept] == [True] * 4
    assert rig.saw("asker") == ["held"]
