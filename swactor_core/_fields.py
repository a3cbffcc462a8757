"""Finding the replies in a value, without running any of its code."""

from contextlib import suppress
from functools import partial
from types import FunctionType, MemberDescriptorType
from typing import Any

from ._actor import Actor
from ._address import Address, Reply

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
"""The types whose values hold nothing."""


def replies_in(msg: object) -> list[Reply[Any]]:
    """The replies that are `msg` itself or its direct fields."""
    return [field for field in _fields(msg) if issubclass(type(field), Reply)]


def replies_near(value: object) -> list[Reply[Any]]:
    """The replies in `value`, and those in the messages that it holds.

    An actor, or a mutable container, may be the state of somebody who is still going to answer.
    """
    shared = (Actor, list, dict, set)
    fields = [each for each in _fields(value)[1:] if not issubclass(type(each), shared)]
    return [reply for each in (value, *fields) for reply in replies_in(each)]


def _fields(value: Any) -> list[Any]:
    """The value, and what it holds. A function holds its closure and its arguments."""
    fields, kind = [value], type(value)
    if kind is FunctionType:
        for variable in value.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                fields.append(variable.cell_contents)
        return [*fields, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if kind is partial:
        return [*fields, *_fields(value.func), *value.args, *value.keywords.values()]
    for cls in () if kind in ATOMS or issubclass(kind, Address) else kind.__mro__[:-1]:
        if cls in (tuple, list, dict):  # Not by its own `__iter__`, which could do anything.
            fields += vars(cls)["values" if cls is dict else "__iter__"](value)
        for name, field in vars(cls).items() if cls.__module__ != "builtins" else ():
            if type(field) is MemberDescriptorType or name == "__dict__":
                with suppress(Exception):  # An empty slot, or a proxy that hides its fields.
                    found = field.__get__(value)
                    fields += found.values() if name == "__dict__" else (found,)
    return fields
