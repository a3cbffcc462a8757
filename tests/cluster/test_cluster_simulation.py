"""A cluster on the simulated database: the bank through chaos, and what takes hours."""

import os
import random
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pytest
import trio
from audited_bank import (
    KINDS,
    MESSAGES,
    NAMES,
    SECRET,
    Account,
    Count,
    Transfer,
    audit,
    customer,
    violations,
)
from durable_support import Boom, Do, Note, Read, open_site, script

from swactor_core import AskFailedError
from swactor_trio.cluster import TRANSIENT, Durable, join_cluster
from swactor_trio.cluster._shared.repeats import Record
from swactor_trio.net import UnreachableError, open_node
from swactor_trio.testing import SimulationError, current_network, simulate, sweep

URL = "postgresql://database/bank"
MACHINES = ["a", "b", "c"]
SEEDS = int(os.environ.get("SWACTOR_SEEDS", 50))
FIRST_SEED = (sys.version_info[1] - 11) * SEEDS  # Each interpreter sweeps seeds of its own.


@asynccontextmanager
async def joined(kinds=KINDS, **options):
    async with open_node(messages=MESSAGES, secret=SECRET) as node:
        while True:
            with suppress(UnreachableError):  # It may start in the middle of a partition.
                bank = await join_cluster(node, URL, kinds=kinds, **options)
                break
        yield node, bank


async def bank_in_chaos(faults=True):
    async def visit(node, bank, until):
        busy.add(who := f"{random.getrandbits(40):x}")
        try:
            await customer(node, bank, who, lambda *ask: history.append(ask), now, until, 2)
        finally:
            busy.remove(who)

    async def machine():
        while True:  # Now and then it leaves in good order, and comes back.
            limits = random.choice([{}, {}, {"idle": 0}, {"max_active": 1}])
            async with joined(lease=2, **limits) as (node, bank), trio.open_nursery() as nursery:
                leaving = trio.Event()
                if not stop.is_set():
                    nursery.start_soon(visit, node, bank, leaving)
                with trio.move_on_after(random.uniform(1, 30)):
                    await stop.wait()
                leaving.set()
                await (trio.sleep_forever() if stop.is_set() else trio.lowlevel.checkpoint())

    network, stop, now = current_network(), trio.Event(), trio.current_time
    history, busy = [], set()
    async with joined(kinds=[], lease=2) as (node, bank):
        for name in MACHINES:
            network.start_soon(name, machine)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(visit, node, bank, stop)
            await (network.chaos(10, every=0.8, crash=MACHINES) if faults else trio.sleep(10))
            stop.set()
        while busy:
            await trio.sleep(0.5)
        statements = await audit(node, bank, 100)
    found = violations(history, statements, flows_may_fail=faults)
    assert not found, found
    return history


@pytest.mark.timeout(0 if SEEDS > 500 else 600)
def test_the_bank_keeps_its_promises_through_chaos():
    seeds = range(FIRST_SEED, FIRST_SEED + SEEDS)
    sweep(bank_in_chaos, seeds=seeds, expect=AskFailedError, time_limit=300, last_messages=0)


def test_no_ask_fails_while_nodes_only_join_and_leave():
    sweep(partial(bank_in_chaos, faults=False), seeds=5, last_messages=0)


def test_a_seed_replays_its_failovers():
    first, again, other = (
        simulate(bank_in_chaos, seed=n, expect=AskFailedError) for n in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="one interpreter is enough")
def test_the_sweep_fails_without_the_check_for_repeats(monkeypatch):
    load = Record.__init__
    monkeypatch.setattr(Record, "__init__", lambda record, stored=None: load(record))
    with pytest.raises(SimulationError, match="made twice"):
        sweep(bank_in_chaos, seeds=300, expect=AskFailedError, last_messages=0)


async def serve(task_status):
    async with joined(lease=60) as (_, bank):
        task_status.started(bank)
        await trio.sleep_forever()


@pytest.mark.parametrize(("away", "fails"), [(3000, False), (5000, True)])
def test_only_a_node_that_was_out_for_over_an_hour_fails_its_messages(away, fails):
    async def main():
        network = current_network()
        await network.start("a", serve)
        async with joined(kinds=[], lease=60) as (node, bank), trio.open_nursery() as nursery:

            async def heal():
                await trio.sleep(away)
                network.heal()

            network.stall("main")
            nursery.start_soon(heal)
            try:
                account = bank.address(Account, NAMES[0])
                return await node.runtime.ask(account, Transfer, "id", NAMES[1], 5, False)
            except AskFailedError as error:
                return str(error)

    answer = simulate(main)
    assert "for over an hour" in answer if fails else answer == 1


def test_a_node_that_is_evicted_while_it_joins_still_gets_in():
    async def main():
        network, joining = current_network(), trio.Event()

        async def newcomer():
            async with joined():
                joining.set()
                await trio.sleep_forever()

        async with joined() as (_, bank):
            network.start_soon("b", newcomer)
            network.partition("b", "main")
            await trio.sleep(1)
            network.stall("b")
            await trio.sleep(10)
            assert len(bank._store._tables.nodes) == 1
        network.heal()
        await joining.wait()

    sweep(main, seeds=3)


def test_an_outage_of_the_database_evicts_nobody():
    async def main():
        network = current_network()
        await network.start("a", serve)
        async with joined(lease=60) as (node, bank):
            before = bank.members.value
            network.crash("database")
            await trio.sleep(500)
            network.restart("database")
            await node.runtime.ask_all([bank.address(Account, key) for key in NAMES], Count)
            await trio.sleep(200)
            assert len(before) == 2 and bank.members.value == before

    sweep(main, seeds=3)


def test_repeat_records_go_once_they_are_confirmed_and_old():
    async def main():
        await current_network().start("a", serve)
        async with joined(kinds=[], lease=60) as (node, bank):
            await node.runtime.ask(bank.address(Account, NAMES[0]), Count)
            repeats = bank._store._tables.repeats
            assert any(repeats.values())
            await trio.sleep(4500)
            assert not any(repeats.values())

    simulate(main)


def site(**options):
    return open_site(URL, node={"secret": SECRET}, **options)


async def serve_boxes(task_status):
    async with site() as server:
        task_status.started(server)
        await trio.sleep_forever()


@pytest.mark.parametrize("fault", ["cut", "crash"])
def test_a_flows_answer_outlasts_its_link_but_not_its_node(fault):
    def steps(ctx):
        yield from ctx.sleep(3)
        return "done"

    async def main():
        async def strike():
            await trio.sleep(2)
            network.freeze("a", "main")  # So the answer is lost with the link.
            await trio.sleep(2)
            getattr(network, fault)("a")

        network = current_network()
        await network.start("a", serve_boxes)
        async with site(kinds=[]) as client, trio.open_nursery() as nursery:
            nursery.start_soon(strike)
            try:
                return await client.ask(client.box(), Do, run)
            except AskFailedError as error:
                return str(error)

    run = script(lambda box, ctx, reply: ctx.run(steps, then=reply))
    assert simulate(main).endswith("done" if fault == "cut" else "since its node is gone")


def test_work_that_needs_a_message_from_outside_gets_it_while_its_key_waits_to_move():
    async def main():
        async def from_outside(address):
            await trio.sleep(1.5)
            return await old.ask(address, Note, "outside")

        run = script(lambda _, ctx, reply: ctx.spawn_task(from_outside, ctx.self_addr, then=reply))
        async with site() as old, trio.open_nursery() as nursery:
            nursery.start_soon(current_network().start, "b", serve_boxes)
            answers = await old.runtime.ask_all(map(old.box, "abcdefghij"), Do, run)
            assert [answer.unwrap() for answer in answers.values()] == [1] * 10
            await trio.sleep(1)
            assert trio.current_time() < 10 and old.cluster.statistics().active < 10

    sweep(main, seeds=3)


def test_a_key_answers_again_after_its_actor_could_not_be_undone():
    failures = []

    def connect():
        if failures:
            raise failures.pop()

    @dataclass
    class Client(Durable[Any]):
        count: int = 0
        connection: Any = field(default_factory=connect, metadata=TRANSIENT)

        def handle(self, ctx, msg):
            self.count += 1
            if isinstance(msg, Read):
                ctx.send(msg.reply_to, self.count)
            elif msg == Note("fail"):
                failures.append(OSError("no connection"))
                raise Boom

    async def main():
        with trio.fail_after(100):
            async with open_site(URL, kinds=[Client], node={"secret": SECRET}) as site:
                client, runtime = site.cluster.address(Client, "a"), site.node.runtime
                assert await runtime.ask(client, Read) == 1
                runtime.send_to(client, Note("fail"))
                runtime.send_to(client, Note("handed over too"))
                await trio.sleep(1)
                assert await runtime.ask(client, Read) == 2

    simulate(main, seed=1)
