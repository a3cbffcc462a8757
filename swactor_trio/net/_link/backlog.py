"""What a link has delivered and its actors have not handled yet, and when to stop reading.

Past `HIGH` bytes the reader waits, so that the rest stays with the sender. But an actor may be
unable to go on until something arrives that is still unread, such as an answer. So the reader waits
only while the actors make progress. Each time that they have made none for a while, it reads twice
as much as the time before, which reaches any frame soon and costs little for an actor that is slow.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial

import trio

from swactor_core.lowlevel import Route

from .output import HIGH
from .session import Session, logger

_STEP = 8 << 20
_PATIENCE = 1.0
_PATIENCE_WHILE_ASKING = 0.05


class Backlog:
    """For Trio's thread. `asking` says whether anything here waits for a frame from the peer.

    Asking a target when it has caught up slows its mailbox, so that is done once in `_STEP` bytes.
    """

    def __init__(self, session: Session, asking: Callable[[], bool]) -> None:
        self._session = session
        self._asking = asking
        self._fresh: dict[Route, int] = {}
        self._fresh_bytes = 0
        self._behind: Counter[Route] = Counter()
        self._bytes = 0
        self._limit = self._warn_at = HIGH
        self._allowance = _STEP
        self._caught_up = trio.Event()
        self.full = False
        """Whether the reader must call `wait`, and is not reading meanwhile."""

    def forget(self, route: Route) -> None:
        """Let go of a route that the peer has released, so that a quiet link does not keep it."""
        self._fresh_bytes -= self._fresh.pop(route, 0)

    def add(self, route: Route, size: int) -> None:
        """Count bytes that were delivered."""
        self._fresh[route] = self._fresh.get(route, 0) + size
        self._fresh_bytes += size
        if self._fresh_bytes >= _STEP:
            fresh, self._fresh = self._fresh, {}
            self._behind.update(fresh)
            self._bytes += self._fresh_bytes
            self._fresh_bytes = 0
            for each in fresh.items():
                each[0].when_caught_up(partial(self._session.portal.soon, self._handled, *each))
            self.full = self._bytes >= self._limit

    async def wait(self) -> None:
        """Return when the link should be read again."""
        if self._bytes >= self._warn_at:
            self._warn_at *= 2
            logger.warning(
                "%d MiB from %s wait to be handled, most of it by %s",
                *(self._bytes >> 20, self._session.name, self._slowest()),
            )
        # A closed link sends no heartbeats, so the peer would take a pause for silence.
        while self._bytes >= self._limit and self._session.output.open:
            depth, self._caught_up = self._depth(), trio.Event()
            with trio.move_on_after(_PATIENCE_WHILE_ASKING if self._asking() else _PATIENCE):
                await self._caught_up.wait()
            if self._caught_up.is_set() or self._depth() < depth:
                self._allowance = _STEP
            else:
                self._limit = self._bytes + self._allowance
                self._allowance *= 2
        self.full = False

    def _handled(self, route: Route, size: int) -> None:
        self._behind[route] -= size
        if not self._behind[route]:
            del self._behind[route]
        self._bytes -= size
        self._limit = max(HIGH, self._limit - size)
        self._caught_up.set()

    def _depth(self) -> int:
        return sum(route.depth() for route in self._behind)

    def _slowest(self) -> str:
        return self._behind.most_common(1)[0][0].describe()
