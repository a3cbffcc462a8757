"""Workers that each run on a thread of their own."""

import sys
import time
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Envelope, Worker

from ._jobs import join
from ._portal import Portal, Waiter

_NAP = 0.05


class ThreadLoop:
    """One worker and its inbox. `None` in the inbox means that the nursery was cancelled."""

    def __init__(self, worker: Worker, portal: Portal, context: Context) -> None:
        self._worker = worker
        self._inbox: SimpleQueue[Envelope | None] = SimpleQueue()
        self.deposit = self._inbox.put  # Unbounded, and safe in a finalizer.
        backoff = worker.config.backoff
        self._portal = portal
        self._has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        self._spins, self._yields = backoff.spins, backoff.yields
        self._ended = Waiter(portal)
        # Now and not from `serve`, so that it runs even if Trio does not get another turn.
        run, name = partial(context.run, self._loop), f"swactor worker {worker.index}"
        trio.lowlevel.start_thread_soon(run, self._ended.wake, name)

    @enable_ki_protection
    async def serve(self) -> None:
        await join(self._wait, self._inbox)

    async def _wait(self) -> None:
        (await self._ended.wait(lambda: False))[0].unwrap()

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
        while not self._has_gil and self._worker.asks_pending():  # Which says why.
            try:
                return get(timeout=_NAP)
            except Empty:
                self._portal.soon(bool)
        return get()
