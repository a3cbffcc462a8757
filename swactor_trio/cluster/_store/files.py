"""Opening a SQLite file as a store, and saying clearly why one cannot be.

A file is looked at before anything is written to it or beside it, so a wrong path harms nothing.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from .._errors import RejectedError, StoreError, StoreUnavailableError
from . import schema
from .sqlite import transaction

MEMORY = ":memory:"

_APPLICATION_ID = int.from_bytes(b"SWAC")
_TYPES = schema.Types("TEXT", "BLOB", "INTEGER PRIMARY KEY AUTOINCREMENT")
_PASSING = {
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN),
    sqlite3.SQLITE_PROTOCOL,
}
_REJECTING = {sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH}

Opened = tuple[sqlite3.Connection, Callable[[], object]]
"""A connection to a store, and what lets go of it."""


def error_for(path: str, error: sqlite3.Error) -> StoreError:
    """Tell an outage from a fault that will stay."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_NOTADB:
        return _no_database(path)
    if code in _REJECTING:
        return RejectedError(f"{path} rejected a change: {error}")
    return (StoreUnavailableError if code in _PASSING else StoreError)(f"{path}: {error}")


def _no_database(path: str) -> StoreError:
    return StoreError(f"{path} is not a SQLite database: give the store a path of its own")


def in_use(path: str) -> StoreError:
    return StoreError(
        f"{path} is in use by another node, and a SQLite file serves only one: "
        "to run several, give each the same postgresql:// URL"
    )


def open_memory() -> Opened:
    db = _connect(MEMORY)
    _create(db)
    return db, db.close


def open_file(path: str) -> Opened:
    """Open or make a store, and keep other nodes off it until it is closed."""
    real = os.path.realpath(path)
    if os.path.isfile(real) and os.path.getsize(real) == 1:  # SQLite takes that for an empty one.
        raise _no_database(path)
    with explained(path), ExitStack() as stack:
        lock = ExitStack()
        stack.enter_context(lock)  # First, so that it is let go of last.
        db = stack.enter_context(closing(_connect(real)))
        _is_store(db, path)
        file = lock.enter_context(closing(_connect(f"{real}-lock", timeout=0)))
        # Without the GIL, a connection really closes only when each thread has freed its share.
        lock.callback(file.rollback)
        _lock(file, path)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # On macOS, a plain sync stops at the drive's cache.
        if not _is_store(db, path):
            _create(db)
        return db, stack.pop_all().close


@contextmanager
def visit(path: str) -> Iterator[sqlite3.Connection]:
    """Open a store that exists, beside any node that is using it."""
    if not os.path.isfile(path):
        raise StoreError(f"there is no file {path}")
    uri = f"{Path(path).absolute().as_uri()}?mode=rw"
    with explained(path), closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
        if not _is_store(db, path):
            raise StoreError(f"{path} is empty: no node has used it yet")
        yield db


def _connect(path: str, timeout: float = 1.0) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)


def _lock(file: sqlite3.Connection, path: str) -> None:
    """Lock an empty database beside the store. That works on every system, and ends with us."""
    try:
        file.execute("PRAGMA journal_mode = OFF")
        file.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise in_use(path) from None
        raise


def _is_store(db: sqlite3.Connection, path: str) -> bool:
    """Return `False` for an empty database, and raise for one that this release must not use."""
    (application,) = db.execute("PRAGMA application_id").fetchone()
    if application != _APPLICATION_ID:
        if application or db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            raise StoreError(
                f"{path} is some other program's database: give the store a path of its own"
            )
        return False
    (version,) = db.execute("SELECT version FROM format").fetchone()
    if version != schema.FORMAT:
        raise StoreError(
            f"{path} has format {version!r}, and this release reads only format {schema.FORMAT}: "
            "upgrade swactor-trio"
        )
    return True


def _create(db: sqlite3.Connection) -> None:
    with transaction(db):
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        for statement in schema.statements(_TYPES):
            db.execute(statement)


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise StoreError(
                f"{path}: {error}. Its folder must exist, and both must be writable"
            ) from error
        raise error_for(path, error) from error
