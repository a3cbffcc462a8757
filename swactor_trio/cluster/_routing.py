"""The `Router` of a cluster that has one node, where every key is here."""

from collections.abc import Callable
from contextlib import suppress

from swactor_core import RuntimeClosedError
from swactor_core.lowlevel import Cancel, ReplyRoute

from ._addresses import Packed
from ._errors import logger
from ._keeper import Keeper
from ._placement import Key
from ._turns import Letter


class LocalRouter:
    """`Router` documents its methods."""

    external = False

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._call = keeper.driver.call

    def send(self, key: Key, message: Packed, ask: ReplyRoute | None, after: int) -> None:
        self._call(self._keeper.accept, Letter(key, message, ask, after))

    def hint(self, keys: list[Key]) -> None:
        for key in keys:
            self._call(self._keeper.hint, key)

    def publish(self, group: str, message: Packed) -> None:
        try:
            with suppress(RuntimeClosedError):  # Then the group has no members.
                self._keeper.runtime.publish(group, self._keeper.directory.values.unpack(*message))
        except Exception:
            logger.exception("a message could not be published to %r", group)

    def depth(self, key: Key) -> int:
        return self._keeper.depth(key)

    def has_room(self, key: Key) -> bool:
        return self._keeper.room.has_room(key)

    def when_room(self, key: Key, callback: Callable[[], object]) -> Cancel:
        waiter = [callback]
        self._call(self._keeper.room.wait, key, waiter)
        return waiter.clear
