"""An `AsyncValue` that a waiter's mistake cannot break.

`AsyncValue` runs its waiters' predicates inside its setter, which here is one of the node's tasks.
So each predicate is wrapped, and its error is kept for the waiter that gave it.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import trio
from trio_util import AsyncValue

T = TypeVar("T")
U = TypeVar("U")


def _always(*_: object) -> bool:
    return True


class _Guard:
    """Calls a user's function. Its first error cancels the wait, and is raised there."""

    def __init__(self, wanted: Any) -> None:
        self._function = wanted if callable(wanted) else lambda value, *_: value == wanted
        self._error: Exception | None = None
        self._scope = trio.CancelScope()
        self._last: Any = None

    def __call__(self, *values: object) -> Any:
        if self._error is None:
            try:
                self._last = self._function(*values)
            except Exception as error:
                self._error = error
                self._scope.cancel()
        return self._last

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if self._error is None:
            with trio.CancelScope() as self._scope:
                yield
        if self._error is not None:
            raise self._error

    async def each(self, items: AsyncIterator[U]) -> AsyncIterator[U]:
        while True:
            with self.waiting():
                item = await anext(items)
            yield item


def _test(wanted: Any) -> _Guard:
    """The truth of a result is taken under the guard too, since that can raise."""
    return _Guard((lambda *values: bool(wanted(*values))) if callable(wanted) else wanted)


class Observed(AsyncValue[T], Generic[T]):
    """A `trio_util.AsyncValue` with types. A predicate that raises does so in its own waiter."""

    value: T

    async def wait_value(
        self, value_or_predicate: T | Callable[[T], object], *, held_for: float = 0.0
    ) -> T:
        """Return the value once it equals this one, or satisfies this predicate."""
        guard = _test(value_or_predicate)
        with guard.waiting():
            value: T = await super().wait_value(guard, held_for=held_for)
        return value

    async def wait_transition(
        self, value_or_predicate: T | Callable[[T, T], object] = _always
    ) -> tuple[T, T]:
        """Return the new and the old value at the next change that matches."""
        guard = _test(value_or_predicate)
        with guard.waiting():
            change: tuple[T, T] = await super().wait_transition(guard)
        return change

    def eventual_values(
        self, value_or_predicate: T | Callable[[T], object] = _always, held_for: float = 0.0
    ) -> AsyncIterator[T]:
        """Yield the value, and again after changes, whenever it matches."""
        guard = _test(value_or_predicate)
        return guard.each(super().eventual_values(guard, held_for))

    def transitions(
        self, value_or_predicate: T | Callable[[T, T], object] = _always
    ) -> AsyncIterator[tuple[T, T]]:
        """Yield the new and the old value at each change that matches."""
        guard = _test(value_or_predicate)
        return guard.each(super().transitions(guard))

    @contextmanager
    def open_transform(self, function: Callable[[T], U]) -> Iterator[AsyncValue[U]]:
        """Give a value that follows `function` of this one. Its error comes out of the block."""
        guard = _Guard(function)
        with guard.waiting(), super().open_transform(guard) as output:
            yield output
