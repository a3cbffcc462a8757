"""What the codec knows about each kind of listed class: how to take one apart and build it again.

An instance travels as its *fields*, which the two nodes match by name, and its *extras*: whatever
other attributes it has. It is rebuilt by putting those back. No `__init__`, hook, validator or
setter runs, because each has run for the sender and might not give the same result twice.
"""

import enum
from collections.abc import Iterable, Mapping
from typing import Any

from .._errors import MessageError
from .custom import Codec
from .fields import Default
from .hints import implied_by, test_for

State = dict[str, Any]


def name_of(named: Any) -> str:
    """Return the name by which other nodes know a class or function."""
    own = getattr(named, "__dict__", {}).get("__wire_name__")
    if not (own or hasattr(named, "__qualname__")):
        raise TypeError(f"other nodes know a class or function by its name, and {named!r} has none")
    return str(own or named.__qualname__.rpartition("<locals>.")[2])


class Shape:
    """A listed class. The fields that have `hints` are checked against them, on both sides."""

    def __init__(
        self,
        cls: type,
        tag: int,
        defaults: Mapping[str, Default],
        hints: Mapping[str, Any] | None = None,
        unchecked: Iterable[Any] = (),
    ) -> None:
        self.cls: Any = cls
        self.tag = tag
        self.name = name_of(cls)
        self.defaults = defaults
        self.fields = tuple(defaults)
        self.hints = hints or {}
        self.implied = [c for hint in (*self.hints.values(), *unchecked) for c in implied_by(hint)]
        """The classes that its annotations name, and that need no listing."""
        self._tests = {f: test_for(hint) for f, hint in self.hints.items() if hint is not Any}

    def split(self, instance: Any) -> tuple[list[Any], State]:
        """Return an instance's fields, in order, and its extras."""
        raise NotImplementedError

    def join(self, values: State, extras: State) -> Any:
        """Make an instance from a value for each field, and its extras."""
        raise NotImplementedError

    def check(self, field: str, value: Any) -> None:
        """Raise `MessageError` unless the value matches the field's annotation."""
        if field in self._tests and not self._tests[field](value):
            hint = self.hints[field]
            raise MessageError(
                f"{self.name}.{field} is annotated {hint.__name__ if type(hint) is type else hint},"
                f" which this {type(value).__name__} does not match"
            )

    def build(self, given: State, extras: State) -> Any:
        """Make an instance from what was sent. Fields not given take their defaults."""
        values = {}
        for field, default in self.defaults.items():
            # What is a field here may be a mere attribute in the sender's version of the class.
            source = given if field in given else extras
            if field in source:
                self.check(field, source[field])
                values[field] = source[field]
            elif default is not None:
                values[field] = default()
            else:
                raise MessageError(f"{self.name}.{field} was not sent, and has no default")
        return self.join(values, extras)

    def unset(self, field: str) -> MessageError:
        return MessageError(f"{self.name}.{field} has no value")


class EnumShape(Shape):
    """An enumeration, which has the one field `value`."""

    def __init__(self, cls: type[enum.Enum], tag: int) -> None:
        super().__init__(cls, tag, {"value": None})

    def split(self, instance: enum.Enum) -> tuple[list[Any], State]:
        return [instance._value_], {}

    def join(self, values: State, extras: State) -> Any:
        return self.cls(values["value"])


class CustomShape(Shape):
    """A class with a `Codec`. Its one field has a name that no other class can have."""

    def __init__(self, codec: Codec[Any], tag: int) -> None:
        super().__init__(codec.cls, tag, {"<encoded>": None})
        self._codec = codec

    def split(self, instance: Any) -> tuple[list[Any], State]:
        try:
            return [self._codec.encode(instance)], {}
        except Exception as error:
            raise MessageError(f"the Codec of {self.name} cannot encode it: {error!r}") from error

    def join(self, values: State, extras: State) -> Any:
        instance = self._codec.decode(values["<encoded>"])
        if not isinstance(instance, self.cls):
            raise MessageError(f"the Codec of {self.name} decoded a {type(instance).__name__}")
        return instance


class ErrorShape(Shape):
    """An exception class. Its instances have a wire form of their own, so this only names it."""

    def __init__(self, cls: type[Exception], tag: int, hints: Iterable[Any]) -> None:
        super().__init__(cls, tag, {}, unchecked=hints)

    def join(self, values: State, extras: State) -> Any:
        raise MessageError(f"{self.name} is an exception here, but not on the sending node")


class ModelShape(Shape):
    """A pydantic model, whose state is what pydantic gives to `pickle`.

    Its annotations say what validation takes, not what it leaves, so they are not checked: a field
    annotated `EmailStr` holds a `str`.
    """

    _EXTRA, _PRIVATE, _SET = "__pydantic_extra__", "__pydantic_private__", "__pydantic_fields_set__"

    def __init__(self, cls: Any, tag: int) -> None:
        cls.model_rebuild(raise_errors=False)  # resolves the names of classes defined after it
        fields = cls.model_fields
        defaults = {name: _model_default(field) for name, field in fields.items()}
        super().__init__(cls, tag, defaults, unchecked=[f.annotation for f in fields.values()])

    def split(self, instance: Any) -> tuple[list[Any], State]:
        extras = dict(vars(instance))
        try:
            values = [extras.pop(field) for field in self.fields]
        except KeyError as error:
            raise self.unset(error.args[0]) from None
        extras[self._SET] = instance.model_fields_set
        for name in (self._EXTRA, self._PRIVATE):
            if (value := getattr(instance, name, None)) is not None:
                extras[name] = value
        return values, extras

    def join(self, values: State, extras: State) -> Any:
        instance = object.__new__(self.cls)
        object.__setattr__(instance, self._SET, set(extras.pop(self._SET, self.fields)))
        for name in (self._EXTRA, self._PRIVATE):
            if self.cls.__pydantic_root_model__ and name not in extras:
                continue  # a root model has these in its class
            object.__setattr__(instance, name, dict(extras.pop(name)) if name in extras else None)
        vars(instance).update(values | {n: v for n, v in extras.items() if n not in values})
        return instance


def _model_default(field: Any) -> Default:
    if field.is_required() or getattr(field, "default_factory_takes_validated_data", False):
        return None
    return lambda: field.get_default(call_default_factory=True)
