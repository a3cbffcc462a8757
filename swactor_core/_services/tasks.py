"""Tasks and blocking calls that an actor owns, and the deliver handles that they report through."""

import inspect
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import outcome

from .._address import Address, Cancel, nothing, route_of
from .._checks import check_plain
from .._context import Args, Ctx, Fn, Handle
from .._engine import Done, Job, not_blocking
from .._events import DeadLetterReason
from .cell import ENDING, Cell, Life
from .handles import Owned
from .reports import logger
from .system import ASK, DAEMON, WORK, System


class Task(Owned):
    """A job on the engine. Even when cancelled, it is held until the job has really ended."""

    __slots__ = ("job", "name", "running", "undo")

    noun = "a task or blocking call"

    def __init__(
        self,
        cell: Cell,
        job: Job,
        start: Callable[[Job, Done], Cancel],
        then: Fn | None,
        pause: bool,
    ) -> None:
        self.name = job.name
        self.job: Job | None = job
        self.own(cell, DAEMON if job.daemon else WORK, then, pause)
        self.running = True
        self.result = None
        self.undo: Cancel = nothing
        try:
            self.undo = start(job, self.complete)
        except BaseException:
            self.running = False
            self.withdraw()
            raise

    def describe(self) -> str:
        return f"{'daemon' if self.kind == DAEMON else 'work'} {self.name}"

    def withdraw(self) -> None:
        if self.life is None or not self.running:
            super().withdraw()
            return
        self.cancelled = True
        self._count_as(WORK)  # Even a daemon's cleanup is worth waiting for.
        undo, self.undo = self.undo, nothing
        undo()

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        def wait(_: None) -> None:
            if self.kind == WORK and not self.cancelled:
                self._count_as(ASK)

        def go_on() -> None:
            if self.kind == ASK:
                self._count_as(WORK)
            callback()

        self.cell.worker.call(wait, None)
        return self.cell.when_room(go_on)

    def _count_as(self, kind: int) -> None:
        if (life := self.life) is not None:
            life.tally[self.kind] -= 1
            life.tally[kind] += 1
            life.awaited += self.kind == DAEMON
            self.kind = kind

    def arrive(self, result: "outcome.Maybe[Any] | None") -> None:
        self.running = False
        self.undo = nothing
        job, self.job = self.job, None
        error = result.error if type(result) is outcome.Error else None
        if job is not None and error is not None:
            # Its traceback reaches the job, and only the thread that made that can free it.
            job.fn, job.args = nothing, ()
        if error is not None and not isinstance(error, Exception):
            self.cell.worker.on_fatal(error)
            self.withdraw()
        elif self.cancelled or (self.then is None and type(result) is outcome.Value):
            self.result = result
            self.withdraw()
        else:
            if self.then is None:
                self.then = self._fail_owner
            super().arrive(result or outcome.Error(RuntimeError("the engine cancelled it")))

    def _fail_owner(self, _: object, result: outcome.Error) -> None:
        assert isinstance(result.error, Exception)
        self.cell.fail(result.error, self.describe())

    def give_up(self) -> None:
        if type(result := self.result) is outcome.Error:
            logger.error(
                "%s of %s failed, and was cancelled before its actor heard",
                *(self.describe(), self.cell.describe()),
                exc_info=result.error,
            )


def spawn_task(
    cell: Cell, fn: Fn, args: Args, then: Fn | None, pause: bool, daemon: bool, /
) -> Handle:
    cell.system.need("TASKS", "spawn_task")
    if pause and daemon:
        raise ValueError("a daemon never ends, so pause=True would hold messages for ever")
    _check_work("spawn_task", fn, args, then)
    return Task(cell, Job(fn, args, daemon), cell.system.engine.spawn, then, pause)


def spawn_blocking(
    cell: Cell, fn: Fn, args: Args, then: Fn | None, pause: bool, pinned: bool, /
) -> Handle:
    cell.system.need("BLOCKING", "spawn_blocking")
    _check_work("spawn_blocking", fn, args, then)
    job = Job(fn, args)
    if inspect.iscoroutinefunction(fn):
        raise not_blocking(job)
    if pinned:
        life = cell.starter(Task.noun)
        job.pin = life.pin = life.pin or object()
    return Task(cell, job, cell.system.engine.spawn_blocking, then, pause)


def release_thread(cell: Cell, life: Life) -> None:
    """End the thread of an incarnation's pinned calls."""
    job = Job(nothing, pin=life.pin, last=True)
    life.pin = None
    Task(cell, job, cell.system.engine.spawn_blocking, None, False)


def deliver_to(cell: Cell, address: Address[Any], /) -> Callable[[Any], None]:
    life = cell.enliven()
    if life.lease is None:
        life.lease = [None] if life.stage < ENDING else []
    return deliverer(cell.system, address, life.lease)


def deliverer(system: System, address: Address[Any], lease: list[None]) -> Callable[[Any], None]:
    """Return a function that sends for as long as `lease` is not empty, and never raises."""
    route_of(address)
    return partial(deliver, system, address, lease)


def deliver(system: System, address: Address[Any], lease: list[None], msg: Any) -> None:
    if not lease:
        system.reports.dead_letter(address, msg, DeadLetterReason.SENDER_ENDED)
        return
    try:
        address._route.deliver(msg)
    except Exception as error:
        system.reports.refusal(address, msg, error)


def _check_work(call: str, fn: Any, args: Args, then: Fn | None) -> None:
    if not callable(fn):
        if inspect.iscoroutine(fn):
            fn.close()
        raise TypeError(f"write {call}(fn, arg), not {call}(fn(arg)): got {type(fn).__name__}")
    if then is not None:
        check_plain("`then`", then)
    if isinstance(fn, partial):
        args += (fn.func, *fn.args, *fn.keywords.values())
    for value in (fn, *args):
        if type(value.__self__ if type(value) is MethodType else value) is Ctx:
            raise TypeError(
                f"a ctx works only during its turn, so {call} cannot take one: return the result "
                "to `then`, or pass ctx.deliver_to(address)"
            )
