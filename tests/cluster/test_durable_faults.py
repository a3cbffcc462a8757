"""A store that cannot be used gets a clear error or a pause, and nothing answered is lost."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import trio
from durable_support import Box, Note, do, open_site

from swactor_core.testing import Probe
from swactor_trio.cluster import StoreError
from swactor_trio.cluster._errors import StoreUnavailableError

posix = pytest.mark.skipif(os.name != "posix", reason="it needs resource limits and users")

PRELUDE = f"""
import os, sys, trio
sys.path.insert(0, {str(Path(__file__).parent)!r})
from durable_support import *
from swactor_trio.cluster import StoreError
"""
TRY_TO_OPEN = """
async def main():
    async with open_site(sys.argv[1]):
        pass
try:
    trio.run(main)
except StoreError as error:
    print(error)
"""


def run(program, *args):
    command = [sys.executable, "-c", PRELUDE + program, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done


def sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return [db.execute(statement).fetchall() for statement in statements][-1]


async def fill(store):
    async with open_site(store) as site:
        await site.ask(site.box(), Note, "kept")


async def refused(store, complaint):
    def files():  # SQLite's own two come and go with connections.
        paths = store.parent.iterdir()
        return {path: path.read_bytes() for path in paths if path.name[-4:] not in ("-wal", "-shm")}

    before = files()
    with pytest.raises(StoreError, match=complaint):
        await fill(store)
    assert files() == before


async def test_a_file_that_is_no_database_is_left_alone(store):
    store.write_text("Dear diary,\n" * 100)
    await refused(store, "is not a SQLite database")


@pytest.mark.parametrize("theirs", ["CREATE TABLE state (x)", "PRAGMA application_id = 7"])
async def test_somebody_elses_database_is_left_alone(store, theirs):
    sql(store, theirs)
    await refused(store, "some other program's database")


async def test_a_newer_format_is_left_alone(store):
    await fill(store)
    sql(store, "UPDATE format SET version = 2")
    await refused(store, "has format 2, .* upgrade swactor-trio")


async def test_a_second_node_is_pointed_to_postgresql_and_the_first_goes_on(store):
    (link := store.with_name("link.db")).symlink_to(store)
    async with open_site(store) as site:
        with pytest.raises(StoreError, match="in use by another node"):
            await fill(link)
        assert "postgresql://" in (await trio.to_thread.run_sync(run, TRY_TO_OPEN, store)).stdout
        assert await site.ask(site.box(), Note, "first") == 1
    await fill(store)


@pytest.mark.parametrize("keys", ["a", "ab"])
async def test_a_node_whose_lock_was_removed_is_fenced_off_by_the_next(store, keys):
    with pytest.raises(StoreError, match="taken over"):
        async with open_site(store) as old:
            await old.runtime.ask_all(map(old.box, keys), Note, "old")
            os.unlink(f"{store}-lock")
            await fill(store)
            await old.runtime.ask_all(map(old.box, keys), Note, "stale")
    async with open_site(store) as site:
        assert await site.log() == ["old", "kept"]


async def test_a_commit_whose_confirmation_is_lost_is_saved_once(autojump_clock):
    async def unconfirmed(batch):
        database = site.cluster._store._database
        seq, receipt = database._seq, await commit(batch)
        if batch.sends and not lost:
            lost.append(batch)
            database._seq = seq
            raise StoreUnavailableError("the confirmation was lost")
        return receipt

    lost = []
    async with open_site() as site:
        commit, site.cluster._store.commit = site.cluster._store.commit, unconfirmed
        site.send(site.box(), do(lambda box, ctx: ctx.send(ctx.address(Box, "b"), Note("once"))))
        await site.runtime.wait_idle()
        assert (await site.log("b"), len(lost)) == (["once"], 1)


async def test_a_writer_that_holds_the_file_is_a_pause(store, autojump_clock):
    async with open_site(store) as site:
        site.cluster._store._database._db.execute("PRAGMA busy_timeout = 0")
        with closing(sqlite3.connect(store, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            (probe := Probe(site.runtime)).ask(site.box(), Note, 1)
            await trio.sleep(10)
            assert probe.messages == []
        await site.runtime.wait_idle()
        assert probe.messages == [1]


async def test_a_damaged_store_ends_the_node_with_a_clear_error(store):
    with pytest.raises(StoreError, match="no such table"):
        async with open_site(store) as site:
            sql(store, "DROP TABLE state")
            await site.log()


@posix
def test_a_full_disk_is_a_pause_and_work_resumes_by_itself(store):
    """The kernel refuses to let this process's files grow, and later lets them."""
    program = """
import logging, resource, signal
class Outage(logging.Handler):
    def emit(self, record):
        print(record.getMessage())
        full.set()
async def main():
    async def caller():
        for number in range(40):
            answers.append(await site.ask(site.box(), Note, bytes(10_000)))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with open_site(sys.argv[1]) as site, trio.open_nursery() as nursery:
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, most))
        nursery.start_soon(caller)
        await full.wait()
        answered = len(answers)
        await trio.sleep(0.2)
        assert 0 < answered == len(answers) < 40
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    async with open_site(sys.argv[1]) as site:
        assert answers == [*range(1, 41)] and len(await site.log()) == 40
answers, full = [], trio.Event()
logging.getLogger("swactor").addHandler(Outage())
trio.run(main)
"""
    first, second = run(program, store).stdout.splitlines()
    assert "the store is unavailable" in first and "available again" in second


async def test_a_database_that_is_full_is_a_pause(autojump_clock, caplog):
    async with open_site() as site:
        db = site.cluster._store._database._db
        db.execute("PRAGMA max_page_count = 1")
        (probe := Probe(site.runtime)).ask(site.box(), Note, bytes(100_000))
        await trio.sleep(10)
        assert probe.messages == [] and "disk is full" in caplog.text
        db.execute("PRAGMA max_page_count = 1000")
        assert await site.log() == [bytes(100_000)]


@posix
@pytest.mark.parametrize("exists", [False, True])
async def test_a_read_only_folder_is_named(exists):
    # Root may write anywhere, so it becomes another user once all is imported.
    program = "trio.run(trio.to_thread.run_sync, int)\nos.getuid() or os.setuid(65534)\n"
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store.db")
        if exists:
            await fill(store)
        os.chmod(folder, 0o555)
        said = (await trio.to_thread.run_sync(run, program + TRY_TO_OPEN, store)).stdout
        os.chmod(folder, 0o700)
        assert str(store) in said and "must be writable" in said
        async with open_site(store) as site:
            assert await site.log() == ["kept"] * exists
