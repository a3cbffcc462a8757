"""Tasks and blocking calls that an actor owns."""

import inspect
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import outcome

from .._address import Cancel, nothing
from .._context import Args, Ctx, Fn, Then
from .._engine import Done, Job, not_blocking
from .._errors import ends_the_program
from .._stages import CUT, STOPPED, Moment
from .._system import ASK, FREE, WORK
from .._worker.inbox import need_stack
from .carrying import variables_for_job
from .cell import Cell, Record
from .work import Work


class Task(Work):
    """A job on the engine. Even when cancelled, it counts until the job has really ended."""

    noun = "this task or blocking call"

    def __init__(
        self, cell: Cell, job: Job, start: Callable[[Job, Done], Cancel], then: Then, pause: bool
    ) -> None:
        need_stack(16)
        self.name, self._pinned = job.name, job.pin is not None
        self._job: Job | None = None  # While the engine has it.
        self._cancel_job: Cancel = nothing
        self._held: list[object] = []  # What a failed job was given, for the report to let go of.
        super().__init__(cell, FREE if job.daemon else WORK, then, pause)
        self.daemon = job.daemon = not self.weight
        if cell.worker.wrap is not None:
            job.variables = variables_for_job(cell.system)
        self.when_allowed(partial(self._start, start, job))

    def _start(self, start: Callable[[Job, Done], Cancel], job: Job) -> None:
        if self.cancelled:
            return
        self._job = job
        try:
            self._cancel_job = start(job, self._done)
        except BaseException:
            self._job = None
            self.withdraw()
            raise

    def allowed_in_on_stop(self, then: Then, pause: bool) -> bool:
        return self._pinned and then is None and not pause

    def waits_for(self) -> str:
        return f"{'daemon' if self.daemon and not self.cancelled else 'work'} {self.name}"

    def at(self, moment: Moment) -> None:
        if not (moment is CUT and self.daemon):  # Daemons serve the children until those end.
            super().at(moment)

    def withdraw(self) -> None:
        if self._job is None:
            super().withdraw()
            return
        self.cancelled = True
        self.tell_cancelled()
        self.reweigh(WORK)  # Even a daemon's cleanup is worth waiting for.
        cancel, self._cancel_job = self._cancel_job, nothing
        cancel()

    def give_up(self) -> None:
        self._held = []
        if self.error is not None:
            self.cell.system.reports.unheard(self.cell, self.waits_for(), self.error)

    def fail_actor(self, held: list[object]) -> None:
        super().fail_actor(self._held)

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        """Wait for room in its own actor's mailbox. Only that actor can end this, as for an ask."""
        waiting = True

        def wait(_: None) -> None:
            if waiting and self.weight == WORK and not self.cancelled:
                self.reweigh(ASK)

        def go_on() -> None:
            nonlocal waiting
            waiting = False
            if self.weight == ASK:
                self.reweigh(WORK)
            callback()

        # In this order, or a shutdown could find neither work nor a waiter, and end the actor.
        cancel = self.cell.when_room(go_on)
        self.cell.worker.call(wait, None)
        return cancel

    def _done(self, result: "outcome.Maybe[Any] | None") -> None:
        self.cell.worker.call(self._ended, result)

    def _ended(self, result: "outcome.Maybe[Any] | None") -> None:
        job, self._job, self._cancel_job = self._job, None, nothing
        assert job is not None
        if type(result) is outcome.Value:
            self.value = result.value
        elif type(result) is outcome.Error:
            # Its traceback reaches the job, and only the thread that made that can free it.
            self._held = (
                []
                if self.then or self.waiters or self.starter or self.cancelled
                else [partial(job.fn, *job.args)]
            )
            job.fn, job.args = nothing, ()
            if not isinstance(result.error, Exception) or ends_the_program(result.error):
                self.cancelled = True
                self.cell.system.abort(result.error)
            else:
                self.error = result.error
        elif not self.cancelled:
            self.error = RuntimeError("the engine cancelled it")
        if self.cancelled:
            self.withdraw()
        elif self.then is None and self.error is None and not self.waiters:
            self.resume()  # This runs no user code, so it need not wait for a turn.
        else:
            self.complete(self.value, self.error)


class Pin(Record):
    """Stands for the thread on which an incarnation's pinned calls run."""

    __slots__ = ("key",)

    def __init__(self) -> None:
        self.key: object = None

    def end(self, cell: Cell, moment: Moment) -> None:
        if moment is STOPPED and self.key is not None:
            job, self.key = Job(nothing, pin=self.key, last=True), None
            Task(cell, job, cell.system.engine.spawn_blocking, None, False)

    def involves_others(self) -> bool:
        return self.key is not None


def spawn_task(cell: Cell, fn: Fn, args: Args, then: Then, pause: bool, daemon: bool) -> Task:
    cell.system.need("TASKS", "spawn_task")
    if pause and daemon:
        raise ValueError("a daemon never ends, so pause=True would hold messages for ever")
    _check_job("spawn_task", fn, args)
    return Task(cell, Job(fn, args, daemon), cell.system.engine.spawn, then, pause)


def spawn_blocking(cell: Cell, fn: Fn, args: Args, then: Then, pause: bool, pinned: bool) -> Task:
    cell.system.need("BLOCKING", "spawn_blocking")
    _check_job("spawn_blocking", fn, args)
    job = Job(fn, args)
    if inspect.iscoroutinefunction(fn):
        raise not_blocking(job)
    if not pinned:
        return Task(cell, job, cell.system.engine.spawn_blocking, then, pause)
    pin = cell.find(Pin) or cell.keep(Pin())
    job.pin = pin.key or object()
    task = Task(cell, job, cell.system.engine.spawn_blocking, then, pause)
    pin.key = job.pin
    return task


def _check_job(call: str, fn: Any, args: Args) -> None:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise TypeError(f"write {call}(fn, arg), not {call}(fn(arg)): got {type(fn).__name__}")
    if isinstance(fn, partial):
        args += (fn.func, *fn.args, *fn.keywords.values())
    for value in (fn, *args):
        if type(value.__self__ if type(value) is MethodType else value) is Ctx:
            raise TypeError(
                f"a ctx works only during its turn, so {call} cannot take one: return the result "
                "to `then`, or pass ctx.deliver_to(address)"
            )
