"""A durable class's state as bytes and back, across changes to the class. All of it is pure.

State is a map from each field's name to its own encoded value. So a field that this code lacks can
be kept as the bytes that it came in, whatever classes it names.

A field that the class lacks, together with one that the store lacks, may be a rename. Going on
would start the new one from its default, so that state is refused until a version says what to do.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from msgspec import Raw, msgpack

from swactor_core.lowlevel import check_plain

from ..net._codec.attributes import has_dict
from ..net._codec.fields import fields_of, hints_of
from ..net._codec.hints import plain_types
from ..net._codec.records import same
from ..net._codec.shapes import Shape
from ..net._errors import MessageError
from ._durable import TRANSIENT, Durable
from ._errors import LoadError
from ._placement import check_kind_name
from ._store.interface import State
from ._values import Values

MAX_STATE = 16 << 20

Kept = Mapping[str, Raw]
"""The stored fields that the class lacks."""

_HOOKS = ("on_start", "on_drain", "on_stop", "__post_init__")
_encode = msgpack.Encoder().encode
split_state = msgpack.Decoder(dict[str, Raw]).decode


class Kind:
    """A durable class that has been checked. `scope` has the classes that annotations may name."""

    def __init__(self, cls: type[Durable[Any]], scope: Mapping[str, type]) -> None:
        _check_class(cls)
        self.cls = cls
        self.version = cls.__state_version__
        self._defaults = {name: make for name, make in fields_of(cls).items() if make}
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        saved = [f.name for f in fields if not TRANSIENT.items() <= f.metadata.items()]
        hints = hints_of(cls, scope)
        self._shape = Shape(cls, 0, {}, {name: hints[name] for name in saved})
        self.name = check_kind_name(self._shape.name)
        self.implied = self._shape.implied
        """The enumerations that its annotations name, which need no listing."""
        self._plain = {name: frozenset(plain_types(hints[name])) for name in saved}
        self._has_dict = has_dict(cls)
        self._first_defaults = {name: self._defaults[name]() for name in saved}

    def encode(self, actor: Durable[Any], kept: Kept, values: Values) -> bytes:
        """Return an actor's state, or raise `MessageError` if it would not load as it is."""
        if self._has_dict and not vars(actor).keys() <= self._defaults.keys():
            extra = next(name for name in vars(actor) if name not in self._defaults)
            raise MessageError(
                f"{self.name}.{extra} is no field, so it would not be saved: declare it, "
                "with metadata=TRANSIENT if it is not to be"
            )
        fields: dict[str, object] = {}
        for name, plain in self._plain.items():
            value = getattr(actor, name)
            fields[name] = value if type(value) in plain else self._field(name, value, values)
        fields.update(kept)
        try:
            data = _encode(fields)
        except (OverflowError, UnicodeEncodeError):  # A huge integer, or a lone surrogate.
            fields.update({n: self._field(n, getattr(actor, n), values) for n in self._plain})
            data = _encode(fields)
        if len(data) > MAX_STATE:
            raise MessageError(f"the state of a {self.name} is larger than 16 MiB: split it up")
        return data

    def load(self, actor: Durable[Any], stored: State | None, values: Values) -> tuple[Kept, bool]:
        """Give every field of `actor` its stored value or its default, or raise `LoadError`.

        Also tell whether a default was made that may differ the next time, as a random id does.
        """
        try:
            fields, kept = ({}, {}) if stored is None else self._decode(stored, values)
            made = {n: make() for n, make in self._defaults.items() if n not in fields}
            first = self._first_defaults
            novel = any(n in first and not same(value, first[n]) for n, value in made.items())
            # Once an actor has seen a new field's default, a change of that must not reach it.
            novel |= bool(stored and stored.version == self.version and made.keys() & first.keys())
            fields |= made
        except LoadError:
            raise
        except Exception as error:
            raise LoadError(f"{type(error).__name__}: {error}") from error
        if self._has_dict:
            vars(actor).clear()
        for name in self._defaults:
            setattr(actor, name, fields[name])
        return kept, novel

    def _field(self, name: str, value: object, values: Values) -> Raw:
        try:
            data = values.pack_field(value, MAX_STATE)
        except MessageError as error:
            raise MessageError(f"{self.name}.{name}: {error}") from error.__cause__
        self._shape.check(name, value)  # Second, since encoding has refused any cycle.
        return Raw(data)

    def _decode(self, stored: State, values: Values) -> tuple[dict[str, Any], Kept]:
        if stored.version > self.version:
            raise LoadError(f"it has version {stored.version}, and this code only {self.version}")
        raw = split_state(stored.data)
        if stored.version == self.version:
            fields = {n: values.unpack(data) for n, data in raw.items() if n in self._plain}
            kept = {n: data.copy() for n, data in raw.items() if n not in fields}
        else:
            fields = {n: values.unpack(data, outdated=True) for n, data in raw.items()}
            for version in range(stored.version, self.version):
                fields = self.cls.upgrade(version, fields)
                if not isinstance(fields, dict):
                    raise LoadError(f"upgrade returned {type(fields).__name__}, and not a dict")
            for name, value in fields.items():
                try:
                    values.pack_field(value, MAX_STATE)
                except MessageError as error:
                    raise LoadError(
                        f"{self.name}.{name} cannot be saved after upgrade(). If it holds an "
                        "instance that came as a dict, list its class in messages=[...], or have "
                        f"upgrade() replace it ({error})"
                    ) from None
            others = [name for name in fields if name not in self._plain]
            kept = {n: Raw(values.pack_field(fields.pop(n), MAX_STATE)) for n in others}
        if kept and (new := [name for name in self._plain if name not in fields]):
            raise LoadError(
                f"the store has {', '.join(kept)} and the class has {', '.join(new)}, as after a "
                "rename: raise the class's version, and say what to do in its upgrade()"
            )
        for name, value in fields.items():
            self._shape.check(name, value)
        return fields, kept


def _check_class(cls: Any) -> None:
    if not (isinstance(cls, type) and issubclass(cls, Durable)):
        raise TypeError(f"kinds= takes subclasses of Durable, not {cls!r}")
    name = cls.__name__
    declared = vars(cls).get("__dataclass_params__")
    if declared is None and (cls.__annotations__ or not dataclasses.is_dataclass(cls)):
        raise TypeError(f"{name} must be a dataclass, since its fields are its state")
    if cls.__setattr__ is not object.__setattr__:
        raise TypeError(f"{name} cannot be frozen, or have a __setattr__: its fields are its state")
    if required := [field for field, default in fields_of(cls).items() if default is None]:
        raise TypeError(f"{name}.{required[0]} needs a default, which a new key starts from")
    if cls.handle is Durable.handle:
        raise TypeError(f"{name} needs `def handle(self, ctx, msg)`")
    check_plain(f"{name}.handle", cls.handle)
    for hook in _HOOKS:
        if hasattr(cls, hook):
            raise TypeError(f"{name} cannot have {hook}: it is loaded and dropped at any time")
