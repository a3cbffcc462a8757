"""The Supervisor, held to the orders that Erlang/OTP 25 gives for the same scenarios."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

from swactor_core import (
    Actor,
    ActorFailedError,
    AskFailedError,
    DeadLetter,
    Escalate,
    NameTakenError,
    Restart,
    Runtime,
    RuntimeConfig,
)
from swactor_core.patterns import Child, Supervisor
from swactor_trio import current_runtime, open_runtime
from swactor_trio.testing import simulate

# STRATEGY MAX_RESTARTS TREE CRASHES [CUE...] => what OTP did.
#
# In a tree, "bc" is an inner supervisor of b and c that allows no restarts. Each crash, and the
# final stop, comes after a "|". Events are +b (starts), -b (is stopped) and !b (has crashed). The
# cue "-d1:a" crashes a while d stops for the first time; "+b2:fail" fails b's second start.
OTP = dict(
    line.split(" => ")
    for line in """
one_for_one 3 a,b,c b => +a +b +c | !b +b | -c -b -a
one_for_one 3 a,b,c b +b2:a => +a +b +c | !b +b !a +a | -c -b -a
one_for_one 3 a,b,c b +b2:fail => +a +b +c | !b +b +b | -c -b -a
one_for_one 2 a,b,c b +b2:fail +b3:fail => +a +b +c | !b +b +b -c -a failed
one_for_one 3 a,b,c - +c1:fail => +a +b +c -b -a failed
one_for_one 2 a,b,c abc => +a +b +c | !a +a | !b +b | !c -b -a failed
one_for_one 0 a,b,c b => +a +b +c | !b -c -a failed
one_for_one 3 a,bc,d a => +a +b +c +d | !a +a | -d -c -b -a
one_for_one 3 a,bc,d b => +a +b +c +d | !b -c +b +c | -d -c -b -a
one_for_one 3 a,bc,d - +c1:fail => +a +b +c -b -a failed
one_for_one 3 a,bc,d b +c2:fail => +a +b +c +d | !b -c +b +c -b +b +c | -d -c -b -a
one_for_all 3 a,b,c b => +a +b +c | !b -c -a +a +b +c | -c -b -a
one_for_all 3 a,b,c,d b -d1:a => +a +b +c +d | !b -d !a -c +a +b +c +d | -d -c -b -a
one_for_all 3 a,b,c,d b -d1:c => +a +b +c +d | !b -d !c -a +a +b +c +d | -d -c -b -a
one_for_all 1 a,b,c,d b -d1:c => +a +b +c +d | !b -d !c -a +a +b +c +d | -d -c -b -a
one_for_all 3 a,b,c b +c2:b => +a +b +c | !b -c -a +a +b +c !b -c -a +a +b +c | -c -b -a
one_for_all 1 a,b,c b +c2:b => +a +b +c | !b -c -a +a +b +c !b -c -a failed
one_for_all 3 a,b,c b +b2:a => +a +b +c | !b -c -a +a +b !a +c -c -b +a +b +c | -c -b -a
one_for_all 3 a,b,c a +b2:fail => +a +b +c | !a -c -b +a +b -a +a +b +c | -c -b -a
one_for_all 3 a,b,c b +b2:fail => +a +b +c | !b -c -a +a +b -a +a +b +c | -c -b -a
one_for_all 2 a,b,c b +b2:fail +b3:fail => +a +b +c | !b -c -a +a +b -a +a +b -a failed
one_for_all 3 a,b,c - +c1:fail => +a +b +c -b -a failed
one_for_all 2 a,b,c abc => +a +b +c | !a -c -b +a +b +c | !b -c -a +a +b +c | !c -b -a failed
one_for_all 0 a,b,c b => +a +b +c | !b -c -a failed
one_for_all 3 a,bc,d a => +a +b +c +d | !a -d -c -b +a +b +c +d | -d -c -b -a
one_for_all 3 a,bc,d b => +a +b +c +d | !b -c -d -a +a +b +c +d | -d -c -b -a
one_for_all 3 a,bc,d - +c1:fail => +a +b +c -b -a failed
one_for_all 3 a,bc,d b +c2:fail => +a +b +c +d | !b -c -d -a +a +b +c -b -a +a +b +c +d | -d -c -b -a
rest_for_one 3 a,b,c b => +a +b +c | !b -c +b +c | -c -b -a
rest_for_one 3 a,b,c,d b -d1:a => +a +b +c +d | !b -d !a -c +b +c +d -d -c -b +a +b +c +d | -d -c -b -a
rest_for_one 3 a,b,c,d b -d1:c => +a +b +c +d | !b -d !c +b +c +d | -d -c -b -a
rest_for_one 1 a,b,c,d b -d1:c => +a +b +c +d | !b -d !c +b +c +d | -d -c -b -a
rest_for_one 3 a,b,c b +c2:b => +a +b +c | !b -c +b +c !b -c +b +c | -c -b -a
rest_for_one 1 a,b,c b +c2:b => +a +b +c | !b -c +b +c !b -c -a failed
rest_for_one 3 a,b,c b +b2:a => +a +b +c | !b -c +b !a +c -c -b +a +b +c | -c -b -a
rest_for_one 3 a,b,c a +b2:fail => +a +b +c | !a -c -b +a +b +b +c | -c -b -a
rest_for_one 3 a,b,c b +b2:fail => +a +b +c | !b -c +b +b +c | -c -b -a
rest_for_one 2 a,b,c b +b2:fail +b3:fail => +a +b +c | !b -c +b +b -a failed
rest_for_one 3 a,b,c - +c1:fail => +a +b +c -b -a failed
rest_for_one 2 a,b,c abc => +a +b +c | !a -c -b +a +b +c | !b -c +b +c | !c -b -a failed
rest_for_one 0 a,b,c b => +a +b +c | !b -c -a failed
rest_for_one 3 a,bc,d a => +a +b +c +d | !a -d -c -b +a +b +c +d | -d -c -b -a
rest_for_one 3 a,bc,d b => +a +b +c +d | !b -c -d +b +c +d | -d -c -b -a
rest_for_one 3 a,bc,d - +c1:fail => +a +b +c -b -a failed
rest_for_one 3 a,bc,d b +c2:fail => +a +b +c +d | !b -c -d +b +c -b +b +c +d | -d -c -b -a
""".strip().splitlines()  # noqa: E501
)


class Cued(Actor):
    def __init__(self, name, log, cues):
        self.name, self.log, self.cues = name, log, cues
        self.crashed = False

    def on_start(self, ctx):
        self.happen("+")
        ctx.spawn_task(self.await_stop, daemon=True)

    def handle(self, ctx, msg):
        self.crashed = True
        self.happen("!")
        raise RuntimeError("crashed")

    async def await_stop(self):
        try:
            await trio.sleep_forever()
        finally:
            if not self.crashed:
                self.happen("-")
                with trio.CancelScope(shield=True):
                    await trio.sleep(1)  # So that a cued crash falls within this stop.

    def happen(self, sign):
        event, runtime = sign + self.name, current_runtime()
        self.log.append(event)
        cue = self.cues.get(f"{event}{self.log.count(event)}")
        if cue == "fail":
            raise RuntimeError("cued")
        if cue:
            runtime.send_to(runtime.lookup(cue), "crash")


@pytest.mark.parametrize("scenario", OTP)
async def test_children_start_and_stop_in_otps_order(autojump_clock, scenario):
    strategy, budget, tree, crashes, *cues = scenario.split()
    log, cues = [], dict(cue.split(":") for cue in cues)

    def supervisor(branches, budget):
        children = [
            Child(supervisor(name, 0)) if name[1:] else Child(Cued, name, log, cues, name=name)
            for name in branches
        ]
        return Supervisor.of(*children, strategy=strategy, restart=Restart(budget, within=60))

    async with open_runtime() as runtime:
        runtime.spawn(supervisor(tree.split(","), int(budget)), name="top")
        await runtime.wait_idle()
        for name in crashes.strip("-"):
            log.append("|")
            runtime.send_to(runtime.lookup(name), "crash")
            await runtime.wait_idle()
        log.append("|" if runtime.lookup("top") else "failed")
    assert " ".join(log) == OTP[scenario]


@pytest.mark.parametrize("threaded", [False, True])
async def test_the_order_holds_across_workers(threaded):
    class Plain(Actor):
        def __init__(self, name):
            self.name = name

        def on_start(self, ctx):
            log.append(f"+{self.name}")

        def handle(self, ctx, msg):
            raise RuntimeError("crashed")

        def on_stop(self, ctx, error):
            log.append(("!" if error else "-") + self.name)

    log, children = [], [Child(Plain, name, worker=n) for n, name in enumerate("abc")]
    async with open_runtime(RuntimeConfig(num_workers=3), threaded=threaded) as runtime:
        top = runtime.spawn(Supervisor.of(*children, strategy="one_for_all"))
        runtime.send_to(await runtime.ask(top, children[1].find), "crash")
    assert log == OTP["one_for_all 3 a,b,c b"].replace("|", "").split()


def test_it_needs_neither_an_engine_nor_a_clock():
    runtime = Runtime()
    runtime.spawn(Supervisor.of(Child(Actor, name="abstract"), restart=Restart(1)), name="top")
    for alive in (True, True, False):
        while runtime.tick():
            pass
        assert bool(runtime.lookup("top")) == alive
        if alive:
            runtime.send_to(runtime.lookup("abstract"), "crash")


def test_the_recorded_orders_are_those_of_the_installed_otp():
    escript = shutil.which("escript") or pytest.skip("Erlang's escript is not on PATH")
    script = Path(__file__).with_name("otp_orders.escript")
    printed = subprocess.check_output([escript, script, *OTP], text=True, timeout=60)
    assert printed.splitlines() == list(OTP.values())


class Keeper(Actor):
    """Logs its messages. It takes a second to let go of its task when it ends."""

    def __init__(self, log):
        self.log = log

    def on_start(self, ctx):
        self.log.append(trio.current_time())
        ctx.spawn_task(self.linger, daemon=True)

    async def linger(self):
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)

    def handle(self, ctx, msg):
        if msg == "crash":
            raise RuntimeError("crashed")
        self.log.append(msg)


async def open_pair(runtime, **options):
    logs = [], []
    children = [Child(Keeper, log, name=name) for log, name in zip(logs, "ab", strict=True)]
    top = runtime.spawn(Supervisor.of(*children, strategy="one_for_all", **options))
    return top, [await runtime.ask(top, child.find) for child in children], logs


async def test_children_keep_address_name_and_mail_through_a_group_restart(autojump_clock):
    async with open_runtime() as runtime:
        _, (a, b), logs = await open_pair(runtime)
        runtime.send_to(a, "crash")
        runtime.send_to(a, "behind the crash")
        await trio.sleep(1.5)
        runtime.send_to(b, "while stopping")
        await runtime.wait_idle()
        assert [runtime.lookup("a"), runtime.lookup("b")] == [a, b]
    assert logs == ([0, 2, "behind the crash"], [0, 2, "while stopping"])


@pytest.mark.parametrize("by_shutdown", [False, True])
async def test_a_stop_in_the_middle_of_a_restart_loses_no_mail(autojump_clock, by_shutdown):
    async with open_runtime() as runtime:
        top, (a, b), logs = await open_pair(runtime)
        runtime.send_to(a, "crash")
        await trio.sleep(1.5)
        runtime.send_to(a, "one")
        runtime.send_to(b, "two")
        if not by_shutdown:
            runtime.stop(top)
            assert (await runtime.wait_stopped(top)).error is None
    assert logs == ([0, 2, "one"], [0, 2, "two"])


@pytest.mark.parametrize("strategy", ["one_for_one", "one_for_all", "rest_for_one"])
def test_no_storm_of_crashes_hangs_the_tree_or_loses_mail(strategy):
    async def main():
        logs, sent = [[], [], []], [[], [], []]
        children = [Child(Keeper, log) for log in logs]
        async with open_runtime(RuntimeConfig(num_workers=rng.randint(1, 3))) as runtime:
            top = runtime.spawn(Supervisor.of(*children, strategy=strategy, restart=Restart(99)))
            addresses = [await runtime.ask(top, child.find) for child in children]
            for n in range(20):
                await trio.sleep(rng.choice([0, 0, 0.5, 1]))
                who, msg = rng.randrange(3), rng.choice(["crash", str(n)])
                runtime.send_to(addresses[who], msg)
                sent[who] += [msg] * (msg != "crash")
        assert [[entry for entry in log if isinstance(entry, str)] for log in logs] == sent

    for seed in range(15):
        rng = random.Random(seed)
        simulate(main, seed=seed)


async def test_only_restarts_within_the_period_count(autojump_clock):
    async with open_runtime() as runtime:
        top, (a, _), logs = await open_pair(runtime, restart=Restart(1, within=10))
        for pause in (11, 11, 9, 0):
            runtime.send_to(a, "crash")
            await trio.sleep(pause)
        error = (await runtime.wait_stopped(top)).error
    assert logs[0] == [0, 2, 13, 24]
    assert isinstance(error, ActorFailedError)
    assert str(error.__cause__) == "crashed"


async def test_the_delay_comes_between_the_stops_and_the_starts(autojump_clock):
    async with open_runtime() as runtime:
        _, (a, _), logs = await open_pair(runtime, restart=Restart(delay=8, max_delay=8))
        runtime.send_to(a, "crash")
        await trio.sleep(20)
    assert logs == ([0, 10], [0, 10])


async def test_a_stop_during_the_delay_is_final_and_reports_the_mail(autojump_clock):
    events = []
    async with open_runtime() as runtime:
        runtime.subscribe(events.append)
        top, (a, b), logs = await open_pair(runtime, restart=Restart(delay=8))
        runtime.send_to(a, "crash")
        await trio.sleep(3)
        runtime.send_to(b, "late")
        runtime.stop(top)
        await runtime.wait_stopped(top)
        assert trio.current_time() == 3
    assert logs == ([0], [0])
    assert [event.message for event in events if isinstance(event, DeadLetter)] == ["late"]


@pytest.mark.parametrize("when", [0, 0.5, 1.5])
@pytest.mark.parametrize("how", ["stop", "kill"])
async def test_a_child_that_is_stopped_or_killed_stays_ended(autojump_clock, how, when):
    async with open_runtime() as runtime:
        _, (a, b), logs = await open_pair(runtime)
        runtime.send_to(a, "crash")
        await trio.sleep(when)
        getattr(runtime, how)(b)
        await runtime.wait_stopped(b)
        runtime.send_to(a, "alive")
    assert logs[0][-1] == "alive"
    assert logs[1] == [0]


async def test_giving_up_meets_the_supervisors_own_policy(autojump_clock):
    child = Child(Keeper, [])
    with pytest.raises(ActorFailedError, match="restarts are used up"):
        async with open_runtime() as runtime:
            top = runtime.spawn(Supervisor.of(child, restart=Restart(0)), supervise=Escalate())
            runtime.send_to(await runtime.ask(top, child.find), "crash")
            await trio.sleep_forever()


async def test_a_child_that_cannot_be_spawned_fails_the_question(autojump_clock):
    async with open_runtime() as runtime:
        runtime.spawn(Keeper, [], name="taken")
        children = Child(Keeper, []), Child(Keeper, [], name="taken")
        with pytest.raises(AskFailedError) as caught:
            await runtime.ask(runtime.spawn(Supervisor.of(*children)), children[0].find)
        assert isinstance(caught.value.__cause__, NameTakenError)


async def test_a_wrong_message_costs_the_tree_nothing(autojump_clock):
    async with open_runtime() as runtime:
        top, (a, _), _ = await open_pair(runtime)
        with pytest.raises(LookupError, match="Child Keeper"):
            await runtime.ask(top, Child(Keeper, []).find)
        with pytest.raises(AskFailedError) as caught:
            await runtime.ask(top, lambda reply: ("for a child", reply))
        assert "passes nothing on" in str(caught.value.__cause__)
        assert runtime.lookup("a") == a


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Supervisor.of(), "one child or more"),
        (lambda: Supervisor.of(Keeper), r"Child\(factory"),
        (lambda: Supervisor.of(Child(Actor, name="a"), Child(Actor, name="a")), "no two alike"),
        (lambda: Supervisor.of(Child(Actor), strategy="all"), "'one_for_all'"),
        (lambda: Supervisor.of(Child(Actor), restart=3), r"Restart\("),
        (lambda: Child(Keeper([])), r"write Child\(Keeper, \*args\)"),
        (lambda: Child("db", Keeper), "first argument of Child"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()
