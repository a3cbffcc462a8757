"""One question and its one answer.

Every pending ask is an `Ask`, whether an actor, a task or a link waits for it, and `settle` is the
one way in which it ends. Any thread may try to end it: the one that empties `waiting` has won.

An ask travels to a local actor as a signal. So that actor knows which asks it has taken, and can
fail them when it ends. The ask holds its message, and so its `Reply`, only until that is handled;
after that, a `Reply` that nobody keeps is collected, and fails the ask.
"""

from collections.abc import Callable
from typing import Any

from .._address import Address, Reply, ReplyRoute, Route, nothing, route_of
from .._checks import check_finished
from .._context import Args, Fn
from .._errors import ask_failed
from .._events import DeadLetterReason
from .._stages import CHILDREN, STOPPED, Moment
from .._system import System, closed_error
from .._worker.inbox import EXHAUSTED, need_stack
from .._worker.mailbox import Signal
from .cell import Cell, Record

Answered = Callable[[Any, Exception | None], object]
"""Takes an ask's value and `None`, or `None` and its error. It runs once, on any thread."""


class Ask(ReplyRoute, Signal):
    """A pending ask. One that has no `asker` counts against idleness by itself."""

    is_message = True
    outcome: tuple[Any, Exception | None] | None = None  # For one with no `done`.
    answered_by: Any = None  # The paused flow whose `then` is its reply.

    def __init__(self, system: System[Cell], asker: Cell | None, done: Answered | None) -> None:
        self.system: System[Cell] = system
        self.asker = asker
        self.waiting: list[Answered | None] = [done]
        self.message: object = None
        self.target: Cell | None = None
        self.queued_at: Cell | None = None  # `target`, until that has seen the message.
        self._listed: dict[Ask, None] | None = None  # The asks that `target` has taken.
        self._callbacks: list[Callable[[], object]] | None = None
        if asker is None:
            self.detached = done is None  # A callback may pass the answer on.
            system.outside_asks[self] = None
            if system.closed and self.abandon():  # Checked last: a later close finds this ask.
                raise closed_error()

    # Asking.

    def prepare(self, make: Fn, args: Args) -> Any:
        """Return `make(*args, reply)`, or raise with the ask given up."""
        try:
            # Spreading `args` costs as much as the call.
            return make(args[0], Reply(self)) if len(args) == 1 else make(*args, Reply(self))
        except BaseException as error:
            self.abandon()
            if not callable(make):
                raise TypeError(_how_to_ask(type(make))) from None
            if isinstance(error, TypeError):
                error.add_note(_how_to_ask(make))
            raise

    def send(self, to: Address[Any], msg: Any) -> None:
        """Send the message that holds this ask's reply, or raise with the ask given up."""
        try:
            route_of(to).request(msg, self)
        except BaseException:
            self.abandon()
            raise

    # Ending.

    def settle(self, value: object, error: Exception | None = None, wanted: bool = True) -> bool:
        """End the ask, and tell who waits if that is `wanted`. Return `False` if it had ended."""
        try:
            done = self.waiting.pop()
        except IndexError:
            if wanted and error is None:
                self.system.reports.dead_letter(Address(self), value, DeadLetterReason.LATE_REPLY)
            return False
        try:
            if self._listed is not None:
                self._listed.pop(self, None)
            if self._callbacks is not None:
                self._run_callbacks()
            if wanted:
                if done is None:
                    self.outcome = value, error
                else:
                    if self.asker is None:
                        need_stack()
                    done(value, error)
            if self.asker is None:
                del self.system.outside_asks[self]
                if self.system.workers[0].on_quiet is not None:  # Somebody waits for idleness.
                    self.system.workers[0].post(nothing, None)
        except EXHAUSTED as exhausted:
            self.waiting.append(done)  # So that the runtime's end can fail it.
            self.system.after_tick.append((self.system.abort, exhausted))
            raise
        return True

    deliver = settle  # type: ignore[assignment]

    def fail(self, error: Exception) -> bool:
        return self.settle(None, error)

    def abandon(self) -> bool:
        """Give up, so that nobody is told. Return `False` if it is too late for that."""
        return self.settle(None, None, False)

    def expire(self, route: Route, timeout: float) -> None:
        if self.waiting:
            self.fail(TimeoutError(f"{route.describe()} did not answer in {timeout} s"))

    def orphan(self, cell: Cell) -> None:
        """Fail, because the actor that was asked has ended."""
        self.fail(ask_failed(f"{cell.describe()} ended before it answered", cell.error))

    def when_ended(self, callback: Callable[[], object]) -> None:
        with self.system.actors.lock:
            if self._callbacks is None:
                self._callbacks = []
        self._callbacks.append(callback)
        if not self.waiting:
            self._run_callbacks()

    def _run_callbacks(self) -> None:
        while self._callbacks:
            try:  # Popping is atomic, so no two threads run the same one.
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            callback()

    def forgotten(self) -> None:
        cell = self.target or self.asker
        worker = cell.worker if cell else self.system.workers[0]
        worker.defer(self._unanswered, self.system.reports.current_failure())

    def _unanswered(self, failure: tuple[str, Exception] | None) -> None:
        if failure is not None:
            self.fail(ask_failed(f"the Reply was dropped unanswered when {failure[0]}", failure[1]))
            return
        who = "the receiver" if self.target is None else self.target.describe()
        why = f"the Reply sent to {who} was dropped unanswered: call ctx.send(reply, value)"
        self.fail(ask_failed(why, None))

    @property
    def serial(self) -> int:  # type: ignore[override]
        """Drawn on first use: few asks need one, and all workers share the counter."""
        with self.system.actors.lock:
            self._serial: int = getattr(self, "_serial", 0) or next(self.system.serials)
        return self._serial

    def describe(self) -> str:
        return f"ask#{self.serial}"

    # As a signal at the actor that is asked.

    def run(self, cell: Cell, /) -> None:
        """Have the actor handle the message. Ctrl-C can land here, as in `run_item`."""
        worker = cell.worker
        worker.current = self
        self.queued_at = None
        try:
            if (returned := cell.actor.handle(cell.ctx, self.message)) is not None:
                check_finished("handle", returned)
        except Exception as error:
            worker.owner.handler_failed(cell, error, self.message)
        finally:
            if worker.current is self:  # It was neither stashed nor forwarded.
                worker.current = self.message = None
                if self.waiting:
                    self._take(cell)

    def discard(self, cell: Cell, reason: DeadLetterReason = DeadLetterReason.STOPPED, /) -> None:
        msg, self.message = self.message, None
        cell.system.reports.dead_letter(Address(cell), msg, reason, cell.error)
        self.orphan(cell)

    def set_aside(self, cell: Cell, msg: object) -> None:
        """Count as not yet seen by `cell`, since `msg` is to be handled later or elsewhere."""
        if cell.worker.current is self:
            cell.worker.current = None
        if self._listed is not None:
            self._listed.pop(self, None)
        self.message = msg

    def _take(self, cell: Cell) -> None:
        self._listed = taken = (cell.find(Taken) or cell.keep(Taken())).asks
        taken[self] = None
        if not self.waiting:  # Another thread ended it meanwhile.
            taken.pop(self, None)


class Taken(Record):
    """The asks that an incarnation has handled and not yet answered."""

    __slots__ = ("asks",)

    def __init__(self) -> None:
        self.asks: dict[Ask, None] = {}

    def end(self, cell: Cell, moment: Moment) -> None:
        if moment is STOPPED:
            for ask in list(self.asks):
                ask.orphan(cell)
        elif moment is CHILDREN:  # They finish their asks first, and would wait for ever.
            below: dict[Cell | None, bool] = {cell: True, None: False}
            for ask in list(self.asks):
                line, ancestor = [], ask.asker
                while ancestor is not None and ancestor not in below:
                    line.append(ancestor)
                    ancestor = ancestor.parent
                below.update(dict.fromkeys(line, below[ancestor]))  # No line is walked twice.
                if below[ancestor]:
                    ask.orphan(cell)

    def involves_others(self) -> bool:
        return bool(self.asks)


def forward(cell: Cell, to: Address[Any], msg: Any) -> None:
    """Send on the message being handled. If it is an ask's, the ask now rests on `to`."""
    ask = cell.worker.current
    if not isinstance(ask, Ask) or ask.message is not msg:
        cell.ctx.send(to, msg)
        return
    ask.message = None
    try:
        route_of(to).request(msg, ask)
    except BaseException:
        ask.message = msg
        raise
    cell.worker.current = None


def fail_reply(system: System[Cell], reply: Reply[Any], error: Exception) -> None:
    """Make the ask behind `reply` raise `error`."""
    if not isinstance(error, Exception):
        raise TypeError(f"an ask fails with an Exception instance, not {error!r}")
    if not isinstance(reply, Reply):
        raise TypeError(f"expected the Reply that came with an ask, got {reply!r}")
    if not reply._route.fail(error):
        system.reports.dead_letter(reply, error, DeadLetterReason.LATE_REPLY)


def _how_to_ask(make: object) -> str:
    name = make.__name__ if isinstance(make, type) and make.__module__ != "builtins" else "Question"
    return (
        f"ask makes the message itself, as make(*args, reply): write ask(to, {name}, *args), "
        f"with the Reply as the last field of {name}"
    )
