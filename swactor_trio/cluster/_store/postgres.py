"""The `SharedStore` on PostgreSQL. `postgres.sql` has its statements.

Commits, reads and membership each have a connection, so that none waits behind another.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import trio
from msgspec import json

from .._errors import EvictedError, RejectedError, StoreError, StoreUnavailableError
from .._placement import SHARDS, Key, shard_of
from . import functions
from .connection import Connection
from .interface import PAGE, Batch, DueTimers, Failed, Found, Mail, Receipt, Repeat, State, Wanted
from .shared import MEMORY_SPAN, Status, View
from .url import Url

_LARGEST_COMMIT = 900 << 20  # The server hangs up on a message of a gigabyte.
_SETUP_TIME = 30.0
_GOODBYE_TIME = 2.0

_Page = list[tuple[int, str | None, bytes | None]]
_encode = json.Encoder().encode
_any = json.Decoder().decode
_view = json.Decoder(View).decode
_failed = json.Decoder(Failed).decode
_found = json.Decoder(tuple[State | None, list[tuple[str, int, bytes | None]], _Page, _Page]).decode


class PostgresStore:
    """`Store` and `SharedStore` document its methods."""

    def __init__(self, url: Url, patience: float) -> None:
        self._writes, self._reads = Connection(url, patience), Connection(url, patience)
        self._looks = Connection(url, patience / 2)  # A second try must fit in the lease.
        self._statements = {
            name: f"SELECT * FROM {full}($1, $2, $3)".encode()
            for name, full in functions.names(url.schema).items()
        }
        self._node = ""
        self._seq, self._lease, self._offset = 0, 0.0, 0.0

    @classmethod
    async def open(cls, url: Url, patience: float) -> "PostgresStore":
        """Make the tables if they are missing. A server that is not there raises `StoreError`."""
        connection = Connection(url, _SETUP_TIME)
        try:
            await connection.call(functions.setup(url.schema).encode(), None)
        except StoreUnavailableError as error:
            raise StoreError(f"cannot use {error}") from None
        finally:
            connection.close()
        return cls(url, patience)

    def time(self) -> float:
        return time.time() + self._offset

    async def join(self, node: str, address: str, kinds: Sequence[str], lease: float) -> bool:
        given = {"address": address, "kinds": kinds, "lease": lease, "shards": SHARDS}
        arguments = _encode(given | {"before": self._node or None})
        (known,) = await self._looks.call(self._statements["join"], (node.encode(), arguments, b""))
        self._node, self._seq, self._lease = node, 0, lease
        return known == b"true"

    async def look(self, status: Status, alone: bool, take: Mapping[str, list[int]]) -> View:
        given = {"status": status, "alone": alone, "take": [*take.items()], "lease": self._lease}
        before = time.time()
        view = _view((await self._call(self._looks, "look", given))[0])
        # The database read its clock between these two, so an offset that fits them is kept.
        self._offset = min(max(self._offset, view.now - time.time()), view.now - before)
        return view

    async def evict(self, node: str, expired: bool) -> bool:
        return bool(await self._call(self._looks, "evict", {"node": node, "expired": expired}))

    async def tidy(self, floor: int) -> bool:
        given = {"floor": floor, "span": MEMORY_SPAN}
        return await self._call(self._reads, "tidy", given) == [b"true"]

    async def commit(self, batch: Batch) -> Receipt:
        parts, blob = _flatten(batch)
        parts |= {"seq": self._seq + 1, "lease": self._lease}
        if len(blob) > _LARGEST_COMMIT:
            raise RejectedError(f"PostgreSQL cannot save {len(blob):,} bytes in one commit")
        rows = await self._call(self._writes, "commit", parts, blob)
        if not rows:
            raise EvictedError("this node has been evicted")
        self._seq += 1
        return Receipt(top := int(rows[0]), [top] * len(batch.sends))

    async def read(self, wanted: Sequence[Wanted]) -> list[Found]:
        found = []
        for row in await self._call(self._reads, "read", [(*key, whole) for key, whole in wanted]):
            state, records, *pages = _found(row)
            repeats = {sender: Repeat(number, answers) for sender, number, answers in records}
            (sends, more_sends), (timers, more_timers) = map(_mail_in, pages)
            found.append(Found(state, repeats, sends, timers, more_sends, more_timers))
        return found

    async def keys_with_sends(self, kind: str, after: str | None) -> list[str]:
        return list(await self._ask("keys_with_sends", kind, after))

    async def due_timers(self, kind: str, after: tuple[float, int] | None) -> DueTimers:
        rows, wait = await self._ask("due_timers", kind, *after or ("-Infinity", 0))
        last = (rows[-1][1], rows[-1][2]) if len(rows) == PAGE else None
        return DueTimers([row[0] for row in rows], last, wait)

    async def keys(self, kind: str, after: str | None) -> list[str]:
        return list(await self._ask("keys", kind, after))

    async def kinds(self) -> list[str]:
        return [*map(_any, await self._call(self._reads, "kinds", ()))]

    async def dead_letters(self, after: int | None, limit: int) -> list[Failed]:
        return [*map(_failed, await self._call(self._reads, "dead_letters", (after or 0, limit)))]

    async def retry(self, id: int) -> Key | None:
        key = await self._ask("retry", id)
        return Key(*key) if key else None

    async def discard(self, id: int) -> bool:
        return bool(await self._ask("discard", id))

    async def aclose(self) -> None:
        with trio.move_on_after(_GOODBYE_TIME, shield=True), suppress(StoreError):
            if self._node:  # If this fails, the other nodes evict it.
                await self._call(self._looks, "leave", ())
        for connection in (self._writes, self._reads, self._looks):
            connection.close()

    async def _ask(self, name: str, *arguments: object) -> Any:
        rows = await self._call(self._reads, name, arguments)
        return _any(rows[0]) if rows else None

    async def _call(
        self, connection: Connection, name: str, arguments: object, blob: bytes = b""
    ) -> list[bytes]:
        parameters = self._node.encode(), _encode(arguments), blob
        return await connection.call(self._statements[name], parameters)


def _mail_in(page: _Page) -> tuple[list[Mail], bool]:
    """Return the mail, and whether there may be more. What did not fit comes with no message."""
    mail = [Mail(id, timer, message) for id, timer, message in page if message is not None]
    return mail, len(mail) < len(page) or len(page) == PAGE


def _flatten(batch: Batch) -> tuple[dict[str, object], bytes]:
    """Return a batch's parts as JSON values, and the bytes that those point into."""
    blob = bytearray()

    def put(data: bytes) -> tuple[int, int]:
        blob.extend(data)
        return len(blob) - len(data) + 1, len(data)

    timers = [(key, *each) for key, named in batch.timers.items() for each in named.items()]
    parts = {
        "states": [(*key, s.version, *put(s.data)) for key, s in batch.states.items() if s],
        "erased": [(*key, batch.states[key] is None) for key in batch.erased],
        "handled": batch.handled,
        "failed": [failure for failures in batch.failed.values() for failure in failures],
        "cancelled": [(*key, name) for key, name, _ in timers],
        "mail": [
            (*key, shard_of(key), name, timer.delay, None, None, *put(timer.message))
            for key, name, timer in timers
            if timer
        ]
        + [(*to, shard_of(to), None, 0, *hold, *put(data)) for to, data, *hold in batch.sends],
        "freed": [(*key, hold) for key, hold in batch.freed],
        "repeats": [
            (*key, sender, repeat.number, *put(repeat.answers or b""))
            for (key, sender), repeat in batch.repeats.items()
        ],
        "released": batch.released,
    }
    return {name: rows for name, rows in parts.items() if rows}, bytes(blob)
