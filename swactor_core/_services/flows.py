"""Flows: generators that an actor runs on its own turns, from one wait to the next.

`yield from handle` yields the handle, in a tuple that tells it from a mistaken `yield handle`, and
the generator is resumed when that work has ended. So a flow never needs an event loop, and it is
`Work` like any other: it can pause its actor, be cancelled and be waited for.

A flow looks after what it starts with no `then`. When it returns, what it has not waited for goes
on alone, and an error that it never saw fails the actor. When it raises or is closed, all of that
is cancelled. A generator is closed only on its actor's turn, and never while it is running.
"""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from inspect import iscoroutine
from types import GeneratorType
from typing import Any

from .._address import Address, Cancel, Reply, nothing
from .._context import Args, Fn, Then
from .._errors import ends_the_program
from .._stages import ENDING, RUNNING, STUCK, Moment
from .._system import ASK, FREE
from .._worker.worker import Runnable, invoke
from .actor_asks import ActorAsk, hopeless
from .asks import Ask
from .cell import Cell
from .deadlocks import break_cycle
from .work import Work, cancelled_error

_WAITS_PER_TURN = 8


class FlowRun(Work):
    """One run of a flow."""

    noun = "a flow"
    is_flow = True

    def __init__(
        self,
        cell: Cell,
        flow: Fn,
        args: Args,
        then: Then,
        pause: bool,
        timeout: float | None,
        daemon: bool,
    ) -> None:
        system = cell.system
        if timeout is not None:
            system.check_delay("timeout", timeout, "a timeout")
        if not callable(flow):
            raise TypeError(f"write run(flow, arg), not run(flow(ctx, arg)): got {flow!r}")
        self._variables = context = copy_context()
        self._call: list[object] = [partial(flow, *args)]  # A failure fails the asks in here.
        generator = context.run(invoke, flow, (cell.ctx, *args))
        if type(generator) is not GeneratorType:
            raise _not_a_flow(flow, generator)
        self._generator: GeneratorType[object, None, object] = generator
        self.started: dict[Work, bool] = {}  # And whether a wait for it was cut short.
        self.closing = False
        self.timeout = timeout
        self.waits_on = None
        self._interruption: Exception | None = None
        self._cancel_timer: Cancel = nothing
        self._cancel_break: Cancel = nothing
        self._on_end: Callable[[Exception | None], object] = nothing
        starter = cell.work.flow if cell.work and then is None else None
        pause = pause and not (daemon or (starter is not None and starter.daemon))
        super().__init__(cell, FREE if daemon else ASK, then, pause)
        self.daemon = not self.weight
        if type(then) is Reply and pause and isinstance(then._route, Ask):
            then._route.answered_by = self
        if system.instrument is not None:
            begin = system.instrument.flow_started
            self._on_end = context.run(begin, Address(cell), generator.__qualname__)
        self.wake(None, _WAITS_PER_TURN)
        if timeout is not None and generator.gi_frame is not None:
            expire = partial(cell.worker.call, self._expire, timeout)
            self._cancel_timer = system.clock.timer(timeout, expire)

    def waits_for(self) -> str:
        where, inner = "", self._generator
        while type(inner) is GeneratorType and inner.gi_code is not Work.__iter__.__code__:
            if (frame := inner.gi_frame) is not None:
                where = f" at {frame.f_code.co_filename}:{frame.f_lineno}"
            inner = inner.gi_yieldfrom  # type: ignore[assignment]
        return f"flow {self._generator.__qualname__}{where}"

    def wake(self, error: Exception | None, waits: int | None = None) -> None:
        """Run the generator to its next wait, raising `error` in it if there is one.

        User code is called from here, so Ctrl-C can land here.
        """
        cell, generator = self.cell, self._generator
        pending, self.waits_on = cell.work, None
        if self.cancelled or (cell.stage is not RUNNING and cell.stage >= ENDING):
            self.withdraw()
            return
        if self.daemon and waits is None and self._gives_way(error):
            return
        outer, pending.flow = pending.flow, self
        try:
            step: Fn = generator.send if error is None else generator.throw
            if pending.wrapper is None:
                yielded = self._variables.run(step, error)
            elif (
                type(yielded := self.turn(self._variables, _step_or_return, step, error))
                is StopIteration
            ):
                raise yielded
        except StopIteration as returned:
            pending.flow, self.value, error = outer, returned.value, None
        except Exception as raised:
            pending.flow, error = outer, self._from_generator(raised)
        else:
            pending.flow = outer
            self._wait(yielded, waits)
            return
        try:
            self._end(error)
        finally:
            error = None  # A traceback keeps this frame, and the two would keep each other.

    def wake_later(self, error: Exception | None) -> None:
        self.waits_on = None
        self.cell.worker.schedule(_Wake(self, error))

    def fail_actor(self, held: list[object]) -> None:
        super().fail_actor(self._call)

    def at(self, moment: Moment) -> None:
        # Whatever else it waits for counts as an ask or as work, and is seen to by itself.
        if moment is STUCK and self.weight and self.waits_on and not self.waits_on.weight:
            self._interrupt(hopeless(self.waits_on))
        super().at(moment)

    def withdraw(self) -> None:
        if self.pending is None or self.closing:
            return
        self.cancelled = True
        self.tell_cancelled()
        self._stop_waiting()
        if self._generator.gi_running:  # `wake` comes back here when it has yielded.
            return
        if self.cell.ctx._turn is False or ((outer := self.pending.flow) and outer.closing):
            # Closing flows one within the other would take as much stack as they are many.
            self.reweigh(ASK)
            self.wake_later(None)
        else:
            super().withdraw()

    def give_up(self) -> None:
        cell, pending = self.cell, self.cell.work
        outer, pending.flow, self.closing = pending.flow, self, True
        self._cancel_break()
        try:
            if self._generator.gi_frame is not None:
                self.turn(self._variables, invoke, self._generator.close, ())
        except Exception as raised:
            self.error = raised
        except BaseException as raised:
            cell.system.abort(raised)
        self._let_go(cancelled_error(self))
        pending.flow = outer
        if self.error is not None:
            cell.system.reports.unheard(cell, self.waits_for(), self.error)

    def _wait(self, yielded: Any, waits: int | None) -> None:
        """Wait for what the generator has yielded, or else go on at once."""
        work: Any = yielded[0] if type(yielded) is tuple and len(yielded) == 1 else None
        # Mostly it is an ask that the flow has just started, and then little can be wrong.
        fresh = type(work) is ActorAsk and work in self.started and work.pending is not None
        if not fresh or self.cancelled or self._interruption is not None:
            if self.cancelled:
                self.withdraw()
                return
            error = self._cannot_wait(work, yielded)
            if error is not None or work.pending is None:
                # Waits that are over at once must not starve the other actors.
                waits = _WAITS_PER_TURN if waits is None else waits
                self.wake(error, waits - 1) if waits else self.wake_later(error)
                return
        self.waits_on = work
        if work.waiters is None:
            work.waiters = {self: None}
        else:
            work.waiters[self] = None
        if self.cell.held and (not fresh or (work.target and work.target.held)):
            break_cycle(self)

    def _cannot_wait(self, work: object, yielded: object) -> Exception | None:
        """Return what a wait for `work` is to raise at once, if anything."""
        if not isinstance(work, Work):
            return _not_a_wait(yielded)
        if work.cell is not self.cell:
            return TypeError("this handle is another actor's: ask that actor for the result")
        if not work.awaitable:
            return TypeError("this handle's result goes to its `then`: leave that out to wait")
        if (error := self._interruption) is not None:
            self._interruption = None
            self._cut_short(work)
            return error
        if work.finished:
            work.claim()
            return work.error
        if work.cancelled:
            return cancelled_error(work)
        if self.awaitable and (self.waiters or work is self):
            inner: Work | None = work
            while inner is not None and inner is not self:
                inner = inner.waits_on
            if inner is self:
                return RuntimeError(f"the {self.waits_for()} would wait for its own end")
        return None

    def _stop_waiting(self) -> None:
        work, self.waits_on = self.waits_on, None
        if work is not None and work.waiters:
            work.waiters.pop(self, None)

    def _expire(self, timeout: float) -> None:
        self.timeout = None
        self._interrupt(TimeoutError(f"the {self.waits_for()} did not end in {timeout} s"))

    def _interrupt(self, error: Exception) -> None:
        if self.waits_on is None:
            self._interruption = error
        else:
            self._cut_short(self.waits_on)
            self._stop_waiting()
            self.wake_later(error)

    def _cut_short(self, work: Work) -> None:
        if work in self.started:
            self.started[work] = True

    def _end(self, error: Exception | None) -> None:
        cell = self.cell
        if self.cancelled:
            self.error = error
            self.withdraw()
            return
        if error is not None and ends_the_program(error):
            cell.system.abort(error)
            return
        unseen = self._let_go(error)
        if type(self.then) is Reply or (self.awaitable and not (self.waiters or error)):
            self.error = error
            self.resume()  # This runs no user code, so it need not wait for a turn.
        else:
            self.complete(self.value, error)
        for work in unseen:
            work.fail_actor([])

    def _let_go(self, error: Exception | None) -> list[Work]:
        """Settle what it has started. Return what failed unseen, unless it has failed itself."""
        self._cancel_timer()
        if self._on_end is not nothing:
            self._variables.run(self._on_end, error)
            self._on_end = nothing
        unseen = []
        for work, cut_short in list(self.started.items()) if self.started else ():
            work.claim()
            wanted = bool(work.waiters) if cut_short else error is None
            if work.finished and work.error is not None:
                if wanted:
                    unseen.append(work)
                else:
                    self.cell.system.reports.unheard(self.cell, work.waits_for(), work.error)
            elif not wanted:
                work.withdraw()
            elif self.daemon:
                _count_again(work)
        if error is None or self.closing or not self.awaitable:
            self._call = []
        return unseen

    def _gives_way(self, error: Exception | None) -> bool:
        """A daemon that is never kept waiting would keep the runtime from ever being idle."""
        worker, system = self.cell.worker, self.cell.system
        if worker.on_quiet is None or "TIMERS" not in system.granted:
            return False
        self._cancel_break = system.clock.timer(0, partial(worker.call, self.wake_later, error))
        return True

    def _from_generator(self, error: Exception) -> Exception:
        """Begin an error's traceback in the flow, so that it does not keep this object."""
        link = error.__traceback__
        while link is not None and link.tb_frame.f_code is not self._generator.gi_code:
            link = link.tb_next
        return error.with_traceback(link or error.__traceback__)


class _Wake(Runnable):
    __slots__ = ("_error", "_flow", "cell")

    def __init__(self, flow: FlowRun, error: Exception | None) -> None:
        self.cell, self._flow, self._error = flow.cell, flow, error

    def resume(self) -> None:
        self._flow.wake(self._error, _WAITS_PER_TURN)


def _count_again(work: Work) -> None:
    """Give what a daemon has let go of its own weight, and so all that it has started."""
    pending = [work]
    for each in pending:
        if not each.weight:
            each.reweigh(each.own_weight)
        if isinstance(each, FlowRun) and each.daemon and each.own_weight:
            each.daemon = False
            pending += each.started


def _step_or_return(step: Fn, error: Exception | None) -> object:
    """A wrapper must not take a flow's return for an error."""
    try:
        return invoke(step, (error,))
    except StopIteration as returned:
        return returned.with_traceback(None)


def _not_a_flow(flow: Fn, returned: object) -> TypeError:
    name = getattr(flow, "__qualname__", repr(flow))
    if iscoroutine(returned):
        returned.close()
        return TypeError(f"{name} is async: make it a `def` with `yield from`, or use spawn_task")
    return TypeError(
        f"run takes a generator function, but {name} returned {type(returned).__name__}: a flow "
        "waits with `yield from`, and a function that never waits can just be called"
    )


def _not_a_wait(yielded: object) -> TypeError:
    what = "a bare `yield`" if yielded is None else f"`yield` of a {type(yielded).__name__}"
    return TypeError(f"a flow waits with `yield from handle`, not with {what}")
