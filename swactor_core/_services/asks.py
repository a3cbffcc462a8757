"""One question and its one answer.

An ask travels to a local actor as a signal, so the actor knows which asks it has taken and can
fail them when it ends. It holds the message, and so the `Reply`, only until that is handled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._address import Address, Reply, ReplyRoute, Route, nothing
from .._context import Args, Fn
from .._events import DeadLetterReason
from .._worker.mailbox import Signal
from .._worker.worker import CoreWorker
from .cell import Cell, Life
from .reports import ask_failed
from .system import System

Answered = Callable[[Any, Exception | None], object]
"""Takes an ask's value and `None`, or `None` and its error. It runs once, on any thread."""


class Ask(ReplyRoute, Signal):
    """A pending ask. Any thread may end it; the first one wins."""

    __slots__ = ("_done", "_listeners", "_table", "asker", "message", "system", "target", "worker")

    is_mail = True

    def __init__(self, system: System, asker: Cell | None, done: Answered) -> None:
        self.serial = next(system.serials)
        self.system = system
        self.asker = asker
        self.message: Any = None
        self.target: Cell | None = None
        self._done = [done]  # Popping it is atomic, and decides who ends the ask.
        self._listeners: list[Callable[[], object]] | None = None
        self._table: dict[ReplyRoute, None] | None = None
        if asker is None:
            system.outside_asks[self] = None
            self.worker: CoreWorker = system.workers[0]
        else:
            self.worker = asker.worker

    def describe(self) -> str:
        return f"ask#{self.serial}"

    def send(self, route: Route, make: Fn, args: Args) -> None:
        """Send `make(*args, reply)`, or raise with the ask given up."""
        try:
            route.request(make(*args, Reply(self)), self)
        except BaseException as error:
            self.cancel()
            if not callable(make):
                raise TypeError(
                    f"ask makes the message itself: write ask(to, {type(make).__name__}, *args), "
                    "with the Reply as the last field"
                ) from error
            raise

    @property
    def ended(self) -> bool:
        return not self._done

    def deliver(self, msg: Any) -> None:
        done = self._end()
        if done is None:
            self.system.reports.dead_letter(Address(self), msg, DeadLetterReason.LATE_REPLY)
        else:
            done(msg, None)

    def fail(self, error: Exception) -> bool:
        done = self._end()
        if done is not None:
            done(None, error)
        return done is not None

    def cancel(self) -> bool:
        """Give up, so that `done` never runs. Return `False` if it is too late for that."""
        return self._end() is not None

    def when_ended(self, callback: Callable[[], object]) -> None:
        with self.system.actors.lock:
            if self._listeners is None:
                self._listeners = []
            self._listeners.append(callback)
        if not self._done:
            self._tell_listeners()

    def forgotten(self) -> None:
        if self._done:
            self.worker.defer(Ask._unanswered, self)

    def run(self, cell: Cell, /) -> None:
        life = cell.life or cell.enliven()
        life.request = self
        try:
            cell.actor.handle(cell.ctx, self.message)
        except Exception as error:
            cell.fail(error, "handle", self.message)
        finally:
            if life.request is self:  # It was not stashed.
                life.request = self.message = None
                if self._done:
                    self._take(life)

    def discard(self, cell: Cell, /) -> None:
        msg, self.message = self.message, None
        cell.refuse(msg)
        self.orphan(cell)

    def orphan(self, cell: Cell) -> None:
        """Fail, because the actor that was asked has ended."""
        cause = cell.enliven().error
        self.fail(ask_failed(f"{cell.describe()} ended before it answered", cause))

    def untake(self, life: Life, msg: Any) -> None:
        """Count as not yet seen by the target, which will be given `msg` again."""
        if life.request is self:
            life.request = None
        if life.taken:
            life.taken.pop(self, None)
        self.message = msg

    def _take(self, life: Life) -> None:
        if life.taken is None:
            life.taken = {}
        life.taken[self] = None
        self._table = life.taken
        if not self._done:  # Another thread ended it just now.
            life.taken.pop(self, None)

    def _unanswered(self) -> None:
        who = "the receiver" if self.target is None else self.target.describe()
        why = f"the Reply sent to {who} was dropped unanswered: call ctx.send(reply, value)"
        self.fail(ask_failed(why, None))

    def _end(self) -> Answered | None:
        try:
            done = self._done.pop()
        except IndexError:
            return None
        if self._table is not None:
            self._table.pop(self, None)
        if self.asker is None:
            self.system.outside_asks.pop(self, None)
            if self.worker.on_quiet is not None:  # Somebody waits for idleness.
                self.worker.post(nothing, None)
        if self._listeners:
            self._tell_listeners()
        return done

    def _tell_listeners(self) -> None:
        with self.system.actors.lock:
            listeners, self._listeners = self._listeners, None
        for listener in listeners or ():
            listener()


def request(cell: Cell, msg: Any, ask: ReplyRoute) -> None:
    """`Route.request` for a local actor."""
    if isinstance(ask, Ask):
        ask.message = msg
        ask.target = cell
        ask.worker = worker = cell.worker
        worker.call(cell.signal, ask)
    else:
        cell.deliver(msg)


def fail_taken(cell: Cell, life: Life) -> None:
    """Fail the asks that an incarnation took and never answered."""
    taken, life.taken = life.taken, None
    for ask in list(taken or ()):
        assert isinstance(ask, Ask)
        ask.orphan(cell)
