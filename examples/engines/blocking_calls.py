"""`spawn_blocking` on the standard library's thread pools, for both example engines."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor

import outcome

from swactor_core.lowlevel import Cancel, Done, Job


class BlockingCalls:
    """One shared pool, and a pool of one thread for each pin."""

    def __init__(self) -> None:
        self._shared = ThreadPoolExecutor(40)
        self._pinned: dict[Hashable, ThreadPoolExecutor] = {}

    def spawn(self, job: Job, done: Done) -> Cancel:
        pool = self._shared
        if job.pin is not None:
            pool = self._pinned.setdefault(job.pin, ThreadPoolExecutor(1))
        future = pool.submit(outcome.capture, job.run)
        future.add_done_callback(lambda _: done(None if future.cancelled() else future.result()))
        if job.last:
            self._pinned.pop(job.pin).shutdown(wait=False)
        return future.cancel  # It succeeds only if the call has not begun.

    def close(self) -> None:
        """Wait for the threads to end."""
        for pool in (self._shared, *self._pinned.values()):
            pool.shutdown()
