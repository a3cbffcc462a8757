"""Messages to MessagePack and back, unchanged or not at all.

A value is first *lowered* to its wire form: a plain scalar, or an array that starts with a tag. A
tag from zero up is the sender's index of a listed class, and a negative one is a built-in type. So
the wire form says what it is, and annotations only decide what to refuse. Addresses are collected
beside the value, and the link gives them their meaning.
"""

import datetime as dt
import decimal
import itertools
import uuid
import zoneinfo
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Raw, msgpack

from swactor_core import Address, Reply

from .._errors import ErrorText, MessageError, RemoteError, as_text
from .custom import Codec, Entry
from .hints import PLAIN
from .shapes import SHORT, Shape

MAX_MESSAGE = 128 << 20
MAX_ITEMS = 16 << 20
MAX_ADDRESSES = 1 << 20
MAX_DEPTH = 100

Listing = Sequence[tuple[str, tuple[str, ...]]]
"""The name and the fields of each of a node's classes, in the order of their tags."""

_DICT, _ADDRESS, _ERROR = -5, -6, -7
_CONTAINERS: dict[type, int] = {list: -1, tuple: -2, set: -3, frozenset: -4}
_CONTAINER_OF = {tag: kind for kind, tag in _CONTAINERS.items()}
_PLAIN = frozenset(PLAIN)
_INT64 = range(-(1 << 63), 1 << 64)


def _lower_time(value: dt.datetime | dt.time) -> tuple[Any, ...]:
    zone: Any = value.tzinfo
    if type(zone) is dt.timezone:
        zone = zone.utcoffset(None).total_seconds()
    elif type(zone) is zoneinfo.ZoneInfo and zone.key:
        zone = zone.key
    elif zone is not None:
        raise MessageError(f"{zone!r} is neither a datetime.timezone nor a named ZoneInfo")
    return value.replace(tzinfo=None).isoformat(), value.fold, zone


def _lift_time(kind: Any) -> Callable[..., Any]:
    def lift(text: str, fold: int, zone: Any) -> Any:
        if isinstance(zone, str):
            zone = zoneinfo.ZoneInfo(zone)
        elif zone is not None:
            zone = dt.timezone(dt.timedelta(seconds=zone))
        return kind.fromisoformat(text).replace(fold=fold, tzinfo=zone)

    return lift


# Each type's tag, what gives its plain parts, and what joins them again.
_SCALARS: dict[type, tuple[int, Callable[[Any], tuple[Any, ...]], Callable[..., Any]]] = {
    int: (
        -8,
        lambda v: (v.to_bytes(v.bit_length() // 8 + 1, signed=True),),
        lambda data: int.from_bytes(data, signed=True),
    ),
    str: (
        -9,
        lambda v: (v.encode(errors="surrogatepass"),),
        lambda data: data.decode(errors="surrogatepass"),
    ),
    bytearray: (-10, lambda v: (v,), lambda data: bytearray(memoryview(data))),
    complex: (-11, lambda v: (v.real, v.imag), complex),
    decimal.Decimal: (-12, lambda v: (str(v),), decimal.Decimal),
    uuid.UUID: (-13, lambda v: (v.bytes,), lambda data: uuid.UUID(bytes=data)),
    dt.datetime: (-14, _lower_time, _lift_time(dt.datetime)),
    dt.time: (-15, _lower_time, _lift_time(dt.time)),
    dt.date: (-16, lambda v: (v.isoformat(),), dt.date.fromisoformat),
    dt.timedelta: (-17, lambda v: (v.days, v.seconds, v.microseconds), dt.timedelta),
}
_JOIN = {tag: join for tag, _, join in _SCALARS.values()}
_JOIN[_ERROR] = lambda *parts: RemoteError(*map(str, parts))

_QUICK_SCALARS: dict[type, Callable[[Any], Any]] = {
    int: lambda v: v if v.bit_length() < 64 else None,
    str: lambda v: v if len(v) < SHORT and v.isascii() else None,
    bytes: lambda v: v if len(v) < SHORT else None,
    float: float,
    bool: bool,
}


class Catalog:
    """A node's message classes, and the enumerations that their annotations name."""

    def __init__(self, classes: Iterable[Entry]) -> None:
        self.entries = list(classes)
        """What was given in `messages=`."""
        pending = [entry.cls if isinstance(entry, Codec) else entry for entry in self.entries]
        for cls in pending:
            if not isinstance(cls, type):
                raise TypeError(f"messages= takes a list of classes, not {cls!r}")
        scope = {cls.__name__: cls for cls in (Address, Reply, *pending)}
        self.shapes: dict[type, Shape] = {}
        self.named: dict[str, Shape] = {}
        for cls in pending:
            if cls not in self.shapes:
                shape = self.shapes[cls] = Shape(cls, len(self.shapes), scope)
                if self.named.setdefault(shape.name, shape) is not shape:
                    raise ValueError(
                        f"two message classes are called {shape.name}: "
                        "give one of them a class attribute __wire_name__"
                    )
                pending += shape.enums
        self.listing: Listing = [(shape.name, shape.fields) for shape in self.shapes.values()]
        self.own = Translator(self, self.listing)
        """Reads what this node wrote."""


class Translator:
    """Encodes for, and decodes from, a peer with the given listing. Safe from any thread."""

    def __init__(self, catalog: Catalog, theirs: Listing) -> None:
        self._theirs = [(name, fields, catalog.named.get(name)) for name, fields in theirs]
        self._shapes = catalog.shapes
        self._their_fields = dict(theirs)
        self._flat_lifts: dict[int, Callable[[list[Any], int], list[Any] | None]] = {}
        self.quick = dict(_QUICK_SCALARS)
        """By type, what gives a small, immutable wire form that is sure to encode, or `None`."""
        for tag, (_, fields, shape) in enumerate(self._theirs):
            if shape is not None and shape.fields == fields and shape.flat is not None:
                self.quick[shape.cls] = shape.flat["lower"]
                self._flat_lifts[tag] = shape.flat["lift"]

    def encode(self, msg: Any) -> tuple[bytearray, list[Address[Any]]]:
        """Return the encoded message and the addresses in it, or raise `MessageError`."""
        walk = _Lowering(self._shapes, self._their_fields)
        data = bytearray()  # `encode` would shrink a large one, which keeps malloc from reusing it
        try:
            _encode_into(walk.lower(msg, 0), data)
        except AttributeError as error:
            raise MessageError(f"a field has no value: {error}") from None
        _check_size(len(data))
        if len(walk.addresses) > MAX_ADDRESSES:
            raise MessageError(f"a message holds over {MAX_ADDRESSES:,} addresses")
        return data, walk.addresses

    def decode(self, data: Raw | bytes | bytearray, addresses: Sequence[Address[Any]] = ()) -> Any:
        """Return the message, or raise `MessageError`."""
        try:
            return self._lift(msgpack.decode(data), addresses, 0)
        except MessageError:
            raise
        except Exception as error:  # damaged input, or a post-init hook that objects
            raise MessageError(f"cannot decode a message: {error!r}") from error

    def encode_error(self, error: BaseException) -> Raw:
        """Return an exception's wire form. This never fails."""
        return Raw(msgpack.encode(as_text(error)))

    def decode_error(self, data: Raw) -> RemoteError:
        """Return the exception that `encode_error` described."""
        return RemoteError(*msgpack.decode(data, type=ErrorText))

    def decode_batch(self, data: Raw | bytes) -> tuple[list[Any], list[tuple[Raw, MessageError]]]:
        """Return an array's good messages and its bad ones, or raise `DecodeError` if no array."""
        try:
            wires = msgpack.decode(data)
            if type(wires) is list:
                return self._lift_flat(wires) or [self._lift(wire, (), 0) for wire in wires], []
        except Exception:
            pass  # each message is judged alone below
        good, bad = [], []
        for item in _split(data):
            try:
                good.append(self.decode(item))
            except MessageError as error:
                bad.append((item.copy(), error))
        return good, bad

    def _lift_flat(self, wires: list[Any]) -> list[Any] | None:
        """Take the fast path if all are of one class, with plain fields."""
        try:
            tag = wires[0][0]
            if tag in self._flat_lifts and set(map(type, wires)) == {list}:
                return self._flat_lifts[tag](wires, tag)
        except (TypeError, ValueError, LookupError):
            pass
        return None

    def _lift(self, wire: Any, addresses: Sequence[Address[Any]], depth: int) -> Any:
        if type(wire) in _PLAIN:
            return wire
        if type(wire) is not list or type(wire[0]) is not int:
            raise MessageError("a value is neither a scalar nor a tagged array")
        tag, items = wire[0], wire[1:]
        if tag == _ADDRESS:
            return addresses[items[0]]
        if tag in _JOIN:
            return _JOIN[tag](*items)
        _check_depth(depth)
        if tag in self._flat_lifts and (made := self._flat_lifts[tag]([wire], tag)):
            return made[0]
        if not _PLAIN.issuperset(map(type, items)):
            items = [self._lift(item, addresses, depth + 1) for item in items]
        if tag == _DICT:
            return dict(zip(items[::2], items[1::2], strict=True))
        if tag < 0:
            return _CONTAINER_OF[tag](items)
        name, fields, shape = self._theirs[tag]
        if shape is None:
            raise MessageError(f"{name} is not in the receiving node's messages=[...]")
        return shape.build(dict(zip(fields, items, strict=True)))


_encode_into = msgpack.Encoder().encode_into
_split = msgpack.Decoder(list[Raw]).decode


class _Lowering:
    """One message on its way to its wire form, with a tally that stops a huge one early."""

    def __init__(self, shapes: Mapping[type, Shape], theirs: Mapping[str, Sequence[str]]) -> None:
        self._shapes = shapes
        self._theirs = theirs
        self._items = self._bytes = 0
        self.addresses: list[Address[Any]] = []

    def lower(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str or kind is bytes or kind is bytearray:
            self._bytes += len(value)
            _check_size(self._bytes)
        if kind in _PLAIN and _is_native(value):
            return value
        if kind is Address or kind is Reply:
            self.addresses.append(value)
            return _ADDRESS, len(self.addresses) - 1
        if kind in _SCALARS:
            tag, parts, _ = _SCALARS[kind]
            return tag, *parts(value)
        _check_depth(depth)
        if kind in self._shapes:
            return self._lower_instance(self._shapes[kind], value, depth)
        if kind in _CONTAINERS:
            return self._lower_items(_CONTAINERS[kind], value, depth)
        if kind is dict:
            return self._lower_items(_DICT, [*itertools.chain(*value.items())], depth)
        if isinstance(value, Exception):
            return self._lower_items(_ERROR, as_text(value), depth)
        raise MessageError(
            f"{kind.__module__}.{kind.__qualname__} cannot be sent to another node: it is neither "
            "in this node's messages=[...] nor one of the built-in scalars and containers"
        )

    def _lower_items(self, tag: int, items: Collection[Any], depth: int) -> list[Any]:
        self._items += len(items)
        if self._items > MAX_ITEMS:
            raise MessageError(f"a message holds over {MAX_ITEMS:,} values")
        if len(items) > 16:
            kinds = set(map(type, items))
            if kinds == {float} or (kinds == {int} and max(map(int.bit_length, items)) < 64):
                return [tag, *items]
        return [tag, *[self.lower(item, depth + 1) for item in items]]

    def _lower_instance(self, shape: Shape, instance: Any, depth: int) -> list[Any]:
        theirs = self._theirs.get(shape.name)
        if theirs is None:
            raise MessageError(f"{shape.name} is not in the receiving node's messages=[...]")
        values = [getattr(instance, f) if f in theirs else None for f in shape.fields]
        # Lowering comes first: its limits keep the checks from following a cycle.
        wire = self._lower_items(shape.tag, values, depth)
        for (field, default), value in zip(shape.defaults.items(), values, strict=True):
            if field in theirs:
                shape.check(field, value)
            elif default is None or getattr(instance, field) != default():
                raise MessageError(
                    f"the receiving node's {shape.name} has no field {field}, "
                    "so only that field's default can be sent"
                )
        return wire


def _is_native(value: Any) -> bool:
    """Whether MessagePack can hold this plain scalar: not a huge integer or a lone surrogate."""
    if type(value) is str and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return False
    return type(value) is not int or value in _INT64


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE:
        raise MessageError(f"a message is larger than {MAX_MESSAGE >> 20} MiB")


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise MessageError(f"a message nests deeper than {MAX_DEPTH} levels, or contains itself")
