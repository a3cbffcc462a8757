"""Turns an annotation into a test of whether a value matches it."""

import enum
import functools
import operator
import types
import typing
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NewType, Union, get_args, get_origin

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
    classes = [member for member in _members(hint) if isinstance(member, type)]
    named = [kind for member in classes for kind in _PROMOTED.get(member, (member,))]
    return [kind for kind in PLAIN if kind in named or object in named]


def implied_by(hint: Any, aliases: tuple[Any, ...] = ()) -> Iterator[type]:
    """Yield the enumerations and exception classes that an annotation names."""
    if isinstance(hint, enum.Enum):
        yield type(hint)
    elif isinstance(hint, type) and issubclass(hint, enum.Enum | Exception):
        yield hint
    elif hasattr(hint, "__value__") and hint not in aliases:
        yield from implied_by(hint.__value__, (*aliases, hint))
    arguments = get_args(hint)
    for argument in arguments[:1] if get_origin(hint) is typing.Annotated else arguments:
        yield from implied_by(argument, aliases)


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
    elif _is_typed_dict(origin or hint):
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
    if not arguments or not issubclass(origin, Iterable) or origin.__module__ not in _CONTAINERS:
        kinds = _PROMOTED.get(origin, origin)
        return lambda value: isinstance(value, kinds)

    # The inner tests are built on first use, so that an alias may refer to itself.
    if origin is tuple and arguments[-1] is not ...:
        return _test_for_tuple(arguments)
    inner = functools.cache(lambda: [test_for(argument) for argument in arguments])
    plain = [set(plain_types(argument)) for argument in arguments]

    def every(index: int, items: Collection[Any]) -> bool:
        return plain[index].issuperset(map(type, items)) or all(map(inner()[index], items))

    if issubclass(origin, Mapping) and origin is not Counter:  # which names only its keys
        return lambda value: (
            isinstance(value, origin) and every(0, value) and every(-1, value.values())
        )
    return lambda value: (
        isinstance(value, origin) and isinstance(value, Collection) and every(0, value)
    )


def _test_for_tuple(arguments: tuple[Any, ...]) -> Test:
    parts = list(_tuple_parts(arguments))
    inner = functools.cache(lambda: [test_for(hint) for hint, _ in parts])
    repeated = next((index for index, (_, repeats) in enumerate(parts) if repeats), None)

    def test(value: Any) -> bool:
        if not isinstance(value, tuple):
            return False
        tests = inner()
        if repeated is not None:
            times = len(value) - len(tests) + 1
            tests = [*tests[:repeated], *[tests[repeated]] * times, *tests[repeated + 1 :]]
        return len(value) == len(tests) and all(map(operator.call, tests, value))

    return test


def _tuple_parts(arguments: tuple[Any, ...]) -> Iterator[tuple[Any, bool]]:
    """Yield the annotation of each place in a tuple, and whether it stands for any number."""
    if arguments and arguments[-1] is ...:
        yield arguments[0], True
        return
    for argument in arguments:
        # By name, because `typing_extensions` may have an `Unpack` of its own.
        if getattr(get_origin(argument), "__name__", None) == "Unpack":
            argument = next(_members(get_args(argument)[0]))
        elif not getattr(argument, "__unpacked__", False):
            yield argument, False
            continue
        elif get_origin(argument) is not tuple:
            argument = next(_members(argument))
        yield from _tuple_parts(get_args(argument) if get_origin(argument) is tuple else (Any, ...))


def _is_typed_dict(hint: Any) -> bool:
    """Unlike `typing.is_typeddict`, this knows those of `typing_extensions` too."""
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__total__")


_CONTAINERS = ("builtins", "collections", "collections.abc")
