import dataclasses
import datetime as dt
import enum
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pytest
from codec_support import arrivals, codecs, seeded
from hypothesis import example, given
from hypothesis import strategies as st

from swactor_trio.net import MessageError, RemoteError
from swactor_trio.net._codec import Catalog
from swactor_trio.net._codec.limits import MAX_DEPTH, MAX_MESSAGE


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Data:
    n: int
    x: float = 0.0


@dataclass(frozen=True)
class SubData(Data):
    pass


@attrs.frozen(cache_hash=True)
class Attrs:
    _private: str | bytes
    doubled: int = attrs.field(default=1, converter=lambda n: n * 2)


class Struct(msgspec.Struct, frozen=True, kw_only=True):
    n: int | None
    items: tuple[int, ...] = msgspec.field(default_factory=tuple)


class Row(NamedTuple):
    name: str
    n: int = 0


@dataclass(slots=True)
class Box:
    item: Any


@dataclass
class Typed:
    either: Data | Row | None = None
    numbers: list[int] = field(default_factory=list)
    pair: tuple[int, str] = (0, "")
    table: Mapping[str, Sequence[float]] = field(default_factory=dict)
    mode: Literal["a", 1] = "a"
    colour: Colour = Colour.RED
    nested: "Typed | None" = None


@dataclass
class Derived:
    n: int

    def __post_init__(self):
        if self.n < 0:
            raise ValueError("n is negative")
        self.n += 1
        self.label = "derived"


CLASSES = [Data, Attrs, Struct, Row, Box, Typed, Derived]
SENDER, RECEIVER = codecs(CLASSES, CLASSES[::-1])


def crossings(value, sender=SENDER, receiver=RECEIVER):
    return arrivals(value, sender, receiver)


def types_of(value):
    if isinstance(value, set | frozenset):
        return type(value), {item: types_of(item) for item in value}
    if isinstance(value, list | tuple | deque):
        return type(value), [types_of(item) for item in value]
    if isinstance(value, dict):
        return type(value), types_of(list(value.items()))
    if dataclasses.is_dataclass(value):
        return type(value), [types_of(getattr(value, f.name)) for f in dataclasses.fields(value)]
    return type(value)


floats = st.floats(allow_nan=False)
integers = st.integers() | st.sampled_from([2**63, -(2**63) - 1, 2**64 - 1, 2**64, -(2**200)])
text = st.text() | st.just("lone \udc80")
hashable = st.one_of(
    st.none(),
    st.booleans(),
    integers,
    floats,
    text,
    st.binary(),
    st.decimals(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.uuids(),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC, dt.timezone(dt.timedelta(hours=-3))])),
    st.dates(),
    st.times(),
    st.timedeltas(),
    st.fractions(),
    text.map(Path),
    st.just(Colour.RED),
    st.builds(Data, integers | st.booleans(), floats | integers),
    st.builds(Row, text, integers),
    st.builds(Attrs, text | st.binary(), integers),
    st.builds(Struct, n=st.none() | integers, items=st.tuples(integers)),
)
values = st.recursive(
    hashable | st.binary().map(bytearray),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(integers, min_size=17),
        st.sets(hashable),
        st.frozensets(hashable),
        st.dictionaries(hashable, inner),
        st.builds(Box, inner),
        st.lists(inner).map(deque),
        st.dictionaries(hashable, inner).map(OrderedDict),
        st.lists(hashable).map(Counter),
    ),
    max_leaves=8,
)


@seeded
@given(values)
def test_a_value_arrives_equal_and_of_the_same_types(value):
    for arrived in crossings(value):
        assert arrived == value
        assert types_of(arrived) == types_of(value)


@seeded
@given(values, st.data())
def test_damaged_input_is_decoded_or_refused_and_nothing_else(value, data):
    damaged = bytearray(SENDER.encode(value)[0])
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(damaged)))
        damaged[at : at + 1] = data.draw(st.binary(max_size=2))
    try:
        arrived = RECEIVER.decode(bytes(damaged))
    except MessageError:
        return
    RECEIVER.encode(arrived)  # whatever was let in is a legal message


def test_unions_containers_and_recursive_classes_cross():
    value = Typed(Row("r"), [1, True], (1, "a"), {"k": (1.5, 2)}, 1, nested=Typed(Data(1)))
    (arrived,) = crossings(value)
    assert (arrived, types_of(arrived)) == (value, types_of(value))


def test_a_datetime_keeps_its_zone_and_fold():
    value = dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    (arrived,) = crossings(value)
    assert (arrived, arrived.fold, arrived.tzinfo.key) == (value, 1, "Europe/Paris")


def test_a_post_init_hook_runs_only_for_the_sender():
    value = Derived(1)
    (arrived,) = crossings(value)
    assert (arrived.n, arrived.label) == (2, "derived")
    value.n = -1
    assert [vars(arrived) for arrived in crossings(value)] == [{"n": -1, "label": "derived"}]


def test_an_exception_crosses_as_a_remote_error():
    (arrived,) = crossings(Box(KeyError("k")))
    assert isinstance(arrived.item, RemoteError)
    assert str(arrived.item) == "KeyError: 'k'"


def nest(levels, copies=1):
    value = 0
    for _ in range(levels):
        value = [value] * copies
    return value


def cycle():
    value = Typed()
    value.nested = value
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: SubData(1), "SubData cannot be sent"),
        (lambda: Typed(either=SubData(1)), "SubData cannot be sent"),
        (lambda: defaultdict(list), "defaultdict cannot be sent"),
        (lambda: Box(print), "builtin_function_or_method cannot be sent"),
        (lambda: Data("1"), "Data.n is annotated int, which this str"),
        (lambda: Typed(numbers=(1,)), "Typed.numbers"),
        (lambda: Typed(numbers=[1, "2"]), "Typed.numbers"),
        (lambda: Typed(pair=(1, 2)), "Typed.pair"),
        (lambda: Typed(table={"k": ["v"]}), "Typed.table"),
        (lambda: Typed(mode=True), "Typed.mode"),
        (lambda: Typed(colour="red"), "Typed.colour"),
        (lambda: nest(MAX_DEPTH + 1), "nests deeper"),
        (cycle, "contains itself"),
        (lambda: bytes(MAX_MESSAGE + 1), "larger than 128 MiB"),
        (lambda: [bytes(1 << 20)] * 100_000, "larger than 128 MiB"),
        (lambda: [[0.0] * 100_000] * 100_000, "holds over"),
    ],
)
def test_what_cannot_cross_unchanged_is_refused_at_the_send(make, cause):
    value = make()
    assert SENDER.quick.get(type(value), lambda _: None)(value) is None
    with pytest.raises(MessageError, match=cause):
        SENDER.encode(value)


def test_nesting_up_to_the_limit_crosses():
    assert crossings(nest(MAX_DEPTH)) == [nest(MAX_DEPTH)]


@pytest.mark.parametrize(
    "bad",
    [b"\x93\x00\xa1x\x00", b"\x91\x00", b"\x91\x63", b"\xa1\xff", b"\x80", b"\x92\xfa\x00"],
    ids=["wrong type", "too short", "unknown tag", "bad text", "a map", "no such address"],
)
def test_a_bad_message_in_a_batch_costs_only_itself(bad):
    good = SENDER.encode(Data(1))[0]
    arrived, refused = RECEIVER.decode_batch(b"\x93" + good + bad + good)
    assert arrived == [Data(1), Data(1)]
    assert [bytes(raw) for raw, _ in refused] == [bad]


@seeded
@given(st.lists(hashable, max_size=5))
@example([Data(1), b"\x00\x01\x02"])  # bytes that unpack as a Data would
def test_a_batch_arrives_as_its_messages_would_alone(batch):
    data = msgspec.msgpack.encode([msgspec.Raw(SENDER.encode(msg)[0]) for msg in batch])
    good, bad = RECEIVER.decode_batch(data)
    assert (good, types_of(good), bad) == (batch, types_of(batch), [])


def test_a_field_with_a_default_can_be_added_and_fields_can_be_reordered():
    new = dataclasses.make_dataclass("Data", [("x", float), ("n", int), ("note", str, "")])
    to_new, to_old = codecs([Data], [new])
    assert crossings(Data(1, 2.0), to_new, to_old) == [new(2.0, 1, "")]
    assert crossings(new(2.0, 1), to_old, to_new) == [Data(1, 2.0)]
    with pytest.raises(MessageError, match="has no field note"):
        to_old.encode(new(2.0, 1, "would be lost"))


def test_a_missing_field_without_a_default_is_refused():
    new = dataclasses.make_dataclass("Row", [("name", str), ("n", int), ("extra", int)])
    with pytest.raises(MessageError, match=r"Row\.extra was not sent"):
        crossings(Row("r"), *codecs([Row], [new]))


def test_a_class_the_peer_does_not_list_is_refused_at_the_send():
    sender, _ = codecs([Data], [])
    assert Data not in sender.quick
    with pytest.raises(MessageError, match="Data is not in the receiving node's"):
        sender.encode(Data(1))


def test_a_wire_name_tells_two_classes_of_one_name_apart():
    twin = dataclasses.make_dataclass("Data", [("n", int)])
    with pytest.raises(ValueError, match="two message classes are called Data"):
        Catalog([Data, twin])
    twin.__wire_name__ = "other.Data"
    assert crossings(twin(1), *codecs([Data, twin], [twin, Data])) == [twin(1)] * 2


def test_local_classes_may_name_each_other_in_strings():
    class Inner(msgspec.Struct):
        ids: "list[typing.NewType('Id', int)]"

    @dataclass
    class Outer:
        inner: "Inner"

    both = [Inner, Outer]
    assert crossings(Outer(Inner([1])), *codecs(both, both)) == [Outer(Inner([1]))]
    with pytest.raises(TypeError, match=r"annotations of .*Outer cannot be read"):
        Catalog([Outer])


@pytest.mark.parametrize("listed", [object, Data(1)])
def test_only_message_classes_can_be_listed(listed):
    with pytest.raises(TypeError, match=r"cannot be a message class|list of classes"):
        Catalog([listed])
