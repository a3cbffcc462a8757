"""The addresses of durable actors, and the seam between routing a message and running it.

An address does no more than encode a message and give it to the cluster's `Router`. That finds the
node which holds the key, and there the `Keeper` runs it.
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from swactor_core import Address
from swactor_core.lowlevel import Cancel, ReplyRoute, Route

from ._placement import Key


class Packed(NamedTuple):
    """An encoded value. Its replies and plain addresses travel `beside` the bytes."""

    data: bytes
    beside: tuple[Address[Any], ...] = ()


class Router(Protocol):
    """Takes messages to the node that holds their key. Every method is safe from any thread."""

    @property
    def external(self) -> bool:
        """Whether an answer may come from another process."""

    def send(self, key: Key, message: Packed, ask: ReplyRoute | None, after: int) -> None:
        """Pass on an unsaved message, in order. It must follow the saved sends up to id `after`."""

    def hint(self, keys: list[Key]) -> None:
        """Say that sends have been saved for these keys."""

    def publish(self, group: str, message: Packed) -> None:
        """Send to a group's members on every node."""

    def depth(self, key: Key) -> int:
        """As on `Route`, and so are the next two."""

    def has_room(self, key: Key) -> bool: ...

    def when_room(self, key: Key, callback: Callable[[], object]) -> Cancel: ...


class Home(Protocol):
    """What an address needs of its cluster."""

    @property
    def router(self) -> Router: ...

    def pack(self, value: object) -> Packed: ...


class DurableRoute(Route):
    """It holds nothing of the actor, so any number may exist for one key."""

    __slots__ = ("home", "key", "serial")

    def __init__(self, home: Home, key: Key) -> None:
        self.home = home
        self.key = key
        self.serial = zlib.crc32(key.name.encode())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DurableRoute) and self.key == other.key

    def __hash__(self) -> int:
        return self.serial

    @property
    def external(self) -> bool:  # type: ignore[override]
        return self.home.router.external

    def describe(self) -> str:
        return str(self.key)

    def deliver(self, msg: Any) -> None:
        self.home.router.send(self.key, self.home.pack(msg), None, 0)

    def request(self, msg: Any, ask: ReplyRoute) -> None:
        self.home.router.send(self.key, self.home.pack(msg), ask, 0)

    def depth(self) -> int:
        return self.home.router.depth(self.key)

    def has_room(self) -> bool:
        return self.home.router.has_room(self.key)

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        return self.home.router.when_room(self.key, callback)

    def when_stopped(self, callback: Callable[[Exception | None], object]) -> Cancel:
        raise self._never_ends("watched")

    def stop(self) -> None:
        raise self._never_ends("stopped")

    def kill(self) -> None:
        raise self._never_ends("killed")

    def _never_ends(self, verb: str) -> TypeError:
        return TypeError(
            f"{self.key} is durable and never ends, so it cannot be {verb}: "
            "to erase it, send it a message on which it calls ctx.delete()"
        )
