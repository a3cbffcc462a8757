"""Collects what a durable actor's turn sends, so that it can leave after the save or not at all.

A turn belongs to the thread that runs it. An answer that comes from anywhere else, such as a task
that was given the reply, leaves once all turns so far are saved.
"""

import math
import traceback
from contextvars import copy_context
from threading import get_ident
from typing import Any, Protocol, TypeVar

from swactor_core import Address, AskFailedError, Reply
from swactor_core.lowlevel import ReplyRoute, check_seconds, route_of

from ._addresses import DurableRoute, Packed
from ._context import Keyed
from ._directory import Directory
from ._placement import Key, check_name
from ._replies import CopiedReply, real
from ._store.interface import Send, Timer
from ._turns import Out, Post, Publication, Refusal, Turn

N = TypeVar("N")


class Outside(Protocol):
    """What lies beyond the actor. Safe from any thread."""

    def time(self) -> float: ...
    def after_save(self, out: Out) -> None: ...


class TurnEffects:
    """The `Effects` of a `DurableCtx`, and the `Holder` of its replies."""

    __slots__ = ("_directory", "_outside", "_thread", "_turn", "_values", "key")

    def __init__(self, key: Key, directory: Directory, outside: Outside) -> None:
        self.key = key
        self._directory = directory
        self._values = directory.values
        self._outside = outside
        self._turn: Turn | None = None
        self._thread = 0

    def enter(self, turn: Turn | None) -> None:
        """Collect into `turn` from now on."""
        self._thread = get_ident()
        self._turn = turn

    def current(self) -> Turn | None:
        """The turn that the calling thread is in."""
        return self._turn if self._thread == get_ident() else None

    def live(self) -> Turn:
        if (turn := self.current()) is None:
            raise RuntimeError(
                "this ctx was used outside its actor's turn: have a task or a blocking call "
                "return its result, and act on that in `then` or in a flow"
            )
        return turn

    def withdraw(self, turn: Turn, error: Exception) -> None:
        """Take back what a turn that raised has sent, and fail the asks that it had in hand."""
        replies = turn.replies()
        turn.outs, turn.timers, turn.erased = [*turn.last_words], None, False
        for reply in replies:
            failure = AskFailedError(f"{self.key} failed: {summary_of(error)}")
            failure.__cause__ = error
            turn.outs.append(Refusal(reply, failure))

    def fail_anyway(self, reply: Reply[Any], error: Exception) -> None:
        """Fail an ask with the error that is about to undo this turn."""
        to, turn = real(reply), self.current()
        if turn is not None and isinstance(to, Reply):
            turn.last_words += (Refusal(to, self._copy(error)),)

    def copy(self, value: object) -> object:
        return self._values.copy(value)

    # For `DurableCtx`.

    def own_address(self) -> Address[Any]:
        return self._directory.address_of(self.key)

    def address(self, kind: type[Keyed[N]], key: str) -> Address[N]:
        return self._directory.address(kind, key)

    def time(self) -> float:
        return self._outside.time()

    def send(self, to: Address[Any], msg: object) -> None:
        turn, route = self.live(), route_of(to)
        if type(route) is DurableRoute and route.home is self._directory:
            data = self._values.pack_saved(msg)
            turn.outs.append(Send(route.key, data))
            turn.size += len(data)
        else:
            turn.outs.append(Post(real(to), self._pack(turn, msg), copy_context()))

    def fail(self, reply: Reply[Any], error: Exception) -> None:
        turn = self.live()
        if not isinstance(error, Exception):
            raise TypeError(f"an ask fails with an Exception instance, not {error!r}")
        if not isinstance(to := real(reply), Reply):
            raise TypeError(f"expected the Reply that came with an ask, got {reply!r}")
        turn.outs.append(Refusal(to, self._copy(error)))

    def publish(self, group: str, msg: object) -> None:
        turn = self.live()
        turn.outs.append(Publication(check_name("a group", group), self._pack(turn, msg)))

    def set_timer(self, name: str, delay: float, msg: object) -> None:
        turn = self.live()
        name = check_name("a timer's name", name)
        check_seconds("delay", delay)
        if delay == math.inf:
            raise ValueError("a timer's delay must end: to stop a timer, use cancel_timer")
        if turn.erased:
            raise RuntimeError("this turn has called delete(), which would erase the timer")
        timer = Timer(float(delay), self._values.pack_saved(msg))
        turn.timers = turn.timers or {}
        turn.timers[name] = timer
        turn.size += len(timer.message)

    def cancel_timer(self, name: str) -> None:
        turn = self.live()
        turn.timers = turn.timers or {}
        turn.timers[check_name("a timer's name", name)] = None

    def delete(self) -> None:
        self.live().erased = True

    # For the stand-ins.

    def answer(self, reply: Reply[Any], msg: object) -> None:
        self._hold(Post(reply, self._pack(self.current(), msg), copy_context()))

    def refuse(self, reply: Reply[Any], error: Exception) -> None:
        self._hold(Refusal(reply, self._copy(error)))

    def keep(self, reply: Reply[Any]) -> None:
        if (turn := self.current()) is not None:
            turn.dropped.append(reply)

    def request(self, to: Address[Any], msg: object, ask: ReplyRoute) -> None:
        data, beside = self._pack(self.current(), msg)
        if type(route_of(to)) is not DurableRoute:
            beside = tuple(
                Reply(CopiedReply(each, self._values))
                if isinstance(each, Reply) and route_of(each) is ask
                else each
                for each in beside
            )
        self._hold(Post(to, Packed(data, beside), copy_context(), ask))

    def _copy(self, error: Exception) -> Exception:
        """The runtime's own error keeps its cause, as it does across a link."""
        return error if type(error) is AskFailedError else self._values.copy_error(error)

    def _pack(self, turn: Turn | None, msg: object) -> Packed:
        packed = self._values.pack(msg)
        if turn is not None:
            turn.size += len(packed.data)
        return Packed(packed.data, tuple(map(real, packed.beside))) if packed.beside else packed

    def _hold(self, out: Out) -> None:
        if (turn := self.current()) is not None:
            turn.outs.append(out)
        else:
            self._outside.after_save(out)


def summary_of(error: Exception) -> str:
    """An error's type and text, even if showing it raises."""
    return traceback.format_exception_only(error)[0].strip()
