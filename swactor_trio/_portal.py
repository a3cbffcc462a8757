"""Getting onto Trio's thread from anywhere, and waiting there for a callback.

The core calls back on whichever thread it happens to run, while Trio's objects may be touched on
Trio's thread only. Every such callback passes through a `Portal`. Its calls keep their order, also
between those that were queued by another thread and those that Trio's thread makes directly.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from typing import Generic, TypeVarTuple

import trio
from trio.lowlevel import enable_ki_protection

Ts = TypeVarTuple("Ts")


class Portal:
    """Runs functions on the Trio thread that made it, in the order given. They must not raise.

    Once that run has ended, nothing runs.
    """

    def __init__(self) -> None:
        self.thread = get_ident()
        self._token = trio.lowlevel.current_trio_token()
        self._pending: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._scheduled = False

    @enable_ki_protection
    def call(self, fn: Callable[..., object], *args: object) -> None:
        """Run `fn(*args)`: at once on Trio's thread, and otherwise soon."""
        if get_ident() != self.thread:
            self.soon(fn, *args)
            return
        if self._pending:  # Or this call would overtake those.
            self._flush()
        fn(*args)

    @enable_ki_protection
    def soon(self, fn: Callable[..., object], *args: object) -> None:
        """Run `fn(*args)` soon. Safe in a finalizer. A burst costs one wake-up."""
        self._pending.append((fn, args))
        if not self._scheduled:
            self._scheduled = True
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._flush)

    def _flush(self) -> None:
        self._scheduled = False
        pending = self._pending
        for _ in range(len(pending)):  # Not to the end: a fast thread could keep us here.
            if not pending:  # One of them called `call`.
                break
            fn, args = pending.popleft()
            fn(*args)


class Waiter(Generic[*Ts]):
    """Lets one task wait for one callback, which may come from any thread, even before the wait."""

    __slots__ = ("_give_up", "_portal", "_task", "result")

    def __init__(self, portal: Portal) -> None:
        self._portal = portal
        self._task: trio.lowlevel.Task | None = None
        self.result: tuple[*Ts] | None = None

    def wake(self, *result: *Ts) -> None:
        """The callback."""
        if self._task is None and get_ident() == self._portal.thread:
            self.result = result
        else:
            self._portal.call(self._wake, result)

    def _wake(self, result: tuple[*Ts]) -> None:
        self.result = result
        task, self._task = self._task, None
        if task is not None:
            trio.lowlevel.reschedule(task)

    @enable_ki_protection
    async def wait(self, give_up: Callable[[], object]) -> tuple[*Ts]:
        """Return the callback's arguments. It always yields to Trio.

        On cancellation it calls `give_up`, and goes on waiting only if that returns `False`.
        """
        if self.result is None:
            self._task, self._give_up = trio.lowlevel.current_task(), give_up
            try:
                await trio.lowlevel.wait_task_rescheduled(self._abort)
            finally:
                del self._give_up  # It may refer to this waiter.
        else:
            await trio.lowlevel.cancel_shielded_checkpoint()
        assert self.result is not None
        return self.result

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        task, self._task = self._task, None
        if self._give_up() is False and self.result is None:
            self._task = task
            return trio.lowlevel.Abort.FAILED
        return trio.lowlevel.Abort.SUCCEEDED
