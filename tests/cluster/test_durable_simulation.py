"""Under `simulate`, a crash keeps what was saved and loses what was not."""

import pytest
import trio
from durable_support import Box, Do, Note, do, open_site, script

from swactor_core import RuntimeConfig
from swactor_trio.cluster import StoreError
from swactor_trio.testing import SimulationError, current_network, simulate

WORKERS = {"config": RuntimeConfig(num_workers=2)}


def relay(box, ctx, reply):
    box.count += 1
    ctx.send(ctx.address(Box, "sum"), Note(("send", box.count)))
    ctx.set_timer(str(box.count), 0.3, do(lambda box, ctx, n=box.count: box.log.append(n)))
    ctx.send(reply, box.count)


async def crashing():
    """Return what was answered, and what the two actors hold in the end."""
    answers, number, network = [], script(relay), current_network()

    async def machine():
        async with open_site("bank.db", node=WORKERS, max_active=1) as site:
            while True:
                answers.append(await site.ask(site.box(), Do, number))
                await trio.sleep(0.02)

    network.start_soon("bank", machine)
    for _ in range(4):
        await trio.sleep(0.4)
        network.restart("bank")
    await trio.sleep(0.4)
    network.crash("bank")
    async with open_site("bank.db") as site:
        await trio.sleep(5)
        return answers, await site.log(), await site.log("sum")


def test_crashes_lose_nothing_answered_and_repeat_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unanswered = 0
    for seed in range(20):
        answers, timers, sends = simulate(crashing, seed=seed)
        saved = [*range(1, len(sends) + 1)]
        assert (sends, sorted(timers)) == ([("send", n) for n in saved], saved)
        assert answers == sorted({*answers} & {*saved}) != []
        unanswered += len(saved) - len(answers)
    assert unanswered > 0  # Some crashes came between a commit and its confirmation.
    assert [*tmp_path.iterdir()] == []


def test_a_seed_replays():
    assert simulate(crashing, seed=1) == simulate(crashing, seed=1) != simulate(crashing, seed=2)


def test_a_turn_that_was_not_saved_is_lost_and_so_is_a_store_in_memory():
    async def main(store):
        async def machine():
            async with open_site(store) as site:
                logs.append(await site.log())
                await site.ask(site.box(), Note, "saved")
                site.send(site.box(), do(lambda box, _: (box.log.append(0), ran.set())))
                site.valve.closed = True
                await trio.sleep_forever()

        logs, ran = [], trio.Event()
        current_network().start_soon("m", machine)
        await ran.wait()
        current_network().restart("m")
        await trio.sleep(5)
        return logs

    assert simulate(lambda: main("a.db")) == [[], ["saved"]]
    assert simulate(lambda: main(":memory:")) == [[], []]


def test_waiting_for_a_timer_is_no_deadlock_but_waiting_for_nothing_is():
    async def main(delay):
        async with open_site("a.db") as site:
            address, times = site.runtime.open_channel()
            tell = do(lambda box, ctx: ctx.send(address, ctx.time()))
            site.send(site.box(), tell)
            if delay:
                site.send(site.box(), do(lambda box, ctx: ctx.set_timer("t", delay, tell)))
            return -await times.receive() + await times.receive()

    assert 86_400 <= simulate(lambda: main(86_400)) < 86_402
    with pytest.raises(SimulationError, match="deadlock"):
        simulate(lambda: main(None))


def test_two_machines_cannot_share_a_file():
    async def main():
        async with open_site("a.db"):
            with current_network().on("other"), pytest.raises(StoreError, match="postgresql"):
                async with open_site("./a.db"):
                    pass

    simulate(main)
