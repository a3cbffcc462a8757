"""NumPy's values, pydantic's models, and whatever has a `Codec`."""

import datetime as dt
import enum
import re
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import pydantic
import pytest
from codec_support import arrivals, codecs, cross, seeded
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from net_support import Do, Note, linked

from swactor_trio.net import MessageError
from swactor_trio.net._codec import Catalog, Codec


def assert_same_array(arrived, sent):
    assert (type(arrived), arrived.shape) == (type(sent), sent.shape)
    assert (repr(arrived.dtype), arrived.dtype.type) == (repr(sent.dtype), sent.dtype.type)
    assert repr(arrived.tolist()) == repr(sent.tolist())


@seeded
@given(
    arrays.arrays(
        arrays.nested_dtypes(max_leaves=3), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
    ),
    st.sampled_from([np.asarray, np.transpose, np.flip]),
)
def test_an_array_arrives_the_same_writable_and_with_its_own_memory(array, view):
    sent = view(array)
    arrived = cross(sent)
    assert_same_array(arrived, sent)
    if type(sent) is np.ndarray:
        assert (arrived.flags.writeable, arrived.flags.owndata) == (True, True)


@pytest.mark.parametrize(
    "sent",
    [
        *(np.dtype(code).type(1) for code in "?bhilqBHILQefdgFDG"),
        np.str_("é"),
        np.str_(""),
        np.bytes_(b"a"),
        np.datetime64("2024-01-01"),
        np.timedelta64(3, "ms"),
        np.zeros(2, np.dtype([("a", "u1"), (("title", "b"), ">f8", (2,))], align=True)),
        np.broadcast_to(np.arange(3), (2, 3)),
        np.arange(10)[::3],
    ],
    ids=repr,
)
def test_scalars_and_unusual_arrays_keep_their_types(sent):
    assert_same_array(cross(sent), sent)


def test_an_array_keeps_its_order_and_may_be_annotated():
    @dataclass
    class Image:
        pixels: npt.NDArray[np.float64]

    assert cross(Image(np.zeros((2, 3), order="F")), Image).pixels.flags.f_contiguous
    with pytest.raises(MessageError, match=r"Image\.pixels is annotated"):
        cross(Image([1.0]), Image)


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (np.array([None]), "dtype object"),
        (np.zeros(1, [("a", object)]), "an array of dtype"),
        (np.array(["a"], np.dtypes.StringDType()), "StringDType"),
        (np.zeros(1, np.dtype(int, metadata={"unit": "m"})), "metadata"),
        (np.ma.masked_array([1]), "MaskedArray cannot be sent"),
        (np.str_("a\0"), "null character"),
        (np.broadcast_to(0.0, 1 << 40), "larger than 128 MiB"),
    ],
    ids=lambda each: each if type(each) is str else "",
)
def test_an_array_that_would_change_is_refused(sent, cause):
    with pytest.raises(MessageError, match=cause):
        cross(sent)


@pytest.mark.parametrize(("dtype", "length"), [("|O", 1), ("<f8", 1 << 40), ("f4,f4", 1)])
def test_a_receiver_makes_no_array_of_pointers_or_beyond_its_data(dtype, length):
    wire = [-26, dtype, [-2, length], "C", msgspec.msgpack.Ext(0, bytes(8))]
    with pytest.raises(MessageError, match="array"):
        Catalog([]).own.decode(msgspec.msgpack.encode(wire))


def test_each_side_copies_an_array_once():
    codec, sent = Catalog([]).own, np.ones(1 << 20)
    data, _ = codec.encode(sent)
    for step, spare in (lambda: codec.encode(sent), 0.6), (lambda: codec.decode(data), 0.1):
        tracemalloc.start()
        step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert sent.nbytes <= peak < sent.nbytes * (1 + spare)  # a buffer grows by half


class Size(enum.Enum):
    SMALL = 1


class Line(pydantic.BaseModel, extra="allow"):
    cents: int = pydantic.Field(alias="price")
    size: Size = Size.SMALL
    at: pydantic.AwareDatetime | None = None
    _seen: int = pydantic.PrivateAttr(0)

    @pydantic.field_validator("cents")
    @classmethod
    def to_cents(cls, price):
        return price * 100


class Lines(pydantic.RootModel[list[Line]]):
    pass


def test_a_model_arrives_with_all_its_state_and_is_not_validated_again():
    line = Line(price=2, at="2024-01-01T00:00+01:00", colour="red")
    line._seen = 3
    arrived = cross(Lines([line]), Lines, Line)
    assert (arrived, repr(arrived)) == (Lines([line]), repr(Lines([line])))
    (line,) = arrived.model_copy().root
    assert (line.cents, line.colour, line._seen) == (200, "red", 3)
    assert line.model_fields_set == {"cents", "at", "colour"}


def test_a_model_may_gain_a_field_with_a_default():
    old = pydantic.create_model("Model", n=(int, ...))
    new = pydantic.create_model("Model", n=(int, ...), tags=(list[str], []))
    to_new, to_old = codecs([old], [new])
    (arrived,) = arrivals(old(n=1), to_new, to_old)
    assert (arrived, arrived.model_fields_set) == (new(n=1), {"n"})
    assert arrivals(new(n=1), to_old, to_new) == [old(n=1)]
    with pytest.raises(MessageError, match=r"Model\.n has no value"):
        to_new.encode(old.model_construct())


def test_a_pydantic_dataclass_crosses_as_a_dataclass():
    @pydantic.dataclasses.dataclass
    class Point:
        x: int

    assert cross(Point("1"), Point) == Point(1)


PATTERNS = Codec(re.Pattern, lambda p: (p.pattern, p.flags), lambda parts: re.compile(*parts))


async def test_all_of_these_cross_a_link():
    sent = [re.compile("a", re.I), Line(price=1), PureWindowsPath("c:/a"), PurePosixPath("a\\b")]
    async with linked(messages=[Note, Do, PATTERNS, Line]) as pair:
        assert await pair.ask("echo", sent) == sent
        assert_same_array(await pair.ask("echo", np.eye(300)), np.eye(300))


def test_a_codec_takes_the_place_of_any_other_way_to_cross():
    @dataclass
    class Session:
        name: str
        socket: Any = None

    by_name = Codec(Session, lambda session: session.name, Session)
    assert cross(Session("a", object()), Session, by_name) == Session("a")
    to_the_day = Codec(dt.datetime, dt.datetime.toordinal, dt.datetime.fromordinal)
    assert cross(dt.datetime(2024, 1, 1, 12), to_the_day) == dt.datetime(2024, 1, 1)


@pytest.mark.parametrize(
    ("encode", "decode", "cause"),
    [
        (lambda _: 1 / 0, re.compile, "Codec of Pattern cannot encode it: ZeroDivisionError"),
        (lambda pattern: pattern, re.compile, "contains itself"),
        (lambda _: object(), re.compile, "object cannot be sent"),
        (str, lambda _: 1 / 0, "cannot decode a message: ZeroDivisionError"),
        (str, str, "Codec of Pattern decoded a str"),
    ],
)
def test_a_faulty_codec_costs_only_the_message(encode, decode, cause):
    with pytest.raises(MessageError, match=cause):
        cross(re.compile("a"), Codec(re.Pattern, encode, decode))


def test_a_mistaken_codec_is_refused_when_it_is_listed():
    with pytest.raises(TypeError, match="a class and then two functions"):
        Codec(str, "encode", str)
    with pytest.raises(TypeError, match="crosses by itself"):
        Catalog([Codec(list, tuple, list)])
    with pytest.raises(ValueError, match="two Codecs"):
        Catalog([PATTERNS, Codec(re.Pattern, str, re.compile)])


def test_neither_library_is_imported_until_an_array_arrives():
    program = f"""
import sys, dataclasses
from swactor_trio.net._codec import Catalog
codec = Catalog([dataclasses.make_dataclass("A", [("a", int)])]).own
codec.encode_error(ValueError(object()))
assert not {{"numpy", "pydantic"}} & set(sys.modules)
assert codec.decode({bytes(Catalog([]).own.encode(np.arange(3))[0])!r}).sum() == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
