"""What a wrapper of an actor's turns needs: a turn from outside, and word that work has ended."""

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
