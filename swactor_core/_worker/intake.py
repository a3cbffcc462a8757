"""A worker's way in: from any thread, by way of an envelope, into mailboxes."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any, TypeVar

from .._address import nothing
from .._engine import Deposit
from .._envelope import Envelope
from .mailbox import Mailbox

T = TypeVar("T")

_BURST = 32
_PIECE = 4096


class _Errands:
    """Stands in an envelope where a mailbox would, for a call instead of a message."""

    _open = None

    def push(self, errand: tuple[Callable[[Any], object], Any]) -> None:
        errand[0](errand[1])


class Intake:
    """The half of a worker that senders see."""

    def __init__(self) -> None:
        self.envelope = Envelope()
        self.deferred = Envelope(from_finalizer=True)
        self.deposit: Deposit = nothing
        self.ready: deque[Mailbox] = deque()
        self.thread: int | None = None  # Who is in `receive` or `tick`.
        self.finished = False
        self.on_fatal: Callable[[BaseException], object] = nothing
        # `busy` lasts from a receive to the tick that leaves nothing ready, and `epoch` counts
        # the receives, so that other threads can tell whether this worker stayed quiet.
        self.busy = False
        self.epoch = 0
        self.on_quiet: Callable[[], object] | None = None
        self._afterlife = threading.RLock()
        self._errands = _Errands()

    # From any thread.

    def post(self, fn: Callable[[T], object], arg: T) -> None:
        """Have the worker call `fn(arg)`, behind everything already in its inbox."""
        self.envelope.items.extend((self._errands, (fn, arg)))
        self.hand_over(self.envelope)

    def call(self, fn: Callable[[T], object], arg: T) -> None:
        """Like `post`, but at once from the worker itself: in order with a send, either way."""
        if self.thread is not None and self.thread == get_ident():
            fn(arg)
        else:
            self.post(fn, arg)

    def defer(self, fn: Callable[[T], object], arg: T) -> None:
        """Like `post`, from a finalizer."""
        self.deferred.items.extend((self._errands, (fn, arg)))
        self.hand_over(self.deferred)

    def hand_over(self, envelope: Envelope) -> None:
        """Put an envelope in the inbox, unless it is there."""
        if not envelope.deposited:
            envelope.deposited = True
            self.deposit(envelope)

    def quiet(self) -> bool:
        """Whether there is nothing to receive or run."""
        return not (self.envelope.items or self.deferred.items or self.busy)

    # On the thread that drives the worker.

    def attach(self, deposit: Deposit) -> None:
        """Use this inbox from now on, beginning with what was sent before."""
        self.deposit = deposit
        for envelope in (self.envelope, self.deferred):
            envelope.deposited = False
            if envelope.items:
                self.hand_over(envelope)

    def receive(self, envelope: Envelope) -> None:
        if not self.finished:
            self._sort(envelope)

    def finish(self) -> None:
        """From here on, senders sort their own mail, so that none goes unreported."""
        self.finished = True
        self.attach(self._receive_late)

    def _sort(self, envelope: Envelope) -> None:
        self.busy = True
        self.epoch += 1
        self.thread = get_ident()
        envelope.deposited = False
        items = envelope.items
        end = len(items)
        for start in range(0, end, _PIECE):  # In pieces, so that the copies stay in the cache.
            stop = start + _PIECE if start + _PIECE < end else end
            self._push_all(items[start:stop:2], iter(items[start + 1 : stop : 2]))
        # Only now, so that `has_room` never misses a message between inbox and mailbox.
        del items[:end]
        self.thread = None

    def _push_all(self, targets: list[Any], items: Iterator[Any]) -> None:
        ready = self.ready
        # A burst for one target is common, and can be moved in one piece once it has a queue.
        burst = len(targets) > _BURST and targets.count(targets[0]) == len(targets)
        for target, item in zip(targets, items):  # noqa: B905
            if target._open is ready:
                target.queue.append(item)
                if burst:
                    target.queue.extend(items)
                continue
            try:
                target.push(item)
            except BaseException as error:
                self.on_fatal(error)

    def _receive_late(self, _: Envelope) -> None:
        with self._afterlife:
            if self.thread is not None:
                return  # An observer of a dead letter is sending: the loop below has it.
            self.envelope.deposited = self.deferred.deposited = False
            while self.envelope.items or self.deferred.items:
                self._sort(self.envelope)
                self._sort(self.deferred)
            self.busy = False
        if (on_quiet := self.on_quiet) is not None:  # Another thread may clear it.
            on_quiet()
