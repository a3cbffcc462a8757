"""Workers that run on Trio's own thread, in slices of about a millisecond.

Each worker has a task that waits on a memory channel. But waking a task costs a pass of Trio's
scheduler, so code that is about to wait for an actor may *borrow* parked workers: between
`Slicer.borrow` and `Slicer.run`, their envelopes are kept back and then run on the spot. Every
slice borrows too, so a message between two inline workers costs no pass either.
"""

import contextvars
import logging
import math
from collections import Counter, deque
from collections.abc import Callable
from threading import get_ident
from time import perf_counter
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core import Address
from swactor_core.lowlevel import Ask, Envelope, Worker, route_of

from ._portal import Portal

logger = logging.getLogger("swactor.stalls")

_run_now = Ask.run_now  # Binding it for each ask would allocate.

_SLICE = 0.001
_HASTE = 1.5e-6  # Messages that come closer together than this are cheaper in a batch.
_STALL = 0.05
_STALLS_TO_WARN = 3
_SHORTEST_WATCH, _LONGEST_WATCH = 256, 65_536


class Slicer:
    """Runs the slices of one engine's inline workers. Use it on Trio's thread only."""

    def __init__(self) -> None:
        self.context = contextvars.copy_context()
        self.borrowing = False
        self.first: InlineLoop | None = None
        self.kept: deque[tuple[InlineLoop, Envelope | None]] = deque()
        # Time in slices since a worker's task last ran, which shows that Trio has had a turn.
        self.spent = math.inf  # With no inline workers, there is nothing to borrow.
        self._stalls: Counter[str] = Counter()
        self._handed = self._timed_at = self._rush_since = 0.0
        self._untimed = 0

    def borrow(self) -> None:
        """Keep back envelopes for parked workers. `run` must follow, with no `await` between."""
        self.borrowing = self.spent < _SLICE

    def run(self) -> None:
        """Run the workers whose envelopes were kept back."""
        kept = self.kept
        while kept:
            loop, envelope = kept.popleft()
            if self.spent < _SLICE and not loop.waiting:
                self.spent += self.context.run(loop.slice, envelope, _SLICE - self.spent)
            else:
                loop.put(envelope)
        self.borrowing = False

    @enable_ki_protection
    def hand(self, deliver: Callable[[Any], None], msg: Any) -> None:
        """Deliver a message, and borrow its worker."""
        if perf_counter() - self._handed < _HASTE:
            deliver(msg)
        else:
            self.borrow()
            try:
                deliver(msg)
            finally:
                self.run()
        self._handed = perf_counter()

    def lead(self, ask: Any, to: Address[Any]) -> None:
        """Send an ask from `lowlevel.new_ask`, and borrow whichever workers it takes to answer."""
        if self.spent >= _SLICE:
            ask.send(to)
            return
        self.borrowing = True
        start = 0.0 if self._untimed else perf_counter()
        try:
            self.context.run(_run_now, ask, to)
        finally:
            if start:
                self._account(to, start)
            else:
                self._untimed -= 1
            if self.kept:
                self.run()
            self.borrowing = False

    def _account(self, to: Address[Any], start: float) -> None:
        """Count an ask's time. In a rush of them, as in a tick, the clock is read once a turn.

        A turn's worth that was quick is not counted: queueing those asks would have held up Trio
        for about as long.
        """
        assert self.first is not None
        now = perf_counter()
        rush = now - self._timed_at < _SLICE / 4
        if not (rush and self._rush_since):
            self.spent += now - (self._rush_since or start)
        if now - start > _STALL:
            self.blame(route_of(to).describe(), now - start)
        self._untimed = self.first.budget - 1 if rush else 0
        self._timed_at, self._rush_since = now, now if rush else 0.0
        # Early, so that the task begins a new slice before askers have to wait for that.
        if self.spent > _SLICE / 2 and not self.first.waiting:
            self.first.put(None)

    def blame(self, name: str, took: float) -> None:
        """Count a stall, and name the actor if it keeps happening."""
        kind = name.partition("#")[0]  # By class, so that the table stays small.
        self._stalls[kind] = count = self._stalls[kind] + 1
        rounds, rest = divmod(count, _STALLS_TO_WARN)
        if not rest and rounds & (rounds - 1) == 0:
            logger.warning(
                "%s held up Trio for %.0f ms, and its kind has done so %d times: move slow work "
                "to ctx.spawn_blocking, or use open_runtime(threaded=True)",
                *(name, took * 1000, count),
            )


class InlineLoop:
    """One worker, its inbox, and the task that waits on it. `None` in the inbox means "go on"."""

    def __init__(self, worker: Worker, slicer: Slicer, portal: Portal) -> None:
        self.waiting = 0
        self._worker = worker
        self._slicer = slicer
        self._portal = portal
        self.budget = worker.config.mailbox_waterlevel
        self._send, self._receive = trio.open_memory_channel[Envelope | None](math.inf)
        self._watch = 0  # How many more handlers to time one by one.
        self._next_watch = _SHORTEST_WATCH
        slicer.spent, slicer.first = 0.0, slicer.first or self

    def deposit(self, envelope: Envelope) -> None:
        if envelope.from_finalizer or get_ident() != self._portal.thread:
            self._portal.soon(self.put, envelope)
        elif self._slicer.borrowing:
            self._slicer.kept.append((self, envelope))
        else:
            self.put(envelope)

    def put(self, envelope: Envelope | None) -> None:
        self.waiting += 1
        self._send.send_nowait(envelope)

    @enable_ki_protection
    async def serve(self) -> None:
        slicer = self._slicer
        while not self._worker.finished:
            envelope = await self._receive.receive()
            self.waiting -= 1
            slicer.spent = 0.0
            slicer.borrow()
            while self.waiting:
                if envelope is not None:
                    slicer.context.run(self._worker.receive, envelope)
                envelope = self._receive.receive_nowait()
                self.waiting -= 1
            slicer.kept.appendleft((self, envelope))
            slicer.run()

    def slice(self, envelope: Envelope | None, allowed: float) -> float:
        """Receive, tick for about `allowed` seconds at most, and return how long it took."""
        worker, kept = self._worker, self._slicer.kept
        start = perf_counter()
        if envelope is not None:
            worker.receive(envelope)
        before = perf_counter()
        while True:
            if self._watch:
                more, now = self._tick_one()
            else:
                more, now = worker.tick(self.budget), perf_counter()
                if now - before > _STALL:
                    self._watch = self._next_watch
                    self._next_watch = min(self._next_watch * 4, _LONGEST_WATCH)
            if not more or kept or now - start > allowed:
                break
            before = now
        if more and not any(loop is self for loop, _ in kept):
            kept.append((self, None))
        elif worker.finished:
            self.put(None)
        return now - start

    def _tick_one(self) -> tuple[bool, float]:
        """Run one handler, so that a stall has one actor to blame."""
        self._watch -= 1
        name, before = self._worker.next_up(), perf_counter()
        more, now = self._worker.tick(1), perf_counter()
        if name is not None and now - before > _STALL:
            self._watch = max(self._watch, _SHORTEST_WATCH)
            self._slicer.blame(name, now - before)
        return more, now
