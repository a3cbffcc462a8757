"""Asks, flows and jobs that a durable actor starts."""

import pytest
from durable_support import Boom, Box, Do, Note, Read, boom, box_kit, do, script

from swactor_core import Actor, AskFailedError
from swactor_core.testing import Probe


def flow(steps, **options):
    """Number a script that runs `steps(box, ctx)` as a flow, whose result is the answer."""
    return script(lambda box, ctx, reply: ctx.run(lambda _: steps(box, ctx), then=reply, **options))


def test_each_step_of_a_flow_is_saved_and_the_flow_itself_is_not(kit):
    def steps(box, ctx):
        box.log.append((yield from ctx.ask(ctx.address(Box, "b"), Note, "hello")))
        yield from ctx.sleep(10)
        box.log.append("slept")
        return "done"

    a, probe = kit.address(Box, "a"), Probe(kit.runtime)
    probe.ask(a, Do, flow(steps))
    kit.advance(10)
    assert (probe.messages, kit.state(Box, "a").log) == (["done"], [1, "slept"])
    probe.ask(a, Do, flow(steps))
    kit.advance(5)
    kit.restart()
    kit.advance(100)
    assert isinstance(probe.messages[1], AskFailedError)
    assert kit.ask(a, Read) == [1, "slept", 2]


@pytest.mark.parametrize("waits", [0, 1])
def test_a_step_that_raises_is_undone_though_its_reply_gets_the_error(kit, waits, caplog):
    def steps(box, ctx):
        for _ in range(waits):
            box.log.append("earlier")
            yield from ctx.ask(ctx.address(Box, "b"), Read)
        box.log.append("undone")
        ctx.send(ctx.address(Box, "b"), Note("undone"))
        boom()

    with pytest.raises(Boom):
        kit.ask(kit.address(Box, "a"), Do, flow(steps))
    assert kit.ask(kit.address(Box, "a"), Read) == ["earlier"] * waits
    assert kit.state(Box, "b").log == []
    assert [type(each.exc_info[1]) for each in caplog.records if each.exc_info] == [Boom]
    assert kit.runtime.statistics().failures == 1


@pytest.mark.parametrize("waits", [0, 1])
def test_a_then_gets_the_error_once_in_a_turn_of_its_own(kit, waits):
    def start(box, ctx):
        def steps(ctx):
            for _ in range(waits):
                yield from ctx.sleep(0)
            box.log.append("undone")
            boom()

        ctx.run(steps, then=lambda ctx, result: box.log.append(type(result.error).__name__))

    kit.send(kit.address(Box, "a"), do(start))
    kit.advance(1)
    assert kit.state(Box, "a").log == ["Boom"]


def test_a_turn_that_raises_cancels_the_other_flows_and_what_they_do_as_they_end(kit):
    def steps(box, ctx):
        try:
            yield from ctx.sleep(10)
        finally:
            box.log.append("finally")
            ctx.send(ctx.address(Box, "b"), Note("finally"))

    a, probe = kit.address(Box, "a"), Probe(kit.runtime)
    probe.ask(a, Do, flow(steps, pause=False))
    kit.send(a, Note("boom"))
    assert [type(error) for error in probe.messages] == [AskFailedError]
    kit.advance(100)
    assert (kit.ask(a, Read), kit.state(Box, "b").log) == ([], [])


def test_the_finally_of_a_flow_whose_own_step_is_undone_is_undone_too(kit):
    def steps(box, ctx):
        yield from ctx.sleep(0)
        box.count += 1
        try:
            box.typo = True
            yield from ctx.sleep(1)
        finally:
            box.count -= 1

    probe = Probe(kit.runtime)
    probe.ask(kit.address(Box, "a"), Do, flow(steps))
    kit.advance(5)
    assert "is no field" in str(probe.errors[0])
    assert kit.state(Box, "a") == Box()


def test_a_job_starts_only_after_its_turn_is_saved_and_never_if_that_raises(kit):
    def start(box, ctx):
        box.count += 1
        ctx.spawn_blocking(int, then=lambda ctx, result: box.log.append(result.unwrap()))

    a = kit.address(Box, "a")
    kit.send(a, do(lambda box, ctx: (start(box, ctx), boom())))
    kit.runtime.send_to(a, do(start))
    kit.engine.run_until_idle()
    assert (kit.engine.jobs, kit.state(Box, "a").count) == ([], 0)
    kit.settle()
    (job,) = kit.engine.jobs
    job.finish(7)
    kit.settle()
    assert kit.state(Box, "a") == Box([7], 1)


def test_a_continuation_that_raises_is_undone_and_logged(kit, caplog):
    def then(box, ctx):
        box.log.append("undone")
        boom()

    a = kit.address(Box, "a")
    kit.send(a, do(lambda box, ctx: ctx.ask(a, Read, then=lambda ctx, _: then(box, ctx))))
    assert kit.ask(a, Read) == []
    assert caplog.text.count("It undid a turn of Box 'a'") == 1


def test_an_answer_that_cannot_be_saved_or_sent_fails_the_ask(kit):
    def bad_state(box, ctx):
        yield from ctx.ask(ctx.address(Box, "b"), Read)
        box.count = "many"
        return "done"

    def bad_answer(box, ctx):
        yield from ctx.ask(ctx.address(Box, "b"), Read)
        return object()

    with pytest.raises(Exception, match=r"Box\.count is annotated int"):
        kit.ask(kit.address(Box, "a"), Do, flow(bad_state))
    with pytest.raises(Exception, match="messages="):
        kit.ask(kit.address(Box, "a"), Do, flow(bad_answer))
    assert kit.ask(kit.address(Box, "a"), Note, 1) == 1


@pytest.mark.parametrize("saved", [1, 300])
def test_saved_sends_and_asks_to_one_target_keep_their_order(kit, saved):
    def mix(box, ctx):
        b, numbers = ctx.address(Box, "b"), iter(range(3 * saved + 3))
        for _ in range(3):
            ctx.ask(b, Note, next(numbers), then=lambda *_: None)
            for _ in range(saved):
                ctx.send(b, Note(next(numbers)))

    for times in (1, 2):  # The target is in memory the second time.
        kit.send(kit.address(Box, "a"), do(mix))
        assert kit.state(Box, "b").log == [*range(3 * saved + 3)] * times


def test_ask_all_gives_outcomes_by_the_addresses_that_were_asked(kit):
    targets = [kit.address(Box, key) for key in "bcb"]

    def steps(box, ctx):
        outcomes = yield from ctx.ask_all(targets, Note, "hello")
        ctx.ask_all(targets, Read, then=lambda ctx, outcomes: box.log.extend(outcomes))
        return {address: result.unwrap() for address, result in outcomes.items()}

    assert kit.ask(kit.address(Box, "a"), Do, flow(steps)) == dict.fromkeys(targets, 1)
    assert kit.state(Box, "a").log == targets[:2]


def test_a_plain_actors_answer_is_copied_and_an_ask_times_out_after_30_seconds(kit):
    class Plain(Actor):
        def handle(self, ctx, msg):
            if not hasattr(self, "items"):
                self.items = [1]
                ctx.send(msg.reply_to, self.items)
                self.items.append(2)
            self.unanswered = msg

    def steps(box, ctx):
        box.log = yield from ctx.ask(ctx.lookup("plain"), Read)
        yield from ctx.ask(ctx.lookup("plain"), Read)

    kit.runtime.spawn(Plain, name="plain")
    probe = Probe(kit.runtime)
    probe.ask(kit.address(Box, "a"), Do, flow(steps))
    kit.advance(29)
    assert (probe.messages, kit.state(Box, "a").log) == ([], [1])
    kit.advance(1)
    assert isinstance(probe.messages[0], TimeoutError)


def test_delete_cancels_work_and_a_flow_that_deletes_can_still_answer(kit):
    def steps(box, ctx):
        yield from ctx.ask(ctx.address(Box, "b"), Read)
        ctx.delete()
        return "gone"

    a = kit.address(Box, "a")
    kit.send(a, do(lambda box, ctx: ctx.sleep(5, then=lambda *_: box.log.append("late"))))
    assert kit.ask(a, Do, flow(steps)) == "gone"
    kit.advance(10)
    assert kit.ask(a, Read) == []


def test_saved_mail_that_a_crash_finds_queued_is_no_dead_letter(kit):
    def start(box, ctx):
        ctx.send(ctx.self_addr, Note("saved"))
        ctx.spawn_blocking(int, pause=True)

    kit.send(kit.address(Box, "a"), do(start))
    crashed = kit.runtime
    assert crashed.actors()[0].queued == 1
    kit.restart()
    kit.settle()
    assert (crashed.statistics().dead_letters, kit.state(Box, "a").log) == (0, ["saved"])


def test_an_actor_with_work_under_way_stays_in_memory_until_that_ends():
    with box_kit(idle=1, max_active=1) as kit:
        kit.send(kit.address(Box, "a"), do(lambda box, ctx: ctx.spawn_blocking(int)))
        kit.send(kit.address(Box, "b"), Note(1))
        kit.advance(100)
        assert len(kit.runtime.actors()) == 1
        kit.engine.jobs[0].finish()
        kit.advance(1)
        assert kit.runtime.actors() == []
