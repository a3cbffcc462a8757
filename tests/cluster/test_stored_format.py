"""A store that an earlier release made opens whole."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio
from durable_support import open_site
from sample_store import CENTURY, KEY, MESSAGES, Archive, Line, describe, mail, values

from swactor_trio.cluster._operator import main

SAMPLE = Path(__file__).with_name("format-1.db")
DIGEST = "b8b34d1bf2bc46c3e2b4d7dc0e1216be38ccbf7d4a14bbf882e91c71915ae688"


@pytest.fixture
def sample(tmp_path):
    assert hashlib.sha256(SAMPLE.read_bytes()).hexdigest() == DIGEST, "the sample never changes"
    return shutil.copy(SAMPLE, tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="it holds a PosixPath")
async def test_format_1_opens_with_its_state_timers_mail_and_dead_letter(
    sample, autojump_clock, caplog
):
    async def read(key):
        await site.runtime.wait_idle()
        return await site.ask(site.cluster.address(Archive, key), lambda reply: ("read", reply))

    with closing(sqlite3.connect(sample)) as db, db:  # Whatever this machine's clock says.
        (made,) = db.execute("SELECT due FROM mail WHERE timer = 'due'").fetchone()
        (far,) = db.execute("SELECT due FROM mail WHERE timer = 'far'").fetchone()
        db.execute("UPDATE mail SET due = 0 WHERE timer = 'due'")
    assert far - made == pytest.approx(CENTURY, abs=60)
    # In another order, since no stored value may depend on the order of the listing.
    async with open_site(sample, kinds=[Archive], messages=MESSAGES[::-1]) as site:
        cluster = site.cluster
        count, stored, heard = await read(KEY)
        expected = values(cluster.address(Archive, "other"))
        assert (count, repr(stored), heard) == (42, repr(expected), [repr(Line("due"))])
        for one, other in zip(stored, expected, strict=True):
            assert type(one) is type(other)
            for attribute in ("note", "is_safe", "__pydantic_fields_set__"):
                assert getattr(one, attribute, None) == getattr(other, attribute, None)
        assert (await read("other"))[2] == [describe(each) for each in mail()]
        (dead,) = await cluster.dead_letters()
        assert (dead.to, dead.message) == (cluster.address(Archive, KEY), Line("poison", 3))
        assert "Declined: too soon" in dead.error
        await cluster.retry(dead.id)
        await trio.sleep(100)
        assert (await read(KEY))[2][1:] == [repr(Line("poison", 3))]
        assert [key async for key in cluster.keys(Archive)] == ["other", KEY]
    assert caplog.records == []


def test_the_command_shows_all_of_format_1(sample, capsys):
    assert main([sample, "state", "Sample", KEY]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["version"], len(shown["state"]["values"])) == (2, 45)
    for listing, count in [("timers", 2), ("backlog", 6), ("dead-letters", 1)]:
        assert main([sample, listing]) == 0
        assert len([*map(json.loads, capsys.readouterr().out.splitlines())]) == count


async def test_a_new_store_has_the_tables_of_its_format(sample, store):
    def tables(path):
        with closing(sqlite3.connect(path)) as db:
            rows = db.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
            return sorted(" ".join(sql.split()) for (sql,) in rows)

    async with open_site(store):
        assert tables(store) == tables(sample)
