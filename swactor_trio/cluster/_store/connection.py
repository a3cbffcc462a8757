"""One connection to PostgreSQL on Trio, through libpq's calls that never block.

Each call is one statement and so one transaction. It keeps nothing in the session. A call that is
cancelled, or gets no answer in time, may still take effect, and costs the connection: the next call
makes a new one. No error here has a cause, since the driver's own may show the URL.
"""

import os
from collections.abc import Sequence

import psycopg
import trio
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq.abc import PGconn, PGresult

from .._errors import RejectedError, StoreError, StoreUnavailableError
from .url import Url

# Lost connections, conflicts, a lack of resources, locks, shutdowns, I/O errors, and a standby.
_PASSING = ("08", "40", "53", "55P03", "57", "58", "25006")
_BAD_ROW = ("22", "23", "54")  # A bad value, a broken constraint, and a size past a limit.
_NO_PRIVILEGE = "42501"
_FINE = (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK)


def conninfo_of(url: Url) -> str:
    """Add our defaults to a URL, or raise if libpq cannot read it."""
    try:
        given = conninfo_to_dict(url.conninfo)
    except (psycopg.Error, UnicodeError):
        given = None
    if given is None:
        raise StoreError(
            f"{url.name}: the URL is malformed, or has a parameter that PostgreSQL does not know. "
            "In a password, write % as %25, & as %26 and a space as %20"
        )
    defaults = {
        # A silent host delays those after it, which must be reached within the lease.
        "connect_timeout": "2" if "," in str(given.get("host")) else "10",
        "fallback_application_name": "swactor",
        "target_session_attrs": "read-write",
    }
    return make_conninfo("", **defaults | given | {"client_encoding": "UTF8"})


class _Dialler(psycopg.Connection[object]):
    """Only its `connect` is used, because the compiled `PGconn.connect` waits with the GIL held."""

    def __del__(self) -> None:  # type: ignore[override]
        """Do not warn of an open connection: its `PGconn` lives on, and closes itself."""


async def _dial(conninfo: str) -> PGconn:
    """On a thread, since names are looked up by calls that block."""
    dialler = await trio.to_thread.run_sync(
        _Dialler.connect, conninfo, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
    )
    return dialler.pgconn


class Connection:
    """Makes calls one at a time. One that takes over `patience` seconds is given up."""

    def __init__(self, url: Url, patience: float) -> None:
        self._url, self._conninfo = url, conninfo_of(url)
        self._patience = self._limit = patience
        self._pg: PGconn | None = None
        self._socket = -1
        self._turn = trio.StrictFIFOLock()

    async def call(self, statement: bytes, parameters: Sequence[bytes] | None) -> list[bytes]:
        """Return the first column of each row. Parameters are binary, and a script has none."""
        try:
            self._turn.acquire_nowait()
        except trio.WouldBlock:
            await self._turn.acquire()
        try:
            pg = self._pg or await self._connect()
            with trio.move_on_after(self._limit):
                result = await self._exchange(pg, statement, parameters)
                self._limit = self._patience
                return self._rows(result)
            why = f"it did not answer within {self._limit:g} s"
            self._limit *= 2  # Or a very large commit would never get through.
        except (psycopg.Error, UnicodeError) as error:  # The second is of a host's name.
            why = str(error)
        except BaseException:
            self.close()
            raise
        finally:
            self._turn.release()
        self.close()
        raise StoreUnavailableError(self._url.explain(why))

    def close(self) -> None:
        pg, self._pg = self._pg, None
        if pg is not None:
            trio.lowlevel.notify_closing(self._socket)
            os.close(self._socket)
            pg.finish()

    async def _connect(self) -> PGconn:
        pg = await _dial(self._conninfo)
        pg.nonblocking = 1
        pg.notice_handler = lambda _: None
        # libpq closes its descriptor when it likes, and Trio must be told before that happens.
        self._pg, self._socket = pg, os.dup(pg.socket)
        return pg

    async def _exchange(
        self, pg: PGconn, statement: bytes, parameters: Sequence[bytes] | None
    ) -> PGresult:
        if parameters is None:
            pg.send_query(statement)
        else:
            pg.send_query_params(statement, parameters, None, [1] * len(parameters))
        while pg.flush():
            await trio.lowlevel.wait_writable(self._socket)
        last = None
        while True:
            while pg.is_busy():
                await trio.lowlevel.wait_readable(self._socket)
                pg.consume_input()
            if (result := pg.get_result()) is None:  # Only now has it committed.
                assert last is not None
                return last
            if last is None or last.status in _FINE:
                last = result

    def _rows(self, result: PGresult) -> list[bytes]:
        if result.status in _FINE:
            return [result.get_value(row, 0) or b"" for row in range(result.ntuples)]
        state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
        said = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        why = self._url.explain(said.decode(errors="replace"))
        if state == _NO_PRIVILEGE:
            why += ". The role must own the schema, or be allowed to create it"
        if state.startswith(_BAD_ROW):
            raise RejectedError(why)
        raise (StoreUnavailableError if state.startswith(_PASSING) else StoreError)(why)
