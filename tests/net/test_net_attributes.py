"""A message arrives with the attributes that it was sent with, or the send refuses it."""

import datetime as dt
import functools
import itertools
import sys
import threading
import typing
import uuid
from collections import Counter, OrderedDict, deque
from dataclasses import InitVar, dataclass, field, make_dataclass
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, TypeVarTuple

import attrs
import msgspec
import pytest
import trio
import typing_extensions
from codec_support import arrivals, codecs, cross, seeded
from hypothesis import given
from hypothesis import strategies as st
from net_support import Do, linked

from swactor_trio.net import MessageError
from swactor_trio.net._codec import Catalog

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@dataclass
class Plain:
    n: int = 0


@dataclass(slots=True)
class Slotted:
    n: int


@attrs.define(slots=False)
class Attrs:
    n: int


class Struct(msgspec.Struct, dict=True):
    n: int


class Row(NamedTuple):
    n: int


def test_an_id_that_a_hook_makes_is_not_made_again():
    serials = itertools.count()

    @dataclass(frozen=True)
    class Order:
        item: str

        def __post_init__(self):
            object.__setattr__(self, "id", next(serials))

    assert (cross(Order("tea"), Order).id, next(serials)) == (0, 1)


def test_a_value_kept_from_an_init_var_arrives():
    @dataclass
    class Scaled:
        n: int
        scale: InitVar[int] = 1

        def __post_init__(self, scale):
            self.scale = scale

    assert vars(cross(Scaled(2, 10), Scaled)) == {"n": 2, "scale": 10}


# Hypothesis also tries the strings in the source, such as the names of what stays behind.
NOT_EXTRA = {"n", "__orig_class__", "__msgspec_cached_hash__", "_attrs_cached_hash"}


@pytest.mark.parametrize("base", [Plain, Slotted, Attrs, Struct, Row])
@seeded
@given(
    st.dictionaries(st.text().filter(lambda name: name not in NOT_EXTRA), st.integers(), max_size=2)
)
def test_attributes_set_later_arrive_also_on_an_undecorated_subclass(base, attributes):
    cls = type(base)("Sub", (base,), {})
    sent = cls(1)
    vars(sent).update(attributes)
    for arrived in arrivals(sent, *codecs([cls], [cls])):
        assert (type(arrived), arrived.n, vars(arrived)) == (cls, 1, vars(sent))


def test_a_subclass_keeps_its_own_slots_filled_or_not():
    class Tagged(Slotted):
        __slots__ = ("__secret", "empty", "tag")

        def __init__(self, n):
            self.n, self.tag, self.__secret = n, "t", "s"

    arrived = cross(Tagged(1), Tagged)
    assert (arrived.tag, arrived._Tagged__secret, hasattr(arrived, "empty")) == ("t", "s", False)


def test_a_wrapper_does_not_take_the_attributes_of_what_it_wraps():
    @dataclass(slots=True)
    class Wrapper:
        inner: Plain

        def __getattr__(self, name):
            return getattr(self.inner, name)

    assert cross(Wrapper(Plain(3)), Wrapper, Plain).n == 3


def test_an_extra_attribute_cannot_hide_behind_a_deleted_field():
    sent = Plain(5)
    del sent.n
    sent.other = 1
    arrived = cross(sent, Plain)
    assert (arrived.n, arrived.other) == (0, 1)


@pytest.mark.parametrize("kept_as", ["_cents", "price"])
def test_a_setter_does_not_transform_a_field_twice(kept_as):
    @dataclass
    class Item:
        price: int

    Item.price = property(
        lambda self: vars(self)[kept_as], lambda self, n: vars(self).update({kept_as: n * 100})
    )
    assert vars(cross(Item(2), Item)) == {kept_as: 200}


def test_a_field_that_is_kept_outside_the_instance_is_refused():
    @dataclass
    class Item:
        price: int

    table = {}
    Item.price = property(lambda o: table.get(id(o), 0), lambda o, n: table.update({id(o): n}))
    with pytest.raises(MessageError, match=r"Item\.price is kept outside the instance"):
        cross(Item(2), Item)


def test_a_hook_neither_derives_from_its_own_change_nor_touches_a_nested_message_again():
    @dataclass
    class Outer:
        n: int
        inner: Plain

        def __post_init__(self):
            self.before = self.n
            self.n += 1
            self.inner.n += 1

    assert vars(cross(Outer(1, Plain(1)), Outer, Plain)) == {"n": 2, "inner": Plain(2), "before": 1}


def test_a_structs_hook_runs_only_for_the_sender():
    class Words(msgspec.Struct, frozen=True, kw_only=True, tag=True):
        words: Any

        def __post_init__(self):
            msgspec.structs.force_setattr(self, "words", self.words.split())

    arrived = cross(Words(words="a b"), Words)
    assert (type(arrived), arrived.words) == (Words, ["a", "b"])


def test_a_cached_property_arrives_and_a_generic_class_may_be_called_through_its_alias():
    @dataclass
    class Box(Generic[T]):
        item: T

        @functools.cached_property
        def token(self):
            return uuid.uuid4()

    sent = Box[int](1)
    assert sent.token == cross(sent, Box).token


def test_an_attribute_that_cannot_cross_is_refused_by_name():
    sent = Plain()
    sent.guard = threading.Lock()
    with pytest.raises(MessageError, match=r"(?s)lock cannot be sent.*attribute guard of a Plain"):
        cross(sent, Plain)


async def test_a_reply_in_two_attributes_is_still_one_reply():
    def make(reply):
        sent = Do("keep", None, reply)
        vars(sent)["again"] = reply
        return sent

    async with linked() as pair, trio.open_nursery() as nursery:
        nursery.start_soon(pair.client.runtime.ask, pair.remote, make)
        await trio.testing.wait_all_tasks_blocked()
        assert await pair.ask("abandoned") == [False]
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("slots", [False, True])
def test_a_field_that_was_never_set_is_refused_on_either_path(slots):
    cls = make_dataclass("Late", [("n", int, field(init=False))], slots=slots)
    sender = Catalog([cls]).own
    assert sender.quick[cls](cls()) is None
    with pytest.raises(MessageError, match=r"Late\.n has no value"):
        sender.encode(cls())


@pytest.mark.parametrize("base", [dict, list, int, str, deque])
def test_a_dataclass_that_is_also_a_built_in_value_cannot_be_listed(base):
    with pytest.raises(TypeError, match=f"is also a {base.__name__}.*Codec"):
        Catalog([make_dataclass("Both", [("n", int)], bases=(base,))])


def test_an_attribute_may_become_a_field_and_a_field_a_property():
    newer = make_dataclass("Plain", [("n", int), ("note", str, "")])
    newer.n = property(lambda self: self._n, lambda self, n: setattr(self, "_n", n))
    sent = Plain(1)
    sent.note = "kept"
    (arrived,) = arrivals(sent, *codecs([Plain], [newer]))
    assert vars(arrived) == {"_n": 1, "note": "kept"}


@pytest.mark.parametrize("name", [(), ("CET",), ("UTC",)])
@pytest.mark.parametrize("hours", [0, 1])
def test_a_timezone_keeps_its_name(hours, name):
    zone = dt.timezone(dt.timedelta(hours=hours), *name)
    sent = dt.datetime(2024, 1, 1, tzinfo=zone), dt.time(1, tzinfo=zone)
    assert repr(cross(sent)) == repr(sent)


def test_standard_types_keep_what_equality_ignores():
    token, window = cross((uuid.UUID(int=1, is_safe=uuid.SafeUUID.safe), deque([1], maxlen=3)))
    assert (token.is_safe, window.maxlen) == (uuid.SafeUUID.safe, 3)
    counts = Counter("ab")
    counts.label = "would be lost"
    with pytest.raises(MessageError, match="Counter has attributes"):
        cross(counts)


class Options(typing_extensions.TypedDict):
    n: int


UNHASHABLE = list[Annotated[int, Plain()]]
ANNOTATIONS = [
    (Options, [{"n": 1}], [[1]]),
    (list[Options] | None, [[{"n": 1}], None], [[1]]),
    (tuple[int, *tuple[str, ...]], [(1,), (1, "a", "b")], [(), ("a",), (1, "a", 2)]),
    (tuple[*tuple[str, ...], int], [(1,), ("a", "b", 1)], [(), ("a",)]),
    (tuple[int, *tuple[str, bytes]], [(1, "a", b"")], [(1, "a"), (1, "a", "b")]),
    (tuple[int, typing_extensions.Unpack[tuple[str, ...]]], [(1, "a")], [(1, 2)]),  # noqa: UP044
    (tuple[int, *Ts], [(1,), (1, "a", 2.0)], [("a",)]),
    (deque[int], [deque([1])], [deque("a"), [1]]),
    (Counter[str], [Counter("aab")], [Counter([1])]),
    (OrderedDict[str, int], [OrderedDict(a=1)], [OrderedDict(a="b"), {"a": 1}]),
    (typing_extensions.TypeAliasType("P", UNHASHABLE), [[1]], [["a"]]),
    (typing_extensions.TypeAliasType("P", dict[str, UNHASHABLE]), [{"a": [1]}], [{"a": ["b"]}]),
]
if sys.version_info >= (3, 12):
    ANNOTATIONS.append((typing.TypeAliasType("P", UNHASHABLE), [[1]], [["a"]]))


@pytest.mark.parametrize(("hint", "good", "bad"), ANNOTATIONS, ids=str)
def test_an_annotation_takes_what_matches_it_and_nothing_else(hint, good, bad):
    cls = make_dataclass("Holder", [("value", hint)])
    for value in good:
        assert cross(cls(value), cls) == cls(value)
    for value in bad:
        with pytest.raises(MessageError, match=r"Holder\.value is annotated"):
            cross(cls(value), cls)
