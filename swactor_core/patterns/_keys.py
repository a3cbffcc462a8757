"""Which of a pool's places a key belongs to, the same in every process."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import TypeAlias
from uuid import UUID

Key: TypeAlias = "str | bytes | int | UUID | tuple[Key, ...] | None"


def places(key: Key, count: int) -> Iterator[int]:
    """Yield a key's choices without end, best first. It moves only when its place is vacated."""
    digest = _digest(key)
    while True:
        yield int.from_bytes(digest) % count
        digest = _digest(digest)


def _digest(key: Key) -> bytes:
    if isinstance(key, str):
        data = key.encode(errors="surrogatepass")
    elif isinstance(key, bytes):
        data = key
    elif isinstance(key, int):
        data = b"%x" % key
    elif isinstance(key, UUID):
        data = key.bytes
    elif isinstance(key, tuple):
        data = b"".join(map(_digest, key))
    elif key is None:
        data = b""
    else:
        raise TypeError(
            f"a pool's key must be a str, bytes, int, UUID, None or a tuple of those, which hash "
            f"alike in every process, not {type(key).__name__}"
        )
    return blake2b(data, digest_size=8).digest()
