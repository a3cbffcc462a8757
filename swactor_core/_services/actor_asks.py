"""`ctx.ask` and `ctx.ask_all`: asks that are an actor's work."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from .._address import Address, Route, not_an_address, route_of
from .._context import Args, Fn, Then
from .._errors import AskFailedError
from .._stages import STUCK, Moment
from .._system import ASK, WORK
from .asks import Ask
from .cell import Cell
from .deadlocks import break_cycle
from .gather import Gather
from .work import Work


class ActorAsk(Ask, Work):
    """One object is the reply's route, the request's signal, the handle and the continuation."""

    noun = "an ask"
    needs_then = True

    def __init__(
        self,
        cell: Cell,
        to: Address[Any],
        make: Fn,
        args: Args,
        then: Then,
        timeout: float | None,
        pause: bool,
    ) -> None:
        try:
            self._asked = route = to._route
        except AttributeError:
            raise not_an_address(to) from None
        system = cell.system
        self.timeout = timeout
        if timeout is not None:
            system.check_delay("timeout", timeout, "a timeout")
        weight = ASK if route.system is system else _weight(cell, route)
        Work.__init__(self, cell, weight, then, pause)
        Ask.__init__(self, system, cell, self.complete)
        try:
            if cell.work.wrapper is None:
                route.request(self.prepare(make, args), self)
            else:
                self.when_allowed(partial(self._send_later, self.prepare(make, args)))
        except BaseException:
            self.withdraw()
            raise
        if timeout is not None:  # Most asks are answered within the tick, and then need no timer.
            system.after_tick.append((ActorAsk._set_timer, self))
        if pause:
            break_cycle(self)

    def waits_for(self) -> str:
        return f"ask to {self._asked.describe()}"

    @property
    def awaited(self) -> bool:
        return bool(self.weight)

    def asks(self) -> Iterable[Ask]:
        return (self,)

    def at(self, moment: Moment) -> None:
        if moment is STUCK and self.weight:
            self.fail(hopeless(self))
        super().at(moment)

    def give_up(self) -> None:
        self.abandon()

    def _send_later(self, msg: object) -> None:
        try:
            if self.waiting:
                self._asked.request(msg, self)
        except Exception as refusal:
            self.fail(refusal)

    def _set_timer(self) -> None:
        if self.waiting and self.timeout is not None:
            expire = partial(self.expire, self._asked, self.timeout)
            self.when_ended(self.system.clock.timer(self.timeout, expire))


class ActorGather(Work):
    noun = "an ask"
    needs_then = True
    gives_outcome = False

    def __init__(
        self,
        cell: Cell,
        to: Iterable[Address[Any]],
        make: Fn,
        args: Args,
        then: Then,
        timeout: float | None,
        pause: bool,
    ) -> None:
        targets = list(to)
        outside = {target for target in targets if _weight(cell, route_of(target)) == WORK}
        weight, self._outside = WORK if outside else ASK, len(outside)
        self._gather: Gather | None = Gather(targets, self.complete)
        self._count, self.timeout = len(targets), timeout
        super().__init__(cell, weight, then, pause)
        try:
            self.when_allowed(self._gather.prepare(cell.system, cell, make, args, timeout))
        except BaseException:
            self.withdraw()
            raise
        for target in outside:
            self._gather.asks[target].when_ended(partial(cell.worker.call, self._one_outside, None))
        if pause:
            break_cycle(self)

    def _one_outside(self, _: None) -> None:
        """Once only local answers are missing, a shutdown may find that none will come."""
        self._outside -= 1
        if not self._outside and self.weight == WORK:
            self.reweigh(ASK)

    def waits_for(self) -> str:
        return f"ask to {self._count} actors"

    def at(self, moment: Moment) -> None:
        for ask in self.asks() if moment is STUCK and self.weight else ():
            ask.fail(hopeless(self))
        super().at(moment)

    def give_up(self) -> None:
        if self._gather is not None:
            self._gather.cancel()

    def release(self) -> None:
        self._gather = None  # A kept handle must not keep the answers.
        super().release()

    def asks(self) -> list[Ask]:
        gather = self._gather
        return list(gather.asks.values()) if gather else []


def hopeless(work: Work) -> AskFailedError:
    """Build the error for a wait that holds up the shutdown."""
    return AskFailedError(
        f"the runtime is shutting down, and nothing can answer the {work.waits_for()}"
    )


def _weight(cell: Cell, route: Route) -> int:
    """An ask that leaves this runtime counts as work, since the answer may come at any time."""
    return WORK if route.external or route.system not in (None, cell.system) else ASK
