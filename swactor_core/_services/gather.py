"""Asking many at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import outcome

from .._address import Address, Cancel, nothing, route_of
from .._context import Args, Fn
from .._errors import RuntimeClosedError
from .._system import System
from .asks import Ask
from .cell import Cell

Outcomes = dict[Address[Any], "outcome.Maybe[Any]"]


class Gather:
    """Asks to many targets that end together, under one deadline. Safe from any thread."""

    def __init__(self, targets: Iterable[Address[Any]], done: Callable[[Outcomes], object]) -> None:
        self._done = done
        self._lock = threading.Lock()
        self._cancel_timer: Cancel = nothing
        self._outcomes: dict[Address[Any], Any] = dict.fromkeys(targets)
        for target in self._outcomes:  # Before any is asked.
            route_of(target)
        self.asks: dict[Address[Any], Ask] = {}
        self._left = (
            len(self._outcomes) + 1
        )  # One more for `_send`, so that it cannot end under it.

    def prepare(
        self, system: System[Cell], asker: Cell | None, make: Fn, args: Args, timeout: float | None
    ) -> Callable[[], None]:
        """Make every request, or raise. Return the function that sends them."""
        messages: deque[object] = deque()
        try:
            if timeout is not None:
                system.check_delay("timeout", timeout, "a timeout")
            for target in self._outcomes:
                ask = self.asks[target] = Ask(system, asker, partial(self._answered, target))
                ask.detached = asker is None
                messages.append(ask.prepare(make, args))
        except BaseException:
            self.cancel()
            raise
        if timeout is not None:
            self._cancel_timer = system.clock.timer(timeout, partial(self._expire, timeout))
        return partial(self._send, messages)

    def _send(self, messages: deque[object]) -> None:
        """A route's refusal is that target's error."""
        for target, ask in self.asks.items() if self._done is not nothing else ():
            try:
                ask.send(target, messages.popleft())
            except BaseException as refusal:
                if isinstance(refusal, RuntimeClosedError) or not isinstance(refusal, Exception):
                    self.cancel()
                    raise
                self._answered(target, None, refusal)
        self._count()

    def cancel(self) -> None:
        """Give up those that are not yet answered."""
        self._done = nothing
        self._cancel_timer()
        for ask in self.asks.values():
            ask.abandon()

    def _answered(self, target: Address[Any], value: object, error: Exception | None) -> None:
        result = outcome.Value(value) if error is None else outcome.Error(error)
        with self._lock:
            if self._outcomes[target] is not None:  # Its route ended it, and then raised too.
                return
            self._outcomes[target] = result
        self._count()

    def _expire(self, timeout: float) -> None:
        for target, ask in self.asks.items():
            ask.expire(target._route, timeout)

    def _count(self) -> None:
        with self._lock:
            self._left -= 1
            if self._left:
                return
        self._cancel_timer()
        done, self._done = self._done, nothing  # It refers to us, and would keep the answers alive.
        done(self._outcomes)
