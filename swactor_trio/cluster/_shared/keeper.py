"""The keeper of a node among several, which runs only the keys of the shards that it holds.

- A shard that is to move *drains*: its keys leave memory as each comes to rest, and then a commit
  releases it. Nothing that was read of it outlives that.
- A draining shard takes only urgent letters, which work under way may be waiting for. Such work may
  also wait for a letter that is not marked so. The shard therefore opens for a moment now and then,
  with twice as long between each time and the next, so that any work can end in between.
- Letters are screened for repeats as soon as their key's records are loaded.
- When the node is evicted it drops everything, and the senders of its letters send them again.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable

from swactor_core.lowlevel import Clock

from ..._runtime import TrioRuntime
from ..._shield import shielded
from .._directory import Directory
from .._entry import Entry
from .._keeper import Driver, Keeper
from .._placement import Key, shard_of
from .._store.interface import Found
from .._turns import Turn
from .layout import Shard
from .ledger import SendAsk, SharedLedger
from .repeats import Numbered, Record

OPENING = 0.3
"""For how long a draining shard opens. Senders try again more often than this."""


def shard_for(key: Key) -> Shard:
    return key.kind, shard_of(key)


@shielded
class SharedKeeper(Keeper):
    """`released` is called when a commit has released a shard."""

    ledger: SharedLedger

    def __init__(
        self,
        runtime: TrioRuntime,
        directory: Directory,
        driver: Driver,
        clock: Clock,
        idle: float,
        max_active: int,
        send_ask: SendAsk,
        released: Callable[[Shard], object],
    ) -> None:
        super().__init__(runtime, directory, driver, clock, idle, max_active)
        self.ledger = SharedLedger(runtime, directory, self, send_ask)
        self.node = ""
        self.soon = runtime._portal.soon
        self.held: dict[Shard, None] = {}
        self._released = released
        self._draining: dict[Shard, float] = {}  # Since when.
        self._pins: Counter[Shard] = Counter()
        self._records: dict[Key, dict[str, Record]] = {}

    def count_shards(self) -> int:
        return len(self.held)

    def admits(self, shard: Shard, urgent: bool) -> bool:
        if shard not in self.held or self.closed:
            return False
        if urgent or shard not in self._draining:
            return True
        age = self._clock.now() - self._draining[shard] + 1
        return age >= 2 and age - 2 ** math.floor(math.log2(age)) < OPENING

    def take(self, letter: Numbered) -> None:
        """Take a letter that `admits` has let in."""
        if (entry := self.entries.get(letter.key)) is not None:
            if entry.instance is not None and not letter.screen(self._records[letter.key]):
                return
            if letter.after:  # The hint for the sends before it may be late, or lost.
                entry.queue.unread = True
        self.accept(letter)

    def hint(self, key: Key, *, urgent: bool = False) -> None:
        if (shard := shard_for(key)) in self.held and shard not in self._draining:
            super().hint(key, urgent=urgent)

    def end_read(self, found: list[Found]) -> None:
        if self.closed or not self._reading:  # It may have begun before an eviction.
            return
        for (entry, wanted), stored in zip(self._reading, found, strict=True):
            if wanted.whole and not entry.rejected:
                self._screen(entry, {sender: Record(r) for sender, r in stored.repeats.items()})
        super().end_read(found)

    def record(self, entry: Entry, turn: Turn) -> None:
        # Any other has run on a thread past an eviction.
        if entry.rejected or self.entries.get(entry.key) is entry:
            super().record(entry, turn)

    # Shards.

    def hold(self, shards: Iterable[Shard]) -> None:
        self.held.update(dict.fromkeys(shards))

    def drain(self, shards: Iterable[Shard]) -> None:
        """Give up these shards."""
        new = {shard: self._clock.now() for shard in shards if shard not in self._draining}
        if new:
            self._draining |= new
            for shard in new:
                self._release_if_empty(shard)
            self.vacate(lambda key: shard_for(key) in self._draining, lambda: None)

    def pin(self, key: Key, change: int) -> None:
        """Count what keeps a key's shard from being released."""
        self._pins[shard := shard_for(key)] += change
        self._release_if_empty(shard)

    def start_afresh(self) -> None:
        """Drop all that the node had when it was evicted. Its letters' senders have been told."""
        entries, waiting = list(self.entries.values()), self._vacated
        self._vacated, self._reading, self._due = [], [], 0
        for cancel in self._limits.values():
            cancel()
        for table in (self.entries, self._resting, self._to_read, self._held, self._limits):
            table.clear()
        for mine in (self.held, self._draining, self._pins, self._records):
            mine.clear()
        self.ledger.discard()
        for entry in entries:
            entry.kill()
        for _, _, then in waiting:
            then()
        self._tidy()

    def _release_if_empty(self, shard: Shard) -> None:
        if shard in self._draining and not self._pins[shard]:
            del self.held[shard], self._draining[shard]
            self.ledger.release(shard, lambda: self._released(shard))

    def _screen(self, entry: Entry, records: dict[str, Record]) -> None:
        self._records[entry.key], queue = records, entry.queue
        came, queue.letters = queue.letters, deque()
        for letter in came:
            if not isinstance(letter, Numbered) or letter.screen(records):
                queue.letters.append(letter)
            elif letter.after:
                queue.blocked -= 1

    def _enter(self, key: Key) -> Entry:
        self.pin(key, 1)
        return super()._enter(key)

    def _drop(self, entry: Entry) -> None:
        super()._drop(entry)
        self._records.pop(entry.key, None)
        self.pin(entry.key, -1)
