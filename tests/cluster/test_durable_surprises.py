"""What a durable actor has been told, or has told others, does not change behind its back."""

from dataclasses import dataclass, field
from typing import Any

import pytest
import trio

from swactor_core import AskFailedError, Reply
from swactor_trio.cluster import Durable, StoreError, join_cluster
from swactor_trio.net import open_node
from swactor_trio.testing import DurableKit


@dataclass
class Item:
    x: int


@dataclass
class Look:
    reply: Reply[Any]


@dataclass
class First(Durable[Any]):
    __wire_name__ = "Kind"
    items: list[Any] = field(default_factory=list)

    def handle(self, ctx, msg):
        if isinstance(msg, Look):
            ctx.send(msg.reply, repr(self))
        else:
            self.items.append(msg)


@dataclass
class Second(First, version=2):
    __wire_name__ = "Kind"

    @classmethod
    def upgrade(cls, version, fields):
        return fields


def with_a_limit(default):
    @dataclass
    class Limited(First):
        __wire_name__ = "Kind"
        limit: int = default

    return Limited


async def look(path, kind, messages=(), *sent):
    async with open_node(messages=[Look, *messages]) as node:
        address = (await join_cluster(node, path, kinds=[kind])).address(kind, "a")
        for msg in sent:
            node.runtime.send_to(address, msg)
        return await node.runtime.ask(address, Look)


async def test_an_upgrade_cannot_turn_an_unlisted_class_into_a_dict_unnoticed(tmp_path):
    await look(tmp_path / "db", First, [Item], Item(1))
    with pytest.raises(AskFailedError, match=r"Kind\.items.*list its class"):
        await look(tmp_path / "db", Second, [], 2)
    assert await look(tmp_path / "db", Second, [Item]) == "Second(items=[Item(x=1)])"


async def test_a_new_fields_default_stays_once_the_actor_has_seen_it(tmp_path):
    await look(tmp_path / "db", First, [], 1)
    for default in (5, 6):
        assert "limit=5" in await look(tmp_path / "db", with_a_limit(default))


async def test_a_file_of_one_byte_is_not_overwritten(tmp_path):
    await trio.Path(tmp_path / "db").write_text("x")
    with pytest.raises(StoreError, match="not a SQLite database"):
        await look(tmp_path / "db", First)
    assert await trio.Path(tmp_path / "db").read_text() == "x"


@dataclass
class Shipper(Durable[str]):
    items: list[str] = field(default_factory=list)
    refunds: int = 0

    def handle(self, ctx, msg):
        self.items.append(msg)
        if msg == "ship":
            ctx.spawn_blocking(len, self.items)
        elif msg == "later":
            ctx.send(ctx.self_addr, "fail")
        elif msg == "fail":
            ctx.run(self.fail_at_once, then=self.refund)

    def fail_at_once(self, ctx):
        raise KeyError
        yield

    def refund(self, ctx, result):
        self.refunds += 1


def test_a_job_does_not_see_what_later_turns_do_to_its_arguments():
    with DurableKit([Shipper]) as kit:
        for msg in ("ship", "more"):
            kit.runtime.send_to(kit.address(Shipper, "a"), msg)
        kit.settle()
        assert kit.engine.jobs[0].args == (["ship"],)


@pytest.mark.parametrize(("msg", "refunds", "dead"), [("fail", 1, 0), ("later", 0, 1)])
def test_a_failed_message_goes_to_then_or_to_the_dead_letters_but_not_both(msg, refunds, dead):
    with DurableKit([Shipper]) as kit:
        kit.send(kit.address(Shipper, "a"), msg)
        assert (kit.state(Shipper, "a").refunds, len(kit.dead_letters())) == (refunds, dead)
