"""One actor's queue.

Only the owning worker's thread changes a mailbox; other threads go through `Intake.post`. It is in
one of these states, and is in the worker's ready queue at most once:

    idle     empty, and `_idle` is the ready queue
    slot     one item waits: a message in `slot`, with `lone` True, or a signal in `lone`
    queue    items wait in `queue`; `lone` is None, and `_open` is the ready queue until it closes
    parked   held or closed, with nothing to run

A deque takes over 600 bytes, so one exists only while a second item waits. A `Lane` exists only
while something is out of the ordinary, and without one the worker checks nothing per message.
In `queue`, a signal follows a mark: the mailbox itself, which no user can send.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any

from .._actor import Actor
from .._address import Cancel, Route, nothing
from .._context import Ctx

if TYPE_CHECKING:
    from .worker import CoreWorker


class Signal:
    """Work of the runtime's own that runs on an actor's turn."""

    __slots__ = ()

    urgent = False
    """It passes messages, even held ones."""
    is_mail = False
    """It carries a message, so a closed mailbox refuses it."""

    def run(self, box: Any, /) -> None:
        """Do the work. Errors in user code are the signal's to catch."""
        raise NotImplementedError

    def enqueued(self) -> None:
        """Take note that this waits in the queue, where a hold would keep it."""

    def discard(self, box: Any, /) -> None:
        """Take note that this will never run."""


class _Bookmark(Signal):
    __slots__ = ("callback",)

    is_mail = True

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback = callback

    def run(self, box: Any, /) -> None:
        self.callback()

    discard = run


class Lane:
    """Whatever is out of the ordinary about a mailbox."""

    __slots__ = ("closed", "held", "marks", "parked", "urgent", "waiters")

    def __init__(self) -> None:
        self.closed = self.held = self.parked = False
        self.marks = 0
        self.urgent: deque[Signal] | None = None
        self.waiters: OrderedDict[object, Callable[[], object]] | None = None


class Mailbox(Route):
    """The route to a local actor."""

    __slots__ = ("_idle", "_open", "actor", "ctx", "lane", "lone", "queue", "slot", "worker")

    actor: Actor[Any]
    ctx: Ctx[Any]
    worker: CoreWorker
    slot: Any
    lone: Any
    queue: deque[Any] | None
    lane: Lane | None

    def refuse(self, msg: Any) -> None:
        """Report a message that came after the mailbox closed."""
        raise NotImplementedError

    def fail(self, error: Exception, where: str, msg: Any = None) -> None:
        """Apply the actor's policy to an error from its code."""
        raise NotImplementedError

    # From any thread.

    def deliver(self, msg: Any) -> None:
        worker = self.worker
        if worker.thread is not None and worker.thread == get_ident():
            self.push(msg)
        else:  # Intake.post, in line.
            envelope = worker.envelope
            envelope.items.extend((self, msg))
            if not envelope.deposited:
                worker.hand_over(envelope)

    def deliver_all(self, batch: list[Any], refused: Callable[[Any, Exception], object]) -> None:
        worker = self.worker
        if worker.thread == get_ident():
            super().deliver_all(batch, refused)
        elif batch:
            items: list[Any] = [self] * (2 * len(batch))
            items[1::2] = batch
            envelope = worker.envelope
            envelope.items.extend(items)
            worker.hand_over(envelope)

    def depth(self) -> int:
        """How many items wait. From another thread it is a recent value."""
        queue, lane = self.queue, self.lane
        if queue is not None:
            return len(queue) - (lane.marks if lane else 0)
        return 1 if self._idle is None and lane is None else 0

    @property
    def closed(self) -> bool:
        lane = self.lane
        return lane is not None and lane.closed

    def when_caught_up(self, callback: Callable[[], object]) -> Cancel:
        self.worker.call(self.signal, _Bookmark(callback))
        return nothing

    def has_room(self) -> bool:
        # Whatever is in the inbox might be ours. Read it first: it moves from there to here.
        inbound = len(self.worker.envelope.items) // 2
        lane = self.lane
        if lane is not None and lane.waiters:
            return False
        return inbound + self.depth() < self.worker.config.actor_max_messages

    def when_room(self, callback: Callable[[], object]) -> Cancel:
        key = object()
        self.worker.call(self._enlist, (key, callback))
        return partial(self.worker.post, self._delist, key)

    # On the worker's thread.

    def push(self, msg: Any) -> None:
        """Queue a message."""
        ready = self._idle
        if ready is not None:
            self._idle = None
            self.slot = msg
            ready.append(self)
        elif self.lane is not None and self.lane.closed:
            self.refuse(msg)
        else:
            self._widen().append(msg)

    def signal(self, signal: Signal) -> None:
        """Queue a signal."""
        ready = self._idle
        if ready is not None:
            self._idle = None
            self.lone = signal
            ready.append(self)
        elif signal.urgent:
            self.urge(signal)
        else:
            lane = self.detour()
            if lane.closed and signal.is_mail:
                signal.discard(self)
                return
            self._widen().extend((self, signal))
            lane.marks += 1
            signal.enqueued()
            if not lane.held:
                self._wake(lane)

    def urge(self, signal: Signal) -> None:
        """Queue a signal ahead of all messages."""
        lane = self.detour()
        if lane.urgent is None:
            lane.urgent = deque()
        lane.urgent.append(signal)
        self._wake(lane)

    def hold(self, held: bool) -> None:
        """Begin or cease to run urgent signals only."""
        lane = self.detour()
        lane.held = held
        if not held:
            self._wake(lane)

    def close(self) -> None:
        """Take no more mail, and let waiting senders find that out."""
        if self._idle is not None:
            self._idle, self.lone, self.lane = None, None, Lane()
            self.lane.closed = self.lane.parked = True
            return
        lane = self.detour()
        lane.closed = True
        self._open = None
        if lane.waiters:
            self._wake(lane)

    def entries(self) -> Iterator[tuple[bool, Any]]:
        """Each queued item, after whether it is a signal."""
        self.detour()
        items = iter(self.queue or ())
        for item in items:
            yield (True, next(items)) if item is self else (False, item)

    def take_all(self) -> list[tuple[bool, Any]]:
        """Empty the queue, and return its `entries`."""
        entries = list(self.entries())
        if entries:
            self._widen().clear()
            self.detour().marks = 0
        return entries

    def put_back(self, entries: list[tuple[bool, Any]]) -> None:
        """Put `entries` at the front, in order, even if the mailbox is closed."""
        lane = self.detour()
        queue = self._widen()
        for is_signal, item in reversed(entries):
            queue.appendleft(item)
            if is_signal:
                queue.appendleft(self)
                lane.marks += 1
        self._wake(lane)

    def detour(self) -> Lane:
        """Leave the fast path until the mailbox is ordinary again."""
        if self.lane is None:
            if self._idle is not None:
                self._idle.append(self)
                self._idle = None
                self.lone = None
            elif self.queue is None:
                self._widen()
            self.lane = self.lane or Lane()
        return self.lane

    def rest(self) -> None:
        """End a turn that did not come from the slot: go back in line, park, or go idle."""
        lane = self.lane
        ready = self.worker.ready
        if lane is not None:
            while lane.waiters and self._admits():
                lane.waiters.popitem(last=False)[1]()
            if lane.held or lane.closed:
                if lane.urgent or (self.queue and not lane.held):
                    ready.append(self)
                else:
                    lane.parked = True
                    lane.urgent = None
                    if not self.queue:
                        self.queue = self._open = None
                return
            if lane.urgent or lane.marks or lane.waiters:
                ready.append(self)
                return
            self.lane = None
        if self.queue:
            ready.append(self)
        else:
            self.queue = self._open = None
            self.lone = True
            self._idle = ready

    def _widen(self) -> deque[Any]:
        """Return the queue, making it if need be. The mailbox must not be idle."""
        queue = self.queue
        if queue is None:
            queue = self.queue = deque()
            lane = self.lane
            if lane is None or not lane.closed:
                self._open = self.worker.ready
            if lane is None:
                lone, self.lone = self.lone, None
                if lone is True:
                    queue.append(self.slot)
                    self.slot = None
                else:
                    self.signal(lone)
        return queue

    def _wake(self, lane: Lane) -> None:
        if lane.parked:
            lane.parked = False
            self.worker.ready.append(self)

    def _admits(self) -> bool:
        return self.closed or self.depth() < self.worker.config.actor_max_messages

    def _enlist(self, waiter: tuple[object, Callable[[], object]]) -> None:
        key, callback = waiter
        lane = self.lane
        if (lane is None or not lane.waiters) and self._admits():
            callback()
            return
        lane = self.detour()
        if lane.waiters is None:
            lane.waiters = OrderedDict()
        lane.waiters[key] = callback

    def _delist(self, key: object) -> None:
        if self.lane is not None and self.lane.waiters:
            self.lane.waiters.pop(key, None)


# The same slot, by the name that every route has.
Mailbox._mailbox_worker = vars(Mailbox)["worker"]
