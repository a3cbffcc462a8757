"""From a wire form back to the value. Damaged input may raise any `Exception`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from swactor_core import Address

from .._errors import MessageError, RemoteError
from .arrays import join_array
from .exceptions import BUILT_IN, join_error
from .hints import PLAIN
from .limits import check_depth
from .records import RecordShape
from .shapes import ErrorShape, Shape
from .standard import ADDRESS, ARRAY, ARRAY_SCALAR, CONTAINERS, DICT, ERROR, SCALARS, TUPLE

Listing = Sequence[tuple[str, tuple[str, ...]]]
"""The name and the fields of each of a node's classes, in the order of their tags."""

Addresses = Sequence[Address[Any]]

_PLAIN = frozenset(PLAIN)
_JOIN_SCALAR = {tag: join for tag, _, join in SCALARS.values()}
_JOIN_CONTAINER = {tag: join for tag, _, join in CONTAINERS.values()}


class Lifting:
    """Reads what a node with the listing `theirs` wrote, into the classes that are `named`."""

    def __init__(self, named: Mapping[str, Shape], theirs: Listing) -> None:
        self._theirs = [(name, fields, named.get(name)) for name, fields in theirs]
        self._flat: dict[int, Callable[[list[Any], int, Addresses], list[Any] | None]] = {
            tag: shape.flat.lift
            for tag, (_, fields, shape) in enumerate(self._theirs)
            if isinstance(shape, RecordShape) and shape.fields == fields and shape.flat
        }

    def lift_flat(self, wires: list[Any]) -> list[Any] | None:
        """Take the fast path if all are of one class, with plain fields."""
        try:
            tag = wires[0][0]
            if tag in self._flat and set(map(type, wires)) == {list}:
                return self._flat[tag](wires, tag, ())
        except (TypeError, ValueError, LookupError):
            pass
        return None

    def lift(self, wire: Any, addresses: Addresses, depth: int) -> Any:
        """Return the value. The wire form is used up, so that the two never both take memory."""
        if type(wire) in _PLAIN:
            return wire
        if type(wire) is not list or type(tag := wire[0]) is not int:
            raise MessageError("a value is neither a scalar nor a tagged array")
        if tag == ADDRESS:
            return addresses[wire[1]]
        if tag in _JOIN_SCALAR:
            return _JOIN_SCALAR[tag](*wire[1:])
        check_depth(depth)
        if tag in self._flat and len(wire) == len(self._theirs[tag][1]) + 1:
            made = self._flat[tag]([wire], tag, addresses)
            if made:
                return made[0]
        del wire[0]
        if tag == ERROR:
            return self._lift_error(wire, addresses, depth)
        data = wire.pop() if tag in (ARRAY, ARRAY_SCALAR) else None
        if not _PLAIN.issuperset(map(type, wire)):
            for index, item in enumerate(wire):
                wire[index] = self.lift(item, addresses, depth + 1)
        if tag >= 0:
            name, fields, shape = self._theirs[tag]
            if shape is None:
                raise MessageError(f"{name} is not in the receiving node's messages=[...]")
            extras = wire.pop() if len(wire) > len(fields) else {}
            if type(extras) is not dict:
                raise MessageError(f"a {name} came with too many fields")
            return shape.build(dict(zip(fields, wire, strict=True)), extras)
        if data is None:
            return _JOIN_CONTAINER[tag](wire)
        dtype, dimensions, order = wire
        array = join_array(dtype, dimensions, order, data)
        return array if tag == ARRAY else array[()]

    def _lift_error(self, parts: list[Any], addresses: Addresses, depth: int) -> RemoteError:
        name, text, trace, classes, args, attributes = parts
        kinds = type(name), type(text), type(trace), args[0], attributes[0]
        if kinds != (str, str, str, TUPLE, DICT):
            raise MessageError("an exception is malformed")
        known = [self._error_class(each) for each in self.lift(classes, (), depth + 1)]
        args, attributes = (
            [self._lift_or_describe(item, addresses, depth + 2) for item in items[1:]]
            for items in (args, attributes)
        )
        return join_error(
            [cls for cls in known if cls is not None],
            (name, text, trace),
            tuple(args),
            _JOIN_CONTAINER[DICT](attributes),
        )

    def _error_class(self, named: int | str) -> type | None:
        if isinstance(named, str):
            return BUILT_IN.get(named)
        shape = self._theirs[named][2]
        return shape.cls if isinstance(shape, ErrorShape) else None

    def _lift_or_describe(self, wire: Any, addresses: Addresses, depth: int) -> Any:
        """An error must get through, even if this node refuses one of its parts."""
        try:
            return self.lift(wire, addresses, depth)
        except Exception as error:
            return f"<not received: {str(error)[:200]}>"
