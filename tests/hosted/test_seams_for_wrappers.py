"""What a wrapper of an actor's turns needs: turns from outside, word of work, and copies."""

from swactor_core import Actor, Runtime, lowlevel
from swactor_core.testing import VirtualClock


class Runs(Actor):
    def handle(self, ctx, msg):
        msg(ctx)


def nap(ctx, seconds):
    yield from ctx.sleep(seconds)


def test_a_given_turn_runs_while_messages_are_held_but_not_after_the_end():
    runtime, seen = Runtime(clock=(clock := VirtualClock())), []
    actor = runtime.spawn(Runs)
    runtime.send_to(actor, lambda ctx: ctx.run(nap, 5))
    runtime.send_to(actor, lambda _: seen.append("message"))
    clock.advance(1, runtime.tick)
    lowlevel.give_turn(actor, lambda ctx: seen.append(ctx.self_addr))
    clock.advance(9, runtime.tick)
    runtime.kill(actor)
    lowlevel.give_turn(actor, lambda _: seen.append("too late"))
    clock.advance(1, runtime.tick)
    assert seen == [actor, "message"]


def test_work_has_ended_only_when_no_continuation_starts_more():
    def start(ctx):
        lowlevel.when_work_ends(ctx, lambda: ended.append(clock.now()))
        ctx.sleep(1, then=lambda ctx, _: ctx.run(nap, 2))

    runtime, ended = Runtime(clock=(clock := VirtualClock())), []
    actor = runtime.spawn(Runs)
    runtime.send_to(actor, start)
    clock.advance(10, runtime.tick)
    runtime.send_to(actor, lambda ctx: ctx.run(nap, 1))
    clock.advance(10, runtime.tick)
    assert ended == [3]


def test_a_copy_is_handled_in_order_and_traced_but_is_never_a_dead_letter():
    runtime, seen = Runtime(), []
    actor = runtime.spawn(Runs)
    with runtime.trace() as trace:
        runtime.send_to(actor, lambda _: seen.append(1))
        lowlevel.send_copy(actor, lambda ctx: (seen.append(2), ctx.kill(actor)))
        lowlevel.send_copy(actor, lambda _: seen.append(3))
        while runtime.tick():
            pass
    assert (seen, len(trace.entries), runtime.statistics().dead_letters) == ([1, 2], 2, 0)
