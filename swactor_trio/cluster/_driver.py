"""The tasks that do a keeper's I/O: one reads, one commits, and two look for mail in the store.

A store that is unavailable is tried again for as long as it takes, with the same batch. One that
it rejects is saved in parts. Any other error ends the runtime, since nothing more could be saved.

A scan goes through the keys that have mail, a page at a time, and only tells the keeper their
names. So it takes little memory however much there is, and no key's mail stands in another's way.
"""

import math
from collections.abc import Awaitable, Callable, Iterable
from threading import get_ident
from typing import TypeVar, TypeVarTuple

import trio
from trio.lowlevel import enable_ki_protection

from swactor_core import lowlevel
from swactor_core.lowlevel import Cancel

from .._clock import TrioClock
from .._runtime import TrioRuntime
from ._directory import Directory
from ._errors import RejectedError, StoreUnavailableError, logger
from ._keeper import Keeper
from ._ledger import LOOK_AGAIN
from ._placement import Key
from ._store.interface import PAGE, Store

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

ALARM = "swactor durable timers"
"""The name of the task that waits for the next timer."""

_FIRST_RETRY, _LONGEST_RETRY = 0.02, 1.0
_SHORTEST_SLEEP = 0.001
_PATIENCE = 8  # In a crowd that never thins, a scan goes on after this many reads and commits.


class _Bell:
    """Wakes one task. Rings that come while it is busy count as one."""

    def __init__(self) -> None:
        self._rung = False
        self._lot = trio.lowlevel.ParkingLot()

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            self._lot.unpark()

    async def wait(self) -> None:
        await (trio.lowlevel.checkpoint() if self._rung else self._lot.park())
        self._rung = False


class TrioDriver:
    """A keeper, and the `Driver` that it runs on. For Trio's thread, but for `call` and `time`."""

    def __init__(
        self,
        runtime: TrioRuntime,
        nursery: trio.Nursery,
        directory: Directory,
        store: Store,
        idle: float,
        max_active: int,
    ) -> None:
        self.store = store
        self.time = store.time
        self.commit_time = 0.0
        self._runtime, self._portal = runtime, runtime._portal
        self._kinds = list(directory.kinds)
        self._reader, self._writer, self._scanner = _Bell(), _Bell(), _Bell()
        self.wake_reader, self.wake_writer = self._reader.ring, self._writer.ring
        self._progress = trio.lowlevel.ParkingLot()
        self._alarm = math.inf
        self._sleep = trio.CancelScope()
        self._scans: dict[object, Cancel] = {}  # Keeps the runtime busy while a scan is due.
        self._out_since: float | None = None
        self._causes: set[str] = set()  # Of this outage, as logged.
        self._scope = trio.CancelScope()
        self.keeper = Keeper(runtime, directory, self, TrioClock(nursery), idle, max_active)

    @enable_ki_protection
    def call(self, fn: Callable[..., object], *args: object) -> None:
        if get_ident() == self._portal.thread:
            self._portal.call(fn, *args)
        else:
            self._portal.soon(_call_then, fn, args, lowlevel.outside_work(self._runtime))

    def wake_scanner(self) -> None:
        if self._scanner not in self._scans:
            self._scans[self._scanner] = lowlevel.outside_work(self._runtime)
            self._scanner.ring()

    def set_alarm(self, delay: float) -> None:
        self._alarm = min(self._alarm, trio.current_time() + min(delay, LOOK_AGAIN))
        self._sleep.deadline = self._alarm

    def scan(self) -> None:
        """Look for sends and timers that no hint has told of, as when keys have just come here."""
        self.wake_scanner()
        if ALARM not in self._scans:
            self._scans[ALARM] = lowlevel.outside_work(self._runtime)
        self.set_alarm(0)

    def stop(self) -> None:
        """Give up whatever is unsaved, and end `run`."""
        self.keeper.close()
        self._scope.cancel()

    @enable_ki_protection
    async def run(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    for task in (self._read, self._write, self._scan_sends):
                        nursery.start_soon(task)
                    nursery.start_soon(self._scan_timers, name=ALARM)
        except ExceptionGroup as group:
            lowlevel.abort(self._runtime, group.exceptions[0])
        finally:
            self.keeper.close()

    async def insist(self, call: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T:
        """Make a call on the store, again and again while that is unavailable."""
        wait = _FIRST_RETRY
        while True:
            try:
                result = await call(*args)
            except StoreUnavailableError as error:
                if wait == _FIRST_RETRY and self._out_since is None:
                    self._out_since, self._causes = trio.current_time(), set()
                if str(error) not in self._causes:  # The first is often only a lost connection.
                    self._causes.add(str(error))
                    logger.warning("durable actors wait, since the store is unavailable: %s", error)
            else:
                if wait != _FIRST_RETRY and self._out_since is not None:
                    took, self._out_since = trio.current_time() - self._out_since, None
                    logger.warning("the store is available again, after %.1f s", took)
                return result
            await trio.sleep(wait)
            wait = min(2 * wait, _LONGEST_RETRY)

    @enable_ki_protection
    async def _read(self) -> None:
        while True:
            await self._reader.wait()
            while wanted := self.keeper.begin_read():
                found = await self.insist(self.store.read, wanted)
                self._runtime._lend(self.keeper.end_read, found)
                self._progress.unpark_all()
                if self.keeper.has_stuck_mail:
                    self.set_alarm(LOOK_AGAIN)

    @enable_ki_protection
    async def _write(self) -> None:
        while True:
            await self._writer.wait()
            if (batch := self.keeper.begin_commit()) is not None:
                start = trio.current_time()
                try:
                    receipt = await self.insist(self.store.commit, batch)
                except RejectedError as error:
                    self.keeper.reject_commit(batch, error)
                    self._writer.ring()
                else:
                    self.commit_time += trio.current_time() - start
                    self.keeper.end_commit(receipt)
                del batch
                if self.keeper.ledger.turns:  # They may be the rest of a rejected batch.
                    self._writer.ring()
                if self.keeper.has_stuck_mail:
                    self.set_alarm(LOOK_AGAIN)
                self._progress.unpark_all()

    @enable_ki_protection
    async def _scan_sends(self) -> None:
        while True:
            await self._scanner.wait()
            done = self._scans.pop(self._scanner)
            for kind in self._kinds:
                after = None
                while not self.keeper.leaving:
                    names = await self.insist(self.store.keys_with_sends, kind, after)
                    await self._hint(kind, names)
                    if len(names) < PAGE:
                        break
                    after = names[-1]
            done()

    @enable_ki_protection
    async def _scan_timers(self) -> None:
        looked = trio.current_time()
        while True:
            with trio.CancelScope(deadline=self._alarm) as self._sleep:
                await trio.sleep_forever()
            self._alarm = math.inf
            done = self._scans.pop(ALARM, None) or lowlevel.outside_work(self._runtime)
            if self.keeper.has_stuck_mail and trio.current_time() >= looked + LOOK_AGAIN:
                self.keeper.has_stuck_mail, looked = False, trio.current_time()
                self.wake_scanner()
            for kind in self._kinds:
                after = None
                while not self.keeper.leaving:
                    names, after, wait = await self.insist(self.store.due_timers, kind, after)
                    # Each page sets it: a timer that comes due later may be behind the next page.
                    if wait is not None:
                        self.set_alarm(max(wait, _SHORTEST_SLEEP))
                    if names:  # If the clock is set back before they are read, none is found.
                        self.set_alarm(LOOK_AGAIN)
                    await self._hint(kind, dict.fromkeys(names))
                    if after is None:
                        break
            if self.keeper.has_stuck_mail:
                self.set_alarm(LOOK_AGAIN)
            done()

    async def _hint(self, kind: str, names: Iterable[str]) -> None:
        for _ in range(_PATIENCE if names else 0):
            if not self.keeper.is_crowded():
                break
            with trio.move_on_after(_LONGEST_RETRY if self._out_since is None else math.inf):
                await self._progress.park()
        for name in names:
            self.keeper.hint(Key(kind, name), urgent=True)


def _call_then(fn: Callable[..., object], args: tuple[object, ...], done: Cancel) -> None:
    fn(*args)
    done()
