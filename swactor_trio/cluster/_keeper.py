"""Runs the keys that are on this node: loads them, gives them their messages, and drops them.

It does no I/O and never waits. Whoever drives it is woken through `Driver`, takes what there is to
read or commit, and brings back the result. It belongs to one thread, and others come by `call`.

- A key has an `Entry` from its first message until it is dropped. It is dropped only while it
  *rests*: nothing is queued, being read, unsaved or under way. So the store is never behind a key
  that is being loaded, and a message that comes later just makes a new entry.
- A host is given only a few messages ahead, so that its turns can be made to wait.
- While anything is to be read or saved, the runtime is not idle.
- Once the node is leaving, mail is read only when an unsaved message needs it.
"""

import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Protocol

from swactor_core import Runtime, lowlevel
from swactor_core.lowlevel import Cancel, Clock

from .._shield import shielded
from ._directory import Directory
from ._entry import Entry
from ._ledger import Ledger
from ._placement import SHARDS, Key
from ._room import Room
from ._store.interface import PAGE, Batch, Found, Receipt, Wanted
from ._turns import Letter, Out, Turn

_CROWD = 4096
_LONGEST_WORK = 30.0


class Driver(Protocol):
    """What a keeper needs from whoever does its I/O."""

    def call(self, fn: Callable[..., object], *args: object) -> None:
        """Run `fn(*args)` on the keeper's thread, in order, with the runtime busy until then."""

    def time(self) -> float:
        """The database's time. From any thread."""

    def wake_reader(self) -> None:
        """There is something for `begin_read`."""

    def wake_writer(self) -> None:
        """There is something for `begin_commit`."""

    def wake_scanner(self) -> None:
        """Some key has saved sends, and must be given to `hint`."""

    def set_alarm(self, delay: float) -> None:
        """A timer has been saved that is due in `delay` seconds."""


@shielded
class Keeper:
    """The `Owner` of every entry on this node."""

    def __init__(
        self,
        runtime: Runtime,
        directory: Directory,
        driver: Driver,
        clock: Clock,
        idle: float,
        max_active: int,
    ) -> None:
        self.runtime, self.directory, self.driver = runtime, directory, driver
        self.entries: dict[Key, Entry] = {}
        self.ledger = Ledger(runtime, directory)
        self.room = Room(runtime.config.actor_max_messages, self.depth, self.is_crowded)
        self.leaving = self.closed = False
        self.has_stuck_mail = False
        """Whether mail was found that cannot be loaded. The driver clears it to look again."""
        self._clock, self._idle, self._max_active = clock, idle, max_active
        self._resting: OrderedDict[Entry, float] = OrderedDict()  # Since when.
        self._to_read: OrderedDict[Entry, None] = OrderedDict()
        self._reading: list[tuple[Entry, Wanted]] = []
        self._held: dict[Entry, None] = {}  # Their turns wait for a commit.
        self._due = 0  # The sum of the entries' `due`.
        self._limits: dict[Entry, Cancel] = {}
        self._vacated: list[tuple[Callable[[Key], bool], set[Entry], Callable[[], object]]] = []
        self._idle_timer: Cancel | None = None
        self._work: Cancel | None = None

    # Messages.

    def accept(self, letter: Letter) -> None:
        """Take an unsaved message for a key that is on this node."""
        entry = self.entries.get(letter.key)
        if self.closed or (entry is None and letter.key.kind not in self.directory.kinds):
            why = "the node has left" if self.closed else "its kind is not in kinds=[...]"
            self.ledger.refuse(letter, LookupError(why))
            return
        entry = entry or self._enter(letter.key)
        entry.queue.add(letter, entry.stuck is not None)
        self._advance(entry)

    def hint(self, key: Key, *, urgent: bool = False) -> None:
        """Take note that the store may have mail for a key that is on this node.

        In a crowd, one that is not in memory is left for a scan, unless the hint is `urgent`.
        """
        if (entry := self.entries.get(key)) is None:
            if self.leaving or key.kind not in self.directory.kinds:
                return
            if self.is_crowded() and not urgent:
                self.driver.wake_scanner()
                return
            entry = self._enter(key)
        entry.queue.unread = True
        self._advance(entry)

    def depth(self, key: Key) -> int:
        entry = self.entries.get(key)
        return entry.depth() if entry else 0

    def count_shards(self) -> int:
        return SHARDS * len(self.directory.kinds)

    def is_crowded(self) -> bool:
        """Whether so much waits for turns or for the disk that no more should be asked for."""
        return self._due + self.ledger.turns >= _CROWD or self.ledger.full

    # For the driver. Each `begin` is followed by its `end` before the next one.

    def begin_read(self) -> list[Wanted]:
        count = min(PAGE, len(self._to_read))
        entries = [self._to_read.popitem(last=False)[0] for _ in range(count)]
        self._reading = [(entry, entry.begin_read()) for entry in entries]
        if not entries and self.leaving:  # What was to be read may have been called off.
            self._tidy()
        return [wanted for _, wanted in self._reading]

    def end_read(self, found: list[Found]) -> None:
        if self.closed:
            return
        entries, self._reading = self._reading, []
        for (entry, wanted), stored in zip(entries, found, strict=True):
            if entry.rejected:
                continue
            for letter, why in entry.end_read(stored, wanted.whole):
                self.ledger.refuse(letter, why)
            self._advance(entry)
            if entry.stuck is not None:
                self.has_stuck_mail = True
                self.ledger.warn_of_stuck_mail(entry.key, entry.stuck)
        self._tidy()

    def begin_commit(self) -> Batch | None:
        batch = self.ledger.begin_commit()
        held, self._held = self._held, {}
        for entry in held:
            self._advance(entry)
            self.has_stuck_mail |= entry.stuck is not None
        return batch

    def end_commit(self, receipt: Receipt) -> None:
        entries, soonest = self.ledger.end_commit(receipt)
        if soonest < math.inf:
            self.driver.set_alarm(soonest)
        for entry in entries:
            self._advance(entry)
        self._tidy()

    def reject_commit(self, batch: Batch, why: Exception) -> None:
        """End a commit that saved nothing. Its parts come from `begin_commit`."""
        if not self.closed and (entry := self.ledger.split(batch, why)) is not None:
            for letter, _ in entry.reject(why):
                self.ledger.refuse(letter, why)
            self.has_stuck_mail = True
            self.changed(entry)

    # For entries and their hosts.

    def record(self, entry: Entry, turn: Turn) -> None:
        """Take a turn that has ended, to be saved."""
        if self.closed or entry.rejected:
            self.ledger.void(turn, entry.rejected or LookupError("the node ended first"))
            return
        entry.took(turn)
        self.ledger.add(entry, turn)
        self._begin_work()
        self.driver.wake_writer()
        if self.leaving or self._vacated:
            self._limit_work(entry)
        self._advance(entry)

    def after_save(self, out: Out, entry: Entry | None = None) -> None:
        """Let something leave once all turns so far are saved, and not if those of `entry` fail."""
        if entry and not self.closed and (entry.rejected or self.entries.get(entry.key) is entry):
            self.record(entry, Turn(0, None, [out], working=entry.working))
        elif not self.closed:
            self.ledger.add(None, Turn(0, None, [out]))
            self._begin_work()
            self.driver.wake_writer()

    def changed(self, entry: Entry) -> None:
        """Take note that an entry's work, or its host, has ended."""
        if not self.closed and self.entries.get(entry.key) is entry:
            if entry in self._limits:
                self._limits.pop(entry)()
            self._advance(entry)
            self._tidy()

    # Leaving.

    def leave(self) -> None:
        """Take on no more saved mail, and cancel whatever work goes on for too long."""
        self.leaving = True
        for entry in self.entries.values():
            self._limit_work(entry)

    def vacate(self, chosen: Callable[[Key], bool], then: Callable[[], object]) -> None:
        """Drop the chosen keys as soon as each rests, and call `then` once none is left."""
        entries = [entry for key, entry in self.entries.items() if chosen(key)]
        self._vacated.append((chosen, set(entries), then))
        for entry in entries:
            self._limit_work(entry)
            self._advance(entry)
        self._tidy()

    def close(self) -> None:
        """Give up all that is not saved, and report it. Nothing that was held back leaves."""
        if self.closed:
            return
        self.leaving = self.closed = True
        why = LookupError("the node ended first")
        for letter in self.ledger.give_up():
            self.ledger.refuse(letter, why)
        for entry in self.entries.values():
            for letter in entry.queue.clear():
                self.ledger.refuse(letter, why)
            entry.kill()
        for cancel in (*self._limits.values(), self._idle_timer, self._work):
            if cancel is not None:
                cancel()
        for table in (self.entries, self._resting, self._to_read, self._held, self._limits):
            table.clear()
        self._due = 0
        self.room.admit()

    # Inside.

    def _enter(self, key: Key) -> Entry:
        entry = self.entries[key] = Entry(self, key)
        for chosen, entries, _ in self._vacated:
            if chosen(key):
                entries.add(entry)
        return entry

    def _advance(self, entry: Entry) -> None:
        """Do whatever an entry's state now calls for."""
        self._resting.pop(entry, None)
        if self.ledger.full:
            self._held[entry] = None
        elif entry.queue.letters:
            for letter, why in entry.feed():
                self.ledger.refuse(letter, why)
        going = self.leaving or (bool(self._vacated) and self._is_vacated(entry))
        if reads := entry.needs_read(going):
            self._to_read[entry] = None
            self._begin_work()
            self.driver.wake_reader()
        elif self._to_read:
            self._to_read.pop(entry, None)
        self._due += entry.recount(reads or entry.queue.reading)
        if self.room.waiters:
            self.room.look_at(entry.key)
        if not reads and entry.rests():
            if entry.instance is None or (going and self._is_vacated(entry)):
                self._drop(entry)
            else:
                self._resting[entry] = self._clock.now()

    def _is_vacated(self, entry: Entry) -> bool:
        return any(entry in entries for _, entries, _ in self._vacated)

    def _drop(self, entry: Entry) -> None:
        del self.entries[entry.key]
        self._held.pop(entry, None)
        for _, entries, _ in self._vacated:
            entries.discard(entry)
        entry.stop()

    def _tidy(self) -> None:
        resting = self._resting
        while resting and len(self.entries) > self._max_active:
            self._drop(resting.popitem(last=False)[0])
        if resting and self._idle_timer is None and self._idle < math.inf:
            wait = next(iter(resting.values())) + self._idle - self._clock.now()
            # Never at once, so that rounding cannot make it spin.
            self._idle_timer = self._clock.timer(max(wait, 0.001), self._drop_idle)
        for done in [each for each in self._vacated if not each[1]]:
            self._vacated.remove(done)
            done[2]()
        self.room.admit()
        if self._work and not (self._to_read or self._reading or self.ledger.turns):
            work, self._work = self._work, None
            work()

    def _drop_idle(self) -> None:
        self._idle_timer = None
        resting, before = self._resting, self._clock.now() - self._idle
        while resting and next(iter(resting.values())) <= before:
            self._drop(resting.popitem(last=False)[0])
        self._tidy()

    def _begin_work(self) -> None:
        if self._work is None:
            self._work = lowlevel.outside_work(self.runtime)

    def _limit_work(self, entry: Entry) -> None:
        going = self.leaving or self._is_vacated(entry)
        if going and entry.working and entry not in self._limits:
            self._limits[entry] = self._clock.timer(_LONGEST_WORK, partial(self._cut_short, entry))

    def _cut_short(self, entry: Entry) -> None:
        del self._limits[entry]
        entry.cancel_work(f"its work went on for {_LONGEST_WORK:g} s after it had to move")
