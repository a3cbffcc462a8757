"""Starts a durable actor's asks, flows and jobs on the runtime, held back until the save.

The runtime passes all that an actor starts to `hold`. An ask or an answer is let go at once, since
it only reaches a stand-in, which encodes it and adds it to the turn. A job waits here for the save.

A flow that raises spoils the turn in which it does so, even if that is its starter's. Undoing the
turn cancels all the actor's work, so it is from here that the flow's `then` hears of the error.
"""

import functools
from collections.abc import Callable
from types import GeneratorType
from typing import Any, Protocol

import outcome

from swactor_core import Address, Ctx, Flow, Handle, Reply
from swactor_core.lowlevel import check_plain, give_turn, route_of

from ._context import Args, DurableCtx, Fn, Limit
from ._effects import TurnEffects
from ._replies import HeldTarget, answer_for_good, held, real

Outcomes = dict[Address[Any], object]


class Turns(Protocol):
    """What gives the actor its turns."""

    def core(self) -> Ctx[Any]:
        """The runtime's context of the turn that is under way."""

    def begin_work(self) -> Ctx[Any]:
        """The same, for starting something."""

    def spoil(self, error: Exception, then: Callable[[], object] | None) -> None:
        """Have the turn that is under way undone, and `then` run as the next."""


class Work:
    """The `Starter` of a `DurableCtx`."""

    __slots__ = ("_effects", "_starting_job", "_turns", "ctx")

    def __init__(self, effects: TurnEffects, turns: Turns) -> None:
        self.ctx: DurableCtx[Any] = DurableCtx(effects, self)
        self._effects = effects
        self._turns = turns
        self._starting_job = False

    def hold(self, effect: Callable[[], object]) -> None:
        if self._starting_job:
            start = functools.partial(give_turn, self.core().self_addr, lambda _: effect())
            self._effects.live().outs.append(start)
        else:
            effect()

    def core(self) -> Ctx[Any]:
        return self._turns.core()

    def ask(self, to: Any, make: Any, args: Args, then: Any, limit: Limit, pause: bool) -> Any:
        ctx, target = self._turns.begin_work(), Address[Any](HeldTarget(to, self._effects))
        return ctx.ask(target, make, *args, then=self._then(then), timeout=limit, pause=pause)

    def ask_all(self, to: Any, make: Any, args: Args, then: Any, limit: Limit, pause: bool) -> Any:
        ctx = self._turns.begin_work()
        targets = [Address[Any](HeldTarget(each, self._effects)) for each in dict.fromkeys(to)]
        tell = None
        if then is not None:
            check_plain("`then`", then)
            tell = self._then(lambda ctx, outcomes: then(ctx, _by_real_address(outcomes)))
        return _AskAll(ctx.ask_all(targets, make, *args, then=tell, timeout=limit, pause=pause))

    def run(self, flow: Fn, args: Args, then: Any, limit: Limit, pause: bool) -> Any:
        ctx = self._turns.begin_work()
        if not callable(flow):
            return ctx.run(flow, *args)  # Which says what to write instead.
        tell = self._then(then)

        @functools.wraps(flow, updated=())
        def start(_: Ctx[Any], *args: object) -> Any:
            steps = flow(self.ctx, *args)
            if type(steps) is not GeneratorType:
                return steps
            watched: Any = self._watch(steps, tell)
            watched.__qualname__ = steps.__qualname__
            return watched

        return ctx.run(start, *args, then=tell, pause=pause, timeout=limit)

    def sleep(self, seconds: float, then: Any) -> Any:
        return self._turns.begin_work().sleep(seconds, then=self._then(then))

    def spawn(self, fn: Fn, args: Args, then: Any, pause: bool, blocking: bool) -> Any:
        ctx, tell = self._turns.begin_work(), self._then(then)
        if any(type(arg) is DurableCtx for arg in args):
            raise TypeError("a ctx works only during its turn: have the job return its result")
        args = tuple(map(self._effects.copy, args))  # It starts after later turns have run.
        self._starting_job = True
        try:
            if blocking:
                return ctx.spawn_blocking(fn, *args, then=tell, pause=pause)
            return ctx.spawn_task(fn, *args, then=tell, pause=pause)
        finally:
            self._starting_job = False

    def _then(self, then: Any) -> Any:
        if then is None:
            return None
        if isinstance(then, Reply):
            return held(real(then), self._effects)
        check_plain("`then`", then)
        return lambda _, result: then(self.ctx, result)

    def _watch(self, steps: Flow[object], tell: Any) -> Flow[object]:
        try:
            value = yield from steps
            if isinstance(tell, Reply):  # In the last step itself, which fails if this does.
                answer_for_good(tell, value)
            return value
        except Exception as error:
            if isinstance(tell, Reply):
                self._effects.fail_anyway(tell, error)
            then = functools.partial(tell, None, outcome.Error(error)) if callable(tell) else None
            self._turns.spoil(error, then)
            if tell is None:
                raise
            return None  # To no effect: undoing the turn takes back the runtime's own telling.


class _AskAll(Handle[Outcomes]):
    """Gives the outcomes by the addresses that the actor asked, and not by their stand-ins."""

    __slots__ = ("_inner",)

    def __init__(self, inner: Handle[Any]) -> None:
        self._inner = inner

    def cancel(self) -> None:
        self._inner.cancel()

    def __iter__(self) -> Flow[Outcomes]:
        return _by_real_address((yield from self._inner))


def _by_real_address(outcomes: Outcomes) -> Outcomes:
    routes: list[Any] = [route_of(target) for target in outcomes]
    return dict(zip([route.real for route in routes], outcomes.values(), strict=True))
