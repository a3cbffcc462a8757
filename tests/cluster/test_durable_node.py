"""Durable actors on a node: what waits for a save, how many stay in memory, and how it leaves."""

import threading
from contextvars import ContextVar
from dataclasses import dataclass

import pytest
import trio
from durable_support import MESSAGES, Boom, Box, Do, Note, Read, do, open_site, script

from swactor_core import Actor, AskFailedError, DeadLetter, RuntimeClosedError, RuntimeConfig
from swactor_core.testing import Probe
from swactor_trio.cluster import Durable, StoreError, join_cluster
from swactor_trio.cluster._placement import SHARDS, Key, owner_of, shard_of
from swactor_trio.net import open_node

THREADED = {"config": RuntimeConfig(num_workers=2), "threaded": True}


class Subscriber(Actor):
    def __init__(self, heard):
        self.heard = heard

    def on_start(self, ctx):
        ctx.join_group("news")

    def handle(self, ctx, msg):
        self.heard.append(msg)


@pytest.mark.parametrize("fault", ["closed", "broken"])
async def test_nothing_leaves_before_the_save_but_turns_go_on(autojump_clock, fault):
    def everything(box, ctx, reply):
        ctx.send(reply, "answer")
        ctx.send(probe.address, "plain")
        ctx.publish("news", "published")
        ctx.send(ctx.address(Box, "b"), do(lambda *_: heard.append("saved")))

    async with open_site() as site:
        probe, heard, turns = Probe(site.runtime), [], []
        site.runtime.spawn(Subscriber, heard)
        setattr(site.valve, fault, True)
        probe.ask(site.box(), Do, script(everything))
        probe.ask(site.box(), Note, "boom")
        probe.ask(site.box(), Do, script(lambda box, ctx, reply: ctx.fail(reply, Boom())))
        probe.ask(site.box(), Do, script(lambda *_: turns.append("forgot")))
        probe.ask(site.box(), Read)
        with trio.move_on_after(100):
            await site.runtime.wait_idle()
            pytest.fail("it was idle with unsaved turns")
        assert (probe.messages, heard, turns) == ([], [], ["forgot"])
        assert site.cluster.statistics().backlog >= 5
        setattr(site.valve, fault, False)
        await site.runtime.wait_idle()
        assert heard == ["published", "saved"]
        assert [each for each in probe.messages if each not in probe.errors] == [
            *("answer", "plain", [])
        ]
        assert [isinstance(error, Boom) for error in probe.errors] == [False, True, False]


async def test_many_callers_share_commits_and_statistics_say_so(autojump_clock):
    async with open_site() as site:
        await site.runtime.ask_all([site.box(str(key)) for key in range(200)], Note, 1)
        seen = site.cluster.statistics()
        assert (seen.active, seen.shards, seen.turns, seen.backlog) == (200, 256, 200, 0)
        assert seen.commits < 100 and seen.largest_batch >= seen.mean_batch > 2
        assert [member.kinds for member in site.cluster.members.value] == [("Box",)]


async def test_keys_are_those_with_saved_state_in_order(autojump_clock):
    async with open_site() as site:
        keys = ["", *map(str, range(600))]
        await site.runtime.ask_all(map(site.box, keys), Note, 1)
        await site.log("only read")
        site.send(site.box("7"), do(lambda box, ctx: ctx.delete()))
        await site.runtime.wait_idle()
        assert [key async for key in site.cluster.keys(Box)] == sorted({*keys} - {"7"})


async def test_dead_letters_are_listed_retried_at_the_back_and_discarded(autojump_clock):
    def post(box, ctx):
        ctx.set_timer("t", 0, Note("boom"))
        for value in ("boom", "fine"):
            ctx.send(ctx.self_addr, Note(value))

    async with open_site() as site:
        cluster = site.cluster
        site.send(site.box(), do(post))
        await site.runtime.wait_idle()
        first, second = await cluster.dead_letters()
        assert (first.to, first.message) == (site.box(), Note("boom"))
        assert "Boom: fragile" in first.error
        assert await cluster.dead_letters(first.id) == [second]
        assert await cluster.dead_letters(limit=1) == [first]
        site.send(site.box(), do(lambda box, ctx: setattr(box, "fragile", False)))
        await cluster.retry(first.id)
        await cluster.discard(second.id)
        await site.runtime.wait_idle()
        assert (await site.log(), await cluster.dead_letters()) == (["fine", "boom"], [])
        for again in (cluster.retry, cluster.discard):
            with pytest.raises(LookupError, match="no dead letter"):
                await again(first.id)


async def test_an_ask_that_is_abandoned_before_its_turn_is_a_dead_letter(autojump_clock):
    async with open_site() as site:
        events = []
        site.runtime.subscribe(events.append)
        site.send(site.box(), do(lambda box, ctx: ctx.run(lambda ctx: (yield from ctx.sleep(9)))))
        with trio.move_on_after(1):
            await site.ask(site.box(), Note, "shed")
        assert await site.log() == []
        assert [(e.to, e.message.value) for e in events if isinstance(e, DeadLetter)] == [
            (site.box(), "shed")
        ]


@pytest.mark.parametrize("node", [{}, THREADED], ids=["inline", "threaded"])
@pytest.mark.parametrize("limits", [{"idle": 0}, {"max_active": 1}], ids=str)
async def test_no_message_is_lost_to_eviction(store, node, limits):
    def relay(box, ctx, reply):
        box.count += 1
        ctx.send(ctx.address(Box, "sum"), Note((ctx.key, box.count)))
        ctx.send(reply, box.count)

    async def caller(key):
        for count in range(1, 16):
            assert await site.ask(site.box(key), Do, number) == count
            await trio.sleep(0.001 * (count % 3))

    number = script(relay)
    async with open_site(store, node=node, **limits) as site:
        async with trio.open_nursery() as nursery:
            for key in "abcde":
                nursery.start_soon(caller, key)
        await site.runtime.wait_idle()
        log = await site.log("sum")
    for key in "abcde":
        assert [count for sender, count in log if sender == key] == [*range(1, 16)]


@pytest.mark.parametrize("node", [{}, THREADED], ids=["inline", "threaded"])
async def test_flows_with_asks_and_jobs_survive_eviction_between_them(store, node):
    def steps(ctx, box):
        box.count += yield from ctx.spawn_blocking(int, "1")
        ctx.send(ctx.address(Box, "sum"), Note((ctx.key, "send")))
        yield from ctx.ask(ctx.address(Box, "sum"), Note, (ctx.key, "ask"))
        yield from ctx.spawn_task(trio.sleep, 0)
        return box.count

    async def caller(key):
        assert [await site.ask(site.box(key), Do, run) for _ in range(10)] == [*range(1, 11)]

    run = script(lambda box, ctx, reply: ctx.run(steps, box, then=reply))
    async with open_site(store, node=node, max_active=1) as site:
        async with trio.open_nursery() as nursery:
            for key in "abcd":
                nursery.start_soon(caller, key)
        log = await site.log("sum")
    for key in "abcd":
        assert [how for sender, how in log if sender == key] == ["send", "ask"] * 10


async def test_sends_from_other_threads_keep_their_order():
    def sender(name):
        for number in range(200):
            site.send(site.cluster.address(Box, name), Note(number))

    async with open_site(node=THREADED) as site:
        threads = [threading.Thread(target=sender, args=(name,)) for name in "ab"]
        for thread in threads:
            thread.start()
        for thread in threads:
            await trio.to_thread.run_sync(thread.join)
        await site.runtime.wait_idle()
        assert [await site.log(name) for name in "ab"] == [[*range(200)]] * 2


async def test_the_least_recently_used_actor_leaves_and_an_idle_one_does(autojump_clock):
    async with open_site(idle=10, max_active=2) as site:
        for key in "abac":
            site.send(site.box(key), do(lambda box, ctx: setattr(box, "cache", "warm")))
            await site.runtime.wait_idle()
        peek = script(lambda box, ctx, reply: ctx.send(reply, box.cache))
        assert [await site.ask(site.box(key), Do, peek) for key in "ab"] == ["warm", None]
        await trio.sleep(9)
        assert site.cluster.statistics().active == 2
        await trio.sleep(2)
        assert (site.cluster.statistics().active, site.runtime.actors()) == (0, [])


async def test_turns_and_waiting_senders_wait_while_too_much_is_unsaved(autojump_clock):
    async with open_site() as site:
        sent, turns = 0, []
        site.valve.broken = True
        with trio.move_on_after(10):
            while sent < 10_000:
                await site.runtime.send_when_ready(site.box(str(sent % 50)), 0)
                sent += 1
        assert 1000 < sent < 5000
        large = do(lambda box, ctx: (turns.append(1), ctx.send(ctx.self_addr, bytes(500_000))))
        for _ in range(200):
            site.send(site.box(), large)
        await trio.sleep(10)
        assert 0 < len(turns) < 200
        site.valve.broken = False
        await site.runtime.send_when_ready(site.box(), Note("through"))
        assert (await site.log(), len(turns)) == (["through"], 200)


async def test_a_flood_of_saved_mail_and_timers_goes_through_few_active_actors(autojump_clock):
    def flood(box, ctx):
        for key in range(5000):
            ctx.send(ctx.address(Box, str(key)), arm)

    ring = do(lambda *_: active.append(len(site.cluster._driver.keeper.entries)))
    arm, active = do(lambda box, ctx: ctx.set_timer("t", 5, ring)), []
    async with open_site(max_active=10) as site:
        site.send(site.box(), do(flood))
        await trio.sleep(10)
        assert len(active) == 5000 > max(active)


async def test_plain_actors_can_use_durable_ones_to_the_end(store, autojump_clock):
    class Plain(Actor):
        drained = False

        def on_drain(self, ctx):
            if not self.drained:
                self.drained = True
                ctx.ask(site.box(), Note, "drain", then=lambda _, n: heard.append(n.unwrap()))

        def on_stop(self, ctx, error):
            ctx.send(site.box(), Note("stop"))

    heard = []
    async with open_site(store) as site:
        site.runtime.spawn(Plain)
        await site.log()
        site.runtime.spawn(Plain)
    assert heard == [1, 2]
    with pytest.raises(RuntimeClosedError):
        await site.cluster.dead_letters()
    async with open_site(store) as site:
        assert await site.log() == ["drain", "drain", "stop", "stop"]


async def test_leaving_waits_for_neither_timers_nor_endless_saved_sends(store, autojump_clock):
    def again(box, ctx):
        box.count += 1
        ctx.send(ctx.self_addr, forever)
        ctx.set_timer("t", 0, Note("timer"))

    forever, counts = do(again), []
    for first in (True, False):
        async with open_site(store) as site:
            if first:
                site.send(site.box(), forever)
            for _ in range(5):
                count = await site.ask(site.box(), Do, script(lambda b, c, r: c.send(r, b.count)))
            counts.append(count)
    assert 0 < counts[0] < counts[1]


@pytest.mark.parametrize(("takes", "grace", "waits"), [(9, 99, 9), (99, 999, 30), (99, 5, 5)])
async def test_leaving_waits_for_work_up_to_30_seconds_or_grace(
    store, autojump_clock, takes, grace, waits
):
    def start(box, ctx):
        ctx.spawn_task(trio.sleep, takes, then=lambda *_: box.log.append("done"))

    async with open_site(store, node={"grace": grace}) as site:
        site.send(site.box(), do(start))
        begun = trio.current_time()
    assert trio.current_time() - begun == pytest.approx(waits)
    async with open_site(store) as site:
        assert await site.log() == ["done"] * (takes == waits)


@pytest.mark.parametrize("outage", [5, 500])
async def test_leaving_waits_out_an_outage_up_to_grace(store, autojump_clock, outage, caplog):
    async def mend():
        await trio.sleep(outage)
        site.valve.broken = False

    async with trio.open_nursery() as nursery:
        async with open_site(store, node={"grace": 60}) as site:
            site.valve.broken = True
            site.send(site.box(), Note("late"))
            nursery.start_soon(mend)
        nursery.cancel_scope.cancel()
    assert "the store is unavailable" in caplog.text
    assert ("1 turn(s) were being saved" in caplog.text) == (outage > 60)
    async with open_site(store) as site:
        assert await site.log() == ["late"] * (outage < 60)


async def test_an_exception_in_the_block_ends_it_even_in_an_outage(store, autojump_clock):
    with pytest.raises(Boom):
        async with open_site(store) as site:
            probe, site.valve.closed = Probe(site.runtime), True
            probe.ask(site.box(), Note, "unsaved")
            await trio.sleep(1)
            raise Boom
    assert [type(error) for error in probe.messages] == [AskFailedError]
    async with open_site(store) as site:
        assert await site.log() == []


async def test_a_message_is_handled_in_its_own_senders_context(autojump_clock):
    async def caller(name):
        who.set(name)
        assert await site.ask(site.box(), Do, tell) == name

    who, tell = ContextVar("who"), script(lambda box, ctx, reply: ctx.send(reply, who.get()))
    node = {"config": RuntimeConfig(carry_context=True)}
    async with open_site(node=node) as site, trio.open_nursery() as nursery:
        for name in range(100):
            nursery.start_soon(caller, name)


async def test_mail_that_meets_max_actors_waits_for_room(autojump_clock, caplog):
    async with open_site(idle=10, node={"config": RuntimeConfig(max_actors=1)}) as site:
        site.send(site.box(), do(lambda box, ctx: ctx.send(ctx.address(Box, "b"), Note(1))))
        await trio.sleep(200)
        assert "max_actors" in caplog.text
        assert [key async for key in site.cluster.keys(Box)] == ["b"]


async def test_a_killed_host_is_replaced_from_the_store(autojump_clock):
    async with open_site() as site:
        await site.ask(site.box(), Note, 1)
        (host,) = site.runtime.actors()
        site.runtime.kill(host.address)
        await site.runtime.wait_idle()
        assert await site.ask(site.box(), Note, 2) == 2


async def test_a_peer_can_use_a_durable_address_that_is_exported():
    secret = {"secret": "sixteen bytes long"}
    async with open_site(node=secret) as site, open_node(messages=MESSAGES, **secret) as other:
        site.node.export("box", site.box())
        peer = await other.connect("127.0.0.1", await site.node.listen())
        assert await other.runtime.ask(await peer.lookup("box"), Note, "far") == 1


async def test_bad_arguments_are_refused_and_the_node_can_still_join(store):
    @dataclass
    class Unlisted(Durable[int]):
        pass

    async with open_node() as node:
        for where, options, complaint in [
            ("", {}, "store is empty"),
            (5, {}, "store is a path"),
            ("redis://user:secret@host", {}, "redis:// URLs"),
            (store / "absent.db", {}, "folder must exist"),
            (store, {"idle": -1}, "idle must be"),
            (store, {"max_active": 0}, "max_active must be"),
        ]:
            with pytest.raises((TypeError, ValueError, StoreError), match=complaint) as caught:
                await join_cluster(node, where, kinds=[Box], **options)
            assert "secret" not in str(caught.value)
        cluster = await join_cluster(node, store, kinds=[Box])
        with pytest.raises(LookupError, match="Unlisted is not in this cluster's kinds"):
            cluster.address(Unlisted, "a")
        with pytest.raises(RuntimeError, match="joined a cluster already"):
            await join_cluster(node, ":memory:", kinds=[Box])


def test_shards_are_stable_and_a_new_node_takes_only_its_share():
    assert shard_of(Key("Box", "123456789")) == 0x26  # The low byte of CRC-32's check value.
    before, after = ([owner_of("Box", s, ids) for s in range(SHARDS)] for ids in ("abc", "abcd"))
    moved = [new for old, new in zip(before, after, strict=True) if old != new]
    assert set(moved) == {"d"} and 40 < len(moved) < 90
