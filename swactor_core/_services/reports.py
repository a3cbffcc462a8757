"""Events, dead letters and the log: how nothing gets lost silently."""

import logging
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import MemberDescriptorType
from typing import Any

from .._address import Address, Cancel, Reply, nothing
from .._errors import AskFailedError
from .._events import ActorFailed, DeadLetter, DeadLetterReason, Event
from .._worker.worker import invoke
from .tracebacks import drop_frames

logger = logging.getLogger("swactor")

# An observer may cause events of its own, say by forwarding to a dead actor. That must end.
_MAX_NESTING = 3


def replies_in(msg: Any) -> list[Reply[Any]]:
    """The replies that are `msg` itself or its direct fields."""
    fields: list[Any] = [msg]
    for cls in type(msg).__mro__[:-1]:
        if cls in (tuple, list, dict):  # Not by its own `__iter__`, which could do anything.
            fields += vars(cls)["values" if cls is dict else "__iter__"](msg)
        for name, field in vars(cls).items() if cls.__module__ != "builtins" else ():
            if type(field) is MemberDescriptorType or name == "__dict__":
                with suppress(Exception):  # An empty slot, or a proxy that hides its fields.
                    value = field.__get__(msg)
                    fields += value.values() if name == "__dict__" else (value,)
    return [field for field in fields if issubclass(type(field), Reply)]


def summary_of(error: BaseException | None) -> str:
    """An error's type and text, even if showing it raises."""
    return traceback.format_exception_only(error)[0].strip()


def ask_failed(why: str, cause: Exception | None) -> AskFailedError:
    """Build the error of an ask that can no longer be answered."""
    error = AskFailedError(why)
    error.__cause__ = cause
    return error


class Reports:
    """One runtime's observers and counts. Safe from any thread."""

    def __init__(self) -> None:
        self.observers: dict[object, Callable[[Event], object]] = {}
        self.on_fatal: Callable[[BaseException], object] = nothing
        self.counts: Counter[str] = Counter()
        self._repeats: Counter[tuple[object, ...]] = Counter()
        self._lock = threading.Lock()
        self._nesting = threading.local()

    def subscribe(self, observer: Callable[[Event], object]) -> Cancel:
        key = object()
        self.observers[key] = observer
        return partial(self.observers.pop, key, None)

    def count(self, what: str) -> None:
        with self._lock:
            self.counts[what] += 1

    def emit(self, event: Event) -> None:
        if not self.observers:
            return
        depth = getattr(self._nesting, "depth", 0)
        if depth >= _MAX_NESTING:
            return
        self._nesting.depth = depth + 1
        try:
            for observer in list(self.observers.values()):
                try:
                    invoke(observer, event)
                except Exception:
                    logger.exception("an observer failed on %s", type(event).__name__)
                except BaseException as error:
                    self.on_fatal(error)
        finally:
            self._nesting.depth = depth

    def failure(self, event: ActorFailed, where: str) -> None:
        """Report an error from an actor's code, and fail the asks that its message carried."""
        address, error, msg = event.address, event.error, event.message
        subject = f" on {type(msg).__name__}" if msg is not None or where == "handle" else ""
        summary = f"{address._route.describe()} failed in {where}{subject}"
        logger.error("%s", summary, exc_info=error)
        self.count("failures")
        self.emit(event)
        for reply in replies_in(msg):
            reply._route.fail(ask_failed(f"{summary}: {summary_of(error)}", error))
        drop_frames(error)

    def refusal(self, to: Address[Any], msg: Any, error: Exception) -> None:
        """Report a message that `error` kept from its target, where nobody can catch that."""
        logger.error("%s refused %s", to._route.describe(), type(msg).__name__, exc_info=error)
        self.dead_letter(to, msg, DeadLetterReason.REFUSED, error)

    def dead_letter(
        self, to: Address[Any], msg: Any, reason: DeadLetterReason, cause: Exception | None = None
    ) -> None:
        """Report a message that will never be handled, and fail the asks that it carried."""
        name = type(msg).__name__
        late = reason is DeadLetterReason.LATE_REPLY
        with self._lock:
            self.counts["dead_letters"] += 1
            self.counts["late_replies"] += late
            self._repeats[name, reason] = seen = self._repeats[name, reason] + 1
        # The core has no clock of its own, so the log thins out by count: 1, 2, 4, 8, ...
        if not late and seen & (seen - 1) == 0:
            logger.warning(
                "dead letter: %s to %s: %s (%d like it so far)",
                *(name, to._route.describe(), reason.value, seen),
            )
        for reply in replies_in(msg):
            why = f"{name} did not reach {to._route.describe()}: {reason.value}"
            reply._route.fail(ask_failed(why, cause))
        # Forwarding an event to a dead actor on another worker would otherwise never end.
        if type(msg) is not DeadLetter:
            self.emit(DeadLetter(to, msg, reason))
