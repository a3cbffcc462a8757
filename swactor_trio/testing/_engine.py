"""The engine of a simulated runtime: the seed decides who runs when, and for how long."""

import math
from collections import deque
from collections.abc import Hashable
from random import Random

import trio
from trio.lowlevel import checkpoint, enable_ki_protection

from swactor_core.lowlevel import Cancel, Deposit, Done, Envelope, Job, Worker

from .._engine import TrioEngine

# A worker keeps one of these for life. Were all of them equally quick on average, one would
# hardly ever get far ahead of another.
_MEAN_PAUSES = (0.3, 0.3, 1.0, 3.0, 10.0)


class SimulatedEngine(TrioEngine):
    """Runs every worker as a task, and counts handlers where the real engine measures time."""

    def __init__(self, nursery: trio.Nursery, random: Random) -> None:
        super().__init__(nursery)
        self._random = random
        # Drawn once, so that some runs take turns after every single handler.
        self._coarseness = random.choice((0.0, 0.5, 1.0, 1.0))
        self._last_pinned: dict[Hashable, trio.Event] = {}

    def host_worker(self, worker: Worker) -> Deposit:
        inbox: deque[Envelope] = deque()
        parked = trio.lowlevel.ParkingLot()

        def put(envelope: Envelope) -> None:
            inbox.append(envelope)
            parked.unpark()

        def deposit(envelope: Envelope) -> None:
            (self._portal.soon if envelope.from_finalizer else self._portal.call)(put, envelope)

        name = f"swactor worker {worker.index}"
        self._jobs.start_soon(self._serve, worker, inbox, parked, name=name)
        return deposit

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        if job.pin is None:
            return super().spawn_blocking(job, done)
        previous, ended = self._last_pinned.pop(job.pin, None), trio.Event()
        if not job.last:
            self._last_pinned[job.pin] = ended

        async def pinned() -> object:
            try:
                if previous is not None:
                    with trio.CancelScope(shield=True):
                        await previous.wait()
                if job.last:  # It only lets go of the thread, so it must not need a new one.
                    return job.run()
                return await trio.to_thread.run_sync(
                    job.run, limiter=trio.CapacityLimiter(math.inf)
                )
            finally:
                ended.set()

        return self.spawn(Job(pinned), done)

    @enable_ki_protection
    async def _serve(
        self, worker: Worker, inbox: deque[Envelope], parked: trio.lowlevel.ParkingLot
    ) -> None:
        random, most = self._random, worker.config.mailbox_waterlevel**self._coarseness
        rate = 1 / random.choice(_MEAN_PAUSES)
        more = False
        while not worker.finished:
            await (checkpoint() if more or inbox else parked.park())
            for _ in range(int(random.expovariate(rate))):
                await checkpoint()
            while inbox:
                worker.receive(inbox.popleft())
            more = worker.tick(round(most ** random.random()))
