"""One actor's queue.

Only its worker's thread changes a mailbox; other threads go through the inbox. A mailbox holds
messages and *signals*, which are the runtime's own mail, such as an ask or a timer's tick. It is in
the worker's ready queue at most once, and `_next` tells the worker what to do there:

    True      a message waits in `_slot`; or, if `_idle` is set, nothing waits
    a signal  that signal waits
    None      items wait in `_queue`, or the worker is taking them from it
    False     the mailbox is parked: it is held, or closed and empty, and not in the ready queue

A deque takes over 600 bytes, so there is one only while the slot will not do. In it, a signal
follows a mark: the mailbox itself, which no user can send.

`_idle` and `_open` hold the ready queue while a message may go straight into the slot or the
deque, and are `None` otherwise. So one identity test tells `Ctx.send` that it may do so.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from threading import get_ident
from typing import Any

from .._actor import Actor
from .._address import Cancel, Route, nothing
from .._context import Ctx
from .inbox import Inbox

Entry = tuple[bool, Any]
"""Whether a queued item is a signal, and the item."""

_BURST = 32


class Signal:
    """Mail of the runtime's own, which waits its turn among an actor's messages."""

    __slots__ = ()

    is_message = False
    """Whether it counts as a message: a closed mailbox refuses it, and an end discards it."""
    wanted = True
    """Whether running it would still have a message handled."""

    def run(self, box: Any, /) -> None:
        """Do the work. Errors in user code are the signal's to catch."""
        raise NotImplementedError

    def discard(self, box: Any, /) -> None:
        """Take note that this message will never be handled."""


class _Bookmark(Signal):
    __slots__ = ("_callback",)

    is_message = True

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback

    def run(self, box: object, /) -> None:
        self._callback()

    discard = run


class Mailbox(Route):
    """The route to a local actor."""

    __slots__ = (
        *("_idle", "_marks", "_next", "_open", "_queue", "_slot", "_waiters"),
        *("actor", "closed", "ctx", "held", "serial", "worker"),
    )

    def __init__(self, serial: int, worker: Inbox, actor: Actor[Any], ctx: Ctx[Any]) -> None:
        self.serial = serial
        self.worker = worker
        self.actor: Any = actor  # Its `handle` can be replaced, so may return anything.
        self.ctx = ctx
        self.closed: bool = False
        self.held = False
        self._idle = worker.ready
        self._open = self._slot = None
        self._next: bool | Signal | None = True
        self._queue: deque[Any] | None = None
        self._marks = 0
        self._waiters: OrderedDict[object, Callable[[], object]] | None = None

    # From any thread.

    def deliver(self, msg: Any) -> None:
        worker = self.worker
        if worker.wrap is not None:
            worker.wrap(self, False, msg)
        elif worker.thread is not None and worker.thread == get_ident():
            self.push(msg)
        else:
            envelope = worker.envelope
            envelope.items.extend((self, msg))
            if not envelope.deposited:
                worker.hand_over(envelope)

    def deliver_all(self, batch: list[Any], refused: Callable[[Any, Exception], object]) -> None:
        worker = self.worker
        if worker.thread == get_ident() or worker.wrap is not None:
            super().deliver_all(batch, refused)
        elif batch:
            items: list[object] = [self] * (2 * len(batch))
            items[1::2] = batch
            worker.envelope.items.extend(items)
            worker.hand_over(worker.envelope)

    def depth(self) -> int:
        """How many items wait. From another thread it is a recent value."""
        if (queue := self._queue) is not None:
            return len(queue) - self._marks
        return 1 if self._next and self._idle is None else 0

    def when_caught_up(self, callback: Callable[[], object]) -> Cancel:
        self.worker.call(self.signal, _Bookmark(callback))
        return nothing

    def has_room(self) -> bool:
        # Whatever is in the inbox might be ours. Read it first: it moves from there to here.
        inbound = len(self.worker.envelope.items) // 2
        return not self._waiters and inbound + self.depth() < self.worker.config.actor_max_messages

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        key = object()
        self.worker.call(self._add_waiter, (key, callback))
        return partial(self.worker.post, self._drop_waiter, key)

    # On the worker's thread.

    def push(self, msg: Any) -> None:
        """Queue a message."""
        if (ready := self._idle) is not None:
            self._idle = None
            self._slot = msg
            ready.append(self)
        elif self.closed:
            self.worker.owner.refuse(self, msg)
        else:
            self._use_queue().append(msg)

    def signal(self, signal: Signal) -> None:
        """Queue a signal."""
        if (ready := self._idle) is not None:
            self._idle = None
            self._next = signal
            ready.append(self)
        elif self.closed and signal.is_message:
            signal.discard(self)
        else:
            self._use_queue().extend((self, signal))
            self._marks += 1
            if self._next is False and not self.held:
                self.rest()

    def has_mail_due(self) -> bool:
        """Whether anything in here is about to run."""
        return not self.held and self._idle is None and bool(self._next or self._queue)

    def hold(self) -> None:
        """Run nothing from here until `release`."""
        self.held = True
        self._leave_fast_path()

    def release(self) -> None:
        self.held = False
        if self._next is False:
            self.rest()

    def close(self, last: Signal | None = None) -> None:
        """Take no more messages, and let waiting senders find that out. Queue `last`, if given."""
        self.closed = True
        if last is not None and (ready := self._idle) is not None:
            self._idle, self._next = None, last
            ready.append(self)
            return
        self._leave_fast_path()
        if last is not None:
            self.signal(last)
        if self._waiters:
            self._admit()

    def entries(self) -> Iterator[Entry]:
        """What waits in a mailbox that is held or closed, and so has no message in its slot."""
        items = iter(self._queue or ())
        for item in items:
            yield (True, next(items)) if item is self else (False, item)

    def has_messages(self) -> bool:
        """Whether any of its `entries` counts as a message."""
        return bool(self._queue) and any(not mark or it.is_message for mark, it in self.entries())

    def take_all(self) -> list[Entry]:
        """Empty a mailbox that is held or closed, and return its `entries`."""
        entries = list(self.entries())
        self._queue, self._marks = None, 0
        return entries

    def put_back(self, entries: list[Entry]) -> None:
        """Put `entries` at the front, in order, even if the mailbox is closed."""
        self._leave_fast_path()
        queue = self._use_queue()
        self._open = None
        for is_signal, item in reversed(entries):
            queue.appendleft(item)
            if is_signal:
                queue.appendleft(self)
                self._marks += 1
        if self._next is False:
            self.rest()

    def rest(self) -> None:
        """After a turn, or when parked: join the ready queue, park, or go idle."""
        if self._waiters:
            self._admit()
        ready = self.worker.ready
        if self._queue:
            self._open = None if self.closed else ready
            self._next = False if self.held else None
            if not self.held:
                ready.append(self)
        else:
            self._queue = self._open = None
            self._next = not (self.held or self.closed)
            self._idle = ready if self._next else None

    def _leave_fast_path(self) -> None:
        """Make senders, and a turn that is under way, look at this mailbox's state again."""
        if self._idle is not None:
            self._idle, self._next = None, False
        elif self._next:
            self._use_queue()
        self._open = None

    def _use_queue(self) -> deque[Any]:
        """Return the deque, with whatever was in the slot. The mailbox must not be idle."""
        queue = self._queue
        if queue is None:
            queue = self._queue = deque()
            self._open = None if self.closed else self.worker.ready
            if self._next is True:
                queue.append(self._slot)
                self._slot = self._next = None
            elif self._next:
                queue.extend((self, self._next))
                self._marks, self._next = 1, None
        return queue

    def _has_space(self) -> bool:
        return self.closed or self.depth() < self.worker.config.actor_max_messages

    def _admit(self) -> None:
        while self._waiters and self._has_space():
            self._waiters.popitem(last=False)[1]()

    def _add_waiter(self, waiter: tuple[object, Callable[[], object]]) -> None:
        key, callback = waiter
        if not self._waiters and self._has_space():
            callback()
            return
        self._use_queue()  # Only a turn from the deque ends in `rest`, which admits waiters.
        self._waiters = self._waiters or OrderedDict()
        self._waiters[key] = callback

    def _drop_waiter(self, key: object) -> None:
        if self._waiters:
            self._waiters.pop(key, None)


def push_all(worker: Inbox, targets: list[Any], items: Iterator[object]) -> None:
    """Put each item of an envelope into its mailbox, or run it if it is an errand."""
    ready = worker.ready
    # A burst for one target is common, and can be moved in one piece once it has a deque.
    burst = len(targets) > _BURST and targets.count(targets[0]) == len(targets)
    for target, item in zip(targets, items):  # noqa: B905
        if target._open is ready:
            target._queue.append(item)
            if burst:
                target._queue.extend(items)
            continue
        try:
            target.push(item)
        except BaseException as error:
            worker.abort(error)
