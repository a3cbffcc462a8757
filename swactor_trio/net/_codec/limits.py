"""How large a message may be.

The limits are counted on the wire form, so that both sides count alike: a *container* is an array
there, and a *value* is an item of one other than its tag. The sender counts as it goes. The
receiver does not trust it, and counts before it decodes, since a few bytes on the wire can become
a hundred times as many in memory.
"""

import functools
import re

from msgspec import Raw

from .._errors import MessageError

MAX_MESSAGE = 128 << 20
MAX_VALUES = 16 << 20
MAX_CONTAINERS = 4 << 20
MAX_ADDRESSES = 1 << 20
MAX_DEPTH = 100
MAX_BATCH = 1 << 16

Encoded = Raw | bytes | bytearray

# By the first byte of a MessagePack item: the size of an item that has a fixed one, and otherwise
# the size of the length that follows.
_FIXED = {0xCA: 5, 0xCB: 9, 0xCC: 2, 0xCD: 3, 0xCE: 5, 0xCF: 9, 0xD0: 2, 0xD1: 3, 0xD2: 5, 0xD3: 9}
_FIXED |= {0xA0 + size: 1 + size for size in range(32)} | {0xD4 + n: 2 + 2**n for n in range(5)}
_STRINGS = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}
_EXTENSIONS = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_ARRAYS = {0xDC: 2, 0xDD: 4}
_LENGTHS = _STRINGS | _EXTENSIONS | _ARRAYS


def check_size(size: int, limit: int = MAX_MESSAGE) -> None:
    if size > limit:
        stated = f"{limit >> 20} MiB" if limit == MAX_MESSAGE else f"{limit:,} bytes"
        raise MessageError(f"a message is larger than {stated}")


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise MessageError(f"a message nests deeper than {MAX_DEPTH} levels, or contains itself")


def check_addresses(count: int) -> None:
    if count > MAX_ADDRESSES:
        raise MessageError(f"a message holds over {MAX_ADDRESSES:,} addresses")


def check_counts(containers: int, values: int) -> None:
    if containers > MAX_CONTAINERS:
        raise MessageError(f"a message holds over {MAX_CONTAINERS:,} containers")
    if values > MAX_VALUES:
        raise MessageError(f"a message holds over {MAX_VALUES:,} values")


def check_encoded(data: Encoded) -> None:
    """Raise `MessageError` if the data is too large or holds too much. It builds no value."""
    if len(data) <= MAX_CONTAINERS:  # each container and each value takes a byte at least
        return
    check_size(len(data))
    scalars, short_arrays, one_short_array = _patterns()
    view = memoryview(data)
    at = containers = values = 0
    while at < len(view):
        first = view[at]
        if first in _LENGTHS:
            start, at = at + 1, at + 1 + _LENGTHS[first]
            length = int.from_bytes(view[start:at])
            if first not in _ARRAYS:
                at += length + (first in _EXTENSIONS)
                continue
            containers += 1
            values += max(0, length - 1)
        elif run := short_arrays.match(view, at):
            headers = b"".join(one_short_array.findall(view, at, run.end()))
            containers += len(headers)
            values += sum(headers) - 0x91 * len(headers) + headers.count(0x90)
            at = run.end()
        elif (run := scalars.match(view, at)) and run.end() > at:
            at = run.end()
        else:
            raise MessageError("a value is neither a scalar nor a tagged array")
        check_counts(containers, values)


def check_batch(data: Encoded) -> None:
    """Like `check_encoded`, for an array of messages, which share one message's limits."""
    if len(data) > MAX_BATCH:  # each message takes a byte at least
        head = memoryview(data)[:5]
        if int.from_bytes(head[1 : 1 + _ARRAYS.get(head[0], 0)]) > MAX_BATCH:
            raise MessageError(f"a batch holds over {MAX_BATCH:,} messages")
        check_encoded(data)


@functools.cache
def _patterns() -> list[re.Pattern[bytes]]:
    """Return what passes over small items in C, since only the headers of arrays matter.

    They match a run of scalars; many short arrays, each of which is a header and the scalars after
    it; and one such array. The header of a short array is 0x90 plus its length.
    """
    fixed = b"|".join(rb"\x%02x.{%d}" % (first, size - 1) for first, size in _FIXED.items())
    counted = b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(256))
    scalars = rb"(?:[\x00-\x7f\xe0-\xff\xc0\xc2\xc3]++|(?![\x90-\x9f])(?:%b|[\xc4\xd9](?:%b)))*+"
    scalars %= fixed, counted
    sources = scalars, rb"(?:[\x90-\x9f]%b){1,4096}+" % scalars, rb"([\x90-\x9f])%b" % scalars
    return [re.compile(source, re.DOTALL) for source in sources]
