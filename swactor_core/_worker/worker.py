"""A worker's turns: from an envelope to mailboxes, and from the ready queue to `handle`.

Everything here but `retire` and `quiet` runs on one thread at a time, the one that the engine
drives the worker on. Idle actors are in no queue, so they cost nothing.

A host may shield the runtime from Ctrl-C, but must leave user code open to it. The functions in
`CALL_USER_CODE` call such code, so Ctrl-C can land in them too. They do no more than take the next
item and run it. If one is interrupted, that item is lost, as it
would be at its handler's first line, and `tick` ends the runtime.
"""

import threading
from collections import deque
from collections.abc import Callable
from threading import get_ident
from typing import Any, Protocol, TypeVar

from .._address import nothing
from .._checks import check_finished
from .._config import RuntimeConfig
from .._envelope import Envelope
from .inbox import Errand, Inbox, Owner
from .mailbox import Mailbox, Signal, push_all

T = TypeVar("T")

_PIECE = 4096


class Runnable:
    """Something for an actor to do on a turn of its own, which it gets by `CoreWorker.schedule`.

    It stands in the ready queue and not in the mailbox, so it runs even while that is held.
    """

    __slots__ = ()

    _next = False  # No mailbox in the ready queue has this value.

    cell: Mailbox

    def resume(self) -> None:
        """Do the work. Errors in user code are the runnable's to catch."""
        raise NotImplementedError


class Tracer(Protocol):
    """Runs items in the worker's place while a trace is on."""

    def run(self, box: Any, is_signal: bool, item: Any, /) -> None: ...
    def resume(self, runnable: Runnable, /) -> None: ...


def invoke(fn: Callable[..., T], args: tuple[object, ...]) -> T:
    """Call user code."""
    return fn(*args)


def run_item(box: Mailbox, is_signal: bool, item: Any) -> None:
    """Run one signal or message."""
    if is_signal:
        item.run(box)
        return
    try:
        if (returned := box.actor.handle(box.ctx, item)) is not None:
            check_finished("handle", returned)
    except Exception as error:
        box.worker.owner.handler_failed(box, error, item)


class CoreWorker(Inbox):
    """The implementation of `Worker`."""

    def __init__(
        self,
        index: int,
        config: RuntimeConfig,
        owner: Owner,
        abort: Callable[[BaseException], object],
        after_tick: deque[Errand],
        asks_pending: Callable[[], bool],
    ) -> None:
        super().__init__(config, owner, abort, after_tick)
        self.index = index
        self.asks_pending = asks_pending
        self.schedule: Callable[[Runnable], None] = self.ready.append
        self.handled = 0
        self.current: Signal | None = None  # A signal may put itself here while it runs.
        self.finished = False
        self.failure: BaseException | None = None
        self.tracer: Tracer | None = None
        self._token: object = self.ready  # What `Ctx` holds during a turn.
        self.on_quiet: Callable[[], object] | None = None
        # `_busy` lasts from a receive to the tick that leaves nothing ready, and `epoch` counts
        # the receives, so that other threads can tell whether this worker stayed quiet.
        self._busy = False
        self.epoch = 0
        self._on_retired: Callable[[], object] | None = None
        self._late_lock = threading.RLock()

    def intercept(
        self, tracer: Tracer | None, wrap: Callable[[Any, bool, object], None] | None
    ) -> None:
        """Set who watches the turns, and who wraps the messages. Either ends the fast path."""
        self.tracer, self.wrap = tracer, wrap
        self._token = True if tracer is not None else () if wrap is not None else self.ready

    def quiet(self) -> bool:
        """Whether there is nothing to receive or run."""
        return not (self.envelope.items or self.deferred.items or self._busy)

    def retire(self, then: Callable[[], object]) -> None:
        """Finish as soon as nothing is ready, so that the engine's loop ends, and call `then`."""
        self._on_retired = then
        self.post(nothing, None)

    def next_up(self) -> str | None:
        if not self.ready:
            return None
        first = self.ready[0]
        return self.owner.describe(first.cell if isinstance(first, Runnable) else first)

    def receive(self, envelope: Envelope) -> None:
        if not self.finished:
            self._sort(envelope)

    def tick(self, budget: int, turn: int = 0) -> bool:
        """A `turn` overrides the budget as the length of a turn that has begun."""
        if self.finished:
            return False
        self.thread = get_ident()
        try:
            self.handled += self._give_turns(budget, turn)
        except BaseException as error:
            self.abort(error)
        while self.after_tick:
            try:
                fn, arg = self.after_tick.popleft()
            except IndexError:  # Another worker was quicker.
                break
            fn(arg)
        self.thread = None
        if self.ready:
            return True
        self._busy = False
        if self._on_retired is not None:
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
        """Run `signal` for an idle mailbox as a tick would, unless anything is ahead of it.

        This spares `await ask` the way through the inbox, which costs as much as the rest of it.
        """
        if box._idle is None or self._busy or self.envelope.items or self._token is not self.ready:
            return False
        ctx = box.ctx
        ctx._turn = self.ready
        self.thread = get_ident()
        try:
            signal.run(box)
        except BaseException as error:
            self.abort(error)
        ctx._turn = False
        self.thread = None
        self.handled += 1
        if self.ready or self.after_tick or self.on_quiet is not None:  # The engine must go on.
            self.post(nothing, None)
        return True

    def _give_turns(self, budget: int, turn: int) -> int:
        """Run at most `budget` items, and return how many."""
        ready, tracer, token = self.ready, self.tracer, self._token
        one_message = True if token is ready else self  # Off the fast path, no mailbox matches.
        box = ctx = msg = None
        left = budget
        try:
            while left > 0 and ready:
                for left in range(left - 1, -1, -1):  # noqa: B020  Faster than counting by hand.
                    box = ready.popleft()
                    if box._next is one_message:
                        # Idle before the handler runs: a send to itself then queues it again.
                        ctx = box.ctx
                        msg = box._slot
                        box._slot = None
                        box._idle = ctx._turn = ready
                        try:
                            if (returned := box.actor.handle(ctx, msg)) is not None:
                                check_finished("handle", returned)
                        except Exception as error:
                            self.owner.handler_failed(box, error, msg)
                    elif (msg := box._next) is False:
                        ctx = box.cell.ctx
                        ctx._turn = token
                        box.resume() if tracer is None else tracer.resume(box)
                    elif msg is not None and msg is not True and tracer is None:
                        ctx = box.ctx
                        ctx._turn = token
                        if box.closed:
                            box._next = False
                        else:
                            box._next = True
                            box._idle = ready
                        msg.run(box)
                    else:
                        ctx = box.ctx
                        left -= self._turn(box, turn or left + 1) - 1
                        ctx._turn = False
                        break
                    ctx._turn = False
                    if not ready:
                        break
        finally:
            if ctx is not None:
                ctx._turn = False
            box = msg = returned = None  # A traceback keeps this frame, but must keep no Reply.
        return budget - left

    def _turn(self, box: Mailbox, limit: int) -> int:
        """Run items from a mailbox's deque, and return how many, or 1 for none."""
        tracer, queue = self.tracer, box._use_queue()
        box.ctx._turn = token = self._token
        if limit > self.config.mailbox_waterlevel:
            limit = self.config.mailbox_waterlevel
        done = 0
        try:
            if queue and not (box._marks or box.held or box.closed) and token is self.ready:
                return self._handle_messages(box, queue, limit)
            run = run_item if tracer is None else tracer.run
            while done < limit and box._queue and not box.held:
                done += 1
                if box._queue[0] is box:
                    box._queue.popleft()
                    box._marks -= 1
                    run(box, True, box._queue.popleft())
                else:
                    run(box, False, box._queue.popleft())
            return done or 1
        finally:
            box.rest()

    def _handle_messages(self, box: Mailbox, queue: deque[Any], limit: int) -> int:
        """Run plain messages for as long as nothing else happens to their mailbox."""
        actor, ctx = box.actor, box.ctx
        box._open = self.ready
        try:
            for done in range(limit if limit < len(queue) else len(queue)):  # noqa: B007
                msg = queue.popleft()
                try:
                    if (returned := actor.handle(ctx, msg)) is not None:
                        check_finished("handle", returned)
                except Exception as error:
                    self.owner.handler_failed(box, error, msg)
                if box._open is None:
                    break
        finally:
            msg = actor = returned = None
        return done + 1

    def _sort(self, envelope: Envelope) -> None:
        self._busy = True
        self.epoch += 1
        self.thread = get_ident()
        envelope.deposited = False
        items = envelope.items
        end = len(items)
        for start in range(0, end, _PIECE):  # In pieces, so that the copies stay in the cache.
            stop = start + _PIECE if start + _PIECE < end else end
            push_all(self, items[start:stop:2], iter(items[start + 1 : stop : 2]))
        # Only now, so that `has_room` never misses a message between inbox and mailbox.
        del items[:end]
        self.thread = None

    def _receive_late(self, _: Envelope) -> None:
        """Once the worker has finished, senders sort their own mail, so that all is reported."""
        with self._late_lock:
            if self.thread is not None:
                return  # An observer of a dead letter is sending: the loop below has it.
            self.envelope.deposited = self.deferred.deposited = False
            while self.envelope.items or self.deferred.items:
                self._sort(self.envelope)
                self._sort(self.deferred)
            self._busy = False
        if (on_quiet := self.on_quiet) is not None:
            on_quiet()


CALL_USER_CODE = (invoke, run_item, CoreWorker._give_turns, CoreWorker._handle_messages)
