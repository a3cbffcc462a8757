"""Events, dead letters and the log: how nothing gets lost silently.

Reports are made in the middle of the lifecycle's steps, which must go on whatever happens here. So
a report never raises: if it runs out of memory or stack, the runtime ends with that error.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec

from .._address import Address, Cancel, Route
from .._errors import ask_failed, ends_the_program, logger, summary_of
from .._events import ActorFailed, DeadLetter, DeadLetterReason, Event
from .._fields import ATOMS, replies_in, replies_near
from .._stages import Place
from .._worker.inbox import Errand
from .._worker.worker import invoke
from .tracebacks import drop_frames, prepare_for_log

P = ParamSpec("P")

# An observer may cause events of its own, say by forwarding to a dead actor. That must end.
_MAX_NESTING = 3
_MOST_NAMED = 10


def _never_raises(
    report: Callable[Concatenate["Reports", P], None],
) -> Callable[Concatenate["Reports", P], None]:
    @wraps(report)
    def guarded(self: "Reports", /, *args: P.args, **options: P.kwargs) -> None:
        try:
            report(self, *args, **options)
        except BaseException as error:
            self.after_tick.append((self.abort, error))

    return guarded


class Reports:
    """One runtime's observers and counts. Safe from any thread."""

    def __init__(self, abort: Callable[[BaseException], object]) -> None:
        self.abort = abort
        self.after_tick: deque[Errand] = deque()
        self.observers: dict[object, Callable[[Event], object]] = {}
        self.counts: Counter[str] = Counter()
        self._repeats: Counter[tuple[str, DeadLetterReason]] = Counter()
        self._timers: Counter[str] = Counter()  # What the shutdown has dropped, by type.
        self._lock = threading.Lock()
        self._thread = threading.local()

    def subscribe(self, observer: Callable[[Event], object]) -> Cancel:
        key = object()
        self.observers[key] = observer
        return partial(self.observers.pop, key, None)

    def restarted(self) -> None:
        with self._lock:
            self.counts["restarts"] += 1

    @_never_raises
    def emit(self, event: Event) -> None:
        """Tell the observers."""
        depth = getattr(self._thread, "depth", 0)
        if depth >= _MAX_NESTING:
            return
        self._thread.depth = depth + 1
        try:
            for observer in list(self.observers.values()):
                try:
                    invoke(observer, (event,))
                except BaseException as error:
                    if ends_the_program(error):
                        self.abort(error)
                    else:
                        logger.exception("an observer failed on %s", type(event).__name__)
        finally:
            self._thread.depth = depth

    @_never_raises
    def failure(
        self, event: ActorFailed, kind: str, place: Place, detail: str, held: list[object]
    ) -> None:
        """Report an error from an actor's code, and fail the asks in what that code `held`."""
        actor, error = event.address._route.describe(), event.error
        message = type(event.message).__name__ if place is Place.HANDLE else None
        where = f"{place.value} on {message}" if message else f"{place.value} {detail}".strip()
        about = {"actor": actor, "actor_class": kind, "message_type": message}
        prepare_for_log(error)
        logger.error("%s failed in %s", actor, where, exc_info=error, extra=about)
        with self._lock:
            self.counts["failures"] += 1
        if self.observers:
            self.emit(event)
        why = f"{actor} failed in {where}"
        find = replies_in if message else replies_near
        for route in [reply._route for each in held for reply in find(each)]:
            route.fail(ask_failed(f"{why}: {summary_of(error)}", error))
        # A reply that lay deeper is collected now, unless somebody else still means to answer it.
        outer, self._thread.failure = self.current_failure(), (why, error)
        drop_frames(error)
        held.clear()
        self._thread.failure = outer

    def current_failure(self) -> tuple[str, Exception] | None:
        """The failure whose values this thread is letting go of, described and as itself."""
        return getattr(self._thread, "failure", None)

    @_never_raises
    def unheard(self, who: Route, what: str, error: Exception) -> None:
        """Log the error of work that was cancelled, or that nobody waits for any more."""
        text = "%s of %s failed, but was cancelled or given up before anybody heard"
        logger.error(text, what, who.describe(), exc_info=error)

    @_never_raises
    def refusal(self, to: Address[Any], msg: object, error: Exception) -> None:
        """Report a message that `error` kept from its target, where nobody can catch that."""
        if ends_the_program(error):
            self.abort(error)
        else:
            logger.error("%s refused %s", to._route.describe(), type(msg).__name__, exc_info=error)
        self.dead_letter(to, msg, DeadLetterReason.REFUSED, error)

    @_never_raises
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
        self._pass_on(to, msg, reason, cause)

    def dropped_timer(self, to: Route, msg: object, by_shutdown: bool) -> None:
        """Report the message of a timer that never fired.

        An actor that ends with a timeout pending is ordinary, so that is not logged. One that the
        shutdown ends may have had a retry pending, so those are logged together at the close.
        """
        with self._lock:
            self.counts["dead_letters"] += 1
            if by_shutdown:
                self._timers[type(msg).__name__] += 1
        if self.observers or type(msg) not in ATOMS:
            self._pass_on(Address(to), msg, DeadLetterReason.TIMER_DROPPED, None)

    @_never_raises
    def log_dropped_timers(self) -> None:
        if self._timers:
            logger.warning(
                "the runtime ended before %d message(s) from send_after were due (%s). If they are "
                "work that must be done, wait for it before leaving, or do it in on_drain; if "
                "not, cancel their timers in on_drain",
                self._timers.total(),
                ", ".join(f"{n} {name}" for name, n in self._timers.most_common(_MOST_NAMED)),
            )

    @_never_raises
    def _pass_on(
        self, to: Address[Any], msg: object, reason: DeadLetterReason, cause: Exception | None
    ) -> None:
        for reply in replies_in(msg):
            why = f"{type(msg).__name__} did not reach {to._route.describe()}: {reason.value}"
            reply._route.fail(ask_failed(why, cause))
        # Forwarding an event to a dead actor on another worker would otherwise never end.
        if self.observers and type(msg) is not DeadLetter:
            self.emit(DeadLetter(to, msg, reason))
