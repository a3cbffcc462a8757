"""A store's statements for SQLite, as blocking calls. One thread at a time may make them.

The one node of a SQLite store holds every shard and never sends a message twice, so `shards` and
`repeats` stay empty.

Python takes the GIL again after each row that it writes or reads, and beside busy actors that
costs milliseconds each time. So a statement here writes many rows, or reads many as one JSON text.
"""

import itertools
import json
import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._errors import EvictedError
from .._placement import Key, shard_of
from .interface import PAGE, Batch, DueTimers, Failed, Found, Mail, Receipt, State, Wanted

_MOST_ROWS = 512
_PAGE_BYTES = 4 << 20

_SEND = "timer IS NULL AND error IS NULL"
_TIMER = "timer IS NOT NULL"
_SMALL = "CASE WHEN length({0}) <= 1024 THEN hex({0}) END"  # Larger ones are read one by one.
_OF_KEY = "kind = json_extract(wanted.value, '$[0]') AND key = json_extract(wanted.value, '$[1]')"
_MAIL = f"""json((
    SELECT json_group_array(json_array(due, id, timer, {_SMALL.format("message")}))
    FROM (SELECT * FROM mail WHERE {_OF_KEY} AND {{}} LIMIT {PAGE})
))"""
_READ = f"""
    SELECT json_group_array(json_array(
        wanted.key,
        json((
            SELECT json_array(version, {_SMALL.format("data")}) FROM state
            WHERE {_OF_KEY} AND json_extract(wanted.value, '$[2]')
        )),
        {_MAIL.format(f"{_SEND} ORDER BY id")},
        {_MAIL.format(f"{_TIMER} AND due <= :now ORDER BY due, id")}
    )) FROM json_each(:wanted) AS wanted"""
_SAVE = """INSERT INTO state {} ON CONFLICT (kind, key)
    DO UPDATE SET version = excluded.version, data = excluded.data"""
_SAVE_ONE = _SAVE.format("SELECT ?, ?, ?, ? FROM nodes WHERE id = ?")
_TAKEN_OVER = "another process has taken over the store"
_INSERT_MAIL = "INSERT INTO mail (id, kind, key, shard, timer, due, message) VALUES {}"
_KEY_IN = "(kind, key) IN (SELECT column1, column2 FROM (VALUES {}))"


class Database:
    """One node's statements. It joins by deleting the row of any node before it."""

    def __init__(
        self, db: sqlite3.Connection, time: Callable[[], float], node: str, kinds: Sequence[str]
    ) -> None:
        self._db = db
        self._time = time
        self._node = node
        self._seq = 0
        self._unconfirmed = Receipt(0, ())
        with transaction(db):
            db.execute("DELETE FROM nodes")
            db.execute(
                "INSERT INTO nodes (id, seq, joined, kinds, status) VALUES (?, 0, ?, ?, 'up')",
                (node, time(), json.dumps(kinds)),
            )
            self.last_id: int = self._one("SELECT max(seq) FROM sqlite_sequence") or 0
            """The highest id that mail has had."""

    def commit(self, batch: Batch) -> Receipt:
        if len(batch.states) == 1 and batch.has_only_states():
            return self._commit_one(batch)
        fence = "UPDATE nodes SET seq = seq + 1 WHERE id = ? AND seq = ?"
        with transaction(self._db):
            if self._db.execute(fence, (self._node, self._seq)).rowcount:
                self._unconfirmed = self._apply(batch)
            elif self._one("SELECT seq FROM nodes WHERE id = ?", self._node) != self._seq + 1:
                raise EvictedError(_TAKEN_OVER)
        self._seq += 1
        return self._unconfirmed

    def read(self, wanted: Sequence[Wanted]) -> list[Found]:
        keys = json.dumps([(*key, whole) for key, whole in wanted], ensure_ascii=False)
        text = self._db.execute(_READ, {"wanted": keys, "now": self._time()}).fetchone()[0]
        found = []
        for index, state, sends, timers in sorted(json.loads(text)):
            key = wanted[index].key
            if state is not None:
                large = "SELECT data FROM state WHERE kind = ? AND key = ?"
                version, small = state
                data = self._one(large, *key) if small is None else bytes.fromhex(small)
                state = State(version, data)
            sends, more_sends = self._page(sorted(sends, key=lambda row: row[1]))
            timers, more_timers = self._page(sorted(timers))
            found.append(Found(state, {}, sends, timers, more_sends, more_timers))
        return found

    def keys_with_sends(self, kind: str, after: str | None) -> list[str]:
        return self._keys(f"mail WHERE {_SEND} AND", kind, after)

    def keys(self, kind: str, after: str | None) -> list[str]:
        return self._keys("state WHERE", kind, after)

    def due_timers(self, kind: str, after: tuple[float, int] | None) -> DueTimers:
        now, timers = self._time(), f"FROM mail WHERE {_TIMER} AND kind = ?"
        due, id = after or (-math.inf, 0)
        # Two ranges, since SQLite would go through all the timers of one moment to find an id.
        text = self._one(
            f"""SELECT json_group_array(json_array(id, key)) FROM (
                SELECT due, id, key {timers} AND due = ? AND id > ? UNION ALL
                SELECT due, id, key {timers} AND due > ? AND due <= ?
                ORDER BY due, id LIMIT {PAGE})""",
            *(kind, due, id, kind, due, now),
        )
        rows, last = json.loads(text), None
        if len(rows) == PAGE:  # JSON would round the time.
            last = self._db.execute(
                "SELECT due, id FROM mail WHERE id IN (SELECT value FROM json_each(?)) "
                "ORDER BY due DESC, id DESC LIMIT 1",
                (json.dumps([id for id, _ in rows]),),
            ).fetchone()
        soonest = self._one(f"SELECT min(due) {timers} AND due > ?", kind, now)
        return DueTimers([key for _, key in rows], last, None if soonest is None else soonest - now)

    def kinds(self) -> list[str]:
        found = set()
        for rows in ("TRUE", _SEND, _TIMER, "error IS NOT NULL"):
            table, kind = "state" if rows == "TRUE" else "mail", ""
            while kind := self._one(
                f"SELECT min(kind) FROM {table} WHERE {rows} AND kind > ?", kind
            ):
                found.add(kind)
        return sorted(found)

    def dead_letters(self, after: int | None, limit: int) -> list[Failed]:
        rows = self._db.execute(
            "SELECT id, kind, key, message, error FROM mail "
            "WHERE error IS NOT NULL AND id > ? ORDER BY id LIMIT ?",
            (after or 0, limit),
        )
        return [Failed(id, Key(kind, key), data, error) for id, kind, key, data, error in rows]

    def retry(self, id: int) -> Key | None:
        with transaction(self._db):
            dead = "FROM mail WHERE id = ? AND error IS NOT NULL"
            row = self._db.execute(f"SELECT kind, key, message {dead}", (id,)).fetchone()
            if row is None:
                return None
            self._db.execute(f"DELETE {dead}", (id,))
            key = Key(*row[:2])
            self._add_mail([(key, None, self._time(), row[2])])
        return key

    def discard(self, id: int) -> bool:
        dead = "DELETE FROM mail WHERE id = ? AND error IS NOT NULL"
        return self._db.execute(dead, (id,)).rowcount > 0

    def leave(self) -> None:
        self._db.execute("DELETE FROM nodes WHERE id = ?", (self._node,))
        self._db.execute("PRAGMA wal_checkpoint").fetchall()  # So that the one file has it all.

    def _commit_one(self, batch: Batch) -> Receipt:
        """A lone caller waits for each commit, and this one writes one page instead of two.

        It needs no number, since a repeat does no harm. A statement has the file to itself, so
        finding the node's row is fence enough.
        """
        ((key, state),) = batch.states.items()
        assert state is not None
        if not self._db.execute(_SAVE_ONE, (*key, *state, self._node)).rowcount:
            raise EvictedError(_TAKEN_OVER)
        return Receipt(self.last_id, ())

    def _apply(self, batch: Batch) -> Receipt:
        self._many(
            _SAVE.format("VALUES {}"),
            [key + state for key, state in batch.states.items() if state],
        )
        if batch.erased:
            gone = [key for key, state in batch.states.items() if state is None]
            self._many(f"DELETE FROM state WHERE {_KEY_IN}", gone)
            for rows in (_TIMER, "error IS NOT NULL"):
                self._many(f"DELETE FROM mail WHERE {rows} AND {_KEY_IN}", list(batch.erased))
        if batch.handled:
            handled = "DELETE FROM mail WHERE id IN (SELECT value FROM json_each(?))"
            self._db.execute(handled, (json.dumps(batch.handled),))
        for id, error in itertools.chain.from_iterable(batch.failed.values()):
            self._db.execute("UPDATE mail SET error = ?, timer = NULL WHERE id = ?", (error, id))
        now = self._time()
        if batch.timers:
            timers = [(key, *each) for key, named in batch.timers.items() for each in named.items()]
            self._many(
                f"DELETE FROM mail WHERE {_TIMER} AND (kind, key, timer) IN "
                "(SELECT column1, column2, column3 FROM (VALUES {}))",
                [(*key, name) for key, name, _ in timers],
            )
            self._add_mail([(key, name, now + t.delay, t.message) for key, name, t in timers if t])
        floor = self.last_id
        if batch.sends:
            self._add_mail([(send.to, None, now, send.message) for send in batch.sends])
        return Receipt(floor, range(floor + 1, self.last_id + 1))

    def _add_mail(self, mail: list[tuple[Key, str | None, float, bytes]]) -> None:
        numbered = enumerate(mail, self.last_id + 1)
        self.last_id += len(mail)
        self._many(
            _INSERT_MAIL, [(id, *key, shard_of(key), *rest) for id, (key, *rest) in numbered]
        )

    def _many(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        """Run a statement whose `{}` stands for rows of parameters.

        They go in powers of two, so that few statements need preparing.
        """
        done = 0
        while done < len(rows):
            count = min(_MOST_ROWS, 1 << (len(rows) - done).bit_length() - 1)
            marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
            values = [*itertools.chain.from_iterable(rows[done : done + count])]
            self._db.execute(statement.format(marks), values)
            done += count

    def _page(self, rows: list[Any]) -> tuple[list[Mail], bool]:
        """Return the mail, and whether there may be more."""
        page: list[Mail] = []
        size = 0
        for _, id, timer, small in rows:
            if size > _PAGE_BYTES:
                return page, True
            large = "SELECT message FROM mail WHERE id = ?"
            data = self._one(large, id) if small is None else bytes.fromhex(small)
            if data is not None:  # An operator may have discarded it just now.
                page.append(Mail(id, timer, data))
                size += len(data)
        return page, len(rows) == PAGE

    def _keys(self, rows: str, kind: str, after: str | None) -> list[str]:
        text = self._one(
            f"""SELECT json_group_array(key) FROM (
                SELECT DISTINCT key FROM {rows} kind = ? AND key {">=" if after is None else ">"} ?
                ORDER BY key LIMIT {PAGE})""",
            *(kind, after or ""),
        )
        return sorted(json.loads(text))

    def _one(self, query: str, *parameters: object) -> Any:
        rows = self._db.execute(query, parameters).fetchall()
        return rows[0][0] if rows else None


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    except BaseException:
        db.rollback()
        raise
