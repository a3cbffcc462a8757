"""Where an instance keeps its state, reached without running any code of its class."""

import types
from collections.abc import Iterator, Mapping
from typing import Any

Slots = Mapping[str, types.MemberDescriptorType]

# What libraries keep on an instance for themselves: a hash, which differs between processes, and
# the alias through which a generic class was called.
HASH_CACHE = "_attrs_cached_hash"
_BOOKKEEPING = frozenset((HASH_CACHE, "__msgspec_cached_hash__", "__orig_class__"))
_NOT_STATE = _BOOKKEEPING | {"__dict__", "__weakref__", "__suppress_context__"}


def slots_of(cls: type) -> Slots:
    """Return a class's slots, and the members of its built-in bases, such as `errno`."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and name not in _NOT_STATE
    }


def has_dict(cls: type) -> bool:
    """Ask the class, since an instance's `__getattr__` might answer for another object."""
    return cls.__dictoffset__ != 0


def attributes_of(instance: object, slots: Slots) -> dict[str, Any]:
    """Return what is in the instance's `__dict__`, and in those of these slots that are filled."""
    found = dict(vars(instance)) if has_dict(type(instance)) else {}
    for name in _BOOKKEEPING.intersection(found):
        del found[name]
    for name, slot in slots.items():
        try:
            found[name] = slot.__get__(instance)
        except AttributeError:
            continue
    return found


def store(instance: object, slots: Slots, attributes: Mapping[str, Any]) -> None:
    """Put attributes where `attributes_of` found them, past properties and `__setattr__`."""
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(instance, value)
        elif type(name) is str and has_dict(type(instance)):
            instance.__dict__[name] = value
        else:
            raise TypeError(f"{type(instance).__qualname__} has no place for {name!r}")


def native_base(cls: type) -> Any:
    """Return the built-in type whose `__new__` makes an empty instance of this class."""
    return next(
        base
        for base in _layout_of(cls)
        if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
    )


def _layout_of(cls: type | None) -> Iterator[type]:
    while cls is not None:
        yield cls
        cls = cls.__base__
