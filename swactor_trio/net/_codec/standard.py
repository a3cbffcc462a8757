"""The standard library's types that cross without being listed, and every negative tag."""

import datetime as dt
import decimal
import fractions
import itertools
import pathlib
import sys
import uuid
import zoneinfo
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection
from typing import Any

from .._errors import MessageError

LIST, TUPLE, DICT, ADDRESS, ERROR, ARRAY, ARRAY_SCALAR = -1, -2, -5, -6, -7, -26, -27


def _split_time(value: dt.datetime | dt.time) -> tuple[Any, ...]:
    zone: Any = value.tzinfo
    parts: tuple[Any, ...]
    if zone is None:
        parts = ()
    elif type(zone) is dt.timezone:
        offset, *name = zone.__getinitargs__()  # type: ignore[attr-defined]
        parts = "fixed", offset.total_seconds(), *name
    elif type(zone) is zoneinfo.ZoneInfo and zone.key:
        parts = "iana", zone.key
    elif type(zone) is getattr(sys.modules.get("pydantic_core"), "TzInfo", None):
        parts = "pydantic", zone.utcoffset(None).total_seconds()  # what a model parses a zone into
    else:
        raise MessageError(f"{zone!r} is neither a datetime.timezone nor a named ZoneInfo")
    return value.replace(tzinfo=None).isoformat(), value.fold, *parts


_ZONES: dict[str, Callable[..., Any]] = {
    "fixed": lambda seconds, *name: dt.timezone(dt.timedelta(seconds=seconds), *name),
    "iana": zoneinfo.ZoneInfo,
    "pydantic": lambda seconds: sys.modules["pydantic_core"].TzInfo(seconds),
}


def _join_time(kind: type[dt.datetime | dt.time]) -> Callable[..., Any]:
    def join(text: str, fold: int, *zone: Any) -> Any:
        tzinfo = _ZONES[zone[0]](*zone[1:]) if zone else None
        return kind.fromisoformat(text).replace(fold=fold, tzinfo=tzinfo)

    return join


SCALARS: dict[type, tuple[int, Callable[[Any], tuple[Any, ...]], Callable[..., Any]]] = {
    int: (
        -8,
        lambda v: (v.to_bytes(v.bit_length() // 8 + 1, signed=True),),
        lambda data: int.from_bytes(data, signed=True),
    ),
    str: (
        -9,
        lambda v: (v.encode(errors="surrogatepass"),),
        lambda data: data.decode(errors="surrogatepass"),
    ),
    bytearray: (-10, lambda v: (v,), lambda data: bytearray(memoryview(data))),
    complex: (-11, lambda v: (v.real, v.imag), complex),
    decimal.Decimal: (-12, lambda v: (str(v),), decimal.Decimal),
    uuid.UUID: (
        -13,
        lambda v: (v.bytes, v.is_safe.value),
        lambda data, safe: uuid.UUID(bytes=data, is_safe=uuid.SafeUUID(safe)),
    ),
    dt.datetime: (-14, _split_time, _join_time(dt.datetime)),
    dt.time: (-15, _split_time, _join_time(dt.time)),
    dt.date: (-16, lambda v: (v.isoformat(),), dt.date.fromisoformat),
    dt.timedelta: (-17, lambda v: (v.days, v.seconds, v.microseconds), dt.timedelta),
}
"""Each type's tag, what gives its parts, which are plain, and what joins them again."""


def _split_mapping(value: dict[Any, Any]) -> list[Any]:
    if getattr(value, "__dict__", None):
        raise MessageError(f"this {type(value).__name__} has attributes, which cannot be sent")
    return [*itertools.chain.from_iterable(value.items())]


def _join_dict(items: list[Any]) -> dict[Any, Any]:
    pairs = iter(items)
    return dict(zip(pairs, pairs, strict=True))


def _path(tag: int, kind: type) -> tuple[int, Callable[[Any], list[Any]], Callable[[Any], Any]]:
    return tag, lambda v: [str(v)], lambda items: kind(*items)


def _itself(items: Any) -> Any:
    return items


CONTAINERS: dict[type, tuple[int, Callable[[Any], Collection[Any]], Callable[[list[Any]], Any]]] = {
    list: (LIST, _itself, _itself),
    tuple: (TUPLE, _itself, tuple),
    set: (-3, _itself, set),
    frozenset: (-4, _itself, frozenset),
    dict: (DICT, _split_mapping, _join_dict),
    deque: (-18, lambda v: [v.maxlen, *v], lambda items: deque(items[1:], items[0])),
    OrderedDict: (-19, _split_mapping, lambda items: OrderedDict(_join_dict(items))),
    Counter: (-20, _split_mapping, lambda items: Counter(_join_dict(items))),
    fractions.Fraction: (
        -21,
        fractions.Fraction.as_integer_ratio,
        lambda items: fractions.Fraction(items[0], items[1]),
    ),
    pathlib.PurePosixPath: _path(-22, pathlib.PurePosixPath),
    pathlib.PureWindowsPath: _path(-23, pathlib.PureWindowsPath),
    pathlib.PosixPath: _path(-24, pathlib.PosixPath),
    pathlib.WindowsPath: _path(-25, pathlib.WindowsPath),
}
"""The same for the types whose parts are values in their turn."""
