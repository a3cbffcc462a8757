"""Messages to MessagePack and back, unchanged or not at all.

A value is first *lowered* to its wire form: a plain scalar, or an array that starts with a tag. A
tag from zero up is the sender's index of a listed class, and a negative one is a built-in type. So
the wire form says what it is, and annotations only decide what to refuse. Addresses are collected
beside the value, and whoever carries the bytes gives them their meaning.

docs/encoding.md is the specification.
"""

import contextlib
import enum
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Raw, msgpack

from swactor_core import Address, Reply

from .._errors import MessageError, RemoteError, as_text
from .custom import Codec, Entry
from .exceptions import is_built_in
from .fields import hints_of
from .hints import PLAIN
from .lifting import Addresses, Lifting, Listing
from .limits import MAX_MESSAGE, Encoded, check_addresses, check_batch, check_encoded, check_size
from .lowering import Lowering
from .records import SHORT, RecordShape
from .shapes import CustomShape, EnumShape, ErrorShape, ModelShape, Shape

_QUICK_SCALARS: dict[type, Callable[[Any], Any]] = {
    int: lambda v: v if v.bit_length() < 64 else None,
    str: lambda v: v if len(v) < SHORT and v.isascii() else None,
    bytes: lambda v: v if len(v) < SHORT else None,
    float: float,
    bool: bool,
}
# The wire form itself is made of these, so no `Codec` can replace them.
_FUNDAMENTAL = (*PLAIN, list, tuple, dict, Address, Reply)
_ROOM_FOR_TEXT = 8 << 10  # For the parts of an error that are described once it is full.

_encode_into = msgpack.Encoder().encode_into
_decode = msgpack.Decoder(ext_hook=lambda _, view: view).decode
_split = msgpack.Decoder(list[Raw]).decode


class Catalog:
    """A node's message classes, and the enumerations and exceptions that their annotations name."""

    def __init__(self, messages: Iterable[Entry]) -> None:
        self.entries = list(messages)
        """What was given in `messages=`."""
        codecs: dict[type, Codec[Any]] = {}
        for entry in self.entries:
            if not isinstance(entry, type | Codec):
                raise TypeError(f"messages= takes a list of classes and Codecs, not {entry!r}")
            if isinstance(entry, Codec) and codecs.setdefault(entry.cls, entry) != entry:
                raise ValueError(f"{entry.cls.__qualname__} has two Codecs")
        pending = [entry.cls if isinstance(entry, Codec) else entry for entry in self.entries]
        scope = {cls.__name__: cls for cls in (Address, Reply, *pending)}
        self.shapes: dict[type, Shape] = {}
        self.named: dict[str, Shape] = {}
        for cls in pending:
            if cls in self.shapes or (_needs_no_listing(cls) and cls not in codecs):
                continue
            shape = self.shapes[cls] = _shape_of(codecs.get(cls, cls), len(self.shapes), scope)
            if self.named.setdefault(shape.name, shape) is not shape:
                raise ValueError(
                    f"two message classes are called {shape.name}: "
                    "give one of them a class attribute __wire_name__"
                )
            pending += shape.implied
        self.listing: Listing = [(shape.name, shape.fields) for shape in self.shapes.values()]
        self.own = Translator(self, self.listing)
        """Reads what this node wrote."""


def _needs_no_listing(cls: type) -> bool:
    return is_built_in(cls) or cls in (Exception, RemoteError)


def _shape_of(entry: Entry, tag: int, scope: Mapping[str, Any]) -> Shape:
    if isinstance(entry, Codec):
        if entry.cls in _FUNDAMENTAL:
            raise TypeError(f"{entry.cls.__name__} crosses by itself, and cannot have a Codec")
        return CustomShape(entry, tag)
    if issubclass(entry, enum.Enum):
        return EnumShape(entry, tag)
    if issubclass(entry, Exception):
        hints = {}
        with contextlib.suppress(TypeError):  # they are read only for the classes that they imply
            hints = hints_of(entry, scope)
        return ErrorShape(entry, tag, hints.values())
    if issubclass(entry, getattr(sys.modules.get("pydantic.main"), "BaseModel", ())):
        return ModelShape(entry, tag)
    return RecordShape(entry, tag, scope)


class Translator:
    """Encodes for, and decodes from, a peer with the given listing. Safe from any thread."""

    def __init__(self, catalog: Catalog, theirs: Listing) -> None:
        self._shapes = catalog.shapes
        self._their_fields = dict(theirs)
        self._lifting = Lifting(catalog.named, theirs)
        self.quick = dict(_QUICK_SCALARS)
        """By type, what gives a small, immutable wire form that is sure to encode, or `None`."""
        self._questions: dict[type, Callable[[Any], Any]] = {}
        for shape in catalog.shapes.values():
            agreed = self._their_fields.get(shape.name) == shape.fields
            if agreed and isinstance(shape, RecordShape) and shape.flat:
                table = self._questions if shape.flat.question else self.quick
                table[shape.cls] = shape.flat.lower

    def encode(self, msg: Any) -> tuple[bytearray, list[Address[Any]]]:
        """Return the encoded message and the addresses in it, or raise `MessageError`."""
        addresses: list[Address[Any]] = []
        data = bytearray()  # `encode` would shrink a large one, which keeps malloc from reusing it
        try:
            if (lower := self._questions.get(type(msg))) and (found := lower(msg)):
                _encode_into(found[0], data)
                return data, [found[1]]
            if (lower := self.quick.get(type(msg))) and (wire := lower(msg)) is not None:
                _encode_into(wire, data)
                return data, addresses
            walk = Lowering(self._shapes, self._their_fields, addresses, MAX_MESSAGE)
            _encode_into(walk.lower(msg, 0), data)
        except MessageError:
            raise
        except Exception as error:  # from the user's code, such as a property
            raise MessageError(f"cannot encode a message: {error!r}") from error
        check_size(len(data))
        return data, addresses

    def decode(self, data: Encoded, addresses: Addresses = ()) -> Any:
        """Return the message, or raise `MessageError`."""
        check_encoded(data)
        check_addresses(len(addresses))
        try:
            return self._lifting.lift(_decode(data), addresses, 0)
        except MessageError:
            raise
        except Exception as error:  # damaged input, or a `Codec` that objects
            raise MessageError(f"cannot decode a message: {error!r}") from error

    def encode_error(self, error: BaseException, max_size: int = MAX_MESSAGE) -> Raw:
        """Return an exception's wire form. This never fails.

        Addresses in it become text, and so do the parts that would take it past `max_size` bytes.
        """
        with contextlib.suppress(Exception):
            walk = Lowering(self._shapes, self._their_fields, None, max_size - _ROOM_FOR_TEXT)
            custom = isinstance(self._shapes.get(type(error)), CustomShape)
            data = msgpack.encode(walk.lower(error, 0) if custom else walk.lower_error(error, 0))
            check_size(len(data), max_size)
            return Raw(data)
        return Raw(self.encode(RemoteError(*as_text(error)))[0])

    def decode_error(self, data: Encoded) -> Exception:
        """Return the exception that `encode_error` described, or else why it cannot be read."""
        try:
            error = self.decode(data)
        except MessageError as refusal:
            return refusal
        return error if isinstance(error, Exception) else MessageError("an error is no exception")

    def decode_batch(self, data: Encoded) -> tuple[list[Any], list[tuple[Raw, MessageError]]]:
        """Return an array's good messages and its bad ones, or raise `DecodeError` if no array.

        A batch that is past the limits is refused whole, as one bad message.
        """
        try:
            check_batch(data)
        except MessageError as error:
            return [], [(Raw(bytes(data)), error)]
        lifting = self._lifting
        try:
            wires = _decode(data)
            if type(wires) is list:
                return lifting.lift_flat(wires) or [lifting.lift(w, (), 0) for w in wires], []
        except Exception:
            wires = None  # each message is judged alone below
        good, bad = [], []
        for item in _split(data):
            try:
                good.append(self.decode(item))
            except MessageError as error:
                # A new one, because the traceback would keep all that was decoded alive.
                bad.append((item.copy(), MessageError(*error.args)))
        return good, bad
