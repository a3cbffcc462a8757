"""An engine and a clock on plain threads: no event loop, so no tasks, and I/O that blocks.

Run it: python examples/engines/thread_engine.py
"""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue

from blocking_calls import BlockingCalls

from swactor_core import Actor, CapabilityError, Ctx, Runtime, RuntimeConfig, lowlevel
from swactor_core.lowlevel import Cancel, Capability, Deposit, Done, Envelope, Job, Worker


class ThreadEngine:
    """A thread for each worker, and a pool for blocking calls."""

    capabilities = Capability.BLOCKING | Capability.IO

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._blocking = BlockingCalls()

    def host_worker(self, worker: Worker) -> Deposit:
        inbox: SimpleQueue[Envelope] = SimpleQueue()  # Unlike Queue, it is safe in a finalizer.

        def serve() -> None:
            while not worker.finished:
                with suppress(Empty):
                    worker.receive(inbox.get(timeout=0.05 if worker.asks_pending() else None))
                while worker.tick(worker.config.mailbox_waterlevel) and inbox.empty():
                    pass

        self._threads.append(threading.Thread(target=serve))
        self._threads[-1].start()
        return inbox.put

    def spawn(self, job: Job, done: Done) -> Cancel:
        raise CapabilityError("no tasks here")  # The runtime checks first, so it never calls this.

    def spawn_blocking(self, job: Job, done: Done) -> Cancel:
        return self._blocking.spawn(job, done)

    def close(self) -> None:
        """Wait until the runtime has ended, and every thread with it."""
        for thread in self._threads:
            thread.join()
        self._blocking.close()


class ThreadClock:
    """One thread fires all timers."""

    capabilities = Capability.TIME | Capability.TIMERS

    def __init__(self) -> None:
        self._timers = lowlevel.TimerHeap()
        self._changed = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._fire)
        self._thread.start()

    def now(self) -> float:
        return time.monotonic()

    def timer(self, delay: float, callback: Callable[[], object]) -> Cancel:
        cancel = self._timers.add(self.now() + delay, callback)
        self._changed.set()
        return cancel

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        self._thread.join()

    def _fire(self) -> None:
        while not self._closed:
            while callback := self._timers.pop_due(self.now()):
                callback()
            self._changed.wait(min(self._timers.next_deadline() - self.now(), 3600))
            self._changed.clear()


@contextmanager
def open_thread_runtime(config: RuntimeConfig) -> Iterator[Runtime]:
    """Run actors for the length of a `with` block, then end them gracefully."""
    with closing(ThreadClock()) as clock, closing(ThreadEngine()) as engine:
        runtime = Runtime(config, engine, clock)
        runtime.run()
        try:
            yield runtime
            runtime.shutdown()
            engine.close()
        finally:
            lowlevel.abort(runtime)  # Only an error or Ctrl-C leaves anything to kill.
    if failure := lowlevel.failure_of(runtime):
        raise failure


class Reader(Actor[socket.socket]):
    def handle(self, ctx: Ctx[socket.socket], msg: socket.socket) -> None:
        ctx.spawn_blocking(msg.recv, 100, then=lambda ctx, data: print("read", data.unwrap()))


def main() -> None:
    try:
        Runtime(engine=ThreadEngine())  # By default, a runtime requires tasks too.
    except CapabilityError as error:
        print("refused:", error)

    ours, theirs = socket.socketpair()
    config = RuntimeConfig(num_workers=2, requires=Capability.BLOCKING | Capability.IO)
    with ours, theirs, open_thread_runtime(config) as runtime:
        runtime.send_to(runtime.spawn(Reader), ours)
        theirs.sendall(b"hello")


if __name__ == "__main__":
    main()
