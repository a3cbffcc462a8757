"""A worker's turns: from the ready queue to `handle`.

Everything here but `retire` runs on one thread at a time, the one that the engine drives it on.
Idle actors are in no queue, so they cost nothing. For the states of a mailbox, see its module.
"""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from typing import Any, Protocol, TypeVar

from .._address import nothing
from .._config import RuntimeConfig
from .intake import Intake
from .mailbox import Mailbox, Signal

T = TypeVar("T")

_NEVER = object()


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


class CoreWorker(Intake):
    """The implementation of `Worker`."""

    def __init__(self, index: int, config: RuntimeConfig, asks_pending: Callable[[], bool]) -> None:
        super().__init__()
        self.index = index
        self.config = config
        self.asks_pending = asks_pending
        self.current: Any = None  # A signal may put itself here while it runs.
        self.handled = 0
        self.failure: BaseException | None = None
        self.tracer: Tracer | None = None
        self._on_retired: Callable[[], object] | None = None

    def retire(self, then: Callable[[], object]) -> None:
        """Finish as soon as nothing is ready, so that the engine's loop ends, and call `then`."""
        self._on_retired = then

    def next_up(self) -> str | None:
        return self.ready[0].describe() if self.ready else None

    def tick(self, budget: int, turn: int = 0) -> bool:
        """A `turn` overrides the budget as the length of a turn that has begun."""
        if self.finished:
            return False
        ready = self.ready
        self.thread = get_ident()
        tracer = self.tracer  # With one, neither of the two short ways below is taken.
        message: object = True if tracer is None else _NEVER  # What `lone` is for one message.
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
                    elif (msg := box.lone) is not None and tracer is None:  # One signal.
                        box.lone = True
                        box._idle = ctx._turn = ready
                        msg.run(box)
                    else:  # A queue.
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
        self.thread = None
        self.handled += budget - left
        if ready:
            return True
        self.busy = False
        if self._on_retired is not None:
            self.finish()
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
        self.thread = None
        self.handled += 1
        if self.ready or self.on_quiet is not None:  # The engine must go on from here.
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
