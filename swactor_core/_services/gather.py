"""Asking many at once."""

import threading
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
        self._left = len(self._outcomes) + 1  # One more for `send`, so that it cannot end under it.

    def send(
        self, system: System[Cell], asker: Cell | None, make: Fn, args: Args, timeout: float | None
    ) -> None:
        """Send every request, or raise with none sent. A route's refusal is that target's error."""
        try:
            if timeout is not None:
                system.check_delay("timeout", timeout, "a timeout")
            messages = []
            for target in self._outcomes:  # All are made before any is sent.
                ask = self.asks[target] = Ask(system, asker, partial(self._answered, target))
                ask.detached = asker is None
                messages.append(ask.prepare(make, args))
            for (target, ask), msg in zip(self.asks.items(), messages, strict=True):
                try:
                    ask.send(target, msg)
                except RuntimeClosedError:
                    raise
                except Exception as refusal:
                    self._answered(target, None, refusal)
        except BaseException:
            self.cancel()
            raise
        finally:
            messages, msg = [], None  # A refusal's traceback keeps this frame.
        if timeout is not None:
            self._cancel_timer = system.clock.timer(timeout, partial(self._expire, timeout))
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
