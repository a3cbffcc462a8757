"""Letting time pass. Unlike a timer, a sleep is work, so a graceful end waits for it."""

from functools import partial

from .._context import Then
from .._system import WORK
from .cell import Cell
from .work import Work


class Sleep(Work):
    noun = "a sleep"

    def __init__(self, cell: Cell, seconds: float, then: Then) -> None:
        cell.system.check_delay("seconds", seconds, "sleep")
        super().__init__(cell, WORK, then, False)
        self._cancel_timer = cell.system.clock.timer(seconds, partial(self.complete, None))

    def waits_for(self) -> str:
        return "sleep"

    def give_up(self) -> None:
        self._cancel_timer()
