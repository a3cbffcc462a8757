"""The simulated PostgreSQL: a machine called "database", which keeps each URL's tables in memory.

A call takes a seeded time each way, and happens whole at the moment that it arrives. One that is
cut off may have happened or not, and one that its caller has given up may still arrive.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import outcome
import trio

from ..cluster._errors import EvictedError, StoreUnavailableError
from ..cluster._placement import Key, shard_of
from ..cluster._store.interface import (
    PAGE,
    Batch,
    DueTimers,
    Failed,
    Found,
    Mail,
    Receipt,
    Repeat,
    State,
    Wanted,
)
from ..cluster._store.shared import MEMORY_SPAN, PAGE_BYTES, Row, Status, View, process_of
from ._disk import EPOCH
from ._sockets import Machine
from ._wires import DATABASE, Wires, here

T = TypeVar("T")

_GOODBYE_TIME = 2.0


@dataclass
class _Mail:
    key: Key
    timer: str | None
    due: float
    message: bytes
    sender: str | None = None
    hold: int | None = None
    error: str | None = None


class _Tables:
    def __init__(self) -> None:
        self.nodes: dict[str, Row] = {}
        self.seqs: dict[str, int] = {}  # Of the nodes, and of those that were evicted.
        self.evictions: dict[str, float] = {}
        self.shards: dict[tuple[str, int], str] = {}
        self.state: dict[Key, State] = {}
        self.mail: dict[int, _Mail] = {}
        self.repeats: dict[Key, dict[str, tuple[Repeat, float]]] = {}
        self.last_id = 0

    def add_mail(self, mail: _Mail) -> None:
        self.last_id += 1
        self.mail[self.last_id] = mail

    def delete_mail(self, chosen: Callable[[_Mail], object]) -> None:
        self.mail = {id: mail for id, mail in self.mail.items() if not chosen(mail)}

    def remove(self, node: str, now: float) -> bool:
        if self.nodes.pop(node, None) is None:
            return False
        self.evictions[node] = now
        self.shards = {shard: holder for shard, holder in self.shards.items() if holder != node}
        return True

    def waits(self, mail: _Mail) -> bool:
        return mail.timer is None and mail.error is None and mail.sender not in self.nodes

    def apply(self, batch: Batch, node: str, now: float) -> None:
        for key, state in batch.states.items():
            self.state.update({key: state}) if state else self.state.pop(key, None)
        if batch.erased:
            self.delete_mail(lambda m: m.key in batch.erased and (m.timer, m.error) != (None, None))
        for id in batch.handled:
            self.mail.pop(id, None)
        for id, error in itertools.chain.from_iterable(batch.failed.values()):
            if id in self.mail:
                self.mail[id] = replace(self.mail[id], error=error, timer=None)
        if batch.timers:
            self.delete_mail(lambda mail: mail.timer in batch.timers.get(mail.key, ()))
        for key, named in batch.timers.items():
            for name, timer in named.items():
                if timer is not None:
                    self.add_mail(_Mail(key, name, now + timer.delay, timer.message))
        for to, message, sender, hold in batch.sends:
            self.add_mail(_Mail(to, None, now, message, sender, hold))
        for mail in self.mail.values() if batch.freed else ():
            if mail.sender == node and (mail.key, mail.hold) in batch.freed:
                mail.sender = None
        for (key, sender), repeat in batch.repeats.items():
            self.repeats.setdefault(key, {})[sender] = repeat, now
        for shard in batch.released:
            if self.shards.get(shard) == node:
                del self.shards[shard]


class SimulatedDatabase:
    def __init__(self, wires: Wires) -> None:
        self._wires = wires
        self._stores: dict[str, _Tables] = {}

    def open(self, name: str) -> "SimulatedStore":
        self._wires.machines.setdefault(DATABASE, Machine(DATABASE))
        return SimulatedStore(self._wires, self._stores.setdefault(name, _Tables()))


class SimulatedStore:
    """`Store` and `SharedStore` document its methods."""

    def __init__(self, wires: Wires, tables: _Tables) -> None:
        self._wires, self._tables, self._machine = wires, tables, here.get()
        self._node, self._seq, self._lease = "", 0, 5.0

    def time(self) -> float:
        return EPOCH + self._wires.timeline.now

    async def join(self, node: str, address: str, kinds: Sequence[str], lease: float) -> bool:
        def join(db: _Tables, before: str, now: float) -> bool:
            known = not before or db.remove(before, now) or before in db.evictions
            if node not in db.seqs:
                db.nodes[node] = Row(node, address, tuple(kinds), "joining", now + lease)
                db.seqs[node] = 0
            return known

        known = await self._call(join)
        self._node, self._seq, self._lease = node, 0, lease
        return known

    async def look(self, status: Status, alone: bool, take: Mapping[str, list[int]]) -> View:
        def look(db: _Tables, me: str, now: float) -> View:
            if row := db.nodes.get(me):
                first = alone and all(r.status != "up" or r is row for r in db.nodes.values())
                new = "up" if first else row.status if status == "joining" else status
                db.nodes[me] = row._replace(status=new, expires=now + self._lease)
                for kind, shards in take.items():
                    for shard in shards:
                        db.shards.setdefault((kind, shard), me)
            held: dict[tuple[str, str], list[int]] = {}
            for (kind, shard), node in sorted(db.shards.items()):
                held.setdefault((node, kind), []).append(shard)
            holdings = sorted((*whose, shards) for whose, shards in held.items())
            has_mail = any(db.waits(m) and _is_with(db, me, m) for m in db.mail.values())
            return View(now, list(db.nodes.values()), holdings, has_mail)

        return await self._call(look)

    async def evict(self, node: str, expired: bool) -> bool:
        def evict(db: _Tables, me: str, now: float) -> bool:
            due = node in db.nodes and (db.nodes[node].expires < now or not expired)
            return me in db.nodes and due and db.remove(node, now)

        return await self._call(evict)

    async def tidy(self, floor: int) -> bool:
        def tidy(db: _Tables, me: str, now: float) -> bool:
            known, old = {*map(process_of, [*db.nodes, *db.evictions])}, now - MEMORY_SPAN
            db.evictions = {node: when for node, when in db.evictions.items() if when >= old}
            for records in db.repeats.values():
                for sender, (repeat, written) in list(records.items()):
                    confirmed = sender == process_of(me) and repeat.number < floor
                    if written < old and (confirmed or sender not in known):
                        del records[sender]
            return False

        return await self._call(tidy)

    async def commit(self, batch: Batch) -> Receipt:
        seq = self._seq + 1

        def commit(db: _Tables, me: str, now: float) -> Receipt:
            if me in db.nodes and db.seqs[me] == seq - 1:
                db.seqs[me], db.nodes[me] = seq, db.nodes[me]._replace(expires=now + self._lease)
                db.apply(batch, me, now)
            elif db.seqs[me] != seq or not (me in db.nodes or me in db.evictions):
                raise EvictedError("this node has been evicted")
            return Receipt(db.last_id, [db.last_id] * len(batch.sends))

        receipt = await self._call(commit)
        self._seq = seq
        return receipt

    async def read(self, wanted: Sequence[Wanted]) -> list[Found]:
        def read_one(db: _Tables, key: Key, whole: bool, now: float) -> Found:
            mail = [(id, m) for id, m in db.mail.items() if m.key == key]
            sends = [Mail(id, None, m.message) for id, m in mail if db.waits(m)]
            mail.sort(key=lambda each: each[1].due)
            due = [(id, m) for id, m in mail if m.timer is not None and m.due <= now]
            timers = [Mail(id, m.timer, m.message) for id, m in due]
            records = db.repeats.get(key, {}) if whole else {}
            (sends, more_sends), (timers, more_timers) = _bounded(sends), _bounded(timers)
            return Found(
                db.state.get(key) if whole else None,
                {sender: repeat for sender, (repeat, _) in records.items()},
                *(sends, timers, more_sends, more_timers),
            )

        return await self._call(lambda db, _, now: [read_one(db, *each, now) for each in wanted])

    async def keys_with_sends(self, kind: str, after: str | None) -> list[str]:
        def keys(db: _Tables, me: str, _: float) -> list[str]:
            found = {m.key for m in db.mail.values() if db.waits(m) and _is_with(db, me, m)}
            return _page([*found], kind, after)

        return await self._call(keys)

    async def due_timers(self, kind: str, after: tuple[float, int] | None) -> DueTimers:
        def due_timers(db: _Tables, me: str, now: float) -> DueTimers:
            timers = sorted(
                (m.due, id, m.key.name)
                for id, m in db.mail.items()
                if m.timer is not None and m.key.kind == kind and _is_with(db, me, m)
            )
            due = [t for t in timers if t[0] <= now and (after is None or t[:2] > after)][:PAGE]
            wait = next((t[0] - now for t in timers if t[0] > now), None)
            return DueTimers([t[2] for t in due], due[-1][:2] if len(due) == PAGE else None, wait)

        return await self._call(due_timers)

    async def keys(self, kind: str, after: str | None) -> list[str]:
        return await self._call(lambda db, *_: _page([*db.state], kind, after))

    async def kinds(self) -> list[str]:
        def kinds(db: _Tables, *_: Any) -> list[str]:
            return sorted({key.kind for key in [*db.state, *(m.key for m in db.mail.values())]})

        return await self._call(kinds)

    async def dead_letters(self, after: int | None, limit: int) -> list[Failed]:
        def dead_letters(db: _Tables, *_: Any) -> list[Failed]:
            later = [(id, m) for id, m in db.mail.items() if id > (after or 0)]
            return [Failed(id, m.key, m.message, m.error) for id, m in later if m.error][:limit]

        return await self._call(dead_letters)

    async def retry(self, id: int) -> Key | None:
        def retry(db: _Tables, _: str, now: float) -> Key | None:
            if (dead := _take_dead(db, id)) is not None:
                db.add_mail(_Mail(dead.key, None, now, dead.message))
            return dead.key if dead else None

        return await self._call(retry)

    async def discard(self, id: int) -> bool:
        return await self._call(lambda db, *_: _take_dead(db, id) is not None)

    async def aclose(self) -> None:
        with trio.move_on_after(_GOODBYE_TIME, shield=True), suppress(StoreUnavailableError):
            await self._call(lambda db, me, now: db.remove(me, now))

    async def _call(self, fn: Callable[[_Tables, str, float], T]) -> T:
        wires, me, answered = self._wires, self._node, trio.Event()
        result: outcome.Maybe[T] = outcome.Error(StoreUnavailableError("the database is away"))

        def arrive() -> None:
            done = outcome.capture(fn, self._tables, me, self.time())

            def answer() -> None:
                nonlocal result
                result = done
                answered.set()

            wires.carry(self._machine, answer, answered.set)

        wires.carry(self._machine, arrive, answered.set)
        with trio.move_on_after(max(self._lease, 1.0) + 2 * wires.longest_delay):
            await answered.wait()
        return result.unwrap()


def _bounded(mail: list[Mail]) -> tuple[list[Mail], bool]:
    """Return a page of mail, and whether there may be more."""
    before = itertools.accumulate((len(each.message) for each in mail[:PAGE]), initial=0)
    page = [each for each, size in zip(mail[:PAGE], before, strict=False) if size <= PAGE_BYTES]
    return page, len(page) < len(mail) or len(page) == PAGE


def _is_with(db: _Tables, node: str, mail: _Mail) -> bool:
    return db.shards.get((mail.key.kind, shard_of(mail.key))) == node


def _take_dead(db: _Tables, id: int) -> _Mail | None:
    return db.mail.pop(id) if id in db.mail and db.mail[id].error is not None else None


def _page(keys: list[Key], kind: str, after: str | None) -> list[str]:
    names = [key.name for key in keys if key.kind == kind and (after is None or key.name > after)]
    return sorted(names)[:PAGE]
