"""The loop of a worker that runs on Trio's own thread.

Its task waits on a memory channel. Every turn is given by the engine's `Lender`, in this task or
in one that has just sent to the worker.
"""

import math
from threading import get_ident

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core.lowlevel import Envelope, Worker

from ._lending import Lender
from ._portal import Portal


class InlineLoop:
    """One worker, its inbox, and the task that waits on it. `None` in the inbox means "go on"."""

    def __init__(self, worker: Worker, lender: Lender, portal: Portal) -> None:
        self.worker = worker
        self.budget = worker.config.mailbox_waterlevel
        self.unread = 0
        self._lender = lender
        self._portal = portal
        self._send, self._receive = trio.open_memory_channel[Envelope | None](math.inf)
        lender.add(self)

    def deposit(self, envelope: Envelope) -> None:
        # A finalizer can interrupt Trio's thread anywhere, so it counts as another thread.
        if envelope.from_finalizer or get_ident() != self._portal.thread:
            self._portal.soon(self.put, envelope)
        else:
            self._lender.deposit(self, envelope)

    def put(self, envelope: Envelope | None) -> None:
        self.unread += 1
        self._send.send_nowait(envelope)

    @enable_ki_protection
    async def serve(self) -> None:
        try:
            while not self.worker.finished:
                inbox = [await self._receive.receive()]
                while len(inbox) < self.unread:
                    inbox.append(self._receive.receive_nowait())
                self.unread = 0
                self._lender.begin_slice(self, inbox)
        finally:
            self._lender.remove(self)
