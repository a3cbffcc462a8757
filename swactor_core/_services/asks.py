"""One question and its one answer.

An ask travels to a local actor as a signal, so the actor knows which asks it has taken and can
fail them when it ends. It holds the message, and so the `Reply`, only until that is handled.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from typing import Any, Protocol, Self

from .._address import Address, Reply, ReplyRoute, Route, blank, nothing, reply_route_of, route_of
from .._checks import check_seconds
from .._context import Args, Fn
from .._events import DeadLetterReason
from .._worker.mailbox import Signal
from .._worker.worker import CoreWorker
from .cell import Cell, Life
from .reports import ask_failed
from .system import System, closed_error

Answered = Callable[[Any, Exception | None], object]
"""Takes an ask's value and `None`, or `None` and its error. It runs once, on any thread."""


class Listener(Protocol):
    """Who waits for an answer. An object and not its method, which each ask would have to bind."""

    @property
    def answered(self) -> Answered: ...


@dataclass(slots=True)
class Calling:
    """The listener for a callback."""

    answered: Answered


class Ask(ReplyRoute, Signal):
    """A pending ask. Any thread may try to end it: the one that empties `waiting` has won."""

    __slots__ = ("_serial", "_ties", "asker", "message", "outcome", "system", "target", "waiting")

    message: Any
    outcome: tuple[Any, Exception | None] | None  # Takes the place of a `done` of `None`.
    target: Cell | None
    waiting: list[Listener | None]
    _serial: int
    _ties: list[Callable[[], object]] | None  # What to call at its end.

    is_mail = True

    def open(
        self, system: System, asker: Cell | None, done: Listener | None, make: Fn, args: Args | None
    ) -> Self:
        """Take the place of `__init__`. Given `args`, make the message: `make(*args, reply)`."""
        self.system = system
        self.asker = asker
        self.waiting = [done]
        self.target = self._ties = None
        if args is None:
            return self
        reply = blank(Reply)
        reply._route = self
        try:
            # Spreading `args` costs as much as the call.
            self.message = make(args[0], reply) if len(args) == 1 else make(*args, reply)
        except BaseException as error:
            self.cancel()
            if not callable(make):
                raise TypeError(_how_to_ask(type(make))) from None
            if isinstance(error, TypeError):
                error.add_note(_how_to_ask(make))
            raise
        return self

    def send(self, to: Address[Any]) -> None:
        """Send the message, or raise with the ask given up."""
        msg, self.message = self.message, None
        try:
            if self.asker is None:
                self.enlist()
            route_of(to).request(msg, self)
        except BaseException:
            self.cancel()
            raise

    def run_now(self, to: Address[Any]) -> None:
        """Like `send`, but give the target its turn here if it and its worker are idle.

        Only for the thread that drives all of the runtime's workers, between their ticks.
        """
        if type(to) is Address:
            cell: Any = to._route
            if cell._idle is not None and cell.system is self.system:
                self.target = cell
                if cell.worker.run_now(cell, self):
                    if self.waiting:
                        self.enlist()
                    return
        self.send(to)

    def notify(self, done: Answered) -> bool:
        """Have `done` called at its end. Return `False` if it has ended already.

        Then `outcome` is set, or about to be, unless it was cancelled.
        """
        try:
            self.waiting[0] = Calling(done)
        except IndexError:
            return False
        return True

    def enlist(self) -> None:
        """Make idleness and shutdown reckon with an ask that no actor owns."""
        self.system.outside_asks[self] = None
        self.when_ended(self._delist)
        if self.system.closed and self.cancel():  # Checked last: a later close finds this ask.
            raise closed_error()

    @property
    def serial(self) -> int:  # type: ignore[override]
        """Drawn on first use: few asks need one, and all workers share the counter."""
        if not hasattr(self, "_serial"):
            with self.system.actors.lock:
                self._serial = getattr(self, "_serial", 0) or next(self.system.serials)
        return self._serial

    def describe(self) -> str:
        return f"ask#{self.serial}"

    @property
    def ended(self) -> bool:
        return not self.waiting

    @property
    def detached(self) -> bool:
        return self.asker is None

    def deliver(self, msg: Any, error: Exception | None = None) -> Any:
        try:
            done = self.waiting.pop()
        except IndexError:
            pass
        else:
            if self._ties is not None:
                self._untie()
            if done is None:
                self.outcome = msg, error
            else:
                done.answered(msg, error)
            return True
        if error is None:
            self.system.reports.dead_letter(Address(self), msg, DeadLetterReason.LATE_REPLY)
        return False

    def fail(self, error: Exception) -> bool:
        return bool(self.deliver(None, error))

    def cancel(self) -> bool:
        """Give up, so that `done` never runs. Return `False` if it is too late for that."""
        try:
            self.waiting.pop()
        except IndexError:
            return False
        self._untie()
        return True

    def when_ended(self, callback: Callable[[], object]) -> None:
        with self.system.actors.lock:
            if self._ties is None:
                self._ties = []
            self._ties.append(callback)
        if not self.waiting:
            self._untie()

    def forgotten(self) -> None:
        self._home().defer(Ask._unanswered, self)

    def run(self, cell: Cell, /) -> None:
        worker = cell.worker
        worker.current = self
        try:
            cell.actor.handle(cell.ctx, self.message)
        except Exception as error:
            cell.fail(error, "handle", self.message)
        finally:
            if worker.current is self:  # It was not stashed.
                worker.current = self.message = None
                if self.waiting:
                    self._take(cell.enliven())

    def discard(self, cell: Cell, /) -> None:
        msg, self.message = self.message, None
        cell.refuse(msg)
        self.orphan(cell)

    def orphan(self, cell: Cell) -> None:
        """Fail, because the actor that was asked has ended."""
        self.fail(ask_failed(f"{cell.describe()} ended before it answered", cell.enliven().error))

    def untake(self, cell: Cell, msg: Any) -> None:
        """Count as not yet seen by the target, which will be given `msg` again."""
        if cell.worker.current is self:
            cell.worker.current = None
        if cell.life is not None and cell.life.taken:
            cell.life.taken.pop(self, None)
        self.message = msg

    def _home(self) -> CoreWorker:
        cell = self.target or self.asker
        return cell.worker if cell else self.system.workers[0]

    def _take(self, life: Life) -> None:
        if life.taken is None:
            life.taken = {}
        life.taken[self] = None
        self.when_ended(partial(life.taken.pop, self, None))

    def _unanswered(self) -> None:
        who = "the receiver" if self.target is None else self.target.describe()
        why = f"the Reply sent to {who} was dropped unanswered: call ctx.send(reply, value)"
        self.fail(ask_failed(why, None))

    def _delist(self) -> None:
        del self.system.outside_asks[self]
        if self.system.workers[0].on_quiet is not None:  # Somebody waits for idleness.
            self._home().post(nothing, None)

    def _untie(self) -> None:
        with self.system.actors.lock:
            ties, self._ties = self._ties, None
        for tie in ties or ():
            tie()


def _how_to_ask(make: object) -> str:
    name = make.__name__ if isinstance(make, type) and make.__module__ != "builtins" else "Question"
    return (
        f"ask makes the message itself, as make(*args, reply): write ask(to, {name}, *args), "
        f"with the Reply as the last field of {name}"
    )


def check_timeout(system: System, timeout: float | None) -> None:
    if timeout is not None:
        check_seconds("timeout", timeout)
        system.need("TIMERS", "an ask's timeout")


def expire(pending: Ask, route: Route, timeout: float) -> None:
    if not pending.ended:
        pending.fail(TimeoutError(f"{route.describe()} did not answer in {timeout} s"))


def request(cell: Cell, msg: Any, ask: ReplyRoute) -> None:
    """`Route.request` for a local actor."""
    if isinstance(ask, Ask):
        ask.message = msg
        ask.target = cell
        if cell.worker.thread == get_ident():
            cell.signal(ask)
        else:
            cell.worker.post(_arrive, ask)
    else:
        cell.deliver(msg)


def _arrive(ask: Any) -> None:
    ask.target.signal(ask)


def fail_reply(system: System, reply: Reply[Any], error: Exception) -> None:
    """Make the ask behind `reply` raise `error`."""
    if not isinstance(error, Exception):
        raise TypeError(f"an ask fails with an Exception instance, not {error!r}")
    if not reply_route_of(reply).fail(error):
        system.reports.dead_letter(reply, error, DeadLetterReason.LATE_REPLY)


def forward(cell: Cell, to: Address[Any], msg: Any) -> None:
    """Send on the message being handled. If it is an ask's, the ask now rests on `to`."""
    ask = cell.worker.current
    if ask is None or ask.message is not msg:
        cell.ctx.send(to, msg)
        return
    ask.message = None
    try:
        route_of(to).request(msg, ask)
    except BaseException:
        ask.message = msg
        raise
    cell.worker.current = None


def fail_descendants(cell: Cell, life: Life) -> None:
    """Fail the asks that an incarnation took from its own descendants."""
    below: dict[Cell | None, bool] = {cell: True, None: False}  # So that no line is walked twice.
    for ask in list(life.taken or ()):
        assert isinstance(ask, Ask)
        line, ancestor = [], ask.asker
        while ancestor is not None and ancestor not in below:
            line.append(ancestor)
            ancestor = ancestor.parent
        below.update(dict.fromkeys(line, below[ancestor]))
        if below[ancestor]:
            ask.orphan(cell)


def fail_taken(cell: Cell, life: Life) -> None:
    """Fail the asks that an incarnation took and never answered."""
    taken, life.taken = life.taken, None
    for ask in list(taken or ()):
        assert isinstance(ask, Ask)
        ask.orphan(cell)
