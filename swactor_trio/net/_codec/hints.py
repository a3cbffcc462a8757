"""Turns an annotation into a test of whether a value matches it."""

import enum
import functools
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NewType, Union, get_args, get_origin

from .._errors import RemoteError

Test = Callable[[Any], bool]

PLAIN = (int, str, float, bytes, bool, type(None))
"""The types that MessagePack carries as they are."""

_PROMOTED = {float: (float, int), complex: (complex, float, int)}


def test_for(hint: Any) -> Test:
    """Return the test. It looks inside containers, but not inside message classes."""
    tests = [_test_for_one(member) for member in _members(hint)]
    return tests[0] if len(tests) == 1 else lambda value: any(test(value) for test in tests)


def plain_types(hint: Any) -> list[type]:
    """Return the plain types of which every value matches."""
    named = [kind for member in _members(hint) for kind in _PROMOTED.get(member, (member,))]
    return [kind for kind in PLAIN if kind in named or object in named]


def enums_in(hint: Any, aliases: tuple[Any, ...] = ()) -> Iterator[type[enum.Enum]]:
    """Yield the enumerations that an annotation names."""
    if isinstance(hint, enum.Enum):
        yield type(hint)
    elif isinstance(hint, enum.EnumType):
        yield typing.cast("type[enum.Enum]", hint)
    elif hasattr(hint, "__value__") and hint not in aliases:
        yield from enums_in(hint.__value__, (*aliases, hint))
    for argument in get_args(hint):
        yield from enums_in(argument, aliases)


def _members(hint: Any) -> Iterator[Any]:
    """Yield the alternatives of a union, seen through aliases. `object` stands for anything."""
    origin = get_origin(hint)
    if origin in (Union, types.UnionType, typing.Final):
        for argument in get_args(hint):
            yield from _members(argument)
    elif origin is typing.Annotated:
        yield from _members(get_args(hint)[0])
    elif isinstance(hint, NewType):
        yield from _members(hint.__supertype__)
    elif hasattr(hint, "__value__"):  # a `type` statement
        yield from _members(hint.__value__)
    elif hint is None:
        yield type(None)
    elif typing.is_typeddict(origin or hint):
        yield dict
    elif origin is Literal:
        yield hint
    elif hint is Any or not isinstance(origin or hint, type):
        yield object
    else:
        yield object if getattr(origin or hint, "_is_protocol", False) else hint


def _test_for_one(hint: Any) -> Test:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Literal:
        return lambda value: any(type(value) is type(a) and value == a for a in arguments)
    if issubclass(origin, BaseException) and not issubclass(RemoteError, origin):
        return lambda _: False
    if not arguments or not issubclass(origin, Iterable) or origin.__module__ not in _CONTAINERS:
        kinds = _PROMOTED.get(origin, origin)
        return lambda value: isinstance(value, kinds)

    # Built on first use, so that an alias may refer to itself.
    inner = functools.cache(lambda: [test_for(argument) for argument in arguments])
    if origin is tuple and arguments[-1] is not ...:
        return lambda value: (
            isinstance(value, tuple)
            and len(value) == len(arguments)
            and all(test(item) for test, item in zip(inner(), value, strict=True))
        )
    plain = [set(plain_types(argument)) for argument in arguments]

    def every(index: int, items: Collection[Any]) -> bool:
        return plain[index].issuperset(map(type, items)) or all(map(inner()[index], items))

    if issubclass(origin, Mapping):
        return lambda value: (
            isinstance(value, origin) and every(0, value) and every(-1, value.values())
        )
    return lambda value: (
        isinstance(value, origin) and isinstance(value, Collection) and every(0, value)
    )


_CONTAINERS = ("builtins", "collections.abc")
