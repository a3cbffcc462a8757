"""Asking many at once."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import outcome

from .._address import Address, Cancel, nothing, route_of
from .._context import Args, Fn
from .._errors import RuntimeClosedError
from .asks import Ask, check_timeout, expire
from .cell import Cell
from .system import System

Outcomes = dict[Address[Any], "outcome.Maybe[Any]"]


class Gather:
    """Asks to many targets that end together, under one deadline. Safe from any thread."""

    def __init__(
        self,
        system: System,
        asker: Cell | None,
        targets: Iterable[Address[Any]],
        done: Callable[[Outcomes], object],
    ) -> None:
        self._system = system
        self._done = done
        self._lock = threading.Lock()
        self._cancel_timer: Cancel = nothing
        self._asker = asker
        self._outcomes: dict[Address[Any], Any] = dict.fromkeys(targets)
        for target in self._outcomes:  # Before any is asked.
            route_of(target)
        self._asks: dict[Address[Any], Ask] = {}
        self._left = len(self._outcomes) + 1  # One more for `send`, so that it cannot end under it.

    def send(self, make: Fn, args: Args, timeout: float | None) -> None:
        """Send every request, or raise with none sent. A route's refusal is that target's error."""
        try:
            check_timeout(self._system, timeout)
            for target in self._outcomes:  # All are made before any is sent.
                part = _Part(self, target)
                self._asks[target] = Ask().open(self._system, self._asker, part, make, args)
            for target, ask in self._asks.items():
                try:
                    ask.send(target)
                except RuntimeClosedError:
                    raise
                except Exception as refusal:
                    self.answered(target, None, refusal)
        except BaseException:
            self.cancel()
            raise
        if timeout is not None:
            self._cancel_timer = self._system.clock.timer(timeout, partial(self._expire, timeout))
        self._count()

    def cancel(self) -> None:
        """Give up those that are not yet answered."""
        self._done = nothing
        self._cancel_timer()
        for ask in self._asks.values():
            ask.cancel()

    def fail(self, error: Exception) -> None:
        """Fail those that are not yet answered."""
        for ask in self._asks.values():
            ask.fail(error)

    def answered(self, target: Address[Any], value: Any, error: Exception | None) -> None:
        result = outcome.Value(value) if error is None else outcome.Error(error)
        with self._lock:
            if self._outcomes[target] is not None:  # Its route ended it, and then raised too.
                return
            self._outcomes[target] = result
        self._count()

    def _expire(self, timeout: float) -> None:
        for target, ask in self._asks.items():
            expire(ask, target._route, timeout)

    def _count(self) -> None:
        with self._lock:
            self._left -= 1
            if self._left:
                return
        self._cancel_timer()
        done, self._done = self._done, nothing  # It refers to us, and would keep the answers alive.
        done(self._outcomes)


@dataclass(slots=True)
class _Part:
    gather: Gather
    target: Address[Any]

    def answered(self, value: Any, error: Exception | None) -> None:
        self.gather.answered(self.target, value, error)
