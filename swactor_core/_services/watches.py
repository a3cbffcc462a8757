"""Hearing of another actor's end."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._address import Address, Cancel, nothing, route_of
from .._context import Then
from .._events import Stopped
from .._stages import ENDED, TELL, Moment
from .._system import FREE
from .cell import Cell, Record
from .work import Work

Watcher = Callable[[Exception | None], object]


class Watch(Work):
    noun = "a watch"
    needs_then = True
    gives_outcome = False

    def __init__(self, cell: Cell, target: Address[Any], then: Then) -> None:
        route = route_of(target)
        super().__init__(cell, FREE, then, False)
        self._target = target
        self._unwatch: Cancel = nothing
        try:
            self._unwatch = route.when_stopped(self._stopped)
        except BaseException:
            self.withdraw()
            raise

    def waits_for(self) -> str:
        return f"watch of {self._target._route.describe()}"

    def give_up(self) -> None:
        self._unwatch()

    def _stopped(self, error: Exception | None) -> None:
        self.complete(Stopped(self._target, error))


class Watchers(Record):
    """Who is to hear that an actor has ended for good."""

    __slots__ = ("callbacks",)

    def __init__(self) -> None:
        self.callbacks: dict[object, Watcher] = {}

    def end(self, cell: Cell, moment: Moment) -> None:
        if moment is TELL:
            callbacks, self.callbacks = self.callbacks, {}
            for callback in callbacks.values():
                callback(cell.error)

    def involves_others(self) -> bool:
        return bool(self.callbacks)


def when_stopped(cell: Cell, callback: Watcher) -> Cancel:
    key = object()
    cell.worker.call(_add_watcher, (cell, key, callback))
    return partial(cell.worker.post, _drop_watcher, (cell, key))


def _add_watcher(entry: tuple[Cell, object, Watcher]) -> None:
    cell, key, callback = entry
    if cell.stage is ENDED:
        callback(cell.error)
    else:
        (cell.find(Watchers) or cell.keep(Watchers())).callbacks[key] = callback


def _drop_watcher(entry: tuple[Cell, object]) -> None:
    if watchers := entry[0].find(Watchers):
        watchers.callbacks.pop(entry[1], None)
