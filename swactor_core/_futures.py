"""An ask whose answer a thread, or asyncio, can wait for."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ._services.asks import Ask
from ._services.cell import Cell
from ._system import System

T = TypeVar("T")


class AskFuture(Future[T]):
    """A future can be cancelled only while it is pending, so it stays so until the answer."""

    def __init__(self, system: System[Cell], runs_actors: Callable[[], bool]) -> None:
        super().__init__()
        self._runs_actors = runs_actors
        self.ask = Ask(system, None, self._answered)
        self.ask.detached = True

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled and self.ask.abandon():
            self.set_running_or_notify_cancel()  # Or `concurrent.futures.wait` would not hear.
        return cancelled

    def result(self, timeout: float | None = None) -> T:
        self._check_may_block(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._check_may_block(timeout)
        return super().exception(timeout)

    def _check_may_block(self, timeout: float | None) -> None:
        if timeout != 0 and not self.done() and self._runs_actors():
            raise RuntimeError(
                "this thread runs the actors, so it cannot block until one answers: use "
                "`await runtime.ask(...)` in Trio, or ctx.ask(...) in an actor"
            )

    def _answered(self, value: T, error: Exception | None) -> None:
        if self.set_running_or_notify_cancel():
            self.set_result(value) if error is None else self.set_exception(error)
