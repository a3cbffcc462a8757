"""A turn is a transaction. These run on the kit, with no event loop."""

import pytest
from durable_support import Boom, Box, Do, Note, Read, boom, box_kit, do, script

from swactor_core import ActorFailed, AskFailedError
from swactor_core.testing import Probe
from swactor_trio.net import MessageError


def test_state_outlives_a_restart_and_transient_fields_do_not(kit):
    a = kit.address(Box, "a")
    kit.send(a, do(lambda box, ctx: (box.log.append(ctx.key), setattr(box, "cache", object()))))
    kit.restart()
    answer = kit.ask(a, Do, script(lambda box, ctx, reply: ctx.send(reply, (box.log, box.cache))))
    assert answer == (["a"], None)


def test_a_change_between_equal_values_is_saved(kit):
    a = kit.address(Box, "a")
    for value in (1, True, 1.0):
        kit.send(a, do(lambda box, ctx, value=value: setattr(box, "log", [value])))
        assert type(kit.state(Box, "a").log[0]) is type(value)


def test_a_handler_that_returns_a_flow_instead_of_running_it_fails(kit, monkeypatch):
    monkeypatch.setattr(Box, "handle", lambda *_: (step for step in ()))
    with pytest.raises(AskFailedError, match="plain `def`"):
        kit.ask(kit.address(Box, "a"), Read)


def test_a_turn_that_raises_did_nothing_and_the_actor_goes_on(kit, caplog):
    a, probe, events = kit.address(Box, "a"), Probe(kit.runtime), []
    kit.runtime.subscribe(events.append)
    kit.send(a, Note("kept"))

    def everything(box, ctx, reply):
        box.log.append("lost")
        box.cache = "lost"
        ctx.send(ctx.address(Box, "b"), Note("lost"))
        ctx.send(probe.address, "lost")
        ctx.send(reply, "lost")
        ctx.set_timer("t", 1, Note("lost"))
        ctx.delete()
        boom()

    with pytest.raises(AskFailedError, match=r"Box 'a' failed.*on purpose") as caught:
        kit.ask(a, Do, script(everything))
    assert isinstance(caught.value.__cause__, Boom)
    kit.advance(5)
    assert kit.ask(a, Do, script(lambda box, ctx, reply: ctx.send(reply, box.cache))) is None
    assert (kit.ask(a, Read), kit.state(Box, "b"), probe.messages) == (["kept"], Box(), [])
    assert [type(e.error) for e in events if isinstance(e, ActorFailed)] == [Boom]
    assert "Box 'a'" in caplog.text


def test_a_reply_deep_in_the_message_fails_with_the_cause_too(kit):
    with pytest.raises(AskFailedError) as caught:
        kit.ask(kit.address(Box, "a"), lambda reply: Note([{"deep": reply}]))
    assert "cannot hold a Reply" in str(caught.value.__cause__)


def test_a_message_is_what_it_was_at_its_send(kit):
    a, probe, outside = kit.address(Box, "a"), Probe(kit.runtime), ["before"]
    kit.runtime.send_to(a, Note(outside))
    outside.append("after")
    kit.runtime.send_to(a, do(lambda box, ctx: ctx.send(probe.address, box.log)))
    kit.send(a, Note("later"))
    assert probe.messages == [[["before"]]]


def test_an_error_arrives_as_it_would_from_another_node(kit):
    refuse = script(lambda box, ctx, reply: ctx.fail(reply, Boom("no")))
    with pytest.raises(Boom) as caught:
        kit.ask(kit.address(Box, "a"), Do, refuse)
    assert (caught.value.args, caught.value.type_name) == (("no",), "Boom")


def test_a_forgotten_reply_fails_its_ask(kit):
    with pytest.raises(AskFailedError, match="dropped unanswered"):
        kit.ask(kit.address(Box, "a"), Do, script(lambda *_: None))


def test_a_reply_can_wait_in_a_transient_field_or_be_passed_to_a_plain_actor(kit):
    a, probe, other = kit.address(Box, "a"), Probe(kit.runtime), Probe(kit.runtime)
    probe.ask(a, Do, script(lambda box, ctx, reply: setattr(box, "cache", reply)))
    kit.send(a, do(lambda box, ctx: ctx.send(box.cache, "late")))
    probe.ask(a, Do, script(lambda box, ctx, reply: ctx.send(other.address, reply)))
    kit.settle()
    kit.runtime.send_to(other.messages[0], "by another")
    assert probe.messages == ["late", "by another"]


@pytest.mark.parametrize("held", ["a Reply", "the plain address"])
def test_a_saved_send_refuses_what_ends_with_the_process(kit, held):
    probe = Probe(kit.runtime)

    def forward(box, ctx, reply):
        ctx.send(ctx.address(Box, "b"), Note(reply if held == "a Reply" else probe.address))

    with pytest.raises(AskFailedError, match=f"cannot hold {held}.*use ctx.ask"):
        kit.ask(kit.address(Box, "a"), Do, script(forward))


def test_a_message_of_an_unlisted_class_is_refused_at_the_send(kit):
    with pytest.raises(MessageError, match="messages="):
        kit.send(kit.address(Box, "a"), Note(object()))


def test_many_saved_sends_keep_their_order(kit):
    def flood(box, ctx):
        for number in range(700):
            ctx.send(ctx.address(Box, "b"), Note(number))

    kit.send(kit.address(Box, "a"), do(flood))
    assert kit.state(Box, "b").log == [*range(700)]


def test_a_timer_fires_once_on_time_through_eviction_and_restarts():
    with box_kit(idle=1) as kit:
        start = kit.time()
        ring = do(lambda box, ctx: box.log.append(ctx.time() - start))
        kit.send(kit.address(Box, "a"), do(lambda box, ctx: ctx.set_timer("t", 100, ring)))
        kit.advance(50)
        assert (kit.runtime.actors(), kit.timers(Box, "a")) == ([], {"t": ring})
        kit.restart()
        kit.advance(49.999)
        assert kit.state(Box, "a").log == []
        kit.advance(1000)
        kit.restart()
        kit.settle()
        assert (kit.state(Box, "a").log, kit.timers(Box, "a")) == ([100], {})


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda ctx: ctx.cancel_timer("second"), []),
        (lambda ctx: ctx.set_timer("second", 5, Note("new")), ["new"]),
        (lambda ctx: ctx.set_timer("second", 0, Note("new")), ["new"]),
        (lambda ctx: ctx.delete(), []),
        (lambda ctx: (ctx.cancel_timer("second"), boom()), ["old"]),
    ],
)
def test_a_timer_that_is_queued_does_not_fire_once_replaced_or_cancelled(kit, change, expected):
    def set_both(box, ctx):
        ctx.set_timer("first", 1, do(lambda box, ctx: change(ctx)))
        ctx.set_timer("second", 1, Note("old"))

    kit.send(kit.address(Box, "a"), do(set_both))
    kit.advance(100)
    assert (kit.state(Box, "a").log, kit.timers(Box, "a")) == (expected, {})


def test_more_timers_than_a_page_all_fire_in_order(kit):
    def set_many(box, ctx):
        for number in range(600):
            ctx.set_timer(str(number), 1, Note(number))

    kit.send(kit.address(Box, "a"), do(set_many))
    kit.advance(1)
    assert kit.state(Box, "a").log == [*range(600)]


def test_delete_erases_state_timers_and_dead_letters_but_not_mail(kit):
    a = kit.address(Box, "a")
    kit.send(a, do(lambda box, ctx: ctx.send(a, Note("boom"))))
    kit.send(a, do(lambda box, ctx: (box.log.append(1), ctx.set_timer("t", 5, Note("timer")))))
    assert [(each.to, each.message) for each in kit.dead_letters()] == [(a, Note("boom"))]

    def leave(box, ctx):
        ctx.send(a, Note("to itself"))
        ctx.delete()
        ctx.send(ctx.address(Box, "b"), Note("from it"))

    kit.send(a, do(leave))
    kit.advance(10)
    assert (kit.ask(a, Read), kit.state(Box, "b").log) == (["to itself"], ["from it"])
    assert kit.dead_letters() == []


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda ctx: ctx.set_timer("t", float("nan"), 1), "zero or more seconds"),
        (lambda ctx: ctx.set_timer("t", float("inf"), 1), "must end"),
        (lambda ctx: ctx.set_timer("\0", 1, 1), "NUL"),
        (lambda ctx: ctx.set_timer(5, 1, 1), "must be a str"),
        (lambda ctx: (ctx.delete(), ctx.set_timer("t", 1, 1)), "would erase the timer"),
        (lambda ctx: ctx.publish(("a",), 1), "a group must be a str"),
        (lambda ctx: ctx.send("name", 1), "expected an Address"),
        (lambda ctx: ctx.fail(ctx.self_addr, Boom()), "expected the Reply"),
    ],
)
def test_a_mistake_fails_only_its_turn_and_is_named(kit, mistake, complaint):
    with pytest.raises(AskFailedError, match=complaint):
        kit.ask(kit.address(Box, "a"), Do, script(lambda box, ctx, _: mistake(ctx)))
    assert kit.ask(kit.address(Box, "a"), Note, "fine") == 1


def test_a_ctx_does_nothing_after_its_turn(kit):
    kept = []
    kit.send(kit.address(Box, "a"), do(lambda box, ctx: kept.append(ctx)))
    with pytest.raises(RuntimeError, match="outside its actor's turn"):
        kept[0].delete()


@pytest.mark.parametrize("key", ["x" * 1025, "é" * 513, "a\0b", "\ud800", 5, b"a"])
def test_a_key_that_some_database_would_refuse_is_refused_at_once(kit, key):
    with pytest.raises((TypeError, ValueError), match="a key"):
        kit.address(Box, key)


@pytest.mark.parametrize("key", ["", "x" * 1024, "'; DROP TABLE state; --", '"\\\n\x1b😀', "007"])
def test_any_other_text_is_a_key(kit, key):
    kit.send(kit.address(Box, "a"), do(lambda _, ctx: ctx.send(ctx.address(Box, key), Note(1))))
    kit.restart()
    assert kit.ask(kit.address(Box, key), Read) == [1]


def test_addresses_are_values_that_cannot_be_watched_stopped_or_killed(kit):
    a = kit.address(Box, "a")
    assert {a, kit.address(Box, "a")} == {a} != {kit.address(Box, "b")}
    assert kit.ask(a, Do, script(lambda box, ctx, reply: ctx.send(reply, ctx.self_addr))) == a
    for end in (kit.runtime.stop, kit.runtime.kill):
        with pytest.raises(TypeError, match=r"ctx\.delete"):
            end(a)
