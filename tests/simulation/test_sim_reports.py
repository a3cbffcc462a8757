"""How a run fails, and what it says."""

import runpy
from pathlib import Path

import pytest
import trio
from sim_programs import PORT, Boom, Clerk, Doer, Note, Query, a_node, server

from swactor_core import ActorFailedError, Escalate, Restart, Resume, RuntimeConfig, Stop
from swactor_trio import open_runtime
from swactor_trio.testing import SimulationError, _watchdog, current_network, simulate, sweep


def boom(*_):
    raise Boom("bang")


def failing(config=None, **options):
    async def main():
        async with open_runtime(config) as runtime:
            runtime.send_to(runtime.spawn(Doer, **options), boom)
        return "passed"

    return main


def report_of(main, **options):
    with pytest.raises(SimulationError) as caught:
        simulate(main, **options)
    return str(caught.value)


def test_mains_own_error_comes_out_as_itself_with_the_seed_and_the_last_messages():
    async def counting():
        async with open_runtime() as runtime:
            clerk = runtime.spawn(Clerk, [])
            for number in range(100):
                runtime.send_to(clerk, Note(number))
            await runtime.wait_idle()
            boom()

    with pytest.raises(Boom) as caught:
        simulate(counting, seed=7)
    (note,) = caught.value.__notes__
    assert "simulate(counting, seed=7)" in note
    assert [n for n in range(100) if f"Clerk#1: Note({n})" in note] == list(range(80, 100))


def test_a_sweep_stops_at_the_first_seed_that_fails_and_that_seed_replays():
    times = []

    async def main():
        await trio.to_thread.run_sync(int)
        times.append(trio.current_time())
        if times[-1] > 0.04:
            boom()

    with pytest.raises(SimulationError, match="main raised Boom") as caught:
        sweep(main, seeds=1000)
    assert isinstance(caught.value.__cause__, Boom)
    assert caught.value.seed == len(times) - 1 > 0
    with pytest.raises(Boom):
        simulate(main, seed=caught.value.seed)
    assert times[-1] == times[-2]


@pytest.mark.parametrize("config", [None, RuntimeConfig(num_workers=2)])
def test_an_actor_failure_that_no_policy_asked_for_fails_the_run(config):
    with pytest.raises(SimulationError, match=r"Doer#1.*Boom\('bang'\).*no policy") as caught:
        simulate(failing(config), expect=KeyError)
    assert isinstance(caught.value.__cause__, Boom)


@pytest.mark.parametrize("policy", [Stop(), Resume(), Restart()])
def test_a_failure_under_a_policy_of_its_own_does_not(policy):
    assert simulate(failing(supervise=policy)) == "passed"


def test_nor_does_one_that_is_expected_or_that_the_config_has_a_policy_for():
    assert simulate(failing(), expect=(KeyError, Boom)) == "passed"
    assert simulate(failing(RuntimeConfig(supervise=Resume()))) == "passed"


def test_an_escalation_comes_out_as_it_does_in_a_real_run():
    with pytest.raises(ActorFailedError):
        simulate(failing(supervise=Escalate()))


def test_a_failure_in_on_stop_fails_the_run_since_no_policy_meets_it():
    class Clumsy(Doer):
        on_stop = boom

    async def main():
        async with open_runtime() as runtime:
            runtime.spawn(Clumsy, supervise=Resume())

    assert "Clumsy#1" in report_of(main)


def test_a_deadlock_says_who_waits_for_whom():
    def call(other):
        def ask(ctx):
            # With a timeout that is never reached, or the runtime would fail the cycle itself.
            options = {"then": print, "pause": True, "timeout": float("inf")}
            ctx.ask(other, lambda reply: lambda c: c.send(reply, 0), **options)

        return ask

    async def main():
        async with open_runtime() as runtime:
            left, right = runtime.spawn(Doer, name="left"), runtime.spawn(Doer, name="right")
            runtime.send_to(left, call(right))
            runtime.send_to(right, call(left))
            await runtime.wait_stopped(left)

    report = report_of(main)
    assert report.startswith("deadlock")
    assert "await runtime.wait_stopped(left)  (waits for <Address Doer#1 'left'>)" in report
    assert "'left' on worker 0: paused, 1 queued, waiting for ask to Doer#2 'right'" in report
    assert "'right' on worker 0: paused, 1 queued, waiting for ask to Doer#1 'left'" in report


def test_a_deadlock_is_found_while_links_beat():
    async def main():
        await current_network().start("server", server, [])
        async with a_node() as node:
            clerk = await (await node.connect("127.0.0.1", PORT)).lookup("clerk")
            await node.runtime.ask(clerk, Query, "keep", None)

    report = report_of(main)
    assert report.startswith("deadlock")
    assert "on server:\n  Clerk#1 on worker 0: running, 1 unanswered" in report


@pytest.mark.parametrize("fault", ["crash", "partition"])
def test_a_deadlock_is_found_while_a_peer_is_redialled(fault):
    async def main():
        net = current_network()
        await net.start("server", server, [])
        async with a_node() as node:
            peer = await node.connect("127.0.0.1", PORT)
            getattr(net, fault)("server")
            await peer.lookup("clerk")

    report = report_of(main, time_limit=1000)
    assert report.startswith("deadlock")
    assert 'await peer.lookup("clerk")' in report
    assert f"{fault}: server" in report


def test_waiting_for_a_long_link_timeout_is_no_deadlock():
    async def main():
        await current_network().start("server", server, [])
        async with a_node(link_timeout=3000) as node:
            clerk = await (await node.connect("127.0.0.1", PORT)).lookup("clerk")
            current_network().partition("server")
            await node.runtime.wait_stopped(clerk)
            return trio.current_time()

    assert 3000 <= simulate(main) < 3100


@pytest.mark.parametrize("forever", [trio.sleep_forever, lambda: trio.sleep(1e9)])
def test_a_stuck_run_ends_even_behind_a_shield(forever):
    cleaned = []

    async def main():
        try:
            with trio.CancelScope(shield=True):
                await forever()
        finally:
            cleaned.append(True)

    assert "await forever()" in report_of(main)
    assert cleaned


def test_a_run_that_only_ticks_ends_at_the_time_limit():
    async def main():
        async with open_runtime() as runtime:
            runtime.send_to(runtime.spawn(Doer), lambda ctx: ctx.send_every(1, id))
            await trio.Event().wait()

    report = report_of(main, time_limit=100)
    assert "time_limit=100" in report
    assert "await trio.Event().wait()" in report


def test_a_run_that_only_spins_is_a_livelock(monkeypatch):
    async def main():
        while True:
            await trio.lowlevel.checkpoint()

    monkeypatch.setattr(_watchdog, "_MOST_BUSY", 2000)
    assert report_of(main).startswith("livelock")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: simulate(trio.sleep(1)), TypeError, r"not main\(\)"),
        (lambda: simulate(int), TypeError, "async function"),
        (lambda: simulate(failing(), seed="7"), TypeError, "seed is an int"),
        (lambda: simulate(failing(), expect=Boom()), TypeError, "exception class"),
        (lambda: simulate(failing(), time_limit=-1), ValueError, "time_limit"),
        (lambda: simulate(failing("fast")), TypeError, "RuntimeConfig"),
        (lambda: sweep(failing(), seeds=0), ValueError, "nothing"),
        (lambda: trio.run(lambda: simulate(failing())), RuntimeError, "plain `def`"),
        (current_network, RuntimeError, "simulate"),
    ],
)
def test_a_mistaken_call_says_what_is_wrong(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_example_finds_its_race_replays_it_and_fixes_it(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["race.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "race.py"), run_name="__main__")
    printed = capsys.readouterr().out
    for line in ("simulate(racy, seed=", "The replay: tea still costs 3", "all 200 seeds pass"):
        assert line in printed
