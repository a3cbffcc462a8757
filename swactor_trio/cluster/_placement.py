"""Keys, their shards, and the node that each shard belongs on. All of it is pure.

The hashes are the same in every process and every release, since shards are stored.
"""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

SHARDS = 256
"""How many shards each kind has."""

_MAX_NAME = 1024


class Key(NamedTuple):
    """Names one durable actor."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"


@dataclass(frozen=True, slots=True)
class Member:
    """A node that is up."""

    id: str
    address: str | None
    """Where other nodes dial it, if any can."""
    kinds: tuple[str, ...]


def check_name(what: str, name: object, most: int = _MAX_NAME) -> str:
    """Return a key or a name as a plain `str`, if every database can store it.

    One that a database refused would fail the commit of every other actor too.
    """
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {type(name).__name__}")
    try:
        data = name[: most + 1].encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} cannot hold a lone surrogate") from None
    if len(data) > most:
        raise ValueError(f"{what} cannot be longer than {most:,} bytes of UTF-8")
    if 0 in data:
        raise ValueError(f"{what} cannot hold a NUL character")
    return data.decode()


def check_kind_name(name: str) -> str:
    """A kind, a key and a timer's name must fit together in one entry of PostgreSQL's index."""
    return check_name("a kind's name", name, 255)


def shard_of(key: Key) -> int:
    return zlib.crc32(key.name.encode()) % SHARDS


def owner_of(kind: str, shard: int, nodes: Iterable[str]) -> str | None:
    """Choose among the ids of the nodes that list `kind`, by rendezvous hashing.

    So a node that joins or leaves moves only its own share.
    """

    def score(node: str) -> bytes:
        return hashlib.blake2b(f"{kind}\0{shard}\0{node}".encode(), digest_size=8).digest()

    return max(nodes, key=score, default=None)
