"""NumPy's arrays and scalars. NumPy is imported only when one of them is at hand.

The data travels as a MessagePack extension, because the decoder lends that as a view where it
would copy binary. So each side copies a contiguous array once: the sender into the message, since
the array may change after the send, and the receiver into memory that is aligned and its own.
"""

import math
import re
import sys
from typing import Any

from msgspec import msgpack

from .._errors import MessageError

_SIMPLE_DTYPE = re.compile(r"[<>|][a-zA-Z]\d*(\[\w+\])?")


def is_numpy(value: object) -> bool:
    """Whether this is an array, and not of a subclass, or one of NumPy's own scalars."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and (
        type(value) is numpy.ndarray
        or (isinstance(value, numpy.generic) and type(value) is value.dtype.type)
    )


def is_scalar(value: Any) -> bool:
    return type(value) is not sys.modules["numpy"].ndarray


def split_array(value: Any) -> tuple[list[Any], msgpack.Ext]:
    """Return what describes an array or scalar, and its data."""
    import numpy

    array = numpy.asarray(value)
    described = _describe(array.dtype)
    rebuilt = None if array.dtype.hasobject else _dtype(described)
    if rebuilt is None or rebuilt != array.dtype or rebuilt.type is not array.dtype.type:
        raise MessageError(f"an array of dtype {array.dtype} cannot be sent to another node")
    if isinstance(value, str | bytes) and len(array.item()) != len(value):
        raise MessageError("a NumPy string that ends in a null character cannot be sent")
    order: Any = "F" if array.flags.fnc else "C"
    data = array.ravel(order).view(numpy.uint8).data if array.nbytes else b""
    return [described, array.shape, order], msgpack.Ext(0, data)


def join_array(described: Any, shape: tuple[int, ...], order: Any, data: memoryview) -> Any:
    import numpy

    dtype = _dtype(described)
    if dtype.hasobject or not all(type(size) is int for size in shape):
        raise MessageError(f"an array of dtype {dtype} and that shape cannot be received")
    if math.prod(shape) * dtype.itemsize != len(data):
        raise MessageError("an array's data does not fit its shape")
    array = numpy.ndarray(shape, dtype, order=order)
    if len(data):
        array.ravel(order).view(numpy.uint8)[:] = numpy.frombuffer(data, numpy.uint8)
    return array


def _describe(dtype: Any) -> Any:
    if dtype.metadata is not None:
        raise MessageError("an array whose dtype has metadata cannot be sent to another node")
    if dtype.subdtype is not None:
        return _describe(dtype.base), dtype.shape
    if dtype.names is None:
        # `long` and `long long` may have one size and still be two types.
        return dtype.str[0] + dtype.char if dtype.char in "qQg" else dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    return {
        "names": dtype.names,
        "formats": [_describe(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _dtype(described: Any) -> Any:
    import numpy

    if type(described) is dict:
        described = described | {"formats": [_dtype(each) for each in described["formats"]]}
    elif type(described) is tuple:
        described = _dtype(described[0]), described[1]
    elif not _SIMPLE_DTYPE.fullmatch(described):
        raise MessageError(f"an array of dtype {described[:80]} cannot be sent to another node")
    return numpy.dtype(described)
