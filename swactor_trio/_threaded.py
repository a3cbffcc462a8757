"""The loop of a worker that has a thread of its own.

The thread waits on a queue. A Trio task waits for the thread, so that it cannot outlive the
engine's nursery.
"""

import time
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Envelope, Worker

from ._gil import has_gil
from ._portal import Portal, Waiter

_FREEING_INTERVAL = 0.05


class ThreadLoop:
    """One worker and its inbox. `None` in the inbox means that the nursery was cancelled."""

    def __init__(self, worker: Worker, portal: Portal, context: Context) -> None:
        self._worker = worker
        self._inbox: SimpleQueue[Envelope | None] = SimpleQueue()
        self.deposit = self._inbox.put  # Unbounded, and safe in a finalizer.
        backoff = worker.config.backoff
        self._portal = portal
        self._has_gil = has_gil()
        self._spins, self._yields = backoff.spins, backoff.yields
        self._ended: Waiter[outcome.Outcome[None]] = Waiter(portal)
        # Now and not from `serve`, so that it runs even if Trio does not get another turn.
        run, name = partial(context.run, self._loop), f"swactor worker {worker.index}"
        trio.lowlevel.start_thread_soon(run, self._ended.wake, name)

    @enable_ki_protection
    async def serve(self) -> None:
        """Wait for the thread to end. If cancelled, tell it to end and wait on."""
        (ended,) = await self._ended.wait(self._tell_to_end)
        ended.unwrap()

    def _tell_to_end(self) -> bool:
        self._inbox.put(None)
        return False

    def _loop(self) -> None:
        worker, empty = self._worker, self._inbox.empty
        tick, budget = worker.tick, worker.config.mailbox_waterlevel
        while not worker.finished:
            if (envelope := self._next()) is None:
                return
            worker.receive(envelope)
            while tick(budget) and empty():
                pass

    def _next(self) -> Envelope | None:
        """Wait for an envelope: spin, then yield, then park."""
        empty, get = self._inbox.empty, self._inbox.get
        for _ in range(self._spins):
            if not empty():
                return get()
        for _ in range(self._yields):
            if not empty():
                return get()
            time.sleep(0)
        # Without the GIL, a forgotten `Reply` is freed only when the thread that made it runs. So
        # this thread and Trio's wake now and then while an ask is pending.
        while not self._has_gil and self._worker.asks_pending():
            try:
                return get(timeout=_FREEING_INTERVAL)
            except Empty:
                self._portal.soon(bool)
        return get()
