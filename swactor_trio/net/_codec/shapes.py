"""Takes instances of a message class apart and puts them together again.

An instance is rebuilt from its fields, not through `__init__`, so that converters do not change
it a second time. Its post-init hook does run, to check it and to derive other attributes.
"""

import dataclasses
import enum
import functools
import typing
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from .._errors import MessageError
from .hints import enums_in, plain_types, test_for

Default = Callable[[], Any] | None

SHORT = 1024
"""Strings and bytes below this length may wait unencoded, and so uncounted, in a batch."""

_HASH_CACHE = "_attrs_cached_hash"
_QUICK = {int: " and {0}.bit_length() < 64", bytes: f" and len({{0}}) < {SHORT}"}
_QUICK[str] = _QUICK[bytes] + " and {0}.isascii()"


def name_of(named: Any) -> str:
    """Return the name by which other nodes know a class or function."""
    own = getattr(named, "__dict__", {}).get("__wire_name__")
    if not (own or hasattr(named, "__qualname__")):
        raise TypeError(f"other nodes know a class or function by its name, and {named!r} has none")
    return str(own or named.__qualname__.rpartition("<locals>.")[2])


class Shape:
    """What the codec knows about one listed class. An enumeration has the one field `value`."""

    def __init__(self, cls: type, tag: int, scope: Mapping[str, Any]) -> None:
        self.cls: Any = cls
        self.tag = tag
        self.name = name_of(cls)
        self.defaults = _fields_of(cls)
        self.fields = tuple(self.defaults)
        hints = {} if issubclass(cls, enum.Enum) else _hints_of(cls, scope)
        self.hints = {field: hints.get(field, Any) for field in self.fields}
        self.enums = [found for hint in self.hints.values() for found in enums_in(hint)]
        self._tests = {field: test_for(hint) for field, hint in self.hints.items()}
        self._post_init = getattr(cls, "__post_init__", getattr(cls, "__attrs_post_init__", None))
        if any(isinstance(hint, dataclasses.InitVar) for hint in hints.values()):
            self._post_init = None  # it needs arguments that the instance no longer has
        # attrs keeps a cached hash in an attribute that only `__init__` would clear.
        self._caches = _HASH_CACHE in getattr(getattr(cls.__hash__, "__code__", 0), "co_names", ())

    def check(self, field: str, value: Any) -> None:
        """Raise `MessageError` unless the value matches the field's annotation."""
        if not self._tests[field](value):
            hint = self.hints[field]
            raise MessageError(
                f"{self.name}.{field} is annotated {hint.__name__ if type(hint) is type else hint},"
                f" which this {type(value).__name__} does not match"
                + (": it arrives as a RemoteError" if isinstance(value, BaseException) else "")
            )

    def build(self, given: Mapping[str, Any]) -> Any:
        """Make an instance. Fields not given take their defaults."""
        values = {}
        for field, default in self.defaults.items():
            if field in given:
                self.check(field, given[field])
                values[field] = given[field]
            elif default is not None:
                values[field] = default()
            else:
                raise MessageError(f"{self.name}.{field} was not sent, and has no default")
        cls = self.cls
        if issubclass(cls, enum.Enum):
            return cls(values["value"])
        if issubclass(cls, tuple):
            return tuple.__new__(cls, values.values())
        assign: Callable[[Any, str, Any], None] = object.__setattr__
        if issubclass(cls, msgspec.Struct):
            instance, assign = cls(**self._for_hook(values)), msgspec.structs.force_setattr
        else:
            instance = object.__new__(cls)
            if self._caches:
                values[_HASH_CACHE] = None
            if self._post_init is not None:
                for field, value in self._for_hook(values).items():
                    assign(instance, field, value)
                self._post_init(instance)
        for field, value in values.items():
            assign(instance, field, value)
        return instance

    def _for_hook(self, values: dict[str, Any]) -> dict[str, Any]:
        """Copy the containers, which the hook may change in place, as it did for the sender."""
        if self._post_init is None:
            return values
        return {field: _copy_containers(value) for field, value in values.items()}

    @functools.cached_property
    def flat(self) -> dict[str, Any] | None:
        """The fast path, for a class whose fields can all be plain scalars.

        `lower(instance)` gives the wire form, and `lift(wires, tag)` a list of instances. Either
        gives `None` for anything unusual, which leaves it to the general path.
        """
        cls, kinds = self.cls, [plain_types(hint) for hint in self.hints.values()]
        if not all(kinds) or self._post_init or self._caches or issubclass(cls, enum.Enum):
            return None
        named = {f"v{index}": field for index, field in enumerate(self.fields)}
        typed = dict(zip(named, kinds, strict=True))
        row = "".join(f"{v}, " for v in named)
        if issubclass(cls, tuple):
            make = f"o = tuple.__new__(cls, ({row}))"
        elif issubclass(cls, msgspec.Struct):
            make = f"o = cls({', '.join(f'{field}={v}' for v, field in named.items())})"
        else:
            direct = cls.__setattr__ is object.__setattr__
            store = "o.{0} = {1}" if direct else "assign(o, {0!r}, {1})"
            make = "; ".join(["o = new(cls)", *(store.format(f, v) for v, f in named.items())])
        source = f"""
def lower(o):
    {"; ".join(f"{v} = o.{field}" for v, field in named.items())}
    if {_condition(typed, _QUICK)}:
        return ({self.tag}, {row})

def lift(wires, tag):
    made = []
    for (t, {row}) in wires:
        if not (t == tag and {_condition(typed, {})}):
            return None
        {make}
        made.append(o)
    return made
"""
        scope = {"cls": cls, "new": object.__new__, "assign": object.__setattr__}
        scope["NoneType"] = type(None)
        exec(compile(source, f"<codec of {self.name}>", "exec"), scope)
        return scope


def _copy_containers(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    if kind in (list, tuple):
        return kind(map(_copy_containers, value))
    return kind(value) if kind in (set, bytearray) else value


def _condition(typed: Mapping[str, list[type]], extra: Mapping[Any, str]) -> str:
    """Write the test that each variable has one of its types."""
    tests = (
        " or ".join(f"type({v}) is {k.__name__}{extra.get(k, '').format(v)}" for k in kinds)
        for v, kinds in typed.items()
    )
    return " and ".join(f"({test})" for test in tests) or "True"


def _hints_of(cls: type, scope: Mapping[str, Any]) -> dict[str, Any]:
    known: dict[str, Any] = {}
    while True:
        try:
            return typing.get_type_hints(cls, localns=known or None)
        except NameError as error:  # a local class, or an import made only for type checkers
            if error.name is None or error.name in known or error.name not in scope:
                raise TypeError(
                    f"the annotations of {cls.__qualname__} cannot be read: {error}"
                ) from None
            known[error.name] = scope[error.name]


def _fields_of(cls: Any) -> dict[str, Default]:
    """Map each field to what makes its default."""

    def default(value: Any, factory: Any, missing: object) -> Default:
        if factory is not missing:
            return typing.cast(Default, factory)
        return None if value is missing else lambda: value

    if issubclass(cls, enum.Enum):
        return {"value": None}
    if issubclass(cls, msgspec.Struct):
        # `msgspec.structs.fields` would read the annotations, which may name local classes.
        names, values = cls.__struct_fields__, cls.__struct_defaults__
        none = msgspec.NODEFAULT
        padded = zip(names, (none,) * (len(names) - len(values)) + values, strict=True)
        return {name: default(v, getattr(v, "factory", none), none) for name, v in padded}
    if dataclasses.is_dataclass(cls):
        return {
            field.name: default(field.default, field.default_factory, dataclasses.MISSING)
            for field in dataclasses.fields(cls)
        }
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        row: Any = cls
        return {name: default(row._field_defaults.get(name, ...), ..., ...) for name in row._fields}
    if hasattr(cls, "__attrs_attrs__"):
        import attrs  # installed, since the class was made with it

        found = {}
        for field in attrs.fields(cls):
            factory = getattr(field.default, "factory", attrs.NOTHING)
            needs_self = getattr(field.default, "takes_self", False)
            found[field.name] = (
                None if needs_self else default(field.default, factory, attrs.NOTHING)
            )
        return found
    raise TypeError(
        f"{cls.__qualname__} cannot be a message class: "
        "make it a dataclass, an attrs class, a msgspec.Struct, a NamedTuple or an Enum"
    )
