"""What a `postgresql://` URL says, and how to speak of it without its password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from .._errors import StoreError

_PARTS = re.compile(r"(postgres(?:ql)?://)(?:([^@/]*)@)?([^?]*)(?:\?(.*))?", re.DOTALL)
_HOST = re.compile(r"(?:[^:]*|\[[^]]*])(?::\d+)?")
_MISTYPED = re.compile(r"^postgres(?:ql)?:|(?:^|\s)(?:host|dbname|password)\s*=")
_SCHEMA = re.compile(r"[a-z_][a-z0-9_]{0,62}")


def is_url(store: str) -> bool:
    """Tell a URL from a path. What is meant as neither is refused, and not shown."""
    if store.startswith(("postgresql://", "postgres://")):
        return True
    if _MISTYPED.search(store):
        raise StoreError("a PostgreSQL store is written postgresql://user:password@host:port/name")
    if "://" in store:
        scheme = store.partition("://")[0]
        raise StoreError(f"there is no store for {scheme}:// URLs: give a path, or postgresql://")
    return False


@contextmanager
def needing_the_driver() -> Iterator[None]:
    """For the import of a module that uses psycopg."""
    try:
        yield
    except ImportError as error:
        raise StoreError(
            "a postgresql:// store needs psycopg and libpq: "
            f"pip install 'swactor-trio[postgres]' ({' '.join(str(error).split())})"
        ) from None


class Url:
    """A URL as libpq reads it, with one more parameter: `schema`."""

    def __init__(self, url: str) -> None:
        parts = _PARTS.fullmatch(url)
        if parts is None or not url.isprintable():
            raise StoreError("the store's URL must begin with postgresql://, and be printable")
        scheme, user, place, query = parts.groups("")
        # Or part of a password would be taken for a host or a database, and shown as that.
        if "@" in place + query or "?" in user:
            raise StoreError(
                "the store's URL is ambiguous: in a name or a password, "
                "write @ as %40, / as %2F and ? as %3F"
            )
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        options = {unquote(name): value for name, _, value in pairs}
        self.schema = options.get("schema", "swactor")
        if not _SCHEMA.fullmatch(self.schema):
            raise StoreError("a schema's name has up to 63 lower-case letters, digits and _")
        rest = "&".join("".join(pair) for pair in pairs if unquote(pair[0]) != "schema")
        self.conninfo = f"{scheme}{user and user + '@'}{place}{rest and '?' + rest}"
        hosts, _, database = place.partition("/")
        # With no host, a password would stand for the port.
        if ":" in database or "=" in place or not all(map(_HOST.fullmatch, hosts.split(","))):
            raise StoreError("the store's URL must be postgresql://user:password@host:port/name")
        self.name = f"the schema {self.schema} at {scheme}{place}"
        secrets = [user.partition(":")[2], *(v for n, v in options.items() if "password" in n)]
        self._secrets = [form for each in secrets if each for form in (each, unquote(each))]

    def __repr__(self) -> str:
        return self.name

    def explain(self, text: object) -> str:
        """Put what the driver or the server said on one line, with no password in it."""
        said = str(text)
        for secret in self._secrets:
            said = said.replace(secret, "***")
        return f"{self.name}: {' '.join(said.split())}"
