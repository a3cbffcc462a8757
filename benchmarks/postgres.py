"""A real PostgreSQL for the tests and benchmarks: their own, or that of SWACTOR_TEST_POSTGRES."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

GIVEN = "SWACTOR_TEST_POSTGRES"


def _programs() -> Path | None:
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))[::-1]]
    return next((Path(each).resolve().parent for each in found if each), None)


def missing(own: bool = False) -> str | None:
    """Say why there can be no server, or none of our `own`."""
    if find_spec("psycopg") is None:
        return "this needs psycopg: install the extra `postgres`"
    if _programs() is None and (own or not os.environ.get(GIVEN)):
        return "this needs PostgreSQL's initdb and pg_ctl" + ("" if own else f", or {GIVEN}=URL")
    return None


def free_port() -> int:
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return int(sock.getsockname()[1])


class Server:
    """A server on loopback, whose files are in `folder`."""

    def __init__(self, folder: str) -> None:
        self.port, self.password = free_port(), secrets.token_hex()
        self.url = f"postgresql://swactor:{self.password}@127.0.0.1:{self.port}/postgres"
        self._folder = folder
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        Path(folder, "password").write_text(self.password)
        if self._user:
            shutil.chown(folder, self._user)
            shutil.chown(Path(folder, "password"), self._user)
        login = "--username=swactor", "--pwfile=password", "--auth=scram-sha-256"
        self._run("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *login)

    def start(self) -> None:
        options = f"-p {self.port} -h 127.0.0.1 -k ''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self, mode: str = "immediate") -> None:
        """`immediate` is a crash, after which the server recovers from its log."""
        if Path(self._folder, "data", "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def become_standby(self) -> None:
        self.stop("fast")
        Path(self._folder, "data", "standby.signal").touch()
        self.start()

    def guard(self) -> subprocess.Popen[bytes]:
        """Start what stops the server once its input ends, as it does if this process is killed."""
        script = 'read _; "$0" stop --pgdata=data --mode=immediate >/dev/null 2>&1'
        return subprocess.Popen(
            ["sh", "-c", script, f"{_programs()}/pg_ctl"],
            stdin=subprocess.PIPE,
            cwd=self._folder,
            user=self._user,
            start_new_session=True,
        )

    def _run(self, program: str, *arguments: str) -> None:
        command = [f"{_programs()}/{program}", "--pgdata=data", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, user=self._user, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


@contextmanager
def own_server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="swactor-postgres-") as folder:
        server = Server(folder)
        guard = server.guard()
        try:
            server.start()
            yield server
        finally:
            server.stop()
            guard.communicate()


@contextmanager
def any_server() -> Iterator[str]:
    if given := os.environ.get(GIVEN):
        yield given
    else:
        with own_server() as server:
            yield server.url


@contextmanager
def new_schema(server: str) -> Iterator[str]:
    """Give the URL of a schema that does not exist yet, and drop that afterwards."""
    import psycopg

    name = f"swactor_test_{secrets.token_hex(6)}"
    try:
        yield f"{server}{'&' if '?' in server else '?'}schema={name}"
    finally:
        with psycopg.connect(server) as db:
            db.execute(f"DROP SCHEMA IF EXISTS {name} CASCADE".encode())


def work_done(server: str) -> tuple[float, int]:
    """The seconds that a database has spent on statements, and its commits, as last reported."""
    import psycopg

    query = (
        "SELECT active_time, xact_commit FROM pg_stat_database WHERE datname = current_database()"
    )
    with psycopg.connect(server) as db:
        [(milliseconds, commits)] = db.execute(query)
    return milliseconds / 1000, commits
