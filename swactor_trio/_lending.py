"""Lending Trio's thread to inline workers, in slices of about a millisecond.

A worker's own task gives it turns, but waking that task costs a pass of Trio's scheduler. So any
task may lend its own step instead. These are the rules.

- `Lender.lend` is the one way to do that. It calls a function, keeps back the envelopes that the
  function sends, and then gives their workers turns. What those turns send is treated alike, so a
  message between two inline workers costs no pass either.
- Only a parked worker is lent a turn. If its task has been woken, the envelope goes to its inbox.
- All turns draw on one slice. Once that is spent, envelopes go to the inboxes. A new slice begins
  when a worker's task runs, because that shows that Trio has polled and run its other tasks.
- The first few microseconds of answering a task's ask are free, whether it is answered at once or
  from the queue. Putting it off would hold up Trio for as long as that. And if they were counted,
  a few hundred tasks would ask for more in each pass than one slice answers, and the queue would
  never empty again.
- Turns always run in the context variables of the code that made the engine.
"""

import contextvars
import math
from collections import deque
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Protocol, TypeVar, TypeVarTuple

from trio.lowlevel import enable_ki_protection

from swactor_core import Address
from swactor_core.lowlevel import Ask, Envelope, Worker

from ._gil import GilSharing
from ._stalls import STALL, StallWatch

M = TypeVar("M")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_SLICE = 0.001
_FREE_PER_ASK = 10e-6


class Borrower(Protocol):
    """An inline worker and its inbox."""

    worker: Worker
    budget: int
    """How many handlers one tick may run."""
    unread: int
    """How many entries its inbox holds. With none, it is parked."""

    def put(self, envelope: Envelope | None) -> None:
        """Wake its task, with an envelope or just to go on."""


class Lender:
    """Gives all the turns of one engine's inline workers. Use it on Trio's thread only."""

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._borrowers: list[Borrower] = []
        self._lending = False
        self._kept: deque[tuple[Borrower, Envelope | None]] = deque()
        self._spent = math.inf  # With no inline workers, there is never a slice.
        self._queued_asks = 0
        self._stalls = StallWatch()
        self._gil = GilSharing()

    # For any task.

    @enable_ki_protection
    def lend(self, fn: Callable[[*Ts], T], *args: *Ts) -> T:
        """Return `fn(*args)`, after giving turns to the parked workers that it sent to."""
        if self._lending:  # The call further out will give them.
            return fn(*args)
        self._lending = True
        try:
            return fn(*args)
        finally:
            self._give_turns()

    def lend_to_ask(self, ask: Ask, to: Address[M], msg: M) -> None:
        """Do what `lend(ask.send, to, msg)` would, but sooner.

        `Ask.run_now` runs the target's handler on the spot if nothing is ahead of it, with no
        envelope and no tick, and an ask that is answered so needs no record and no wake-up. That
        halves the cost of `await ask`. The handler is part of the slice, like any other.
        """
        if self._spent < _SLICE:
            self._lending = True
            start = perf_counter()
            try:
                ask.run_now(to, msg, self._context)
            finally:
                now = perf_counter()
                if now - start > _FREE_PER_ASK or now > self._gil.due:
                    self._count_ask(ask, start, now)
                if self._kept:
                    self._give_turns()
                self._lending = False
        else:
            ask.send(to, msg)

    def ask_queued(self) -> None:
        """Take note of an ask that was not answered at once."""
        self._queued_asks += 1

    # For the workers' loops.

    def add(self, borrower: Borrower) -> None:
        """Take on a worker."""
        self._borrowers.append(borrower)
        self._spent = 0.0

    def remove(self, borrower: Borrower) -> None:
        """Let go of a worker whose task has ended."""
        self._borrowers.remove(borrower)
        if not self._borrowers:
            self._spent = math.inf
            self._stalls.close()

    def deposit(self, borrower: Borrower, envelope: Envelope) -> None:
        """Keep an envelope back if a task is lending, and otherwise put it in the inbox."""
        if self._lending:
            self._kept.append((borrower, envelope))
        else:
            borrower.put(envelope)

    def begin_slice(self, borrower: Borrower, inbox: Iterable[Envelope | None]) -> None:
        """Give a worker its turn in its own task, which has just been woken."""
        self._spent = 0.0
        self._lending = True
        for envelope in inbox:
            if envelope is not None:
                self._context.run(borrower.worker.receive, envelope)
        self._kept.appendleft((borrower, None))
        self._give_turns()

    def _give_turns(self) -> None:
        kept = self._kept
        try:
            while kept:
                borrower, envelope = kept.popleft()
                if self._spent < _SLICE and not borrower.unread:
                    self._context.run(self._give_turn, borrower, envelope)
                else:
                    borrower.put(envelope)
        finally:
            self._lending = False

    def _give_turn(self, borrower: Borrower, envelope: Envelope | None) -> None:
        """Tick until the worker is dry, another one is due, or the slice is spent."""
        worker, kept, stalls = borrower.worker, self._kept, self._stalls
        now = perf_counter()
        end = now + _SLICE - self._spent
        if envelope is not None:
            worker.receive(envelope)
        while True:
            before = now
            if stalls.handlers_to_time:
                more, now = stalls.tick_one(worker), perf_counter()
            else:
                more, now = worker.tick(borrower.budget), perf_counter()
                if now - before > STALL:
                    stalls.slow_tick(before, now)
            if self._queued_asks:
                end += self._free_time(borrower.budget, now - before, more)
            if not more or kept or now > end:
                break
        self._spent = now + _SLICE - end
        if now > self._gil.due:
            self._gil.share()
        if not more:
            if worker.finished:
                borrower.put(None)  # So that its task ends.
        elif all(other is not borrower for other, _ in kept):
            kept.append((borrower, None))

    def _free_time(self, handlers: int, took: float, more: bool) -> float:
        """How much of a tick is free, taking each of its handlers to have answered an ask."""
        asks = min(handlers, self._queued_asks)
        self._queued_asks -= asks
        if not (more or self._kept or any(borrower.unread for borrower in self._borrowers)):
            self._queued_asks = 0  # Those asks wait for something other than a turn.
        return min(took, asks * _FREE_PER_ASK)

    def _count_ask(self, ask: Ask, start: float, now: float) -> None:
        self._spent += max(0.0, now - start - _FREE_PER_ASK)
        if now - start > STALL and ask.target is not None:  # Only a local actor has had a turn.
            self._stalls.slow_handler(ask.target.describe(), start, now)
        if now > self._gil.due:
            self._gil.share()
        # Have the next slice begun early, before askers must queue to wait for it.
        if self._spent > _SLICE / 2 and not self._borrowers[0].unread:
            self._borrowers[0].put(None)
