"""The plain actor that gives one durable actor its turns, and makes each a transaction.

The runtime sees the real messages, so traces and failures name them. Their letters wait in
`expected`, in the same order. The host's policy is `Resume`: it undoes a turn that raises, and lets
the error go on to the runtime to be logged.

A turn that is interrupted, as by Ctrl-C, stays open for good. So nothing of it is reported, and
nor is anything after it.
"""

import functools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from trio.lowlevel import enable_ki_protection

from swactor_core import Actor, Ctx, lowlevel

from ._directory import Directory
from ._effects import Outside, TurnEffects
from ._errors import LoadError, logger
from ._replies import held
from ._turns import Instance, Letter, SavedLetter, Turn
from ._work import Work

T = TypeVar("T")


class Office(Outside, Protocol):
    """Whom a host reports to. Safe from any thread, and heard in order."""

    def report(self, turn: Turn) -> None: ...
    def abandoned(self, msg: object) -> None: ...
    def work_ended(self) -> None: ...
    def host_ended(self, host: "Host") -> None: ...


class Host(Actor[Any]):
    """For its worker's thread, but for `expect`."""

    def __init__(self, office: Office, instance: Instance, directory: Directory) -> None:
        self.expected: deque[Letter] = deque()
        self._office = office
        self._instance = instance
        self._values = directory.values
        self._effects = TurnEffects(instance.key, directory, office)
        self._work = Work(self._effects, self)
        self._ctx: Ctx[Any] | None = None
        self._working = False
        self._errors: tuple[Exception, ...] = ()  # Those that the runtime is about to be given.
        self._afterwards: tuple[Callable[[], object], ...] = ()

    def expect(self, letter: Letter) -> object:
        """Return the message of a letter, which the caller must deliver next."""
        if type(letter) is not SavedLetter:
            data, beside = letter.packed
            letter.value = self._values.unpack(data, [held(a, self._effects) for a in beside])
        self.expected.append(letter)
        return letter.value

    def handle(self, ctx: Ctx[Any], msg: object) -> None:
        if not self.expected or self.expected[0].value is not msg:
            raise TypeError(f"this only hosts {self._instance.key}: send to cluster.address(...)")
        self._ctx, letter = ctx, self.expected.popleft()
        letter.value = None
        turn = self._instance.begin(letter)
        if letter.ask is not None and not letter.ask.waiting:
            self._office.abandoned(msg)
        elif not turn.stale:
            self._run(turn, self._handle, msg)
            return
        turn.working = self._working
        self._office.report(turn)

    def on_stop(self, ctx: Ctx[Any], error: Exception | None) -> None:
        for unreported in self._errors:
            logger.error("%s failed as it ended", self._instance.key, exc_info=unreported)
        self._office.host_ended(self)

    def cut_short(self, ctx: Ctx[Any], why: str) -> None:
        """Cancel all the actor's work."""
        if self._working:
            logger.warning("%s is cancelled, since %s", self._instance.key, why)
            self.turn(functools.partial(lowlevel.cancel_work, ctx))

    # As the wrapper of the actor's other turns.

    def turn(self, step: Callable[[], T]) -> T:
        if self._effects.current() is not None:  # As when one flow cancels another.
            return step()
        try:
            return self._run(self._instance.begin(None), step)
        except Exception as error:
            # The step's own work has been cancelled with the rest, so that would tell nobody.
            self._errors += (error,)
            assert self._ctx is not None
            lowlevel.give_turn(self._ctx.self_addr, self._report_error)
            return cast(T, None)

    def hold(self, effect: Callable[[], object]) -> None:
        self._work.hold(effect)

    # For `Work`.

    def core(self) -> Ctx[Any]:
        self._effects.live()
        assert self._ctx is not None
        return self._ctx

    def begin_work(self) -> Ctx[Any]:
        ctx = self.core()
        if not self._working:
            self._working = True
            lowlevel.wrap_turns(ctx, self)
            lowlevel.when_work_ends(ctx, self._work_ended)
        return ctx

    def spoil(self, error: Exception, then: Callable[[], object] | None) -> None:
        if (turn := self._effects.current()) is not None:
            turn.error = turn.error or error
            self._afterwards += (then,) if then else ()

    # Inside.

    def _handle(self, msg: object) -> None:
        handle: Callable[..., object] = self._instance.actor.handle
        if (returned := handle(self._work.ctx, msg)) is not None:
            lowlevel.check_finished("handle", returned)

    def _run(self, turn: Turn, fn: Callable[..., T], *args: object) -> T:
        self._effects.enter(turn)
        try:
            result = fn(*args)
            if turn.error is not None:
                raise turn.error
            if turn.erased:
                self._cancel_work()
            self._instance.finish(turn)
        except Exception as error:
            self._undo(turn, error)
            raise
        self._end(turn)
        return result

    def _undo(self, turn: Turn, error: Exception) -> None:
        turn.error = error
        note = f"It undid a turn of {self._instance.key}."
        if note not in getattr(error, "__notes__", ()):
            with suppress(AttributeError):  # It may be a frozen dataclass.
                error.add_note(note)
        self._cancel_work()
        try:
            self._instance.undo()
        except LoadError:  # As when a transient field's factory raises. Half a turn is still there.
            logger.exception("%s could not be undone, and leaves memory", self._instance.key)
            self._afterwards = ()
            lowlevel.route_of(self.core().self_addr).kill()
        self._effects.withdraw(turn, error)
        self._end(turn)
        afterwards, self._afterwards = self._afterwards, ()
        # A saved message is now a dead letter, and must not also have been dealt with.
        for then in () if isinstance(turn.letter, SavedLetter) else afterwards:
            self.turn(then)

    def _report_error(self, ctx: Ctx[Any]) -> None:
        error, self._errors = self._errors[0], self._errors[1:]
        raise error

    @enable_ki_protection
    def _end(self, turn: Turn) -> None:
        self._effects.enter(None)
        turn.working = self._working
        self._office.report(turn)

    def _cancel_work(self) -> None:
        if self._working:
            lowlevel.cancel_work(self.core())

    def _work_ended(self) -> None:
        self._working = False
        self._office.work_ended()


@functools.lru_cache(maxsize=1024)
def host_class(kind: str) -> type[Host]:
    """A host that goes by the kind's name in logs, traces and statistics."""
    return type(kind, (Host,), {})
