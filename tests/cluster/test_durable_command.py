"""The operator's command."""

import json
import sys

import pytest
import trio
from durable_support import Box, Note, do, open_site

from swactor_trio.cluster._operator import main

NASTY = "\x1b[2J\x9b\n\u202e'; DROP TABLE mail; --"


@pytest.fixture
def command(store, capsys):
    def fill(box, ctx):
        box.log = [NASTY, (1, b"\xff"), {2: float("nan")}, Note(ctx.self_addr), 1 << 20_000]
        ctx.set_timer(NASTY, 1e30, Note("timer"))
        ctx.send(ctx.self_addr, Note("boom"))

    async def use():
        async with open_site(store) as site:
            site.send(site.box(NASTY), do(fill))
            await site.runtime.wait_idle()
            site.send(site.box(), do(lambda box, ctx: ctx.send(ctx.address(Box, "b"), Note(7))))

    def command(*arguments, status=0):
        assert main([str(store), *arguments]) == status
        printed = capsys.readouterr()
        assert (printed.out + printed.err).replace("\n", "").isprintable()
        return printed.err if status else printed.out

    trio.run(use)
    return command


@pytest.mark.parametrize("store", ["host=db password=hunter2", "postgres:/me:hunter2@db/bank"])
def test_a_mistyped_url_is_refused_and_not_shown(store, capsys):
    for arguments in ([store], ["copy", store, "postgresql://127.0.0.1/bank"]):
        assert main(arguments) == 1
        shown = capsys.readouterr().err
        assert "postgresql://user" in shown and "hunter2" not in shown


def test_the_summary_counts_each_kinds_actors_and_mail(command):
    lines = command().splitlines()
    assert (lines[:2], lines[3].split()) == (["format 1", "no node is up"], ["Box", *"1111"])


def test_state_is_json_without_the_applications_classes(command):
    shown = json.loads(command("state", "Box", NASTY))
    assert (shown["key"], shown["version"], shown["state"]["count"]) == (NASTY, 1, 0)
    assert shown["state"]["log"] == [
        NASTY,
        {"$tuple": [1, {"$bytes": "ff"}]},
        {"$dict": [[2, {"$float": "nan"}]]},
        {"$class": "Note", "value": {"$address": ["Box", NASTY]}, "reply_to": None},
        {"$int": hex(1 << 20_000)},
    ]


@pytest.mark.parametrize(
    ("listing", "key", "value"),
    [("timers", NASTY, "timer"), ("backlog", "b", 7), ("dead-letters", NASTY, "boom")],
)
def test_mail_is_listed_and_discarded(command, listing, key, value):
    shown = json.loads(command(listing))
    assert (shown["key"], shown["message"]["value"]) == (key, value)
    assert ("Boom" in shown.get("error", "")) == (listing == "dead-letters")
    assert (command(listing, "Box", key), command(listing, "Box", "z")) == (command(listing), "")
    command("discard", str(shown["id"]))
    assert command(listing) == ""
    assert "no saved message" in command("discard", str(shown["id"]), status=1)


def test_what_is_not_there_is_named_and_not_made(command, store):
    assert "has no saved state" in command("state", "Box", "\x1b", status=1)
    store.unlink()
    assert "there is no file" in command(status=1)
    assert not store.exists()


async def test_it_runs_as_a_module_beside_a_node(store):
    async with open_site(store) as site:
        await site.ask(site.box(), Note, 1)
        done = await trio.run_process(
            [sys.executable, "-m", "swactor_trio.cluster", store], capture_stdout=True
        )
        assert site.cluster.members.value[0].id in done.stdout.decode()
        assert await site.ask(site.box(), Note, 2) == 2
