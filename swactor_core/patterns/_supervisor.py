"""Children that start in order and restart together.

A supervisor takes one step at a time: it stops or starts one child, and waits for that. A failure
that comes meanwhile waits until the restart is over, and is dropped if the restart gets to that
child first. While it has steps to take it is paused, so questions and its own stop wait too.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar, TypeVarTuple, get_args

import outcome

from swactor_core import (
    Actor,
    ActorFailedError,
    Address,
    CapabilityError,
    Ctx,
    Handle,
    Reply,
    Restart,
    Stop,
    Stopped,
    lowlevel,
)

from ._bell import Bell, bare
from ._checks import check_choice

M = TypeVar("M")
Ts = TypeVarTuple("Ts")

Strategy = Literal["one_for_one", "one_for_all", "rest_for_one"]

_RESTART = Restart()
_DELAY_OVER: Any = object()


class Child(Generic[M]):
    """How a `Supervisor` spawns one child. The arguments are those of `spawn`."""

    def __init__(
        self,
        factory: Callable[[*Ts], Actor[M]],
        *args: *Ts,
        name: str | None = None,
        worker: int | None = None,
    ) -> None:
        lowlevel.check_factory("Child", factory)
        self.name = name
        self._worker = worker
        self._make: Callable[[], Actor[M]] = partial(factory, *args)
        self._label = name or getattr(factory, "__name__", "factory")

    def __repr__(self) -> str:
        return f"<Child {self._label}>"

    def find(self, reply_to: Reply[Address[M]]) -> Find:
        """Make the question for this child's address: `runtime.ask(supervisor, child.find)`."""
        return Find(self, reply_to)


@dataclass(frozen=True, slots=True)
class Find:
    """What `Child.find` makes. It is answered once no child is being started or stopped."""

    child: Child[Any]
    reply_to: Reply[Any]


class _Slot:
    """A child as its supervisor sees it."""

    def __init__(self, child: Child[Any]) -> None:
        self.child = child
        self.address: Address[Any] | None = None
        self.state: Literal["down", "starting", "up", "stopping", "gone"] = "down"
        self.eldest: Child[Any] | None = None  # If it is a supervisor, its first child.

    def make(self) -> Actor[Any]:
        actor = self.child._make()
        self.eldest = actor._slots[0].child if isinstance(actor, Supervisor) else None
        return actor


class Supervisor(Actor[Find]):
    """Starts children in order, and restarts them as a group. Spawn what `Supervisor.of` returns.

    Each child starts once the `on_start` of the one before has returned, and they stop in reverse.
    A child keeps its address, name and mail through restarts. One that is stopped or killed has
    ended for good. The supervisor fails with `ActorFailedError` if a child fails its first start,
    or when the restarts are used up.
    """

    def __init__(self, children: tuple[Child[Any], ...], strategy: Strategy, restart: Restart):
        self._slots = [_Slot(child) for child in children]
        self._by_address: dict[Address[Any], _Slot] = {}
        self._by_child = {slot.child: slot for slot in self._slots}
        self._strategy = strategy
        self._budget = lowlevel.RestartBudget(restart)
        self._failures: dict[_Slot, Exception | None] = {}
        self._to_stop: list[_Slot] = []
        self._to_start = deque(self._slots)
        self._gives_up_quietly = isinstance(restart.give_up, Stop)
        self._delay = self._planned_at = 0.0
        self._timer: Handle | None = None
        self._awaited: _Slot | None = None
        self._pause: Handle | None = None
        self._probe: Handle | None = None
        self._launching = True
        self._draining = False

    @staticmethod
    def of(
        *children: Child[Any], strategy: Strategy = "one_for_one", restart: Restart = _RESTART
    ) -> Callable[[], Supervisor]:
        """A factory for a supervisor of `children`.

        A failure restarts that child (`"one_for_one"`), all of them (`"one_for_all"`), or that
        child and those after it (`"rest_for_one"`). `restart` is one budget and one delay for all
        of them, and a group's restart counts once. With `give_up=Stop()`, a spent budget ends the
        children that would have restarted, and the others go on.
        """
        check_choice("strategy", strategy, get_args(Strategy))
        if not isinstance(restart, Restart):
            raise TypeError(f"restart must be a Restart(...), not {restart!r}")
        for child in children:
            if not isinstance(child, Child):
                raise TypeError(f"each child must be a Child(factory, *args), not {child!r}")
        labels = {child.name or child for child in children}
        if not children or len(labels) < len(children):
            raise ValueError(f"a supervisor needs one child or more, no two alike, not {children}")
        return partial(Supervisor, children, strategy, restart)

    def on_start(self, ctx: Ctx[Find]) -> None:
        self._advance(ctx)

    def on_drain(self, ctx: Ctx[Find]) -> None:
        self._cancel_timer()
        self._draining = True
        self._advance(ctx)

    def on_stop(self, ctx: Ctx[Find], error: Exception | None) -> None:
        self._cancel_timer()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def handle(self, ctx: Ctx[Find], msg: Find) -> None:
        if msg is _DELAY_OVER:
            self._delay, self._timer = 0.0, None
            self._budget.waited(_now(ctx) - self._planned_at)
            self._advance(ctx)
        elif not isinstance(msg, Find):
            error = TypeError("a supervisor passes nothing on: get a child's address by its find")
            lowlevel.refuse(ctx, msg, error)
        elif (slot := self._by_child.get(msg.child)) is None:
            ctx.fail(msg.reply_to, LookupError(f"{msg.child!r} is not of {ctx.self_addr!r}"))
        else:
            ctx.send(msg.reply_to, slot.address)

    def _advance(self, ctx: Ctx[Find]) -> None:
        """Take steps until one has to be waited for."""
        while self._awaited is None and self._timer is None:
            if self._to_stop:
                self._stop(self._to_stop.pop())
            elif self._delay and self._draining:  # No timer will fire, so the group ends.
                self._delay = 0.0
                while self._to_start:
                    self._end(ctx, self._to_start.pop())
            elif self._delay:
                self._timer = ctx.send_after(self._delay, _DELAY_OVER)
            elif self._to_start:
                self._start(ctx, self._to_start.popleft())
            else:
                self._launching = False
                if not self._failures:
                    break
                self._plan(ctx, *next(iter(self._failures.items())))
        if self._awaited is not None and self._pause is None:
            bell = Bell("its children, to stop or start").address
            self._pause = ctx.ask(bell, bare, then=lambda *_: None, pause=True)
        elif self._awaited is None and self._pause is not None:
            self._pause.cancel()
            self._pause = None

    def _plan(self, ctx: Ctx[Find], failed: _Slot, error: Exception | None) -> None:
        self._planned_at = _now(ctx)
        delay = self._budget.next_delay(self._planned_at, ctx.random.uniform)
        if delay is None and not self._gives_up_quietly:
            raise ActorFailedError(
                f"the restarts are used up, and {failed.address!r} failed with {error!r}"
            ) from error
        group = [failed]
        if self._strategy != "one_for_one":
            first = self._slots.index(failed) if self._strategy == "rest_for_one" else 0
            group = self._slots[first:]
        if delay is None:
            for slot in reversed(group):
                self._failures.pop(slot, None)
                self._end(ctx, slot)
            return
        self._to_stop, self._delay, self._to_start = group, delay, deque(group)

    def _stop(self, slot: _Slot) -> None:
        self._failures.pop(slot, None)
        if slot.state == "up":
            assert slot.address is not None
            slot.state, self._awaited = "stopping", slot
            lowlevel.Delegate.suspend(slot.address)

    def _end(self, ctx: Ctx[Find], slot: _Slot) -> None:
        slot.state = "gone"
        if slot.address is not None:
            ctx.kill(slot.address)

    def _start(self, ctx: Ctx[Find], slot: _Slot) -> None:
        if slot.state == "gone":
            return
        slot.state, self._awaited = "starting", slot
        if slot.address is not None:
            lowlevel.Delegate.revive(slot.address)
            return
        policy, child = lowlevel.Delegate(self._up, self._down), slot.child
        slot.address = ctx.spawn(slot.make, name=child.name, supervise=policy, worker=child._worker)
        self._by_address[slot.address] = slot
        ctx.watch(slot.address, then=self._gone)

    def _up(self, ctx: Ctx[Find], address: Address[Any]) -> None:
        slot = self._by_address[address]
        if slot.eldest is None:
            self._settle(ctx, slot, "up")
        else:  # A supervisor has started when its children have, which is when it answers.
            self._probe = ctx.ask(address, slot.eldest.find, then=partial(self._answered, slot))

    def _answered(self, slot: _Slot, ctx: Ctx[Find], result: outcome.Maybe[Any]) -> None:
        if isinstance(result, outcome.Value):
            self._settle(ctx, slot, "up")

    def _down(self, ctx: Ctx[Find], address: Address[Any], error: Exception | None) -> None:
        slot = self._by_address[address]
        if slot.state == "starting":
            if self._launching:
                raise ActorFailedError(f"{address!r} failed to start: {error!r}") from error
            self._to_start.clear()  # The restart for this failure takes in the rest.
            if self._probe is not None:
                self._probe.cancel()
        if slot.state != "stopping":
            self._failures[slot] = error
        self._settle(ctx, slot, "down")

    def _gone(self, ctx: Ctx[Find], stopped: Stopped) -> None:
        self._settle(ctx, self._by_address[stopped.address], "gone")

    def _settle(self, ctx: Ctx[Find], slot: _Slot, state: Literal["up", "down", "gone"]) -> None:
        if slot.state != "gone":
            slot.state = state
        if self._awaited is slot:
            self._awaited = None
        self._advance(ctx)


def _now(ctx: Ctx[Find]) -> float:
    try:
        return ctx.now()
    except CapabilityError:  # With no clock, `within` is endless.
        return 0.0
