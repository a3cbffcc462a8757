"""One address in front of many workers.

A pool keeps no queue of its own. When no worker can take the next message, that goes back to the
front of the mailbox and the pool pauses, so the mailbox fills and waiting senders wait.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, TypeVar, TypeVarTuple, get_args

import outcome

from swactor_core import (
    Actor,
    ActorFailedError,
    Address,
    Ctx,
    Restart,
    Stopped,
    Supervision,
    lowlevel,
)

from ._bell import Bell, bare
from ._checks import check_choice
from ._keys import Key, places

M = TypeVar("M")
N = TypeVar("N")
Ts = TypeVarTuple("Ts")

Routing = Literal["round_robin", "free", "broadcast"]

_RESTART = Restart()


class _Member:
    """A worker as its pool sees it. The callbacks come from any thread, and ring the bell."""

    def __init__(self, address: Address[Any], bell: Bell, free: deque[_Member] | None) -> None:
        self.address = address
        self.route = lowlevel.route_of(address)
        self.gone = False
        self.awaited: set[object] = set()
        self._bell = bell
        self._free = free
        # The pool's own watch would arrive behind its mail, too late to keep that from the dead.
        self.unwatch = self.route.when_stopped(self._stopped)

    @property
    def open(self) -> bool:
        return not (self.gone or self.route.closed)

    @property
    def ready(self) -> bool:
        return not self.awaited and self.open

    def busy_until(self, when: Callable[[Callable[[], object]], object]) -> None:
        token = object()
        self.awaited.add(token)
        when(partial(self._release, token))

    def _release(self, token: object) -> None:
        self.awaited.remove(token)
        if not self.awaited:
            if self._free is not None:
                self._free.append(self)
            self._bell.ring()

    def _stopped(self, _: Exception | None) -> None:
        self.gone = True
        self._bell.ring()


class Pool(Actor[M]):
    """Passes each message on to its workers. Spawn what `Pool.of` or `Pool.over` returns.

    `routing` says to whom:

    - `"round_robin"`, the default: each in turn, passing over those whose mailbox is full;
    - `"free"`: one that has handled its last message, is not paused, and owes no answer;
    - `"broadcast"`: all of them. An ask gets the first answer.

    With `key` instead, messages with equal keys go to one worker, in order, and to the same
    position in every process. A message whose key raises becomes a dead letter.

    A worker that ends for good leaves the pool, and the pool ends with its last worker.
    """

    def __init__(
        self,
        recruit: Callable[[Ctx[M]], list[Address[M]]],
        routing: Routing,
        key: Callable[[M], Key] | None,
    ) -> None:
        self._recruit = recruit
        self._routing = routing
        self._key = key
        self._bell = Bell("its workers, for one that can take more")
        self._members: list[_Member] = []
        self._free: deque[_Member] = deque()  # Who may be, so that finding one takes no search.
        self._left = 0
        self._next = 0
        self._patient = True

    @staticmethod
    def of(
        factory: Callable[[*Ts], Actor[N]],
        *args: *Ts,
        size: int,
        routing: Routing | None = None,
        key: Callable[[N], Key] | None = None,
        supervise: Supervision = _RESTART,
    ) -> Callable[[], Pool[N]]:
        """A factory for a pool whose workers are `size` children, each `factory(*args)`."""
        lowlevel.check_factory("Pool.of", factory)
        lowlevel.check_count("size", size)

        def recruit(ctx: Ctx[N]) -> list[Address[N]]:
            return [ctx.spawn(factory, *args, supervise=supervise) for _ in range(size)]

        return partial(Pool, recruit, _check_routing(routing, key), key)

    @staticmethod
    def over(
        workers: Iterable[Address[N]],
        *,
        routing: Routing | None = None,
        key: Callable[[N], Key] | None = None,
    ) -> Callable[[], Pool[N]]:
        """A factory for a pool of existing actors, local or remote. It never stops them."""
        addresses = list(workers)
        for address in addresses:
            lowlevel.route_of(address)
        if not addresses or len(set(addresses)) < len(addresses):
            raise ValueError(f"a pool needs one worker or more, each listed once, not {addresses}")
        return partial(Pool, lambda _: addresses, _check_routing(routing, key), key)

    def on_start(self, ctx: Ctx[M]) -> None:
        free = self._free if self._routing == "free" else None
        for address in self._recruit(ctx):
            self._members.append(_Member(address, self._bell, free))
            ctx.watch(address, then=self._ended)
        if free is not None:
            free.extend(self._members)
        self._left = len(self._members)
        self._bell.external = any(member.route.external for member in self._members)

    def handle(self, ctx: Ctx[M], msg: M) -> None:
        self._bell.rung = False  # Before looking, so that no change after it is missed.
        try:
            chosen = self._choose(msg)
            for member in chosen:
                self._give(ctx, member, msg)
        except Exception as error:  # From the key, or from a link: it costs only this message.
            lowlevel.refuse(ctx, msg, error)
            return
        if not chosen:
            ctx.stash(msg)
            if self._patient:
                ctx.unstash()
                ctx.ask(self._bell.address, bare, then=self._woken, pause=True)

    def on_stop(self, ctx: Ctx[M], error: Exception | None) -> None:
        for member in self._members:
            member.unwatch()

    def _choose(self, msg: M) -> list[_Member]:
        """Who gets `msg`, or nobody if it must wait."""
        members = self._members
        if self._key is not None:
            for place in places(self._key(msg), len(members)):
                # One that is only closed keeps its keys: it may still hold earlier messages.
                if not members[place].gone or all(member.gone for member in members):
                    return [members[place]] if self._takes(members[place]) else []
        if self._routing == "broadcast":
            chosen = [member for member in members if member.open]
            return chosen if all(map(self._takes, chosen)) else []
        if self._routing == "free" and self._patient:
            while self._free:
                if self._free[0].ready:
                    return [self._free[0]]
                self._free.popleft()
            return []
        for _ in members:
            member = members[self._next]
            self._next = (self._next + 1) % len(members)
            if self._takes(member):
                return [member]
        return []

    def _takes(self, member: _Member) -> bool:
        return member.ready if self._patient else member.open

    def _give(self, ctx: Ctx[M], member: _Member, msg: M) -> None:
        lowlevel.forward(ctx, member.address, msg)
        if self._routing == "free":
            if self._patient:
                self._free.popleft()
            member.busy_until(member.route.when_caught_up)
            for reply in lowlevel.replies_in(msg):
                member.busy_until(lowlevel.route_of(reply).when_ended)
        elif not member.route.has_room():
            member.busy_until(member.route.when_room)

    def _woken(self, ctx: Ctx[M], result: outcome.Maybe[None]) -> None:
        # Only a shutdown with nothing left to run fails this ask. The workers may be waiting for
        # their own stop, so hand over the rest regardless.
        if isinstance(result, outcome.Error):
            self._patient = False

    def _ended(self, ctx: Ctx[M], stopped: Stopped) -> None:
        self._left -= 1
        if self._left:
            return
        if stopped.error is not None:
            raise ActorFailedError(
                f"the pool's last worker, {stopped.address!r}, ended with {stopped.error!r}"
            ) from stopped.error
        self._bell.ring()  # Or a pause would hold up the stop.
        ctx.stop()


def _check_routing(routing: Routing | None, key: Callable[[Any], Key] | None) -> Routing:
    if key is not None:
        lowlevel.check_plain("key", key)
        if routing is not None:
            raise ValueError(f"key= does the routing, so leave out routing={routing!r}")
    if routing is None:
        return "round_robin"
    check_choice("routing", routing, get_args(Routing))
    return routing
