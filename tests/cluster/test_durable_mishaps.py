"""What goes wrong for one key harms no other, and leaves nothing waiting for good."""

import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import outcome
import pytest
import trio
from durable_support import MESSAGES, Box, Do, Note, Read, boom, do, open_site, script

from swactor_core import AskFailedError, DeadLetter, RuntimeConfig
from swactor_core.testing import Probe
from swactor_trio.cluster import TRANSIENT, Durable
from swactor_trio.cluster._placement import Key
from swactor_trio.testing import DurableKit

NO_POISON = """CREATE TRIGGER picky BEFORE INSERT ON state
    WHEN instr(new.data, CAST('poison' AS BLOB)) BEGIN SELECT raise(ABORT, 'no poison here'); END"""


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


@pytest.mark.parametrize("node", [{}, {"config": RuntimeConfig(num_workers=2), "threaded": True}])
async def test_a_row_that_the_database_rejects_fails_only_its_own_key(store, node, caplog):
    def note(box, ctx, reply):
        box.log.append("poison" if ctx.key in bad else "fine")
        ctx.send(ctx.address(Box, "tally"), Note(ctx.key))
        ctx.send(reply, ctx.key)

    keys, bad = [str(number) for number in range(20)], {"3", "4", "19"}
    async with open_site(store, node=node) as site:
        await site.runtime.ask_all(map(site.box, keys), Note, "before")
        sql(store, NO_POISON)
        results = await site.runtime.ask_all(map(site.box, keys), Do, script(note))
        for key in keys:
            result = results[site.box(key)]
            if key in bad:
                assert isinstance(result, outcome.Error) and "no poison here" in str(result.error)
            else:
                assert result.unwrap() == key
            assert await site.log(key) == ["before"] + ["fine"] * (key not in bad)
        await site.runtime.wait_idle()
        assert sorted(await site.log("tally")) == sorted({*keys} - bad)
        assert site.cluster.statistics().backlog == 0
    assert "Box '3'" in caplog.text


async def test_nothing_leaves_that_followed_a_rejected_turn(store, autojump_clock):
    def tell(box, ctx, reply):
        box.cache = reply
        ctx.sleep(0, then=reply)  # The runtime gives this answer, outside any turn.

    async with open_site(store) as site:
        sql(store, NO_POISON)
        probe, site.valve.closed = Probe(site.runtime), True
        site.send(site.box(), Note("poison"))
        await trio.sleep(1)
        probe.ask(site.box(), Read)
        probe.ask(site.box(), Do, script(tell))
        site.send(
            site.box(), do(lambda box, ctx: box.log.clear() or ctx.set_timer("t", 1, Note(1)))
        )
        site.send(site.box("b"), Note("fine"))
        await trio.sleep(1)
        site.valve.closed = False
        await trio.sleep(100)
        assert [type(each) for each in probe.messages] == [AskFailedError] * 2
        assert (await site.log(), await site.log("b")) == ([], ["fine"])


async def test_saved_mail_whose_turn_is_rejected_waits_until_it_can_be_saved(store, autojump_clock):
    async with open_site(store) as site:
        sql(store, NO_POISON)
        site.send(site.box(), do(lambda box, ctx: ctx.send(site.box("b"), Note("poison"))))
        await site.runtime.wait_idle()
        await trio.sleep(200)
        sql(store, "DROP TRIGGER picky")
        await trio.sleep(200)
        assert [key async for key in site.cluster.keys(Box)] == ["b"]
        assert await site.log("b") == ["poison"]


def test_a_default_that_differs_each_time_is_saved_before_it_is_told():
    @dataclass
    class Session(Durable[Any]):
        token: str = field(default_factory=lambda: uuid.uuid4().hex)

        def handle(self, ctx, msg):
            if isinstance(msg, Note):
                ctx.delete() if msg.value == "delete" else boom()
            else:
                ctx.send(msg.reply_to, self.token)

    with DurableKit([Session], MESSAGES) as kit:
        session, tokens = kit.address(Session, "a"), set()
        for first in ("fail", "delete"):
            kit.send(session, Note(first))
            tokens.add(token := kit.ask(session, Read))
            kit.restart()
            assert kit.ask(session, Read) == token
        assert len(tokens) == 2


def test_an_actor_that_cannot_be_undone_is_loaded_afresh():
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
            if isinstance(msg, Note):
                failures.append(OSError("no connection"))
                boom()
            ctx.send(msg.reply_to, self.count)

    with DurableKit([Client], MESSAGES) as kit:
        client, probe = kit.address(Client, "a"), Probe(kit.runtime)
        assert kit.ask(client, Read) == 1
        probe.ask(client, Note, None)
        probe.ask(client, Read)
        kit.settle()
        assert [type(each) for each in probe.messages] == [AskFailedError] * 2
        assert kit.ask(client, Read) == 2


@pytest.mark.parametrize("delay", [0, 5])
async def test_a_timer_is_not_forgotten_when_the_clock_is_set_back(autojump_clock, delay):
    async def late(wanted):
        database._time = lambda: time() - 10
        return await read(wanted)

    async with open_site() as site:
        await site.log()
        store, database = site.cluster._store, site.cluster._store._database
        read, time, store.read = store.read, database._time, late
        site.send(site.box(), do(lambda box, ctx: ctx.set_timer("t", delay, Note("rang"))))
        await trio.sleep(100)
        assert await site.log() == ["rang"]


async def test_mail_that_meets_max_actors_after_an_outage_is_not_forgotten(autojump_clock):
    node = {"config": RuntimeConfig(max_actors=1)}
    async with open_site(node=node, idle=1) as site:
        site.send(site.box("b"), do(lambda box, ctx: ctx.set_timer("t", 10, Note("rang"))))
        await trio.sleep(5)
        site.valve.closed = True
        site.send(site.box(), Note("in the commit that hangs"))
        await trio.sleep(1)
        for _ in range(9000):
            site.send(site.box(), do(lambda *_: None))
        await trio.sleep(30)
        site.valve.closed = False
        await trio.sleep(200)
        assert [key async for key in site.cluster.keys(Box)] == ["a", "b"]


async def test_each_cause_of_an_outage_is_logged_once(autojump_clock, caplog):
    async with open_site() as site:
        site.valve.broken = True
        site.send(site.box(), Note("waits"))
        for site.valve.cause in ("lost connection", "wrong password"):
            await trio.sleep(60)
        site.valve.broken = False
    assert [caplog.text.count(each) for each in ("lost connection", "wrong password")] == [1, 1]


async def test_an_ask_that_times_out_before_it_can_leave_is_a_dead_letter(autojump_clock):
    async with open_site() as site:
        site.runtime.subscribe((events := []).append)
        site.valve.closed = True
        ask = do(lambda box, ctx: ctx.ask(site.box("b"), Note, "late", then=lambda *_: None))
        site.send(site.box(), ask)
        await trio.sleep(40)
        site.valve.closed = False
        await site.runtime.wait_idle()
        assert [each.message.value for each in events if isinstance(each, DeadLetter)] == ["late"]
        assert await site.log("b") == []


def test_a_kinds_name_leaves_room_in_an_index_for_a_key_and_a_timers_name():
    long = type("Long", (Box,), {"__wire_name__": "x" * 256})
    with pytest.raises(ValueError, match="255 bytes"), DurableKit([long], MESSAGES):
        pass


async def test_a_read_that_is_called_off_by_leaving_keeps_nothing_busy(autojump_clock):
    async with open_site() as site:
        await site.runtime.wait_idle()
        keeper = site.cluster._driver.keeper
        keeper.hint(Key("Box", "a"))
        keeper.leave()
        keeper.hint(Key("Box", "a"))
        with trio.fail_after(1):
            await site.runtime.wait_idle()
