"""The tables, which are the same in every database. docs/stored-format.md describes them.

Whatever a release has stored, every later one must open. A change here, or to the encoding of
values, takes a new `FORMAT` and a step that brings an older store up to it.
"""

from typing import NamedTuple

FORMAT = 1


class Types(NamedTuple):
    """What one database calls each type of column."""

    text: str
    """Compared byte by byte."""
    bytes: str
    serial: str
    """A primary key that counts up, and never gives a number twice."""


_SEND = "timer IS NULL AND error IS NULL"
_STATEMENTS = (
    "CREATE TABLE format (version INTEGER NOT NULL)",
    f"INSERT INTO format VALUES ({FORMAT})",
    """CREATE TABLE nodes (
        id {text} PRIMARY KEY,
        seq BIGINT NOT NULL,
        joined DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION,
        address {text},
        kinds {text} NOT NULL,
        status {text} NOT NULL,
        details {text}
    )""",
    """CREATE TABLE shards (
        kind {text} NOT NULL,
        shard INTEGER NOT NULL,
        node {text} REFERENCES nodes (id) ON DELETE SET NULL,
        PRIMARY KEY (kind, shard)
    )""",
    "CREATE INDEX shards_by_node ON shards (node)",
    """CREATE TABLE state (
        kind {text} NOT NULL,
        key {text} NOT NULL,
        version INTEGER NOT NULL,
        data {bytes} NOT NULL,
        PRIMARY KEY (kind, key)
    )""",
    """CREATE TABLE mail (
        id {serial},
        kind {text} NOT NULL,
        key {text} NOT NULL,
        shard INTEGER NOT NULL,
        timer {text},
        due DOUBLE PRECISION NOT NULL,
        sender {text},
        previous BIGINT,
        error {text},
        message {bytes} NOT NULL
    )""",
    f"CREATE INDEX sends ON mail (kind, key, id) WHERE {_SEND}",
    "CREATE UNIQUE INDEX timers ON mail (kind, key, timer) WHERE timer IS NOT NULL",
    "CREATE INDEX timers_by_key ON mail (kind, key, due, id) WHERE timer IS NOT NULL",
    "CREATE INDEX timers_by_time ON mail (kind, due, id) WHERE timer IS NOT NULL",
    "CREATE INDEX dead_letters ON mail (id) WHERE error IS NOT NULL",
    "CREATE INDEX dead_letters_by_key ON mail (kind, key) WHERE error IS NOT NULL",
    """CREATE TABLE repeats (
        kind {text} NOT NULL,
        key {text} NOT NULL,
        sender {text} NOT NULL,
        number BIGINT NOT NULL,
        written DOUBLE PRECISION NOT NULL,
        answers {bytes},
        PRIMARY KEY (kind, key, sender)
    )""",
)


def statements(types: Types) -> list[str]:
    """Return what makes an empty store. Run it in one transaction."""
    return [statement.format(**types._asdict()) for statement in _STATEMENTS]
