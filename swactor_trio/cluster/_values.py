"""Values to bytes that describe themselves, so that other code can read them years later.

A link's two sides tell each other their classes once. A stored value has no other side, so it
carries the names and fields of the classes that it uses. Apart from that it has the wire form of
`net._codec`, and is refused for the same reasons. docs/stored-format.md is the specification.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from msgspec import Raw, msgpack

from swactor_core import Address, Reply
from swactor_core.lowlevel import route_of

from ..net._codec import MAX_MESSAGE, Catalog
from ..net._codec.lifting import Lifting
from ..net._codec.limits import check_size
from ..net._codec.lowering import Lowering
from ..net._codec.records import RecordShape, same
from ..net._codec.shapes import CustomShape, Shape, State
from ..net._codec.standard import ARRAY, ARRAY_SCALAR
from ..net._errors import MessageError
from ._addresses import DurableRoute, Home, Packed
from ._placement import Key

_COMPOUND = 0x93  # The first byte of an array of three. A plain scalar stands alone.
_MOST_HEADERS = 1024

Used = tuple[tuple[int, tuple[str, ...]], ...]
"""The tag of each class in a value, and the fields in which all its instances hold the default."""

Class = tuple[str, tuple[str, ...], list[str]]
"""A stored class's name, its fields, and those of them that hold only defaults."""

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder().decode
_decode_compound = msgpack.Decoder(
    tuple[Raw, list[tuple[str, str] | None], Any], ext_hook=lambda _, view: view
).decode
_decode_header = msgpack.Decoder(list[tuple[int, str, tuple[str, ...], list[str]]]).decode


class _Noting(Lowering):
    """Also notes the classes that it meets."""

    def __init__(self, catalog: Catalog, fields: Mapping[str, Sequence[str]], limit: int) -> None:
        self.addresses: list[Address[Any]] = []
        self.used: dict[int, tuple[str, ...]] = {}
        super().__init__(catalog.shapes, fields, self.addresses, limit)

    def lower_error(self, error: BaseException, depth: int) -> Any:
        for cls in type(error).__mro__:
            if cls in self._shapes:
                self.used.setdefault(self._shapes[cls].tag, ())
        return super().lower_error(error, depth)

    def _lower_instance(self, shape: Shape, instance: Any, depth: int) -> list[Any]:
        wire = super()._lower_instance(shape, instance, depth)
        idle = self.used.get(shape.tag, shape.fields)
        if idle:
            defaults = shape.defaults
            idle = tuple(
                [f for f in idle if (make := defaults[f]) and same(getattr(instance, f), make())]
            )
        self.used[shape.tag] = idle
        return wire


class _StateLowering(_Noting):
    """Also refuses what would not come back equal, or would need code to read."""

    def lower_error(self, error: BaseException, depth: int) -> NoReturn:
        raise MessageError("an exception cannot be saved: keep its text")

    def _lower_instance(self, shape: Shape, instance: Any, depth: int) -> list[Any]:
        if type(shape) is CustomShape:
            raise MessageError(f"{shape.name} has a Codec, and cannot be saved: keep its parts")
        return super()._lower_instance(shape, instance, depth)

    def _lower_items(self, tag: int, items: Collection[Any], depth: int) -> list[Any]:
        if tag in (ARRAY, ARRAY_SCALAR):
            raise MessageError("a NumPy value cannot be saved: keep its tolist() or tobytes()")
        return super()._lower_items(tag, items, depth)


class _Fields(dict[str, Any]):
    """The fields of a stored instance. It cannot be saved, so `upgrade` cannot overlook one."""


class _Outdated(Shape):
    """For `upgrade`: gives an instance that today's class cannot take as a dict of its fields."""

    def __init__(self, today: Shape | None) -> None:
        super().__init__(dict, 0, {})
        self._today = today

    def build(self, given: State, extras: State) -> Any:
        try:
            if self._today is not None:
                return self._today.build(given, extras)
        except (MessageError, ValueError):
            pass
        return _Fields(given | extras)


class Values:
    """One cluster's encoder and decoder. Safe from any thread. Each raises `MessageError`."""

    def __init__(self, catalog: Catalog, home: Home) -> None:
        self._catalog = catalog
        self._home = home
        self._fields = dict(catalog.listing)
        self._header = functools.lru_cache(_MOST_HEADERS)(self._make_header)
        self._lifting = functools.lru_cache(_MOST_HEADERS)(self._make_lifting)
        # With no defaults to compare, a class's header is the same for every instance.
        self._flat = {
            cls: (shape.flat, self._make_header(((shape.tag, ()),)))
            for cls, shape in catalog.shapes.items()
            if isinstance(shape, RecordShape) and shape.flat and not any(shape.defaults.values())
        }

    def pack(self, value: object) -> Packed:
        """Encode a message."""
        if (kind := type(value)) is float or value is None:
            return Packed(_encode(value))
        if kind is int and value.bit_length() < 64:  # type: ignore[attr-defined]
            return Packed(_encode(value))
        if kind in self._flat:
            flat, header = self._flat[kind]
            if (wire := flat.lower(value)) is not None:
                if flat.question:
                    return Packed(_encode((header, (None,), wire[0])), wire[1:])
                return Packed(_encode((header, (), wire)))
        return self._pack(_Noting(self._catalog, self._fields, MAX_MESSAGE), value)

    def pack_saved(self, value: object) -> bytes:
        """Encode a message that is to outlive this process."""
        return _alone(self.pack(value), "a saved message", "use ctx.ask, which is not saved")

    def pack_field(self, value: object, limit: int) -> bytes:
        """Encode a field of state."""
        packed = self._pack(_StateLowering(self._catalog, self._fields, limit), value)
        return _alone(packed, "saved state", "mark the field as TRANSIENT")

    def unpack(
        self, data: bytes | Raw, beside: Sequence[Address[Any]] = (), *, outdated: bool = False
    ) -> Any:
        """Decode a value. If it is `outdated`, an instance that no longer fits comes as a dict."""
        try:
            if memoryview(data)[0] != _COMPOUND:
                return _decode(data)
            header, keys, wire = _decode_compound(data)
            addresses = beside
            if len(keys) != len(beside):
                others = iter(beside)
                addresses = [self._address(key) if key else next(others) for key in keys]
            return self._lifting(bytes(header), outdated).lift(wire, addresses, 0)
        except MessageError:
            raise
        except Exception as error:  # Damaged bytes, or a `Codec` that objects.
            raise MessageError(f"cannot decode a value: {error!r}") from error

    def copy(self, value: object) -> object:
        """Return a copy of what could be a field of state, and anything else as it is."""
        try:
            return self.unpack(self.pack_field(value, MAX_MESSAGE))
        except MessageError:
            return value

    def copy_error(self, error: Exception) -> Exception:
        """Return an error as it would arrive on another node."""
        return self._catalog.own.decode_error(self._catalog.own.encode_error(error))

    def _address(self, key: tuple[str, str]) -> Address[Any]:
        return Address(DurableRoute(self._home, Key(*key)))

    def _pack(self, walk: _Noting, value: object) -> Packed:
        try:
            wire = walk.lower(value, 0)
            if not isinstance(wire, list | tuple):
                return Packed(_encode(wire))
            keys: list[Key | None] = []
            beside = []
            for address in walk.addresses:
                route = route_of(address)
                if type(route) is DurableRoute and route.home is self._home:
                    keys.append(route.key)
                else:
                    keys.append(None)
                    beside.append(address)
            data = _encode((self._header(tuple(walk.used.items())), keys, wire))
        except MessageError:
            raise
        except Exception as error:  # From the user's code, such as a property.
            raise MessageError(f"cannot encode a value: {error!r}") from error
        check_size(len(data))
        return Packed(data, tuple(beside))

    def _make_header(self, used: Used) -> Raw:
        listing = self._catalog.listing
        return Raw(_encode([(tag, *listing[tag], idle) for tag, idle in sorted(used)]))

    def _make_lifting(self, header: bytes, outdated: bool) -> Lifting:
        classes = _classes_in(header)
        named: dict[str, Shape] = {}
        for name, fields, idle in classes:
            shape = self._catalog.named.get(name)
            lost = [f for f in fields if shape and f not in shape.fields and f not in idle]
            if outdated:
                named[name] = _Outdated(None if lost else shape)
            elif lost:
                raise MessageError(f"this node's {name} has no field {lost[0]}, which has a value")
            elif shape is not None:
                named[name] = shape
        return Lifting(named, [(name, fields) for name, fields, _ in classes])


def _alone(packed: Packed, what: str, fix: str) -> bytes:
    for address in packed.beside:
        held = "a Reply" if isinstance(address, Reply) else f"the plain address {address!r}"
        raise MessageError(f"{what} cannot hold {held}, which ends with this process: {fix}")
    return packed.data


def take_apart(data: bytes | Raw) -> tuple[list[Class], list[tuple[str, str] | None], Any]:
    """Return a value's classes by tag, the keys of its addresses, and its wire form."""
    if memoryview(data)[0] != _COMPOUND:
        return [], [], _decode(data)
    header, keys, wire = _decode_compound(data)
    return _classes_in(header), keys, wire


def _classes_in(header: bytes | Raw) -> list[Class]:
    """Return them by tag, with a nameless one for each tag that the value does not use."""
    classes: list[Class] = []
    for tag, name, fields, idle in _decode_header(header):
        classes += [("", (), [])] * (tag - len(classes)) + [(name, fields, idle)]
    return classes
