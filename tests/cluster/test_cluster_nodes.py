"""Several nodes in one process on a real PostgreSQL: what they share, and what they refuse."""

import os
import secrets
import shutil
import sqlite3
import ssl
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import trio
import trustme
from cluster_support import until
from durable_support import Boom, Box, Do, Note, Read, do, open_site, script
from test_durable_node import THREADED, Subscriber

from benchmarks import postgres
from swactor_core import AskFailedError
from swactor_core.testing import Probe
from swactor_trio.cluster import Durable, StoreError
from swactor_trio.cluster._operator import main
from swactor_trio.cluster._store.url import Url
from swactor_trio.net import AuthenticationError, MessageError, UnreachableError

SECRET = "sixteen bytes long"
KEYS = [str(key) for key in range(40)]


@dataclass
class Greeter(Durable):
    def handle(self, ctx, msg):
        ctx.send(msg, "hello")


def site_on(url, secret=SECRET, node=None, **options):
    return open_site(url, node={"secret": secret, **(node or {})}, **{"lease": 20} | options)


@asynccontextmanager
async def client_and_server(url, **options):
    async with site_on(url, **options) as server, site_on(url, kinds=[], **options) as client:
        yield client, server


def sql(url, statement):
    import psycopg

    with psycopg.connect(Url(url).conninfo, options=f"-csearch_path={Url(url).schema}") as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


async def refusal(url, kind=StoreError, **options):
    """All that a join which fails shows of its error."""
    with pytest.raises(kind) as caught:
        async with site_on(url, **options):
            pass
    return "".join(traceback.format_exception(caught.value, limit=0))


async def test_a_node_that_joins_takes_only_its_share_and_publishing_reaches_all(url):
    def holders():
        return dict(sql(url, "SELECT shard, node FROM shards"))

    heard = []
    async with site_on(url) as a, site_on(url) as b:
        await a.runtime.ask_all(map(a.box, KEYS), Note, 1)
        await until(
            lambda: (
                len(set(holders().values()) - {None}) == 2 and b.cluster.statistics().shards > 90
            )
        )
        await until(lambda: None not in holders().values())
        before = holders()
        async with site_on(url) as c:
            await until(lambda: c.cluster.statistics().shards > 45)
            new = c.cluster.members.value[-1].id
            moved = [node for shard, node in holders().items() if node != before[shard]]
            assert set(moved) - {None} == {new} and len(moved) < 125
            for site in (a, b, c):
                await site.cluster.members.wait_value(lambda members: len(members) == 3)
                site.runtime.spawn(Subscriber, heard)
            c.send(c.box(), do(lambda box, ctx: ctx.publish("news", "extra")))
            await until(lambda: heard == ["extra"] * 3)
        assert [await b.log(key) for key in KEYS] == [[1]] * len(KEYS)
        await a.cluster.members.wait_value(lambda members: len(members) == 2)


@pytest.mark.parametrize("node", [{}, THREADED], ids=["inline", "threaded"])
async def test_a_long_line_keeps_its_order_while_its_key_moves(url, node):
    async def come_and_go():
        for _ in range(2):
            async with site_on(url, node=node):
                pass

    async with client_and_server(url, node=node) as (client, _), trio.open_nursery() as nursery:
        nursery.start_soon(come_and_go)
        for number in range(700):
            for key in "abcd":
                client.send(client.box(key), Note(number))
            if number % 600 < 20:
                await trio.sleep(0.01)
        assert [await client.log(key) for key in "abcd"] == [[*range(700)]] * 4


async def test_errors_addresses_and_large_messages_cross_between_nodes(url):
    async with site_on(url, kinds=[Box, Greeter]) as server, site_on(url, kinds=[]) as client:
        box, probe = client.box(), Probe(client.runtime)
        with pytest.raises(AskFailedError, match="Box 'a' failed") as caught:
            await client.ask(box, Note, "boom")
        assert isinstance(caught.value.__cause__, Boom)
        with pytest.raises(Boom):
            await client.ask(box, Do, script(lambda _, ctx, reply: ctx.fail(reply, Boom())))
        with pytest.raises(AskFailedError, match="dropped unanswered"):
            await client.ask(box, Do, script(lambda *_: None))
        assert await client.ask(box, Note, [box, bytes(3 << 20)]) == 1
        assert await client.log() == [[box, bytes(3 << 20)]]
        client.send(client.cluster.address(Greeter, "a"), probe.address)
        await until(lambda: probe.messages == ["hello"])
        assert (client.cluster.statistics().active, server.cluster.statistics().active) == (0, 2)
        await client.runtime.wait_idle()
        inbox = server.cluster._directory.router.inbox
        await until(lambda: not inbox._cases)


async def test_a_class_that_the_actors_node_lacks_fails_only_its_ask(url):
    async with site_on(url, messages=[Note, Read]), site_on(url, kinds=[]) as client:
        with pytest.raises(AskFailedError, match="Do") as caught:
            await client.ask(client.box(), Do, 0)
        assert isinstance(caught.value.__cause__, MessageError | TypeError)
        assert await client.ask(client.box(), Note, 1) == 1


async def test_a_row_that_the_database_rejects_fails_only_its_own_key(url):
    def steps(ctx, box):
        box.count += 1
        ask = ctx.ask(ctx.address(Box, "sum"), Note, "ask")
        ctx.send(ctx.address(Box, "sum"), Note("send"))
        return (yield from ask)

    run = script(lambda box, ctx, reply: ctx.run(steps, box, then=reply))
    async with client_and_server(url) as (client, server):
        sql(url, "ALTER TABLE state ADD CHECK (key <> '7')")
        answers = await client.runtime.ask_all(map(client.box, KEYS), Do, run)
        failed = {to: each.error for to, each in answers.items() if hasattr(each, "error")}
        assert [*failed] == [client.box("7")] and "check constraint" in str(failed)
        await server.runtime.wait_idle()
        assert sorted(await client.log("sum")) == ["ask"] * 39 + ["send"] * 39
        assert len(sql(url, "SELECT key FROM repeats WHERE key <> 'sum'")) == 39
        assert not server.cluster._driver.keeper.ledger._lanes


async def test_messages_wait_for_a_node_that_lists_their_kind(url, caplog):
    async with site_on(url, kinds=[]) as client:
        client.send(client.box(), Note("early"))
        with trio.move_on_after(0.01):
            await client.ask(client.box(), Note, "abandoned")
        assert "no node that is up lists it" in caplog.text
        async with site_on(url):
            assert await client.log() == ["early"]


async def test_a_key_moves_only_once_its_flow_has_ended(url):
    def steps(ctx, box):
        yield from ctx.spawn_task(go.wait)
        return (yield from ctx.ask(ctx.self_addr, Note, "inner"))

    go, run = trio.Event(), script(lambda b, ctx, r: ctx.run(steps, b, then=r, pause=False))
    async with site_on(url) as old:
        probe = Probe(old.runtime)
        for key in KEYS:
            probe.ask(old.box(key), Do, run)
        await until(lambda: old.cluster.statistics().turns >= len(KEYS))
        async with site_on(url) as new:
            assert (old.cluster.statistics().active, probe.messages) == (len(KEYS), [])
            go.set()
            await until(lambda: probe.messages == [1] * len(KEYS))
            assert [await new.log(key) for key in KEYS] == [["inner"]] * len(KEYS)


async def test_links_use_tls(url):
    authority, server_ssl = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server_ssl)
    authority.configure_trust(client_ssl := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    async with client_and_server(url, server_ssl=server_ssl, client_ssl=client_ssl) as (client, _):
        assert await client.ask(client.box(), Note, 1) == 1


async def test_two_applications_share_a_server_by_using_two_schemas(server, url):
    with postgres.new_schema(server) as other:
        async with site_on(url) as one, site_on(other, secret="another application's") as two:
            assert [await site.ask(site.box(), Note, 1) for site in (one, two)] == [1, 1]
            assert len(one.cluster.members.value) == 1


async def test_a_wrong_url_or_password_is_named_and_no_password_is_shown(url, caplog):
    closed = f"127.0.0.1:{postgres.free_port()}"
    for wrong, complaint in [
        (f"postgresql://me:hunter2@{closed}/db", "refused"),
        (f"postgresql://{closed}/db?password=hunter2", "refused"),
        (f"postgresql://me:hunter2%zz@{closed}/db", "malformed"),
        (f"postgresql://me:hunter2@{closed}/db?colour=red", "does not know"),
        (f"postgresql://me:x@hunter2@{closed}/db", "%40"),
        (f"postgresql://me:x/hunter2@{closed}/db", "%2F"),
        ("postgresql://me:hunter2/db", "must be postgresql://user"),
        (f"postgresql://me:hunter2@{closed}/db?schema=a;b", "schema's name"),
        (f"postgresql://{closed}/db&password=hunter2", "must be postgresql://user"),
        (f"postgresql://{closed}/db;password=hunter2", "must be postgresql://user"),
        (f"postgresql:/me:hunter2@{closed}/db", "is written postgresql://user"),
        ("host=127.0.0.1 user=me password=hunter2", "is written postgresql://user"),
        (f"{url}&dbname=absent", "does not exist"),
        *[(f"{url}&password=hunter2", "password authentication")]
        * (postgres.GIVEN not in os.environ),
    ]:
        shown = await refusal(wrong)
        assert complaint in shown and "hunter2" not in shown + caplog.text


async def test_the_loop_runs_while_a_silent_server_is_dialled():
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"postgresql://me@127.0.0.1:{listener.socket.getsockname()[1]}/db?sslmode=disable"

    async def hang_up():
        async with await listener.accept() as stream:
            await stream.receive_some()

    async with listener, trio.open_nursery() as nursery:
        nursery.start_soon(hang_up)
        assert "closed the connection" in await refusal(url)


def test_one_of_several_hosts_is_given_up_sooner_unless_the_url_says_how_soon():
    conninfo_of = pytest.importorskip("swactor_trio.cluster._store.connection").conninfo_of
    for rest, seconds in [("a/db", 10), ("a,b/db", 2), ("a,b/db?connect_timeout=7", 7)]:
        assert f"connect_timeout={seconds}" in conninfo_of(Url(f"postgresql://{rest}")).split()


async def test_a_missing_privilege_is_named(url):
    role, password = f"swactor_{secrets.token_hex(4)}", secrets.token_hex()
    (database,), schema = sql(url, "SELECT current_database()")[0], Url(url).schema
    sql(url, f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    try:
        theirs = f"{url}&user={role}&password={password}&dbname={database}"
        assert "permission denied for database" in await refusal(theirs)
        async with site_on(url):
            pass
        assert "permission denied for the schema" in await refusal(theirs)
        sql(url, f"GRANT USAGE ON SCHEMA {schema} TO {role}")
        sql(url, f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}")
        assert "permission denied for table nodes" in await refusal(theirs)
    finally:
        sql(url, f"DROP OWNED BY {role}; DROP ROLE {role}")


async def test_somebody_elses_schema_and_a_newer_format_are_left_alone(url):
    sql(url, f"CREATE SCHEMA {Url(url).schema}; CREATE TABLE orders (id int)")
    assert "some other program's tables" in await refusal(url)
    sql(url, "DROP TABLE orders")
    async with site_on(url):
        sql(url, "UPDATE format SET version = 2")
    assert "upgrade swactor-trio" in await refusal(url)


async def test_a_wrong_secret_and_an_address_that_cannot_be_dialled_fail_the_join(url):
    nowhere = f"127.0.0.1:{postgres.free_port()}"
    assert "no node could dial" in await refusal(url, UnreachableError, advertise=nowhere)
    async with site_on(url, lease=3) as first:
        assert "secret" in await refusal(
            url, AuthenticationError, secret="some other secret", lease=1
        )
        shown = await refusal(url, UnreachableError, advertise=nowhere, lease=1)
        assert f"cannot dial this node at {nowhere}" in shown
        assert (len(sql(url, "SELECT id FROM nodes")), first.cluster.statistics().shards) == (
            1,
            256,
        )


async def test_bad_arguments_are_refused_before_any_connection():
    url = f"postgresql://127.0.0.1:{postgres.free_port()}/db"
    assert "secret=" in await refusal(url, ValueError, secret=None)
    assert "lease must be" in await refusal(url, ValueError, lease=0)
    assert "add advertise=" in await refusal(url, ValueError, host="0.0.0.0")
    assert "'HOST:PORT'" in await refusal(url, ValueError, advertise="a:b")


async def test_without_the_driver_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for name in ("postgres", "connection"):
        monkeypatch.delitem(sys.modules, f"swactor_trio.cluster._store.{name}", raising=False)
    assert "swactor-trio[postgres]" in await refusal("postgresql://127.0.0.1:1/db")


async def test_copy_moves_a_stopped_store_whole_into_an_empty_one(url, tmp_path, capsys):
    import sample_store as sample

    file = shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path)
    assert main(["copy", file, url]) == 0
    with closing(sqlite3.connect(file)) as db:
        for query in ("SELECT * FROM state ORDER BY key", "SELECT * FROM mail ORDER BY id"):
            assert sql(url, query) == db.execute(query).fetchall() != []
    async with site_on(url, kinds=[sample.Archive], messages=sample.MESSAGES) as site:
        (dead,) = await site.cluster.dead_letters()
        await site.cluster.retry(dead.id)
        archive = site.cluster.address(sample.Archive, sample.KEY)
        assert (await site.ask(archive, lambda reply: ("read", reply)))[0] == 42
    async with open_site(used := tmp_path / "used.db"):
        for source, complaint in [(file, "not empty"), (used, "in use"), (f"{used}2", "no file")]:
            assert main(["copy", str(source), url]) == 1
            assert complaint in capsys.readouterr().err


def test_the_bank_example_started_three_times_is_one_bank(url):
    script = Path(__file__).parents[2] / "examples" / "bank.py"
    command = [sys.executable, script, "--store", url, "--accounts", "20", "--customers", "5"]
    env = os.environ | {"BANK_SECRET": SECRET}
    banks = [
        subprocess.Popen(
            [*command, "--seconds", seconds, "--every", "600"],
            env=env,
            stdout=subprocess.PIPE,
            text=True,
        )
        for seconds in ("1", "1", "2")
    ]
    printed = [bank.communicate(timeout=100)[0].replace(",", "").splitlines() for bank in banks]
    assert [bank.returncode for bank in banks] == [0] * 3
    audits = [lines for lines in printed if "the last process" not in lines[-1]]
    assert {lines[-1] for lines in audits} == {"20 accounts hold 2000000 cents which is right"}
    made = [int(lines[1].split()[0]) for lines in printed]
    assert min(made) > 0 and max(int(lines[1].split()[5]) for lines in audits) >= sum(made)
