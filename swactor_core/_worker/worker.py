"""A worker: takes in envelopes, and gives ready actors their turns.

Everything here but `post`, `call` and `defer` runs on one thread at a time, the one that the
engine drives it on. Idle actors are in no queue, so they cost nothing.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any, Protocol, TypeVar

from .._address import nothing
from .._config import RuntimeConfig
from .._engine import Deposit
from .._envelope import Envelope
from .mailbox import Mailbox, Signal

T = TypeVar("T")

_BURST = 32
_PIECE = 4096


class Tracer(Protocol):
    """Runs items in the worker's place while a trace is on."""

    def run(self, box: Any, is_signal: bool, item: Any, /) -> None: ...


def invoke(fn: Callable[..., T], *args: Any) -> T:
    """Call user code. A host that shields the core from Ctrl-C lifts the shield here."""
    return fn(*args)


def run_item(box: Mailbox, is_signal: bool, item: Any) -> None:
    """Run one signal or message."""
    if is_signal:
        item.run(box)
        return
    try:
        box.actor.handle(box.ctx, item)
    except Exception as error:
        box.fail(error, "handle", item)


class _Errands:
    """Stands in an envelope where a mailbox would, for a call instead of a message."""

    _open = None

    def push(self, errand: tuple[Callable[[Any], object], Any]) -> None:
        errand[0](errand[1])


class CoreWorker:
    """The implementation of `Worker`."""

    def __init__(self, index: int, config: RuntimeConfig, asks_pending: Callable[[], bool]) -> None:
        self.index = index
        self.config = config
        self.asks_pending = asks_pending
        self.ready: deque[Mailbox] = deque()
        self.envelope = Envelope()
        self.deferred = Envelope(from_finalizer=True)
        self.deposit: Deposit = nothing
        self.thread = 0  # Who is in `receive` or `tick`.
        self.current: Any = None  # A signal may put itself here while it runs.
        self.handled = 0
        self.failure: BaseException | None = None
        self.finished = False
        self.tracer: Tracer | None = None
        self.on_fatal: Callable[[BaseException], object] = nothing
        # `busy` lasts from a receive to the tick that leaves nothing ready, and `epoch` counts
        # the receives, so that other threads can tell whether this worker stayed quiet.
        self.busy = False
        self.epoch = 0
        self.on_quiet: Callable[[], object] | None = None
        self._on_retired: Callable[[], object] | None = None
        self._afterlife = threading.RLock()
        self._errands = _Errands()

    def post(self, fn: Callable[[T], object], arg: T) -> None:
        """Have the worker call `fn(arg)`, behind everything already in its inbox."""
        self.envelope.items.extend((self._errands, (fn, arg)))
        self.hand_over(self.envelope)

    def call(self, fn: Callable[[T], object], arg: T) -> None:
        """Like `post`, but at once from the worker itself: in order with a send, either way."""
        if self.thread and self.thread == get_ident():
            fn(arg)
        else:
            self.post(fn, arg)

    def defer(self, fn: Callable[[T], object], arg: T) -> None:
        """Like `post`, from a finalizer."""
        self.deferred.items.extend((self._errands, (fn, arg)))
        self.hand_over(self.deferred)

    def attach(self, deposit: Deposit) -> None:
        """Use this inbox from now on, beginning with what was sent before."""
        self.deposit = deposit
        for envelope in (self.envelope, self.deferred):
            envelope.deposited = False
            if envelope.items:
                self.hand_over(envelope)

    def retire(self, then: Callable[[], object]) -> None:
        """Finish as soon as nothing is ready, so that the engine's loop ends, and call `then`."""
        self._on_retired = then

    def quiet(self) -> bool:
        """Whether there is nothing to receive or run."""
        return not (self.envelope.items or self.deferred.items or self.busy)

    def next_up(self) -> str | None:
        return self.ready[0].describe() if self.ready else None

    def receive(self, envelope: Envelope) -> None:
        if not self.finished:
            self._sort(envelope)

    def tick(self, budget: int, turn: int = 0) -> bool:
        """A `turn` overrides the budget as the length of a turn that has begun."""
        if self.finished:
            return False
        ready = self.ready
        self.thread = get_ident()
        tracer = self.tracer  # With one, neither of the two short ways below is taken.
        message: object = True if tracer is None else ...
        box = ctx = msg = None
        left = budget
        try:
            while left > 0 and ready:
                for left in range(left - 1, -1, -1):  # noqa: B020  Faster than counting by hand.
                    box = ready.popleft()
                    ctx = box.ctx
                    if box.lone is message:
                        # Idle before the handler runs: a send to itself then queues it again.
                        msg = box.slot
                        box.slot = None
                        box._idle = ctx._turn = ready
                        try:
                            box.actor.handle(ctx, msg)
                        except Exception as error:
                            box.fail(error, "handle", msg)
                    elif (msg := box.lone) is not None and tracer is None:
                        box.lone = True
                        box._idle = ctx._turn = ready
                        msg.run(box)
                    else:
                        left -= self._turn(box, turn or left + 1) - 1
                        ctx._turn = False
                        break
                    ctx._turn = False
                    if not ready:
                        break
        except BaseException as error:
            if ctx is not None:
                ctx._turn = False
            self.on_fatal(error)
        # A traceback keeps this frame, which must not keep a forgotten Reply alive.
        box = msg = None
        self.thread = 0
        self.handled += budget - left
        if ready:
            return True
        self.busy = False
        if self._on_retired is not None:
            # From here on, senders sort their own mail, so that none goes unreported.
            self.finished = True
            self.attach(self._receive_late)
            self._on_retired()
        if (on_quiet := self.on_quiet) is not None:  # Another thread may clear it.
            on_quiet()
        return False

    def round(self) -> None:
        """Give one turn to each actor that is ready now."""
        for _ in range(len(self.ready)):
            self.tick(1, self.config.mailbox_waterlevel)
        self.tick(0)

    def run_now(self, box: Mailbox, signal: Signal) -> bool:
        """Run `signal` for an idle mailbox as a tick would, unless anything is ahead of it."""
        if self.busy or self.envelope.items or self.tracer is not None:
            return False
        ctx = box.ctx
        ctx._turn = self.ready
        self.thread = get_ident()
        try:
            signal.run(box)
        except BaseException as error:
            self.on_fatal(error)
        ctx._turn = False
        self.thread = 0
        self.handled += 1
        if self.ready or self.on_quiet:  # The engine must go on from here.
            self.post(nothing, None)
        return True

    def _turn(self, box: Mailbox, limit: int) -> int:
        """Give any other turn, and return how many items it ran, or 1 for none."""
        ctx, tracer, queue = box.ctx, self.tracer, box.queue
        ctx._turn = self.ready if tracer is None else True
        run = run_item if tracer is None else tracer.run
        if limit > self.config.mailbox_waterlevel:
            limit = self.config.mailbox_waterlevel
        done = 0
        try:
            if queue is not None and box.lane is None and tracer is None:
                actor = box.actor
                for done in range(limit if limit < len(queue) else len(queue)):  # noqa: B007
                    item = queue.popleft()
                    try:
                        actor.handle(ctx, item)
                    except Exception as error:
                        box.fail(error, "handle", item)
                    if box.lane is not None:
                        break
                return done + 1
            lane = box.detour()
            while done < limit:
                if lane.urgent:
                    run(box, True, lane.urgent.popleft())
                elif lane.held or not box.queue:
                    break
                elif (item := box.queue.popleft()) is box:
                    lane.marks -= 1
                    run(box, True, box.queue.popleft())
                else:
                    run(box, False, item)
                done += 1
            return done or 1
        finally:
            item = actor = None  # type: ignore[assignment]
            box.rest()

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
        self.thread = 0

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

    def hand_over(self, envelope: Envelope) -> None:
        """Put an envelope in the inbox, unless it is there."""
        if not envelope.deposited:
            envelope.deposited = True
            self.deposit(envelope)

    def _receive_late(self, _: Envelope) -> None:
        with self._afterlife:
            if self.thread:  # An observer of a dead letter is sending: the loop below has it.
                return
            self.envelope.deposited = self.deferred.deposited = False
            while self.envelope.items or self.deferred.items:
                self._sort(self.envelope)
                self._sort(self.deferred)
            self.busy = False
        if (on_quiet := self.on_quiet) is not None:  # Another thread may clear it.
            on_quiet()
