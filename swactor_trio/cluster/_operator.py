"""The operator's command: what is in a store, shown without the application's code.

Keys and state are whatever users put there, so all that is printed has its control characters
escaped, and all that is looked up is a parameter.
"""

import argparse
import datetime
import json
import math
import re
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from msgspec import Raw

from ..net._codec import standard
from ._errors import StoreError
from ._kinds import split_state
from ._placement import check_name
from ._store import files
from ._store.url import Url, is_url, needing_the_driver
from ._values import take_apart

_SEND, _TIMER, _DEAD = "timer IS NULL AND error IS NULL", "timer IS NOT NULL", "error IS NOT NULL"
_LISTS = {
    "timers": (_TIMER, "due, id", "list the timers, soonest first"),
    "backlog": (_SEND, "id", "list the saved sends that wait for a turn"),
    "dead-letters": (_DEAD, "id", "list the saved messages whose turn failed"),
}
_SCALARS = {tag: (kind.__name__, join) for kind, (tag, _, join) in standard.SCALARS.items()}
_CONTAINERS = {tag: kind for kind, (tag, _, _) in standard.CONTAINERS.items()}
_CONTAINER_NAMES = {standard.ERROR: "exception", standard.ARRAY: "ndarray"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = sys.argv[1:] if argv is None else argv
    try:
        if arguments[:1] == ["copy"]:
            print(_copy(**vars(_copy_parser().parse_args(arguments[1:]))))
            return 0
        options = _parser().parse_args(arguments)
        with _visit(options.store) as db:
            for line in _run(db, options):
                print(_escaped(line))
    except (StoreError, LookupError, ValueError, OverflowError) as error:
        print(_escaped(f"error: {error}"), file=sys.stderr)
        return 1
    return 0


def _visit(store: str) -> AbstractContextManager[Any]:
    if not is_url(store):
        return files.visit(store)
    with needing_the_driver():
        from ._store import visiting
    return visiting.visit(Url(store))


def _copy(file: str, url: str) -> str:
    if is_url(file):
        raise ValueError("copy takes a SQLite file first, and then a postgresql:// URL")
    target = Url(url)
    with needing_the_driver():
        from ._store import visiting
    with files.visit(file):  # So that a file which is missing is not made.
        db, close = files.open_file(file)
    try:
        actors, messages = visiting.copy(db, target)
    finally:
        close()
    return f"copied {actors:,} actors and {messages:,} saved messages to {target.name}"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """A URL in the wrong place would be shown with its password."""
        super().error(re.sub(r"://.*", "://...", message))


def _copy_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "python -m swactor_trio.cluster copy",
        description="Copy a SQLite store that no node is using into an empty PostgreSQL one.",
    )
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("url", metavar="URL")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "python -m swactor_trio.cluster",
        description="Show what is in a store of durable actors. With no command, a summary.",
        epilog="To move a store to PostgreSQL: python -m swactor_trio.cluster copy FILE URL",
    )
    parser.add_argument("store", metavar="STORE", help="a SQLite file, or a postgresql:// URL")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    state = commands.add_parser("state", help="print one actor's state as JSON")
    state.add_argument("kind")
    state.add_argument("key")
    for name, (_, _, text) in _LISTS.items():
        listing = commands.add_parser(name, help=text)
        listing.add_argument("kind", nargs="?")
        listing.add_argument("key", nargs="?")
        listing.add_argument("--limit", type=int, default=100, help="100 by default")
    discard = commands.add_parser("discard", help="delete a saved send, a timer or a dead letter")
    discard.add_argument("id", type=int)
    return parser


def _run(db: sqlite3.Connection, options: argparse.Namespace) -> Iterator[str]:
    for what in ("kind", "key"):
        check_name(f"a {what}", getattr(options, what, None) or "")
    if options.command is None:
        yield from _summary(db)
    elif options.command == "state":
        yield from _state(db, options.kind, options.key)
    elif options.command == "discard":
        if not db.execute("DELETE FROM mail WHERE id = ?", (options.id,)).rowcount:
            raise LookupError(f"there is no saved message {options.id}")
        yield f"discarded {options.id}"
    else:
        yield from _mail(db, options)


def _summary(db: sqlite3.Connection) -> Iterator[str]:
    yield f"format {db.execute('SELECT version FROM format').fetchone()[0]}"
    nodes = db.execute(
        "SELECT id, joined, kinds, address, status, "
        "(SELECT count(*) FROM shards WHERE node = nodes.id) FROM nodes ORDER BY joined"
    ).fetchall()
    for id, joined, kinds, address, status, shards in nodes:
        place = f", {status} at {address} with {shards} shards" if address else ""
        yield f"node {id}, joined {_time(joined)}, kinds {kinds}{place}"
    if not nodes:
        yield "no node is up"
    tables = ["state", *(f"mail WHERE {rows}" for rows in (_TIMER, _SEND, _DEAD))]
    counts = [dict(db.execute(f"SELECT kind, count(*) FROM {t} GROUP BY kind")) for t in tables]
    rows = [("kind", "actors", "timers", "backlog", "dead letters")]
    for kind in sorted(set().union(*counts)):
        rows.append((_escaped(kind), *(f"{each.get(kind, 0):,}" for each in counts)))  # type: ignore[arg-type]
    width = max(len(row[0]) for row in rows)
    for kind, *numbers in rows:
        yield kind.ljust(width) + "".join(number.rjust(14) for number in numbers)


def _state(db: sqlite3.Connection, kind: str, key: str) -> Iterator[str]:
    query = "SELECT version, data FROM state WHERE kind = ? AND key = ?"
    if (row := db.execute(query, (kind, key)).fetchone()) is None:
        raise LookupError(f"{kind} {key!r} has no saved state")
    fields = {name: as_json(data) for name, data in split_state(row[1]).items()}
    shown = {"kind": kind, "key": key, "version": row[0], "state": fields}
    yield from json.dumps(shown, indent=2, ensure_ascii=False).split("\n")


def _mail(db: sqlite3.Connection, options: argparse.Namespace) -> Iterator[str]:
    rows, order, _ = _LISTS[options.command]
    chosen = {name: v for name in ("kind", "key") if (v := getattr(options, name)) is not None}
    where = " AND ".join([rows, *(f"{name} = :{name}" for name in chosen)])
    query = f"SELECT id, kind, key, timer, due, message, error FROM mail WHERE {where}"
    for id, kind, key, timer, due, message, error in db.execute(
        f"{query} ORDER BY {order} LIMIT :limit", chosen | {"limit": max(0, options.limit)}
    ):
        shown = {"id": id, "kind": kind, "key": key, "timer": timer, "due": _time(due)}
        shown |= {"message": as_json(message)} | ({} if error is None else {"error": error})
        if timer is None:
            del shown["timer"]
        yield json.dumps(shown, ensure_ascii=False)


def as_json(data: bytes | Raw) -> Any:
    """Describe a stored value. What JSON lacks is an object with its type's name after a `$`."""
    classes, keys, whole = take_apart(data)

    def show(wire: Any) -> Any:
        if isinstance(wire, bytes | memoryview):
            return {"$bytes": wire.hex()}
        if isinstance(wire, float) and not math.isfinite(wire):
            return {"$float": str(wire)}
        if not isinstance(wire, list):
            return wire
        tag, *parts = wire
        if tag == standard.ADDRESS:
            return {"$address": keys[parts[0]]}
        if tag in _SCALARS:
            name, join = _SCALARS[tag]
            value = join(*parts)
            if name in ("int", "bytearray"):  # Python refuses to print a long integer in decimal.
                return {f"${name}": hex(value) if name == "int" else value.hex()}
            return value if name == "str" else {f"${name}": str(value)}
        items = [show(part) for part in parts]
        if tag >= 0:
            name, fields, _ = classes[tag]
            return {"$class": name} | dict(zip((*fields, "$attributes"), items, strict=False))
        if (kind := _CONTAINERS.get(tag)) is None:
            return {f"${_CONTAINER_NAMES.get(tag, 'numpy')}": items}
        if issubclass(kind, dict):
            pairs = [*zip(items[::2], items[1::2], strict=True)]
            if kind is dict and all(type(k) is str and k[:1] != "$" for k, _ in pairs):
                return dict(pairs)
            return {f"${kind.__name__}": pairs}
        return items if kind is list else {f"${kind.__name__}": items}

    return show(whole)


def _time(seconds: float) -> str:
    try:
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds")
    except (OverflowError, ValueError, OSError):
        return f"{seconds:g} s after 1970"


def _escaped(text: str) -> str:
    """Write what a terminal would not just show as JSON does, so that JSON stays valid."""
    encoding = sys.stdout.encoding or "ascii"

    def is_safe(part: str) -> bool:
        return part.isprintable() and part.encode(encoding, "replace").decode(encoding) == part

    return (
        text if is_safe(text) else "".join(c if is_safe(c) else json.dumps(c)[1:-1] for c in text)
    )
