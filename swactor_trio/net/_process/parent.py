"""The parent's side of a worker process: starting it, learning why it ended, and ending it.

A child has a socket, which carries the `Launch` and then the link, and two pipes. Its standard
input carries nothing, and closes when the parent is gone. The other pipe brings back the exception
that ended it.
"""

import contextlib
import inspect
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from functools import reduce
from typing import Any

import msgspec
import trio

from .._errors import ErrorText, RemoteError, UnreachableError
from .._transport import TRANSPORT

IMPORTING = "SWACTOR_IMPORTING_MAIN"
"""Set in a child's environment while it imports its parent's script."""

_EXIT_TIME = 5.0
_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from swactor_trio.net._process.child import main; main()"
)

Reference = tuple[str, str]


class Launch(msgspec.Struct):
    """What a child is told. Functions and classes go by module and name."""

    argv: list[bytes]
    main: dict[str, str]
    setup: Reference
    arguments: bytes
    messages: list[Reference]
    secret: bytes
    max_buffered: int


def reference_to(named: Any) -> Reference:
    """Say where a child finds a function or class, or raise `TypeError` if it could not."""
    module, name = getattr(named, "__module__", ""), getattr(named, "__qualname__", "")
    with contextlib.suppress(KeyError, AttributeError):
        found = reduce(getattr, name.split("."), sys.modules[module])
        if found == named and (module != "__main__" or _main_source()):
            return module, name
    raise TypeError(
        f"a worker process cannot import {name or named!r}: "
        "define it at the top level of a module or a script file"
    )


def _main_source() -> dict[str, str]:
    main = sys.modules["__main__"]
    if main.__spec__ is not None:
        return {"module": main.__spec__.name}
    path = getattr(main, "__file__", "")
    return {"path": os.path.abspath(path)} if os.path.isfile(path) else {}


class Child:
    """A running worker process, and the parent's end of its link."""

    def __init__(self, process: trio.Process, stream: trio.SocketStream, report: int) -> None:
        self.process = process
        self.stream = stream
        self._report = report
        self._cause: RemoteError | None = None

    async def explain(self) -> UnreachableError | None:
        """Wait briefly for the process to exit, and say how it failed, if it did."""
        with trio.move_on_after(_EXIT_TIME):
            await self.process.wait()
        with contextlib.suppress(BlockingIOError, msgspec.DecodeError):
            text = msgspec.msgpack.decode(os.read(self._report, 1 << 20), type=ErrorText)
            self._cause = RemoteError(*text)
        code = self.process.returncode
        if self._cause is not None:
            how = f"failed with {self._cause}"
        elif code is None:
            return None
        elif code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        else:
            how = f"exited with status {code}"
        error = UnreachableError(f"worker process {self.process.pid} {how}")
        error.__cause__ = self._cause
        return error


@contextlib.asynccontextmanager
async def open_child(launch: Launch) -> AsyncIterator[Child]:
    """Start a child. It has exited and been reaped, by force if need be, when the block ends."""
    async with contextlib.AsyncExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        report, report_end = os.pipe()
        stack.callback(os.close, report)
        os.set_blocking(report, False)
        fds = theirs.fileno(), report_end
        try:
            with theirs:
                process = await TRANSPORT.get().start_process(
                    [sys.executable, "-c", _BOOT, *map(str, (*fds, *sys.path))],
                    stdin=subprocess.PIPE,
                    pass_fds=fds,
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
        finally:
            os.close(report_end)
        assert process.stdin is not None
        try:
            stream = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
            with contextlib.suppress(trio.BrokenResourceError):  # the handshake will say why
                data = msgspec.msgpack.encode(launch)
                await stream.send_all(len(data).to_bytes(4) + data)
            yield Child(process, stream, report)
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
                await process.stdin.aclose()


def plan_launch(
    setup: Callable[..., object], arguments: bytes, messages: Iterable[type], max_buffered: int
) -> Launch:
    """Describe a child, or raise if it could not start."""
    if not inspect.iscoroutinefunction(setup):
        raise TypeError(f"open_process takes an `async def setup(node)`, not {setup!r}")
    return Launch(
        argv=[os.fsencode(argument) for argument in sys.argv],
        main=_main_source(),
        setup=reference_to(setup),
        arguments=arguments,
        messages=[reference_to(cls) for cls in messages],
        secret=TRANSPORT.get().nonce(32),
        max_buffered=max_buffered,
    )
