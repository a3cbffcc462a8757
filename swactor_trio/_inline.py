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
from threading import get_ident
from time import perf_counter

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Envelope, Worker

from ._portal import Portal

logger = logging.getLogger("swactor")

_SLICE = 0.001
_STALL = 0.05
_STALLS_TO_WARN = 3
_SHORTEST_WATCH, _LONGEST_WATCH = 256, 65_536


class Slicer:
    """Runs the slices of one engine's inline workers. Use it on Trio's thread only."""

    def __init__(self) -> None:
        self.borrowing = False
        self.kept: deque[tuple[InlineLoop, Envelope | None]] = deque()
        self.spent = (
            0.0  # Since a worker's task last had a turn, which shows that Trio has had one.
        )

    def borrow(self) -> None:
        """Keep back envelopes for parked workers. `run` must follow, with no `await` between."""
        self.borrowing = self.spent < _SLICE

    def run(self) -> None:
        """Run the workers whose envelopes were kept back."""
        kept = self.kept
        try:
            while kept:
                loop, envelope = kept.popleft()
                if self.spent < _SLICE and not loop.waiting:
                    self.spent += loop.context.run(loop.slice, envelope, _SLICE - self.spent)
                else:
                    loop.put(envelope)
        finally:
            self.borrowing = False


class InlineLoop:
    """One worker, its inbox, and the task that waits on it. `None` in the inbox means "go on"."""

    def __init__(self, worker: Worker, slicer: Slicer, portal: Portal) -> None:
        self.context = contextvars.copy_context()
        self.waiting = 0
        self._worker = worker
        self._slicer = slicer
        self._portal = portal
        self._budget = worker.config.mailbox_waterlevel
        self._send, self._receive = trio.open_memory_channel[Envelope | None](math.inf)
        self._watch = 0  # How many more handlers to time one by one.
        self._next_watch = _SHORTEST_WATCH
        self._stalls: Counter[str] = Counter()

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
            first = await self._receive.receive()
            envelopes = [first, *(self._receive.receive_nowait() for _ in range(self.waiting - 1))]
            self.waiting = 0
            slicer.spent = 0.0
            slicer.borrow()
            for envelope in envelopes[:-1]:
                if envelope is not None:
                    self.context.run(self._worker.receive, envelope)
            slicer.kept.appendleft((self, envelopes[-1]))
            slicer.run()

    def slice(self, envelope: Envelope | None, allowed: float) -> float:
        """Receive, tick for about `allowed` seconds at most, and return how long it took."""
        worker = self._worker
        start = before = perf_counter()
        if envelope is not None:
            worker.receive(envelope)
        while True:
            if self._watch:
                more, now = self._tick_one()
            else:
                more, now = worker.tick(self._budget), perf_counter()
                if now - before > _STALL:
                    self._watch = self._next_watch
                    self._next_watch = min(self._next_watch * 4, _LONGEST_WATCH)
            if not more or now - start > allowed:
                break
            before = now
        if more or worker.finished:
            self.put(None)
        return now - start

    def _tick_one(self) -> tuple[bool, float]:
        """Run one handler, and name its actor if it keeps stalling the loop."""
        self._watch -= 1
        name, before = self._worker.next_up(), perf_counter()
        more, now = self._worker.tick(1), perf_counter()
        if name is not None and now - before > _STALL:
            self._watch = max(self._watch, _SHORTEST_WATCH)
            kind = name.partition("#")[0]  # By class, so that the table stays small.
            self._stalls[kind] = count = self._stalls[kind] + 1
            rounds, rest = divmod(count, _STALLS_TO_WARN)
            if not rest and rounds & (rounds - 1) == 0:
                logger.warning(
                    "%s held up Trio for %.0f ms, and its kind has done so %d times: move slow "
                    "work to ctx.spawn_blocking, or use open_runtime(threaded=True)",
                    *(name, (now - before) * 1000, count),
                )
        return more, now
