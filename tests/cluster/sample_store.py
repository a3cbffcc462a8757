"""The classes and contents of format-1.db, a store that the first release of format 1 made.

Every later release must open that file whole, so it is never made again, and the values here never
change. A new format gets a file of its own, from `python sample_store.py FILE`.
"""

import datetime as dt
import enum
import sqlite3
import sys
from collections import Counter, OrderedDict, deque
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy
import pydantic
import trio

from swactor_trio.cluster import Durable, join_cluster
from swactor_trio.net import Codec, open_node


class Colour(enum.Enum):
    RED = "red"


class Mode(enum.Flag):
    READ, WRITE = 1, 2


@dataclass
class Line:
    item: str
    count: int = 1


@attrs.define
class Label:
    text: str


class Point(msgspec.Struct):
    x: float


class Pair(NamedTuple):
    left: int
    right: Any


class Order(pydantic.BaseModel):
    number: int
    note: str = ""


class Declined(Exception):
    pass


MESSAGES = [Colour, Mode, Line, Label, Point, Pair, Order, Declined]
MESSAGES += [Codec(range, lambda r: (r.start, r.stop), lambda parts: range(*parts))]
KEY = "ünïcode 😀 'key'\n"
CENTURY = 100 * 365 * 86_400


def values(address):
    """One of every kind of value that state can hold."""
    extended = Line("jam")
    extended.note = "no field"
    zone = dt.timezone(dt.timedelta(hours=-3), "BRT")
    return [
        *(None, True, -(1 << 63), (1 << 64) - 1, -(1 << 70), -0.0, float("nan"), float("inf")),
        *("text\0", "\ud800", b"\x00\xff", bytearray(b"ab"), 1 + 2j, Decimal("1.10"), b"x" * 2000),
        *(UUID(int=5), UUID(int=6, is_safe=SafeUUID.safe), Fraction(1, 3)),
        *(dt.date(2000, 1, 2), dt.time(3, 4, 5, 6, dt.UTC), dt.timedelta(1, 2, 3)),
        *(dt.datetime(2000, 1, 2, 3), dt.datetime(2000, 1, 2, tzinfo=zone)),
        dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        *([1, [2]], (1, ()), {1}, frozenset({2}), {(1, 2): "a", "z": 1, "a": 2}, deque([1], 5)),
        *(OrderedDict(b=1, a=2), Counter("aab"), [0.5] * 20),
        *(PurePosixPath("a/b"), PureWindowsPath("c:/d"), PosixPath("/e")),
        *(Colour.RED, Mode.READ | Mode.WRITE, Line("tea", 2), extended, Label("fragile")),
        *(Point(1.5), Pair(1, Line("nested")), Order(number=7), address),
    ]


def mail():
    """What only a message can hold, between two plain ones."""
    return ["first", Declined("no", 5), KeyError("k"), numpy.arange(3, dtype="<i4"), range(2, 5), 9]


@dataclass
class Archive(Durable[Any], version=2):
    __wire_name__ = "Sample"

    count: int = 0
    values: list[Any] = field(default_factory=list)
    heard: list[str] = field(default_factory=list)

    def handle(self, ctx, msg):
        match msg:
            case str("fill"):
                self.count, self.values = 42, values(ctx.address(Archive, "other"))
                ctx.set_timer("far", CENTURY, Line("far"))
                ctx.send(ctx.self_addr, Line("poison", 3))
            case str("post"):
                ctx.set_timer("due", 0, Line("due"))
                for each in mail():
                    ctx.send(ctx.address(Archive, "other"), each)
            case Line("poison") if not self.heard:
                raise Declined("too soon")
            case ("read", reply_to):
                ctx.send(reply_to, (self.count, self.values, self.heard))
            case _:
                self.heard.append(describe(msg))


def describe(value):
    if isinstance(value, Exception):
        return f"{value.__class__.__name__}{value.args}"
    return f"{value.dtype.str}{value.tolist()}" if type(value) is numpy.ndarray else repr(value)


async def make(path):
    async with open_node(messages=MESSAGES) as node:
        archive = (await join_cluster(node, path, kinds=[Archive])).address(Archive, KEY)
        node.runtime.send_to(archive, "fill")
        await node.runtime.wait_idle()
        node.runtime.send_to(archive, "post")  # The node leaves before that mail is handled.
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM")
    Path(f"{path}-lock").unlink()


if __name__ == "__main__":
    trio.run(make, sys.argv[1])
