"""From a value to its wire form: a plain scalar, or an array that starts with a tag."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import msgpack

from swactor_core import Address, Reply

from .._errors import MessageError, as_text, printable
from . import arrays
from .exceptions import is_built_in, split_error
from .limits import check_addresses, check_counts, check_depth, check_size
from .records import same
from .shapes import ErrorShape, Shape
from .standard import ADDRESS, ARRAY, ARRAY_SCALAR, CONTAINERS, DICT, ERROR, SCALARS, TUPLE

_ALWAYS_NATIVE = frozenset((float, bool, type(None)))
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 1000


class Lowering:
    """One message on its way to its wire form, with a tally that stops a huge one early.

    `theirs` has the fields of each of the receiver's classes. The addresses that are met go into
    `addresses`; if that is `None`, there is no way to carry them.
    """

    def __init__(
        self,
        shapes: Mapping[type, Shape],
        theirs: Mapping[str, Sequence[str]],
        addresses: list[Address[Any]] | None,
        max_size: int,
    ) -> None:
        self._shapes = shapes
        self._theirs = theirs
        self._addresses = addresses
        self._max_size = max_size
        self._containers = self._values = self._bytes = 0
        self._replies: dict[int, int] = {}
        self._open_errors: tuple[int, ...] = ()

    def lower(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _ALWAYS_NATIVE or (kind is int and -(1 << 63) <= value < 1 << 64):
            return value
        if kind is str or kind is bytes or kind is bytearray:
            self._weigh(len(value))
            if kind is bytes or (kind is str and (value.isascii() or _is_utf8(value))):
                return value
        elif kind is Address or kind is Reply:
            return self._lower_address(value)
        if (shape := self._shapes.get(kind)) is not None and type(shape) is not ErrorShape:
            return self._lower_instance(shape, value, depth)
        if kind in SCALARS:
            tag, split, _ = SCALARS[kind]
            parts = split(value)
            self._count(len(parts))
            return tag, *parts
        if kind in CONTAINERS:
            tag, items, _ = CONTAINERS[kind]
            return self._lower_items(tag, items(value), depth)
        if isinstance(value, Exception):
            return self.lower_error(value, depth)
        if arrays.is_numpy(value):
            self._weigh(value.nbytes)
            description, data = arrays.split_array(value)
            tag = ARRAY_SCALAR if arrays.is_scalar(value) else ARRAY
            self._values += 1
            return *self._lower_items(tag, description, depth), data
        raise MessageError(
            f"{kind.__module__}.{kind.__qualname__} cannot be sent to another node: it is not "
            "a type that crosses by itself, and neither it nor a Codec for it is in this node's "
            "messages=[...]"
        )

    def lower_error(self, error: BaseException, depth: int) -> Any:
        """Whatever in it cannot cross becomes text."""
        check_depth(depth + 1)
        if id(error) in self._open_errors:
            raise MessageError("an exception contains itself")
        classes = [
            self._shapes[cls].tag if type(self._shapes.get(cls)) is ErrorShape else cls.__name__
            for cls in type(error).__mro__
            if is_built_in(cls) or type(self._shapes.get(cls)) is ErrorShape
        ]
        args, attributes = split_error(error, self._shapes)
        wire = self._lower_items(ERROR, [*as_text(error), tuple(classes)], depth)
        self._values += 2
        self._count(len(args))
        self._count(2 * len(attributes))
        outer, self._open_errors = self._open_errors, (*self._open_errors, id(error))
        try:
            for tag, parts in (TUPLE, args), (DICT, CONTAINERS[dict][1](attributes)):
                wire.append([tag, *[self._lower_or_describe(part, depth + 2) for part in parts]])
        finally:
            self._open_errors = outer
        return wire

    def _lower_or_describe(self, value: Any, depth: int) -> Any:
        tally = self._containers, self._values, self._bytes
        addresses = [] if self._addresses is None else self._addresses
        known = len(addresses)
        try:
            wire = self.lower(value, depth)
            if self._addresses is None:
                # The tally leaves out numbers, and an error on its own must not come out too large.
                self._bytes = tally[2]
                self._weigh(len(msgpack.encode(wire)))
            return wire
        except Exception:
            self._containers, self._values, self._bytes = tally
            while len(addresses) > known:
                self._replies.pop(id(addresses.pop()), None)
        try:
            return printable(_brief.repr(value))
        except Exception:  # such as an integer with too many digits to print
            return f"<{type(value).__name__}>"

    def _lower_address(self, address: Address[Any]) -> tuple[int, int]:
        if self._addresses is None:
            raise MessageError("an address cannot be sent here")
        index = len(self._addresses)
        if type(address) is Reply:  # however many attributes hold it, it is answered once
            index = self._replies.setdefault(id(address), index)
        if index == len(self._addresses):
            self._addresses.append(address)
            check_addresses(index + 1)
        self._count(1)
        return ADDRESS, index

    def _lower_items(self, tag: int, items: Collection[Any], depth: int) -> list[Any]:
        check_depth(depth)
        self._count(len(items))
        if len(items) > 16:
            kinds = set(map(type, items))
            if kinds == {float} or (kinds == {int} and max(map(int.bit_length, items)) < 64):
                return [tag, *items]
        return [tag, *[self.lower(item, depth + 1) for item in items]]

    def _lower_instance(self, shape: Shape, instance: Any, depth: int) -> list[Any]:
        theirs = self._theirs.get(shape.name)
        if theirs is None:
            raise MessageError(f"{shape.name} is not in the receiving node's messages=[...]")
        values, extras = shape.split(instance)
        sent = values
        if theirs != shape.fields:
            sent = [v if f in theirs else None for f, v in zip(shape.fields, values, strict=True)]
        # Lowering comes first: its limits keep the checks from following a cycle.
        wire = self._lower_items(shape.tag, sent, depth)
        for (field, default), value in zip(shape.defaults.items(), values, strict=True):
            if field in theirs:
                shape.check(field, value)
            elif default is None or not same(value, default()):
                raise MessageError(
                    f"the receiving node's {shape.name} has no field {field}, "
                    "so only that field's default can be sent"
                )
        if extras:
            wire.append(self._lower_extras(shape, extras, depth + 1))
        return wire

    def _lower_extras(self, shape: Shape, extras: Mapping[str, Any], depth: int) -> list[Any]:
        check_depth(depth)
        self._values += 1
        self._count(2 * len(extras))
        wire: list[Any] = [DICT]
        for name, value in extras.items():
            try:
                wire += self.lower(name, depth + 1), self.lower(value, depth + 1)
            except MessageError as error:
                error.add_note(f"It is in the attribute {name} of a {shape.name}.")
                raise
        return wire

    def _count(self, values: int) -> None:
        self._containers += 1
        self._values += values
        check_counts(self._containers, self._values)

    def _weigh(self, size: int) -> None:
        self._bytes += size
        check_size(self._bytes, self._max_size)


def _is_utf8(text: str) -> bool:
    """Whether MessagePack can hold this text, which it cannot if there is a lone surrogate."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
