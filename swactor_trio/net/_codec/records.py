"""Dataclasses, attrs classes, `msgspec.Struct`s and named tuples, and their fast path."""

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, get_origin

import msgspec

from swactor_core import Reply

from .._errors import MessageError
from .attributes import HASH_CACHE, attributes_of, has_dict, native_base, slots_of, store
from .fields import fields_of, hints_of
from .hints import plain_types
from .shapes import Shape, State
from .standard import ADDRESS

SHORT = 1024
"""Strings and bytes below this length may wait unencoded, and so uncounted, in a batch."""

_QUICK = {int: " and {0}.bit_length() < 64", bytes: f" and len({{0}}) < {SHORT}"}
_QUICK[str] = _QUICK[bytes] + " and {0}.isascii()"
_set_class = vars(object)["__class__"].__set__


class Flat(NamedTuple):
    """The fast path. Either function gives `None` for anything unusual."""

    lower: Callable[[Any], Any]
    """Gives an instance's wire form, or for a question that and its reply."""
    lift: Callable[[list[Any], int, Sequence[Any]], list[Any] | None]
    """Gives the instances for wire forms that should all have this tag, and these addresses."""
    question: bool
    """Whether the last field is a `Reply`, as in the message of an ask."""


class RecordShape(Shape):
    """A field that is a property, or another descriptor, is *computed*: its state is in extras."""

    def __init__(self, cls: type, tag: int, scope: Mapping[str, Any]) -> None:
        defaults, hints = fields_of(cls), hints_of(cls, scope)
        super().__init__(cls, tag, defaults, {f: hints.get(f, Any) for f in defaults})
        self._is_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
        self._struct = _without_hook(cls) if issubclass(cls, msgspec.Struct) else None
        if not self._is_tuple and (base := native_base(cls)) is not object:
            raise TypeError(
                f"{cls.__qualname__} is also a {base.__name__}, which its fields do not describe: "
                f"list Codec({cls.__qualname__}, encode, decode)"
            )
        self._has_dict = has_dict(cls)
        self._slots = slots_of(cls)
        self._other_slots = {n: s for n, s in self._slots.items() if n not in defaults}
        self._computed = [f for f in defaults if not self._is_tuple and _is_computed(cls, f)]
        self._other_slots |= {f: self._slots[f] for f in self._computed if f in self._slots}
        self._stored = frozenset(defaults).difference(self._computed)
        # attrs keeps a cached hash in an attribute that only `__init__` would clear.
        self._caches = HASH_CACHE in getattr(getattr(cls.__hash__, "__code__", 0), "co_names", ())
        self.flat = self._make_flat()
        """The fast path, if the fields can all be plain scalars, but for a last `Reply`."""

    def split(self, instance: Any) -> tuple[list[Any], State]:
        try:
            values = self._read(instance)
        except AttributeError:
            raise self.unset(next(f for f in self.fields if not hasattr(instance, f))) from None
        extras = {}
        if self._other_slots or (self._has_dict and not self._stored.issuperset(vars(instance))):
            found = attributes_of(instance, self._other_slots)
            extras = {name: value for name, value in found.items() if name not in self._stored}
        if self._computed:
            self._rehearse(values, extras)
        return values, extras

    def join(self, values: State, extras: State) -> Any:
        if self._is_tuple:
            instance = tuple.__new__(self.cls, values.values())
        elif self._struct is not None:
            instance = self._struct(**values)
            if self._struct is not self.cls:
                _set_class(instance, self.cls)
        else:
            instance = object.__new__(self.cls)
            if self._caches:
                object.__setattr__(instance, HASH_CACHE, None)
            for field, value in values.items():
                if field in self._stored:
                    object.__setattr__(instance, field, value)
        if extras:
            store(instance, self._slots, {n: v for n, v in extras.items() if n not in self._stored})
        for field in self._computed:
            if not hasattr(instance, field):  # the sender's version has a plain field, or none
                object.__setattr__(instance, field, values[field])
        return instance

    def _read(self, instance: Any) -> list[Any]:
        return list(instance) if self._is_tuple else [getattr(instance, f) for f in self.fields]

    def _rehearse(self, values: list[Any], extras: State) -> None:
        """Refuse an instance whose computed fields depend on something that is not in it."""
        copy = self.join(dict(zip(self.fields, values, strict=True)), extras)
        for field, value, copied in zip(self.fields, values, self._read(copy), strict=True):
            if not same(value, copied):
                raise MessageError(f"{self.name}.{field} is kept outside the instance")

    def _make_flat(self) -> Flat | None:
        cls, hints = self.cls, list(self.hints.values())
        question = bool(hints) and (get_origin(hints[-1]) or hints[-1]) is Reply
        kinds = [plain_types(hint) for hint in (hints[:-1] if question else hints)]
        unusual = self._computed or self._other_slots or self._caches
        if not all(kinds) or unusual or self._struct not in (None, cls):
            return None
        named = {f"v{index}": field for index, field in enumerate(self.fields)}
        typed = dict(zip(named, kinds, strict=False))
        row = "".join(f"{v}, " for v in named)
        wire, sendable = f"({self.tag}, {row})", _condition(typed, _QUICK)
        valid = _condition(typed, {})
        if question:  # Its reply is the first address of the message.
            reply = f"v{len(typed)}"
            wire = f"({', '.join([str(self.tag), *typed])}, ({ADDRESS}, 0)), {reply}"
            sendable += f" and type({reply}) is Reply"
            valid += f" and {reply} == [{ADDRESS}, 0] and type({reply} := addresses[0]) is Reply"
        # An instance has no extras if its `__dict__` is no larger than the fields read from it.
        kept = [f for f in self.fields if not (self._is_tuple or f in self._slots)]
        reads = [f"{v} = d[{f!r}]" if f in kept else f"{v} = o.{f}" for v, f in named.items()]
        if self._is_tuple:
            reads, make = [f"({row}) = o"], f"o = tuple.__new__(cls, ({row}))"
        elif self._struct is not None:
            make = f"o = cls({', '.join(f'{field}={v}' for v, field in named.items())})"
        else:
            direct = cls.__setattr__ is object.__setattr__
            put = "o.{0} = {1}" if direct else "assign(o, {0!r}, {1})"
            make = "; ".join(["o = new(cls)", *(put.format(f, v) for v, f in named.items())])
        source = f"""
def lower(o):
    try:
        {"; ".join(["d = o.__dict__"] * self._has_dict + reads) or "pass"}
    except (AttributeError, KeyError):
        return None
    if {f"len(d) == {len(kept)} and " * self._has_dict}{sendable}:
        return {wire}

def lift(wires, tag, addresses):
    made = []
    for (t, {row}) in wires:
        if not (t == tag and {valid}):
            return None
        {make}
        made.append(o)
    return made
"""
        scope = {"cls": cls, "new": object.__new__, "assign": object.__setattr__}
        scope |= {"NoneType": type(None), "Reply": Reply}
        exec(compile(source, f"<codec of {self.name}>", "exec"), scope)
        return Flat(scope["lower"], scope["lift"], question)


def same(one: Any, other: Any) -> bool:
    """Whether two values are surely equal. An array's `==` gives no plain answer."""
    return one is other or (type(one) is type(other) and (one == other) is True)


def _is_computed(cls: type, field: str) -> bool:
    member = inspect.getattr_static(cls, field, None)
    return inspect.isdatadescriptor(member) and not isinstance(member, types.MemberDescriptorType)


def _without_hook(cls: Any) -> Any:
    """A struct can be made only by a call, so one with a hook begins life in a subclass."""
    if not hasattr(cls, "__post_init__"):
        return cls
    return type(cls)(cls.__name__, (cls,), {"__post_init__": lambda self: None})


def _condition(typed: Mapping[str, list[type]], extra: Mapping[Any, str]) -> str:
    """Write the test that each variable has one of its types."""
    tests = (
        " or ".join(f"type({v}) is {k.__name__}{extra.get(k, '').format(v)}" for k in kinds)
        for v, kinds in typed.items()
    )
    return " and ".join(f"({test})" for test in tests) or "True"
