"""A policy for each kind of error, and what a spent budget does."""

import logging

import pytest
from core.puppets import Bare, Boom, Call, answer, boom

from swactor_core import ActorFailedError, Escalate, Restart, Resume, Stop, lowlevel
from swactor_core.patterns import Child, Pool, Supervisor


class Odd(Boom):
    pass


class Odder(Odd):
    pass


class Other(Boom):
    pass


def raising(error):
    def act(ctx):
        raise error

    return act


async def test_the_nearest_class_decides_and_any_other_error_meets_the_configs_policy(open_rig):
    async with open_rig(supervise=Restart()) as rig:
        a = await rig.spawn("a", supervise={Odd: Resume(), Odder: Stop()})
        await rig.send(a, raising(Odd), raising(Other))
        assert rig.saw("a") == ["start", "stop", "start"]
        await rig.send(a, raising(type("Oddest", (Odder,), {})))
        assert not rig.alive(a)


async def test_a_group_and_a_childs_failure_are_matched_as_themselves(rig, caplog):
    caplog.set_level(logging.CRITICAL, "swactor")
    table = {Boom: Stop(), ExceptionGroup: Resume(), ActorFailedError: Resume()}
    a = await rig.spawn(supervise=table)
    await rig.send(a, raising(ExceptionGroup("", [Boom()])))
    await rig.end("fail", await rig.spawn(parent=a, supervise=Escalate()))
    assert rig.alive(a)


async def test_each_entry_has_its_own_budget_in_each_actor(rig):
    once = Restart(max_restarts=1, give_up=Stop())
    table = {Odd: once, Other: once}
    for a in [await rig.spawn(supervise=table) for _ in range(2)]:
        await rig.send(a, raising(Odd), raising(Other))
        assert rig.alive(a)
        await rig.send(a, raising(Odder))
        assert not rig.alive(a)


async def test_a_child_that_gives_up_by_stopping_spares_its_family(rig):
    parent = await rig.spawn()
    policy = Restart(max_restarts=1, give_up=Stop())
    spent, sibling = [await rig.spawn(parent=parent, supervise=policy) for _ in range(2)]
    await rig.send(spent, boom, boom)
    assert isinstance((await rig.runtime.wait_stopped(spent)).error, Boom)
    assert (rig.alive(parent), rig.alive(sibling)) == (True, True)


async def test_a_supervisor_that_gives_up_by_stopping_ends_only_the_failed_group(rig, runtime):
    children = [Child(Bare) for _ in range(3)]
    policy = Restart(max_restarts=0, give_up=Stop())
    top = runtime.spawn(Supervisor.of(*children, strategy="rest_for_one", restart=policy))
    addresses = [await runtime.ask(top, child.find) for child in children]
    await rig.end("fail", addresses[1])
    assert [rig.alive(each) for each in (top, *addresses)] == [True, True, False, False]


async def test_a_pool_takes_a_table(rig, runtime):
    pool = runtime.spawn(Pool.of(Bare, size=1, supervise={Boom: Resume()}))
    await rig.send(pool, *[boom] * 9)
    assert await runtime.ask(pool, Call, answer(1)) == 1
    assert runtime.statistics().restarts == 0


@pytest.mark.parametrize(
    "table",
    [
        {"Boom": Stop()},
        {KeyboardInterrupt: Stop()},
        {Boom: Stop},
        {Boom: lowlevel.Delegate(id, id)},
    ],
)
async def test_a_bad_table_is_refused_at_the_spawn(runtime, table):
    with pytest.raises(TypeError, match="supervise"):
        runtime.spawn(Bare, supervise=table)


def test_a_budget_gives_up_only_by_escalating_or_stopping():
    with pytest.raises(TypeError, match="give_up"):
        Restart(give_up=Resume())


async def test_a_failures_log_record_has_attributes_for_structured_logging(rig, caplog):
    a = await rig.spawn(name="db", handle=boom, on_stop=boom)
    await rig.send(a, 3.5)
    found = [(each.actor, each.actor_class, each.message_type) for each in caplog.records]
    actor = repr(a).removeprefix("<Address ")[:-1]
    assert found == [(actor, "Puppet", "float"), (actor, "Puppet", None)]


async def test_an_actor_whose_factory_has_failed_is_not_resumed(rig, runtime):
    makers = [raising(Other), lambda _: Bare()]
    a = runtime.spawn(lambda: makers.pop()(None), supervise={Odd: Restart(), Other: Resume()})
    await rig.send(a, raising(Odd))
    assert not rig.alive(a)
