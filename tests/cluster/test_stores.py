"""Every store does what the logic counts on: SQLite, PostgreSQL, and the simulated PostgreSQL."""

import tempfile
from contextlib import AsyncExitStack, aclosing

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks import postgres
from swactor_trio.cluster._errors import EvictedError
from swactor_trio.cluster._placement import SHARDS, Key, shard_of
from swactor_trio.cluster._shared.joining import open_store
from swactor_trio.cluster._store.interface import PAGE, Batch, Repeat, Send, State, Timer, Wanted
from swactor_trio.cluster._store.local import SqliteStore
from swactor_trio.cluster._store.url import Url
from swactor_trio.cluster._turns import Turn
from swactor_trio.testing import simulate

A, B = Key("K", "a"), Key("K", "\\ '\"é\x1b%s $1 \U0001f600")
ALL = {"K": [*range(SHARDS)]}


def run_on(database, request, test):
    """Run `test(join)`, where `await join(id)` gives a node's store."""

    async def main(where):
        async def join(node="n-0", lease=60, take=ALL):
            if database == "sqlite":
                store = await SqliteStore.open(f"{where}/store.db", node, ["K"])
            else:
                store = await open_store(Url(where), 60)
                await store.join(node, "nowhere:1", ["K"], lease)
                await store.look("up", False, take)
            return await stack.enter_async_context(aclosing(store))

        async with AsyncExitStack() as stack:
            return await test(join)

    if database == "simulated":
        return simulate(lambda: main("postgresql://database"))
    real = database == "postgres"
    place = postgres.new_schema(request.getfixturevalue("server")) if real else None
    with place or tempfile.TemporaryDirectory() as where:
        return trio.run(main, where)


@pytest.fixture(params=["sqlite", "postgres", "simulated"])
def on_each(request):
    return lambda test: run_on(request.param, request, test)


@pytest.fixture(params=["postgres", "simulated"])
def on_shared(request):
    return lambda test: run_on(request.param, request, test)


async def read(store, key=A):
    return (await store.read([Wanted(key, True)]))[0]


async def sends(store, key=A):
    return [mail.message for mail in (await read(store, key)).sends]


def test_mail_comes_in_pages_that_are_bounded_by_count_and_by_size(on_each):
    @on_each
    async def _(join):
        store, small, large = await join(), [b"%d" % n for n in range(600)], [bytes(3 << 20)] * 3
        await store.commit(Batch(sends=[Send(A, m) for m in small] + [Send(B, m) for m in large]))
        for key, expected, sizes in [(A, small, [PAGE, PAGE, 88]), (B, large, [2, 1])]:
            pages = []
            while not pages or pages[-1].more_sends:
                pages.append(await read(store, key))
                await store.commit(Batch(handled=[mail.id for mail in pages[-1].sends]))
            assert [len(page.sends) for page in pages] == sizes
            assert [mail.message for page in pages for mail in page.sends] == expected


def test_scans_go_through_every_key_once_in_the_order_of_its_bytes(on_each):
    @on_each
    async def _(join):
        store, names = await join(), ["", "B", "a", "é", "\U0001f600", *map(str, range(300))]
        keys = [Key("K", name) for name in names]
        timers = {key: {"now": Timer(0, b"1"), "later": Timer(1000, b"1")} for key in keys}
        states, mail = dict.fromkeys(keys, State(1, b"1")), [Send(key, b"1") for key in keys * 2]
        await store.commit(Batch(states=states, timers=timers, sends=mail))
        for scan in (store.keys, store.keys_with_sends):
            first = await scan("K", None)
            assert first + await scan("K", first[-1]) == sorted(names)
        first = await store.due_timers("K", None)
        second = await store.due_timers("K", first.last)
        assert (sorted(first.names + second.names), second.last) == (sorted(names), None)
        assert 900 < second.wait <= 1000
        assert await store.kinds() == ["K"]


def test_the_longest_key_and_name_and_the_largest_state_are_stored(on_each):
    @on_each
    async def _(join):
        store, noise = await join(), "".join(chr(33 + n * n % 9973 % 90) for n in range(1024))
        key, state = Key("K", noise), State(2**31 - 1, bytes(range(256)) * (1 << 16))
        await store.commit(Batch({key: state}, timers={key: {noise[::-1]: Timer(0, b"1")}}))
        found = await read(store, key)
        assert (found.state == state, found.timers[0].timer) == (True, noise[::-1])


_TURNS = st.tuples(
    st.sampled_from([A, B]),
    st.sampled_from(
        ["state", "erase", "send", "timer", "far", "cancel", "handle", "fail", "retry"]
    ),
    st.sampled_from(["", "t"]),
)


@settings(max_examples=8, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(_TURNS, min_size=1, max_size=6), min_size=5, max_size=12))
def test_all_stores_agree_after_any_batches(request, batches):
    async def play(join):
        store, seen = await join(), []
        for number, turns in enumerate(batches):
            found, batch = {key: await read(store, key) for key in (A, B)}, Batch()
            for key, what, name in turns:
                turn, data = Turn(0, None, erased=what == "erase"), f"{number} {name}".encode()
                turn.state = State(1, data) if what == "state" else None
                turn.outs = [Send(key, data)] * (what == "send")
                timers = {"timer": Timer(0, data), "far": Timer(1e9, data), "cancel": None}
                turn.timers = {name: timers[what]} if what in timers else None
                turn.add_to(batch, key)
                mail = found[key].timers if name else found[key].sends
                if what == "handle" and mail:
                    batch.handled.append(mail.pop(0).id)
                elif what == "fail" and mail:
                    batch.failed.setdefault(key, []).append((mail.pop(0).id, key.name))
                elif what == "retry" and (dead := await store.dead_letters(None, 1)):
                    seen.append(await (store.retry if name else store.discard)(dead[0].id))
            await store.commit(batch)
            for key in (A, B):
                now = await read(store, key)
                seen.append((now.state, [m[1:3] for m in (*now.sends, *now.timers)]))
            seen.append([dead[1:] for dead in await store.dead_letters(None, 100)])
            seen.append([await store.keys("K", None), await store.keys_with_sends("K", None)])
        return seen

    expected = run_on("sqlite", request, play)
    assert run_on("postgres", request, play) == run_on("simulated", request, play) == expected


@pytest.mark.parametrize("evicted", [False, True])
def test_a_commit_that_is_tried_again_is_saved_once(on_shared, evicted):
    @on_shared
    async def _(join):
        store, other, batch = await join(), await join("m-0"), Batch(sends=[Send(A, b"once")])
        await store.commit(batch)
        store._seq -= 1  # As if the confirmation had been lost.
        assert not evicted or await other.evict("n-0", expired=False)
        await store.commit(batch)
        assert await sends(other) == [b"once"]


def test_an_evicted_node_saves_nothing_evicts_nobody_and_can_join_afresh(on_shared):
    @on_shared
    async def _(join):
        store, other = await join(), await join("m-0")
        assert [node for node, _, _ in (await other.look("up", False, ALL)).holdings] == ["n-0"]
        assert not await other.evict("n-0", expired=True)
        assert await other.evict("n-0", expired=False)
        for batch in (Batch(), Batch({A: State(1, b"stale")})):
            with pytest.raises(EvictedError):
                await store.commit(batch)
        assert not await store.evict("m-0", expired=False)
        assert (await store.look("up", False, ALL)).holdings == []
        assert (await read(other)).state is None
        assert await store.join("n-1", "nowhere:1", ["K"], 60)
        await store.commit(Batch())


def test_a_lease_runs_out_unless_it_is_renewed(on_shared):
    @on_shared
    async def _(join):
        _, other = await join(lease=0.1), await join("m-0")
        await trio.sleep(0.15)
        assert await other.evict("n-0", expired=True)


def test_only_one_node_finds_itself_alone(on_shared):
    @on_shared
    async def _(join):
        stores = [await join(f"n-{n}") for n in range(4)]
        for store in stores:
            await store.look("leaving", False, {})
        async with trio.open_nursery() as nursery:
            for store in stores:
                nursery.start_soon(store.look, "joining", True, {})
        view = await stores[0].look("joining", False, {})
        assert [row.status for row in view.rows].count("up") == 1


def test_a_shard_moves_with_its_records_and_mail_once_it_is_released(on_shared):
    @on_shared
    async def _(join):
        store, other = await join(), await join("m-0")
        repeats = {(A, "p"): Repeat(7, b"answers"), (A, "q"): Repeat(1, None)}
        await store.commit(Batch(sends=[Send(A, b"1"), Send(B, b"2")], repeats=repeats))
        assert not (await other.look("up", False, ALL)).has_mail
        await store.commit(Batch(released=[("K", shard_of(A))]))
        view = await other.look("up", False, ALL)
        assert (view.holdings[0], view.has_mail) == (("m-0", "K", [shard_of(A)]), True)
        assert await other.keys_with_sends("K", None) == ["a"]
        assert not await other.tidy(100)
        assert (await read(other)).repeats == {"p": (7, b"answers"), "q": (1, None)}


def test_a_held_send_is_seen_once_it_is_freed_or_its_node_is_gone(on_shared):
    @on_shared
    async def _(join):
        store, other = await join(), await join("m-0")
        await other.commit(Batch(sends=[Send(A, b"1", "m-0", 1), Send(A, b"2", "m-0", 2)]))
        assert (await sends(store), await store.keys_with_sends("K", None)) == ([], [])
        await other.commit(Batch(freed=[(A, 1)]))
        assert await sends(store) == [b"1"]
        await store.evict("m-0", expired=False)
        assert await sends(store) == [b"1", b"2"]


async def test_postgresql_forgets_only_the_records_that_nobody_can_need(url):
    import psycopg

    async with AsyncExitStack() as stack:
        stores = [await open_store(Url(url), 60) for _ in range(3)]
        for store, node in zip(stores, ["me-0", "up-0", "out-0"], strict=True):
            stack.push_async_callback(store.aclose)
            await store.join(node, "nowhere:1", ["K"], 60)
        me = stores[0]
        senders = {(A, sender): Repeat(1, None) for sender in ("me", "up", "out", "gone")}
        await me.commit(Batch(repeats=senders | {(B, "me"): Repeat(5, None)}))
        with psycopg.connect(Url(url).conninfo) as db:
            db.execute(f"UPDATE {Url(url).schema}.repeats SET written = 0")
        await me.evict("out-0", expired=False)
        await me.tidy(5)
        assert [sorted((await read(me, key)).repeats) for key in (A, B)] == [["out", "up"], ["me"]]
