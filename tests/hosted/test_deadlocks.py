"""A paused ask that is sure to wait for ever fails at once, and no other does."""

import pytest
import trio
from core.puppets import Bare, Call, answer, keep_in

from swactor_core import AskFailedError


def pausing(rig, label, to, fn=None, **options):
    return lambda ctx: ctx.ask(
        to, Call, fn or answer(label), then=rig.then(label), pause=True, **options
    )


@pytest.mark.parametrize("timeout", [None, 60])
async def test_a_paused_ask_to_oneself_fails_at_once(rig, timeout):
    a = await rig.spawn("a", kind=Bare)
    await rig.send(a, pausing(rig, "a", a, rig.then("a"), timeout=timeout), "next")
    assert rig.saw("a") == [AskFailedError, "next"]


async def test_a_paused_ask_all_fails_only_for_oneself(rig):
    a, b, got = await rig.spawn(), await rig.spawn(), []
    await rig.do(
        a, lambda c: c.ask_all([a, b], Call, answer(1), then=lambda _, r: got.append(r), pause=True)
    )
    assert (type(got[0][a].error), got[0][b].value) == (AskFailedError, 1)


async def test_an_ask_to_oneself_without_a_pause_is_answered(rig):
    a = await rig.spawn(kind=Bare)
    await rig.do(a, lambda ctx: ctx.ask(a, Call, answer(1), then=rig.then("a")))
    assert rig.saw("a") == [1]


async def close_a_ring(rig, size, timeouts=()):
    """Have each actor pause on an ask to the next, which is paused already."""
    actors = [await rig.spawn(kind=Bare, name=f"actor{n}") for n in range(size)]
    gate, errors = trio.Event(), []

    def close(ctx, _):
        ctx.ask(actors[1], Call, answer(0), then=lambda _, r: errors.append(r), pause=True)

    await rig.do(actors[0], lambda ctx: ctx.spawn_task(gate.wait, then=close, pause=True))
    for n in reversed(range(1, size)):
        timeout = 5 if n in timeouts else None
        await rig.do(actors[n], pausing(rig, n, actors[(n + 1) % size], timeout=timeout))
    await rig.release(gate)
    return errors


@pytest.mark.parametrize("size", [2, 3, 7])
async def test_the_ask_that_closes_a_cycle_fails_and_names_every_actor(rig, size):
    (result,) = await close_a_ring(rig, size)
    assert isinstance(result.error, AskFailedError)
    assert all(f"'actor{n}'" in str(result.error) for n in range(size))
    assert [rig.saw(n) for n in range(1, size)] == [[n] for n in range(1, size)]


async def test_a_cycle_with_a_timeout_in_it_is_left_to_that(rig):
    results = await close_a_ring(rig, 3, timeouts=[1])
    assert results == []
    await rig.advance(5)
    assert (rig.saw(1), results[0].value, rig.saw(2)) == ([TimeoutError], 0, [2])


async def test_a_request_that_was_taken_makes_no_certain_cycle(rig):
    a, b, kept = await rig.spawn(kind=Bare), await rig.spawn(kind=Bare), []

    def ask_back(ctx, reply):
        keep_in(kept)(ctx, reply)
        pausing(rig, "b", a)(ctx)

    await rig.do(a, pausing(rig, "a", b, ask_back))
    assert rig.log == []
    await rig.send(kept.pop(), "from elsewhere")
    assert rig.log == [("a", "from elsewhere"), ("b", "b")]


async def test_waiting_behind_a_paused_actor_is_no_cycle(rig):
    a, b, c = [await rig.spawn(kind=Bare) for _ in range(3)]
    gate = await rig.pause(c)
    await rig.do(b, pausing(rig, "b", c))
    await rig.do(a, pausing(rig, "a", b))
    await rig.release(gate)
    assert rig.log == [("b", "b"), ("a", "a")]
