"""The simulated disk, on which durable actors' SQLite files outlast a crash.

Each file is a real SQLite database in memory, and all machines see the same files. A call takes a
seeded time, and happens at some moment within it unless its machine has crashed by then. So a crash
loses a commit that had not happened, and the confirmation of one that had.
"""

import os
import sqlite3
from collections.abc import Callable
from typing import TypeVar

import trio

from ..cluster._errors import StoreError
from ..cluster._store import files
from ..cluster._store.local import Disk
from ._sockets import Machine
from ._timeline import Timeline
from ._wires import here

T = TypeVar("T")

EPOCH = 946_684_800.0  # The first moment of the year 2000.


class SimulatedDisk(Disk):
    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self.time = lambda: EPOCH + timeline.now
        self._files: dict[str, sqlite3.Connection] = {}
        self._holders: dict[str, Machine] = {}

    def open(self, path: str) -> files.Opened:
        if path == files.MEMORY:
            return files.open_memory()
        name, machine = os.path.abspath(path), here.get()
        if name in self._holders and not self._holders[name].crashed:
            raise files.in_use(path)
        if name not in self._files:
            self._files[name], _ = files.open_memory()
        self._holders[name] = machine
        return self._files[name], lambda: self._holders.pop(name)

    async def run(self, path: str, fn: Callable[[], T]) -> T:
        machine = here.get()

        def call() -> T:
            if machine.crashed and path != files.MEMORY:
                raise StoreError(f"the machine {machine.name} has crashed")
            return fn()

        return await trio.to_thread.run_sync(call, limiter=trio.CapacityLimiter(1))

    def close(self) -> None:
        for db in self._files.values():
            db.close()
