"""What a class declares: its fields, their defaults and their annotations."""

import dataclasses
import typing
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

Default = Callable[[], Any] | None
"""What makes a field's default, if it has one."""


def hints_of(cls: type, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Read the annotations. `scope` has the names that the class's module may lack."""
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


def fields_of(cls: Any) -> dict[str, Default]:
    """Map each field to what makes its default."""

    def default(value: Any, factory: Any, missing: object) -> Default:
        if factory is not missing:
            return typing.cast(Default, factory)
        return None if value is missing else lambda: value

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
        f"{cls.__qualname__} cannot be a message class: make it a dataclass, an attrs class, a "
        "msgspec.Struct, a pydantic model, a NamedTuple, an Enum or an Exception, or list "
        f"Codec({cls.__qualname__}, encode, decode)"
    )
