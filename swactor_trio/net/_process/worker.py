"""A worker as its parent sees it: a process, and the orders that go over the link to it."""

import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio
from trio_util import move_on_when

from .._errors import UnreachableError
from .._link import Link
from .._protocol import frames as wire
from .parent import FORCE_AFTER, Child
from .reports import logger_levels

_LEVELS_PERIOD = 0.5  # `logging` tells nobody when a level changes.


class Mark(NamedTuple):
    """What we had heard from a worker, and what it had heard before it was last idle."""

    heard: int
    idle_after: int | None


class Worker:
    """For Trio's thread, but for `news`. `end` ends this one worker gracefully."""

    def __init__(
        self, child: Child, link: Link, end: Callable[["Worker"], Awaitable[None]]
    ) -> None:
        self.child, self.link = child, link
        self.ending = False
        """Whether somebody is ending it, and has yet to learn how that went."""
        self._end = end
        self.dismissed = trio.Event()
        self._drained_at: int | None = None
        self._idle_after: int | None = None
        self._rounds = itertools.count()
        self.unsettled: dict[int, trio.MemorySendChannel[wire.Settled]] = {}
        link.orders[wire.Settled] = self._on_settled

    def news(self) -> int:
        """Count whatever has crossed the link that could wake an actor on either side."""
        return self.link.heard() + self.link.output.news()

    def may_hold_jobs(self) -> bool:
        """Whether it has been sent anything since its actors last drained in turn."""
        alive = self.link.error is None and not self.dismissed.is_set()
        return alive and self._drained_at != self.link.output.taken()

    def begin_ending(self) -> None:
        """Begin its shutdown, which stops no actor until it is dismissed."""
        self.ending |= self.link.error is None
        self._idle_after = None
        self.link.output.push(wire.Drain())

    def mark(self) -> Mark:
        """Note how things stand at the start of a round."""
        return Mark(self.link.heard(), self._idle_after)

    async def settle(self, mark: Mark, drain: bool) -> bool:
        """Wait until it has been idle, after a drain if that is asked for, or its link is gone.

        Return whether it was quiet: since the mark, it has sent nothing that came of its work.
        """
        if drain:
            self._drained_at = self.link.output.taken()
        round = next(self._rounds)
        self.unsettled[round], answers = trio.open_memory_channel[wire.Settled](1)
        self.link.output.push(wire.Settle(round, drain))
        undisturbed = False
        try:
            async with move_on_when(self.link.wait_ended):
                answer = await answers.receive()
                self._idle_after = answer.heard_before
                undisturbed = not drain and answer.heard_after == mark.idle_after
        finally:
            del self.unsettled[round]
        return self.link.heard() == mark.heard or (undisturbed and self.link.error is None)

    def dismiss(self) -> None:
        if not self.dismissed.is_set():
            self.ending |= self.link.error is None
            self.dismissed.set()
            self.link.output.push(wire.Dismiss())

    def abort(self, within: float = FORCE_AFTER) -> None:
        """End it now. How that goes is nobody's error."""
        self.ending = False
        self.link.drop()
        self.child.terminate(within)

    async def take_failure(self) -> UnreachableError | None:
        """Once it is gone, say how it failed while it was being ended. Only one caller is told."""
        ending, self.ending = self.ending, False
        if ending and not self.link.orderly:
            return self.link.session.unreachable()
        return await self.child.explain() if ending and self.child.failed else None

    async def explain(self) -> UnreachableError | None:
        return await self.child.explain()

    async def aclose(self) -> None:
        await self._end(self)

    async def wait_gone(self) -> None:
        await self.link.wait_ended()
        await self.child.gone.wait()

    async def tend(self, levels: dict[str, int]) -> None:
        """Keep its logging levels like ours, and see that the process ends with its link."""
        async with move_on_when(self.link.wait_ended):
            while True:
                await trio.sleep(_LEVELS_PERIOD)
                before, levels = levels, logger_levels()
                after = dict.fromkeys(before, 0) | levels
                if changed := {name: to for name, to in after.items() if to != before.get(name)}:
                    self.link.output.push(wire.Levels(changed))
        if not (self.dismissed.is_set() and self.link.orderly):
            self.child.terminate()
        await self.child.gone.wait()

    def _on_settled(self, frame: wire.Settled) -> None:
        if (settled := self.unsettled.get(frame.round)) is not None:
            settled.send_nowait(frame)
