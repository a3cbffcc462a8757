"""What is saved loads, and outlives the code that saved it."""

import enum
import math
from dataclasses import dataclass, field, make_dataclass
from typing import Any

import numpy
import pytest
from durable_support import MESSAGES, Boom, Box, Do, Note, Read, box_kit, do, open_site, script
from hypothesis import given, settings
from hypothesis import strategies as st

from swactor_core import AskFailedError
from swactor_trio.cluster import Durable
from swactor_trio.net import Codec
from swactor_trio.testing import DurableKit

SCALARS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.binary(), st.uuids()),
    *(st.text(st.characters()), st.decimals(allow_nan=False), st.datetimes(), st.fractions()),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(SCALARS, inner),
    max_leaves=8,
)


@dataclass
class Cell(Durable[Any]):
    value: Any = None
    text: str = ""

    def handle(self, ctx, msg):
        self.value, self.text = msg


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(VALUES, st.text(st.characters()))
def test_any_value_loads_equal_and_of_the_same_types(value, text):
    with DurableKit([Cell]) as kit:
        kit.send(kit.address(Cell, "a"), (value, text))
        assert repr(kit.state(Cell, "a")) == repr(Cell(value, text))


class Custom:
    pass


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("count", "many", r"Box\.count is annotated int"),
        ("count", math.nan, r"Box\.count is annotated int"),
        ("log", (1,), r"Box\.log is annotated list"),
        ("typo", 1, r"Box\.typo is no field"),
        ("log", [object()], r"Box\.log: .*messages="),
        ("log", [Boom()], "an exception cannot be saved"),
        ("log", [numpy.zeros(1)], "NumPy value cannot be saved"),
        ("log", [numpy.float64(1)], "NumPy value cannot be saved"),
        ("log", [Custom()], "has a Codec"),
        ("log", [bytes(17 << 20)], "larger than"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_state_that_would_not_load_fails_its_turn(name, value, complaint):
    with DurableKit([Box], [*MESSAGES, Codec(Custom, lambda _: 0, lambda _: Custom())]) as kit:
        a = kit.address(Box, "a")
        with pytest.raises(AskFailedError, match=complaint):
            kit.ask(a, Do, script(lambda box, ctx, _: setattr(box, name, value)))
        assert (kit.ask(a, Note, 1), kit.state(Box, "a")) == (1, Box([1]))


def test_state_that_contains_itself_fails_its_turn():
    with box_kit() as kit, pytest.raises(AskFailedError, match="contains itself"):
        kit.ask(kit.address(Box, "a"), Do, script(lambda box, *_: box.log.append(box.log)))


def test_slots_versions_and_enumerations_need_no_more_than_their_declaration():
    class Colour(enum.Enum):
        RED, BLUE = 1, 2

    @dataclass(slots=True)
    class Lamp(Durable[int], version=3):
        colour: Colour = Colour.RED

        def handle(self, ctx, msg):
            self.colour = Colour(msg)

    with DurableKit([Lamp]) as kit:
        kit.send(kit.address(Lamp, "a"), 2)
        assert (kit.state(Lamp, "a").colour, Lamp.__state_version__) == (Colour.BLUE, 3)


def kind(version=1, upgrade=None, name="Box", **defaults):
    """Make a release of a kind called Box, which takes `Do` and answers `Read` with its fields."""

    def handle(self, ctx, msg):
        if isinstance(msg, Read):
            ctx.send(msg.reply_to, vars(self))
        else:
            Box.handle(self, ctx, msg)

    class Base(Durable[Any], version=version):
        pass

    members = {"handle": handle, "__wire_name__": "Box"}
    members |= {"upgrade": classmethod(lambda _, *args: upgrade(*args))} if upgrade else {}
    fields = [(n, type(v), field(default_factory=lambda v=v: v)) for n, v in defaults.items()]
    return make_dataclass(name, fields, bases=(Base,), namespace=members)


async def visit(store, cls, classes=(), **changes):
    """Open the store with one release, make changes, and return the fields that it sees."""
    async with open_site(store, kinds=[cls], messages=[*MESSAGES, *classes]) as site:
        address = site.cluster.address(cls, "a")
        if changes:
            site.send(address, do(lambda box, ctx: vars(box).update(changes)))
        return await site.ask(address, Read)


async def test_a_new_field_takes_its_default_and_survives_a_rollback(store):
    line = make_dataclass("Line", [("item", str)])
    await visit(store, kind(a=0), a=1)
    new = kind(name="Renamed", a=0, lines=[])
    assert await visit(store, new, [line]) == {"a": 1, "lines": []}
    await visit(store, new, [line], lines=[line("tea")])
    assert await visit(store, kind(a=0), a=2) == {"a": 2}
    assert await visit(store, new, [line]) == {"a": 2, "lines": [line("tea")]}


async def test_changing_a_default_does_not_rewrite_history_and_a_read_stores_nothing(store):
    await visit(store, kind(a=0, b=5))
    assert await visit(store, kind(a=0, b=6), a=1) == {"a": 1, "b": 6}
    assert await visit(store, kind(a=0, b=7)) == {"a": 1, "b": 6}


async def test_upgrade_takes_state_up_one_version_at_a_time(store):
    def upgrade(version, fields):
        return {"b": fields["a"]} if version == 1 else {"c": str(fields["b"])}

    await visit(store, kind(a=0), a=1)
    assert await visit(store, kind(3, upgrade, c="")) == {"c": "1"}
    assert await visit(store, kind(a=0)) == {"a": 1}


@pytest.mark.parametrize(
    ("release", "complaint"),
    [
        (kind(2, b=0), "the store has a and the class has b, as after a rename"),
        (kind(2, a=""), r"Box\.a is annotated str"),
        (kind(1, a=0), "it has version 2, and this code only 1"),
        (kind(3, a=0), "needs a class method upgrade"),
        (kind(3, lambda *_: None, a=0), "upgrade returned NoneType"),
        (kind(3, lambda *_: 1 / 0, a=0), "ZeroDivisionError"),
    ],
)
async def test_what_cannot_be_loaded_is_named_and_never_overwritten(store, release, complaint):
    await visit(store, kind(2, a=0), a=1)
    with pytest.raises(AskFailedError, match=complaint):
        await visit(store, release, a=2)
    assert await visit(store, kind(2, a=0)) == {"a": 1}


async def test_a_nested_class_changes_as_on_a_link_or_else_by_upgrade(store):
    old = make_dataclass("Line", [("item", str)])
    new = make_dataclass("Line", [("item", str), ("count", int, 1)])
    await visit(store, kind(lines=[]), [old], lines=[old("tea")])
    assert await visit(store, kind(lines=[]), [new]) == {"lines": [new("tea", 1)]}
    await visit(store, kind(lines=[]), [new], lines=[new("jam")])
    assert await visit(store, kind(lines=[]), [old]) == {"lines": [old("jam")]}
    await visit(store, kind(lines=[]), [new], lines=[new("jam"), new("tea", 2)])
    with pytest.raises(AskFailedError, match="Line has no field count"):
        await visit(store, kind(lines=[]), [old])

    def upgrade(version, fields):
        return {"lines": [old(f"{line['count']} {line['item']}") for line in fields["lines"]]}

    seen = await visit(store, kind(2, upgrade, lines=[]), [old])
    assert seen == {"lines": [old("1 jam"), old("2 tea")]}


@pytest.mark.parametrize("fault", ["message", "state", "kind"])
async def test_mail_that_cannot_be_handled_waits_with_a_warning_and_blocks_no_other_key(
    store, fault, autojump_clock, caplog
):
    extra = make_dataclass("Extra", [])
    good = kind(2, log=[], fragile=False)

    def post(box, ctx):
        box.log = ["saved"]
        for value in (extra(), *range(300)):
            ctx.send(ctx.self_addr, Note(value))
        ctx.send(ctx.address(good, "b"), Note("other"))

    async with open_site(store, kinds=[good], messages=[*MESSAGES, extra]) as site:
        site.send(site.cluster.address(good, "a"), do(post))
    bad = {"message": [good], "state": [kind(log=[], fragile=False)], "kind": [Cell]}[fault]
    async with open_site(store, kinds=bad) as site:
        await site.runtime.wait_idle()
        if fault != "kind":
            assert (await site.ask(site.cluster.address(bad[0], "b"), Read))["log"] == ["other"]
    assert ("which no node lists" if fault == "kind" else "waits in the store") in caplog.text
    async with open_site(store, kinds=[good], messages=[*MESSAGES, extra]) as site:
        await site.runtime.wait_idle()
        fields = await site.ask(site.cluster.address(good, "a"), Read)
    assert fields["log"] == ["saved", extra(), *range(300)]


def plain(**members):
    return type("Bad", (Durable,), {"handle": lambda *_: None} | members)


@pytest.mark.parametrize(
    ("kinds", "complaint"),
    [
        (Box, r"write kinds=\[Box\]"),
        ([Note], "subclasses of Durable"),
        ([plain()], "must be a dataclass"),
        ([dataclass(plain(__annotations__={"a": int}))], r"Bad\.a needs a default"),
        ([dataclass(plain(), frozen=True)], "cannot be frozen"),
        ([dataclass(plain(on_start=print))], "cannot have on_start"),
        ([dataclass(plain(handle=Durable.handle))], "needs `def handle"),
        ([dataclass(plain(handle=lambda *_: (yield)))], "must be a plain `def`"),
        ([Box, kind()], "two kinds are called Box"),
    ],
)
def test_a_class_that_cannot_be_a_kind_is_refused_with_the_fix(kinds, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        DurableKit(kinds)
