"""The parent's care of one process: starting it, learning why it ended, and ending it.

A worker has a socket, which carries the `Launch` and then the link, and three pipes. Its standard
input is the lifeline: it carries nothing, and closes when the parent is gone. One pipe brings its
reports. The other gets bytes when it receives SIGTERM, even if it is too stuck to act on that.

A worker leads a process group, which is killed when it exits. Its death is seen on the process and
not on the socket, which a fork may hold open.
"""

import contextlib
import json
import os
import signal
import socket
from collections.abc import Mapping
from contextlib import ExitStack

import msgspec
import trio

from .._errors import RemoteError, UnreachableError
from .._link import logger
from .._transport import TRANSPORT
from .launch import Launch, command
from .reports import replay

FORCE_AFTER = 5.0
_TIME_TO_EXPLAIN = 1.0

_lifelines: set[int] = set()


def _close_lifelines() -> None:
    """A fork of the parent must not keep the parent's workers alive."""
    while _lifelines:
        os.close(_lifelines.pop())


if hasattr(os, "register_at_fork"):  # Links, unlike workers, also work on Windows.
    os.register_at_fork(after_in_child=_close_lifelines)


class Child:
    """A worker process, and the parent's end of its socket."""

    def __init__(self, process: trio.Process, stream: trio.SocketStream) -> None:
        self.name = f"worker process {process.pid}"
        self.stream = stream
        self.gone = trio.Event()
        """Set once it has been reaped, and all its reports are read."""
        self._process = process
        self._unread = bytearray()
        self._how: str | None = None
        self._cause: RemoteError | None = None
        self._known = trio.Event()
        self._terminated = False
        self._before_interrupt, self._before_kill = trio.CancelScope(), trio.CancelScope()

    async def tell(self, launch: Launch) -> None:
        data = msgspec.msgpack.encode(launch)
        with contextlib.suppress(trio.BrokenResourceError):  # The handshake will say why.
            await self.stream.send_all(len(data).to_bytes(4) + data)

    def terminate(self, within: float = FORCE_AFTER) -> None:
        """Have it kill its actors, so that their `on_stop` runs, and use force after a time."""
        if not self._terminated:
            self._process.send_signal(signal.SIGTERM)
            self._process.send_signal(signal.SIGCONT)
        self._count_down(within)

    async def explain(self) -> UnreachableError | None:
        """Wait briefly to learn why it is ending, and say that."""
        with trio.move_on_after(_TIME_TO_EXPLAIN):
            await self._known.wait()
        if self._how is None:
            return None
        error = UnreachableError(f"{self.name} {self._how}")
        error.__cause__ = self._cause
        return error

    @property
    def failed(self) -> bool:
        return bool(self._process.returncode)

    async def tend(self, reports: int, signalled: int) -> None:
        """Look after the process until it is gone. Cancelled, this kills it."""
        process = self._process
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._follow_reports, reports)
                nursery.start_soon(self._follow_signal, signalled)
                nursery.start_soon(self._force)
                await process.wait()
                nursery.cancel_scope.cancel()
        finally:
            # No other group can have this id for as long as this one has a member.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with trio.CancelScope(shield=True):
                code = await process.wait()
            with contextlib.suppress(BlockingIOError):
                while self._read_reports(reports):
                    pass
            self._note(
                f"was killed by signal {-code} ({signal.strsignal(-code)})"
                if code < 0
                else f"exited with status {code}"
            )
            with contextlib.suppress(OSError):  # What it has written can still be read.
                self.stream.socket.shutdown(socket.SHUT_RD)
            self.gone.set()

    def _count_down(self, within: float) -> None:
        self._terminated, now = True, trio.current_time()
        for scope, delay in ((self._before_interrupt, within / 2), (self._before_kill, within)):
            scope.deadline = min(scope.deadline, now + delay)

    async def _force(self) -> None:
        with self._before_interrupt:
            await trio.sleep_forever()
        # This ends a handler that is stuck. A worker that has begun to end ignores it.
        self._process.send_signal(signal.SIGINT)
        with self._before_kill:
            await trio.sleep_forever()
        logger.warning("%s did not end when it was told to, and is killed", self.name)
        self._process.kill()

    async def _follow_signal(self, fd: int) -> None:
        while True:
            await trio.lowlevel.wait_readable(fd)
            if not os.read(fd, 1 << 16):
                return
            if not self._terminated:
                self._note(f"was ended by signal {signal.SIGTERM:d} (SIGTERM)")
                self._count_down(FORCE_AFTER)

    async def _follow_reports(self, fd: int) -> None:
        while True:
            await trio.lowlevel.wait_readable(fd)
            if not self._read_reports(fd):
                return

    def _read_reports(self, fd: int) -> bool:
        data = os.read(fd, 1 << 16)
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in filter(None, lines):
                try:
                    self._take_report(line)
                except Exception:  # A filter of the user's, or forks that wrote at once.
                    logger.exception("could not log this from %s: %.1000r", self.name, bytes(line))
        return bool(data)

    def _take_report(self, line: bytearray) -> None:
        report = json.loads(line)
        if "record" in report:
            replay(report["record"], self.name)
        else:
            self._note(report["how"], report["error"] and RemoteError(*report["error"]))

    def _note(self, how: str, cause: RemoteError | None = None) -> None:
        if self._how is None:
            self._how, self._cause = how, cause
            self._known.set()


async def start_child(nursery: trio.Nursery, env: Mapping[str, str]) -> Child:
    """Start a process, which a task in the nursery tends. The caller must close its stream."""
    with ExitStack() as on_error, ExitStack() as kept, ExitStack() as given:
        ours, theirs = socket.socketpair()
        on_error.enter_context(ours)
        given.enter_context(theirs)
        stdin, lifeline = _pipe(given, kept)
        _lifelines.add(lifeline)
        kept.callback(_lifelines.discard, lifeline)
        (reports, reports_end), (signalled, signalled_end) = _pipe(kept, given), _pipe(kept, given)
        os.set_blocking(reports, False)
        fds = theirs.fileno(), reports_end, signalled_end
        process = await TRANSPORT.get().start_process(
            command(fds, env),
            env=env,
            stdin=stdin,
            pass_fds=fds,
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )
        child = Child(process, trio.SocketStream(trio.socket.from_stdlib_socket(ours)))
        nursery.start_soon(_tend, child, reports, signalled, kept.pop_all(), name=child.name)
        on_error.pop_all()
        return child


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


@trio.lowlevel.enable_ki_protection
async def _tend(child: Child, reports: int, signalled: int, pipes: ExitStack) -> None:
    with pipes:
        await child.tend(reports, signalled)
