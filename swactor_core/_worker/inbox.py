"""The way to a worker from any thread.

Senders append to the worker's one open envelope. Only the sender who finds that it has not been
deposited hands it to the engine, so a burst costs one wake-up and all threads share one order.
Besides messages, an envelope carries *errands*: calls for the worker to make on its own thread.
"""

from collections import deque
from collections.abc import Callable
from threading import get_ident
from typing import Any, Protocol, TypeVar

from .._address import nothing
from .._config import RuntimeConfig
from .._engine import Deposit
from .._envelope import Envelope

T = TypeVar("T")

EXHAUSTED = (MemoryError, RecursionError)
"""The errors that can strike between any two steps of the runtime's own code."""

Errand = tuple[Callable[[Any], object], object]


class Owner(Protocol):
    """What a worker needs from the layers above it."""

    def handler_failed(self, box: Any, error: Exception, msg: object, /) -> None: ...
    def describe(self, box: Any, /) -> str: ...
    def refuse(self, box: Any, msg: object, /) -> None: ...


class _Errands:
    """Stands in an envelope where a mailbox would."""

    _open = None

    def push(self, errand: Errand) -> None:
        errand[0](errand[1])


class Inbox:
    """The half of a worker that mailboxes and senders see.

    All workers share `after_tick`, and run its errands when a tick is over. That is where a step
    is mended that a `MemoryError` or `RecursionError` left half done, with no stack to mend it on.
    """

    def __init__(
        self,
        config: RuntimeConfig,
        owner: Owner,
        abort: Callable[[BaseException], object],
        after_tick: deque[Errand],
    ) -> None:
        self.config = config
        self.owner = owner
        self.abort = abort
        self.after_tick = after_tick
        self.envelope = Envelope()
        self.deferred = Envelope(from_finalizer=True)
        self.ready: deque[Any] = deque()  # Mailboxes and runnables, in the order of their turns.
        self.thread: int | None = None  # The thread that is in `receive` or `tick`.
        self.wrap: Callable[[Any, bool, object], None] | None = None
        """If set, it sends each message or ask in place of its mailbox."""
        self._deposit: Deposit = nothing
        self._errands = _Errands()

    def post(self, fn: Callable[[T], object], arg: T) -> None:
        """Have the worker call `fn(arg)`, behind everything already in its inbox."""
        self.envelope.items.extend((self._errands, (fn, arg)))
        self.hand_over(self.envelope)

    def call(self, fn: Callable[[T], object], arg: T) -> None:
        """Like `post`, but at once from the worker itself: in order with a send, either way."""
        if self.thread != get_ident():
            self.post(fn, arg)
            return
        try:
            fn(arg)
        except EXHAUSTED as error:
            self.after_tick.append((self.abort, error))
            raise

    def defer(self, fn: Callable[[T], object], arg: T) -> None:
        """Like `post`, from a finalizer."""
        self.deferred.items.extend((self._errands, (fn, arg)))
        self.hand_over(self.deferred)

    def hand_over(self, envelope: Envelope) -> None:
        """Put an envelope in the engine's inbox, unless it is there."""
        if envelope.deposited:
            return
        try:
            need_stack()
            envelope.deposited = True
            self._deposit(envelope)
        except EXHAUSTED:
            envelope.deposited = False
            self.after_tick.append((self.hand_over, envelope))
            raise

    def attach(self, deposit: Deposit) -> None:
        """Use this inbox from now on, beginning with what was sent before."""
        self._deposit = deposit
        for envelope in (self.envelope, self.deferred):
            envelope.deposited = False
            if envelope.items:
                self.hand_over(envelope)


def need_stack(frames: int = 8) -> None:
    """Run out of stack here, and not in the middle of a host's wake-up, which nothing can mend."""
    if frames:
        need_stack(frames - 1)
