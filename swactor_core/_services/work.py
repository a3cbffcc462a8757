"""What an incarnation has started and will hear back from: asks, tasks, watches, flows and hooks.

A piece of `Work` counts for its actor from the moment that it is made until it is released, which
happens exactly once: just before its result is handed on, or when it is withdrawn. Only `complete`
and `cancel` may be called off the actor's worker.

A result takes its place behind the messages that wait. If none do, or they are held by a pause, it
goes straight to the ready queue, so a pause costs no more than a flag.

There is one rule for where a result goes: to `then`, which is a function or a `Reply`; or else to
the flows that wait for it. An error that has neither fails the actor, though not before the flow
that started the work has returned, since that may yet wait for it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextvars import Context, copy_context
from functools import partial
from itertools import islice
from threading import get_ident
from types import MethodType
from typing import Any, ClassVar, Protocol, TypeVar

from outcome import Error, Value

from .._address import Reply
from .._checks import check_finished, check_plain
from .._context import Handle, Then
from .._errors import HandleCancelledError, ask_failed
from .._stages import CANCEL, CUT, DRAINING, ENDING, IN_ON_STOP, RESTART, RUNNING, Moment, Place
from .._system import DUE, FREE
from .._worker.mailbox import Signal
from .._worker.worker import Runnable, invoke
from .._wrapper import TurnWrapper
from .asks import Ask
from .cell import Cell, Record

T = TypeVar("T")


class Waiter(Protocol):
    """What work needs to know of a flow."""

    daemon: bool
    closing: bool
    waits_on: Work | None
    started: dict[Work, bool]

    def wake(self, error: Exception | None) -> None: ...
    def wake_later(self, error: Exception | None) -> None: ...


class Work(Handle[Any], Runnable):
    """One thing that an actor waits for. With `pause`, its messages are held meanwhile."""

    cell: Cell

    noun: ClassVar[str]
    needs_then: ClassVar[bool] = False
    """Whether it makes no sense with no `then` outside a flow."""
    gives_outcome: ClassVar[bool] = True
    """Whether `then` is given an outcome, and not the bare value."""

    timeout: float | None = None
    waits_on: Work | None = None
    is_flow = False
    # These change only for work with no `then`, which flows can wait for.
    awaitable = finished = False
    starter: Waiter | None = None
    waiters: dict[Waiter, None] | None = None
    own_weight = FREE  # What it weighs when no daemon has it in its care.

    def __init__(self, cell: Cell, weight: int, then: Then, pause: bool) -> None:
        if cell.stage is not RUNNING and not self.allowed_in_on_stop(then, pause):
            cell.check_may_start(self.noun)
        pending: Pending = cell.work or Pending(cell)
        self.context: Context | None = None
        if then is None:
            self.starter = flow = pending.flow
            self.waiters = None
            self.awaitable, self.finished, self.own_weight = True, False, weight
            if flow is not None:
                flow.started[self] = False
                weight = FREE if flow.daemon and not pause else weight
            elif self.needs_then:
                raise TypeError(f"{self.noun} needs a `then`: pass then=, or wait in a flow")
        else:
            # The check costs as much as an ask, and actors pass one method again and again.
            if type(then) is not MethodType or then.__func__ is not cell.kind.checked_then:
                self._check(cell, then)
            if cell.worker.wrap is not None:
                self.context = copy_context()
        self.cell = cell
        self.weight = weight
        self.then = then
        self.pause = pause
        self.cancelled = False
        self.value: object = None
        self.error: Exception | None = None
        self.pending: Pending | None = pending  # None once it is released.
        pending.all[self] = None
        pending.tally[weight] += 1
        if not weight:
            pending.free += 1
        if pause:
            pending.begin_pause(self)

    def __iter__(self) -> Generator[Any, None, Any]:
        flow = self.cell.work.flow
        if flow is not None and flow.closing:
            raise RuntimeError("a flow that was cancelled may send in `finally`, but not wait")
        yield (self,)  # The flow throws the error, if there is one.
        return self.value

    def waits_for(self) -> str:
        """Say what it is, for reports."""
        return self.noun

    def asks(self) -> Iterable[Ask]:
        """The asks that it is made of."""
        return ()

    def allowed_in_on_stop(self, then: Then, pause: bool) -> bool:
        return False

    def cancel(self) -> None:
        if self.pending is not None:
            self.cancelled = True
            self.cell.worker.call(type(self).withdraw, self)

    def complete(self, value: object, error: Exception | None = None) -> None:
        """Take the result, and queue its handing on."""
        cell, pending = self.cell, self.pending
        if cell.worker.thread != get_ident():
            cell.worker.post(lambda result: self.complete(*result), (value, error))
        elif pending is not None:
            self.value = value
            self.error = error
            if not self.weight:
                self.reweigh(DUE)
            if cell.has_mail_due():
                pending.in_line[self] = None
                cell.signal(InLine(self))
            else:
                cell.worker.schedule(self)

    def resume(self) -> None:
        """Hand the result on. User code is called from here, so Ctrl-C can land here."""
        then, pending = self.then, self.pending
        if pending is None or self.cancelled:
            return
        if then is None:
            self._conclude()
            return
        cell = self.cell
        if cell.stage is not RUNNING and cell.stage >= ENDING:
            return
        result, failure = self.value, self.error
        self.value = self.error = None
        self.release()
        try:
            if type(then) is Reply:
                self.when_allowed(partial(self._answer, then, result, failure))
                return
            if self.gives_outcome:
                result = Value(result) if failure is None else Error(failure)
            if self.context is None and pending.wrapper is None:
                returned = then(cell.ctx, result)  # type: ignore[operator]
            else:
                returned = self.turn(self.context, invoke, then, (cell.ctx, result))
            if returned is not None:
                check_finished("`then`", returned)
        except Exception as error:
            held: list[object] = [then, result]
            then = result = failure = None
            cell.system.lifecycle.fail(cell, error, Place.CONTINUATION, held)

    def turn(self, context: Context | None, fn: Callable[..., T], *args: object) -> T:
        """Call `fn` in a context, if there is one, and inside this actor's wrapper."""
        step = partial(fn, *args) if context is None else partial(context.run, fn, *args)
        wrapper: TurnWrapper | None = self.cell.work.wrapper
        return step() if wrapper is None else wrapper.turn(step)

    def when_allowed(self, effect: Callable[[], None]) -> None:
        """Do something that the world outside this actor can notice."""
        if (wrapper := self.cell.work.wrapper) is None:
            effect()
        else:
            wrapper.hold(partial(copy_context().run, effect))

    def at(self, moment: Moment) -> None:
        """Take note of a moment in its actor's end."""
        if moment is CUT or moment is CANCEL:
            self.withdraw()

    def withdraw(self) -> None:
        """Cancel, on the actor's worker."""
        if self.pending is not None:
            self.cancelled = True
            self.give_up()
            self.tell_cancelled()
            self.value = self.error = None
            self.release()

    def give_up(self) -> None:
        """Stop whatever it waits for. Nobody will see its result."""

    def tell_cancelled(self) -> None:
        """Tell whoever waits for the result that none will come."""
        if type(then := self.then) is Reply:
            why = f"the {self.waits_for()} of {self.cell.describe()} was cancelled"
            then._route.fail(ask_failed(why, self.cell.error))
        elif self.awaitable:
            self.claim()
            waiters, self.waiters = self.waiters, None
            for waiter in waiters or ():
                waiter.wake_later(cancelled_error(self))

    def claim(self) -> None:
        """Take it out of the care of the flow that started it."""
        if self.starter is not None:
            del self.starter.started[self]
            self.starter = None

    def fail_actor(self, held: list[object]) -> None:
        """Report its error, which nobody has waited for."""
        assert self.error is not None
        self.cell.system.lifecycle.fail(self.cell, self.error, Place.WORK, held, self.waits_for())

    def reweigh(self, weight: int) -> None:
        if (pending := self.pending) is not None:
            pending.tally[self.weight] -= 1
            pending.tally[weight] += 1
            pending.free += (not weight) - (not self.weight)
            self.weight = weight

    def release(self) -> None:
        cell, pending = self.cell, self.pending
        assert pending is not None
        self.pending = self.then = None
        del pending.all[self]
        if pending.in_line:
            pending.in_line.pop(self, None)
        pending.tally[self.weight] -= 1
        if not self.weight:
            pending.free -= 1
        if self.pause:
            pending.end_pause(self)
        if pending.on_empty is not None and not pending.all:
            cell.worker.schedule(pending.on_empty)
        if cell.stage is not RUNNING and cell.stage >= DRAINING and not pending.busy(cell):
            cell.system.lifecycle.progress(cell)

    def _conclude(self) -> None:
        """End with no `then`. The result stays, for any flow that waits now or later."""
        stage = self.cell.stage
        if stage is not RUNNING and ENDING <= stage < IN_ON_STOP:
            self.withdraw()
            return
        self.finished = True
        self.release()
        waiters, self.waiters = self.waiters, None
        if waiters or self.error is None:
            self.claim()
            for waiter in waiters or ():
                if waiter.waits_on is self:  # An earlier one may have cancelled it.
                    waiter.wake(self.error)
        elif self.starter is None:
            self.fail_actor([])

    def _answer(self, reply: Reply[object], value: object, error: Exception | None) -> None:
        if error is None:
            if self.cell.ctx._turn is True:  # So that a trace shows it.
                self.cell.ctx.send(reply, value)
            else:
                reply._route.deliver(value)
        elif not reply._route.fail(error):
            self.cell.system.reports.unheard(self.cell, self.waits_for(), error)

    def _check(self, cell: Cell, then: Any) -> None:
        if type(then) is not Reply:
            check_plain("`then`", then)
            cell.kind.checked_then = getattr(then, "__func__", None)
        elif not self.gives_outcome:
            raise TypeError(f"the result of {self.noun} is no outcome, so `then` cannot be a Reply")


def cancelled_error(work: Work) -> HandleCancelledError:
    return HandleCancelledError(f"the {work.waits_for()} was cancelled")


class InLine(Signal):
    """A continuation's place among the messages."""

    __slots__ = ("work",)

    def __init__(self, work: Work) -> None:
        self.work = work

    def run(self, cell: Cell, /) -> None:
        self.work.resume()


class Pending(Record):
    """An actor's work."""

    __slots__ = ("all", "flow", "free", "in_line", "on_empty", "pauses", "tally", "wrapper")

    def __init__(self, cell: Cell) -> None:
        self.all: dict[Work, None] = {}
        self.free = 0  # How much of it no graceful end waits for.
        self.pauses: dict[Work, None] = {}
        self.in_line: dict[Work, None] = {}  # Whose continuation waits among the messages.
        self.tally = cell.system.tallies[cell.worker.index]
        self.flow: Waiter | None = None  # The flow that is running.
        self.wrapper: TurnWrapper | None = None
        self.on_empty: _WhenEmpty | None = None
        cell.work = cell.keep(self)

    def busy(self, cell: Cell) -> bool:
        return len(self.all) > (self.free if cell.stage is DRAINING else 0)

    def end(self, cell: Cell, moment: Moment) -> None:
        if moment is RESTART:
            self.wrapper = None
        if self.all:
            for work in list(self.all):
                work.at(moment)
        # A flow's `finally` may have started more.
        while moment is CANCEL and (more := [work for work in self.all if not work.cancelled]):
            for work in more:
                work.withdraw()

    def involves_others(self) -> bool:
        return bool(self.all)

    def begin_pause(self, work: Work) -> None:
        self.pauses[work] = None
        work.cell.hold()
        if self.in_line:  # A pause holds no continuation. Each leaves a spent signal behind.
            for waiting in self.in_line:
                work.cell.worker.schedule(waiting)
            self.in_line.clear()

    def end_pause(self, work: Work) -> None:
        del self.pauses[work]
        if not self.pauses and work.cell.stage < ENDING:
            work.cell.release()


class _WhenEmpty(Runnable):
    """Looks on a turn of its own, since the continuation of the last work may start more."""

    __slots__ = ("_callback", "cell")

    cell: Cell

    def __init__(self, cell: Cell, callback: Callable[[], object]) -> None:
        self.cell, self._callback = cell, callback

    def resume(self) -> None:
        pending = self.cell.work
        if pending.on_empty is self and not pending.all:
            pending.on_empty = None
            self._callback()


def when_work_ends(cell: Cell, callback: Callable[[], object]) -> None:
    pending = cell.work or Pending(cell)
    pending.on_empty = _WhenEmpty(cell, callback)
    cell.worker.schedule(pending.on_empty)


def work_of(cell: Cell) -> list[Work]:
    """A snapshot of an actor's work, from any thread."""
    pending = cell.work
    return list(pending.all) if pending else []


def pauses_of(cell: Cell) -> list[Work]:
    """A snapshot of the work that holds an actor's messages, from any thread."""
    pending = cell.work
    return list(pending.pauses) if pending else []


def describe_with_flows(cell: Cell) -> str:
    """Name an actor, and the lines at which its first few flows wait."""
    flows = list(islice((work.waits_for() for work in work_of(cell) if work.is_flow), 3))
    return cell.describe() + (f" ({'; '.join(flows)})" if flows else "")


def wrap_turns(cell: Cell, wrapper: TurnWrapper) -> None:
    (cell.work or Pending(cell)).wrapper = wrapper
