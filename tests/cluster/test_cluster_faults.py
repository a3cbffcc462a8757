"""Real processes under load on a real PostgreSQL keep the promises through each kind of fault.

Each test ends by checking that the total is conserved, that every answered write and every saved
send is there once and in order, and that the recorded history is linearizable.
"""

import os
import signal
import sys
from contextlib import aclosing

import pytest
import trio
from cluster_support import LEASE, open_bank, until

from benchmarks import postgres
from swactor_trio.cluster._errors import StoreUnavailableError
from swactor_trio.cluster._store.url import Url

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11) or os.name != "posix",
    reason="these take long, so they run on one interpreter",
)


def saves_state(request):
    return b'"states"' in request


async def test_nodes_that_start_at_once_and_are_killed(url):
    async with open_bank(url) as bank:
        a, b, c, d = await bank.start_all(4)
        await a.kill()
        await bank.progress(b, c, d)
        await b.kill()
        await c.kill()
        await bank.progress(d, await bank.start())
        assert await bank.violations() == []


async def stop_for_longer_than_the_lease(bank, **env):
    """The old owner wakes after the new owner's writes, with a commit of its own on its way."""
    nodes = await bank.start_all(**env)
    for node in nodes:
        node.database.hold_from = saves_state
    await until(lambda: any(node.database.caught for node in nodes))
    sleeper = next(node for node in nodes if node.database.caught)
    for node in nodes:
        if node is not sleeper:
            node.database.let_go()
    sleeper.signal(signal.SIGSTOP)
    others = [node for node in nodes if node is not sleeper]
    await bank.evicted()
    await bank.progress(*others, answers=150)
    for node in others:
        await node.leave()
    sleeper.database.let_go()
    sleeper.signal(signal.SIGCONT)
    return sleeper


async def test_a_node_that_is_stopped_for_longer_than_the_lease(url):
    async with open_bank(url) as bank:
        sleeper = await stop_for_longer_than_the_lease(bank)
        await bank.progress(sleeper)
        assert "joins afresh" in sleeper.log
        assert await bank.violations() == []


async def test_that_fails_without_the_fence(url):
    async with open_bank(url) as bank:
        sleeper = await stop_for_longer_than_the_lease(bank, BREAK="fence")
        await trio.sleep(1)
        await sleeper.kill()
        assert any("is lost" in each for each in await bank.violations(patience=1))


@pytest.mark.parametrize("directions", [{"up", "down"}, {"down"}], ids=["both ways", "one way"])
async def test_a_node_that_is_cut_off_from_the_database(url, directions):
    async with open_bank(url) as bank:
        a, b, c = await bank.start_all()
        a.database.holds = directions
        await bank.evicted()
        await bank.progress(b, c)
        a.database.holds = set()
        await bank.progress(a, b, c)
        assert await bank.violations() == []


async def test_a_node_that_is_cut_off_while_its_commit_holds_locks(url):
    async with open_bank(url) as bank:
        a, b, c = await bank.start_all()
        a.database.cut_in = saves_state
        await until(lambda: a.database.holds)
        await bank.evicted()
        await bank.progress(b, c)
        a.database.holds = set()
        await bank.progress(a, b, c)
        assert await bank.violations() == []


async def test_nodes_that_are_cut_off_from_their_peers(url):
    async with open_bank(url) as bank:
        a, b, c = nodes = await bank.start_all(proxied=True)
        for cut, directions in [([a], {"down"}), (nodes, {"up", "down"})]:
            for node in cut:
                node.door.holds = directions
            await trio.sleep(1.5 * LEASE)
            for node in cut:
                node.door.holds = set()
            await bank.progress(a, b, c)
        assert await bank.violations() == []


async def test_a_port_that_is_refused_one_way_evicts_nobody_and_both_ways_only_one(url):
    async with open_bank(url, lease=10) as bank:
        a, b = await bank.start_all(2, proxied=True)
        a.door.refuse()
        await trio.sleep(1.5)
        assert "evicted" not in a.log + b.log
        b.door.refuse()
        await bank.evicted()
        await trio.sleep(1.5)
        await a.door.open()
        await b.door.open()
        await bank.progress(a, b)
        assert (a.log + b.log).count("evicted node") == 1
        assert await bank.violations() == []


async def test_connections_that_are_lost_between_a_commit_and_its_confirmation(url):
    async with open_bank(url) as bank:
        nodes, losses = await bank.start_all(), []
        for node in nodes:
            node.database.on_loss = lambda: losses.append(1)
        while len(losses) < 12:
            for node in nodes:
                node.database.lose_answer_to = saves_state
            await bank.progress(*nodes, answers=10)
        assert await bank.violations() == []


async def die_between_a_commit_and_its_answer(bank, **env):
    """A node takes writes from another, saves them, and is killed before it can say so."""
    survivor = await bank.start(ASKS="pay", **env)
    await bank.progress(survivor)
    victim = await bank.start(ASKS="", **env)
    victim.database.lose_answer_to = lambda request: b'"repeats"' in request
    victim.database.on_loss = lambda: victim.signal(signal.SIGKILL)
    await until(victim.ended.is_set)
    await bank.progress(survivor)


async def test_a_node_that_dies_between_a_commit_and_its_answer(url):
    async with open_bank(url) as bank:
        await die_between_a_commit_and_its_answer(bank)
        assert await bank.violations() == []


async def test_that_fails_without_the_check_for_repeats(url):
    async with open_bank(url) as bank:
        await die_between_a_commit_and_its_answer(bank, BREAK="repeats")
        assert any("made twice" in each for each in await bank.violations())


@pytest.fixture
def own_server(server):
    if why := postgres.missing(own=True):
        pytest.skip(why)
    with postgres.own_server() as own:
        yield own


async def test_a_restart_and_a_crash_of_postgresql(own_server):
    async with open_bank(f"{own_server.url}?schema=bank") as bank:
        nodes = await bank.start_all()
        for mode in ("fast", "immediate"):
            await trio.to_thread.run_sync(own_server.stop, mode)
            await trio.sleep(LEASE)
            await trio.to_thread.run_sync(own_server.start)
            await bank.progress(*nodes)
        assert await bank.violations() == []
        assert all("unavailable" in n.log and own_server.password not in n.log for n in nodes)


async def test_a_standby_is_never_read(own_server):
    from swactor_trio.cluster._store.postgres import PostgresStore

    url = f"{own_server.url}?schema=bank"
    await (await PostgresStore.open(Url(url), 5)).aclose()
    await trio.to_thread.run_sync(own_server.become_standby)
    for given, complaint in [("", "read-only"), ("&target_session_attrs=any", "standby")]:
        async with aclosing(PostgresStore(Url(url + given), 5)) as store:
            with pytest.raises(StoreUnavailableError, match=complaint):
                await store.keys("Account", None)


async def test_a_rolling_upgrade_and_its_rollback_fail_no_ask(url):
    async with open_bank(url, lease=10) as bank:
        nodes = await bank.start_all(2)
        # Only the new release can read a memo. Mail that has one waits for a node that can.
        for release in ({"RELEASE": "2"}, {"RELEASE": "2", "MEMOS": "1"}, {"RELEASE": "2"}, {}):
            for place, old in enumerate(nodes):
                await old.leave()
                nodes[place] = await bank.start(**release)
                await bank.progress(*nodes, answers=20)
        assert await bank.violations(flows_may_fail=False) == []
