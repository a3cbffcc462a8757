"""The core's `Engine`, on Trio."""

from collections.abc import Callable

import trio

from swactor_core.lowlevel import Cancel, Capability, Deposit, Done, Job, Worker, shield

from ._inline import InlineLoop
from ._jobs import Jobs
from ._lending import Lender
from ._portal import Portal
from ._signals import guard_polls
from ._threaded import ThreadLoop

shield(trio.lowlevel.enable_ki_protection, trio.lowlevel.disable_ki_protection)


@trio.lowlevel.enable_ki_protection
async def _serve(loop: InlineLoop | ThreadLoop, release_guard: Callable[[], None]) -> None:
    try:
        await loop.serve()
    finally:
        release_guard()


class TrioEngine:
    """Hosts worker loops, tasks and blocking calls in `nursery`.

    They see the context variables of the code that made the engine. With `threaded=True`, each
    worker has its own thread. At most 40 blocking calls run at once, not counting pinned ones.
    """

    capabilities = Capability.TASKS | Capability.BLOCKING | Capability.IO

    def __init__(self, nursery: trio.Nursery, *, threaded: bool = False) -> None:
        self._threaded = threaded
        self._portal = Portal()
        self._lender = Lender()
        self._jobs = Jobs(nursery, self._portal)

    def host_worker(self, worker: Worker) -> Deposit:
        loop: InlineLoop | ThreadLoop
        if self._threaded:
            loop = ThreadLoop(worker, self._portal, self._jobs.context.copy())
        else:
            loop = InlineLoop(worker, self._lender, self._portal)
        self._jobs.start_soon(_serve, loop, guard_polls(), name=f"swactor worker {worker.index}")
        return loop.deposit

    def spawn(self, job: Job, done: Done) -> Cancel:
        return self._jobs.spawn(job, done)

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        return self._jobs.spawn_blocking(job, done)
