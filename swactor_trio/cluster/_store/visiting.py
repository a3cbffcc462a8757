"""A PostgreSQL store as the operator's command uses it, with psycopg's calls that block."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from .._errors import StoreError
from . import functions, schema
from .connection import conninfo_of
from .url import Url

_COPIED = {
    "state": "kind, key, version, data",
    "mail": "id, kind, key, shard, timer, due, error, message",
}


class Visitor:
    """Takes the statements that SQLite does, with their marks for parameters."""

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self._db = db

    def execute(self, query: str, parameters: Any = None) -> Any:
        query = re.sub(r":(\w+)", r"%(\1)s", query.replace("?", "%s"))
        return self._db.execute(query.encode(), parameters)


@contextmanager
def visit(url: Url) -> Iterator[Visitor]:
    """Open a store that exists, beside any nodes that are using it."""
    with _transaction(url) as db:
        if not db.execute("SELECT to_regclass('format'), to_regclass('mail')").fetchall()[0][1]:
            raise StoreError(f"{url.name} is no store that this role can see")
        [(version,)] = db.execute("SELECT version FROM format")
        if version != schema.FORMAT:
            raise StoreError(f"{url.name} has format {version}: upgrade swactor-trio")
        yield Visitor(db)


def copy(source: sqlite3.Connection, url: Url) -> tuple[int, ...]:
    """Copy all of a store or none of it. Return how many actors and saved messages there were."""
    with _transaction(url, functions.setup(url.schema)) as db:
        db.execute("LOCK TABLE nodes, state, mail")
        for table in ("nodes", *_COPIED):
            if db.execute(f"SELECT 1 FROM {table} LIMIT 1".encode()).rowcount:
                raise StoreError(f"{url.name} is not empty: it has {table}")
        counts = []
        for table, columns in _COPIED.items():
            cursor = db.cursor()
            with cursor.copy(f"COPY {table} ({columns}) FROM STDIN".encode()) as rows:
                for row in source.execute(f"SELECT {columns} FROM {table}"):
                    rows.write_row(row)
            counts.append(cursor.rowcount)
        db.execute("SELECT setval('mail_id_seq', max(id)) FROM mail")
        db.execute("ANALYZE state, mail")
        return tuple(counts)


@contextmanager
def _transaction(url: Url, first: str = "") -> Iterator[psycopg.Connection[Any]]:
    try:
        with psycopg.connect(conninfo_of(url), prepare_threshold=None) as db:
            path = f'SET LOCAL search_path = "{url.schema}", pg_temp'
            db.execute((first or path).encode())
            db.execute(functions.DURABLE.encode())
            yield db
    except psycopg.Error as error:
        raise StoreError(url.explain(error.diag.message_primary or error)) from None
