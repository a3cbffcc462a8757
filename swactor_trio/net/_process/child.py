"""The program that a worker process runs."""

import builtins
import faulthandler
import fcntl
import functools
import io
import os
import select
import signal
import socket
import sys
import threading
from typing import Any

import msgspec
import trio

from ..._nursery import open_lasting_nursery
from .._errors import as_text
from .._node import open_node
from .._peer import Peer
from .launch import Launch, find, find_entry, import_script
from .orders import Orders
from .reports import Reporter


def main() -> None:
    link_fd, report_fd, signalled_fd = fds = list(map(int, sys.argv[1:4]))
    for fd in fds:
        os.set_inheritable(fd, False)
    _die_with_parent()
    _print_in_one_piece()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The parent may be ignoring it.
    reporter = Reporter(report_fd)
    with socket.socket(fileno=link_fd) as sock:
        try:
            sock.setblocking(True)  # A default timeout in the parent makes its sockets otherwise.
            size = int.from_bytes(sock.recv(4, socket.MSG_WAITALL))
            launch = msgspec.msgpack.decode(sock.recv(size, socket.MSG_WAITALL), type=Launch)
            sys.argv = [os.fsdecode(argument) for argument in launch.argv]
            reporter.install(launch.levels, [])
            if launch.script is not None:
                import_script(launch.script)
            if trio.run(_run, launch, sock, reporter, signalled_fd):
                return
        except BaseException as error:
            name, text, _ = as_text(error)
            reporter.ending(f"failed with {name}: {text}", error)
    sys.exit(1)


def _die_with_parent() -> None:
    """Kill this process group when the parent is gone, however it ended."""
    lifeline, parent = os.dup(0), os.getppid()
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    if sys.platform == "linux":  # The kernel does it, even while a call in C keeps the thread out.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        # A fork that was made in C may still hold the lifeline.
        while os.getppid() == parent and not select.select([lifeline], [], [], 0.5)[0]:
            pass
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="swactor lifeline", daemon=True).start()


def _print_in_one_piece() -> None:
    """Keep the lines of several workers from mixing.

    Output is unbuffered, since a kill would lose even the unfinished line in a line buffer. But
    then `print` makes a write for each argument, each separator and the newline.
    """
    in_pieces = builtins.print

    @functools.wraps(in_pieces)
    def print(*values: object, file: Any = None, flush: bool = False, **options: Any) -> None:
        if file is None or file is sys.__stdout__ or file is sys.__stderr__:
            in_pieces(*values, file=(text := io.StringIO()), **options)
            values, options = (text.getvalue(),), {"end": ""}
        in_pieces(*values, file=file, flush=flush, **options)

    builtins.print = print


def _spare_forks() -> None:
    """Let SIGTERM end a fork of this process as usual, and not pass for one sent to the worker."""
    masks: dict[int, set[int | signal.Signals]] = {}

    def before() -> None:
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def after() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident()))

    def in_fork() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        after()

    os.register_at_fork(before=before, after_in_parent=after, after_in_child=in_fork)


def _ignore(*_: object) -> None:
    """Unlike `SIG_IGN`, a handler is not passed on to the programs that an `on_stop` runs."""


async def _run(launch: Launch, sock: socket.socket, reporter: Reporter, signalled: int) -> bool:
    """Serve until dismissed, terminated or cut off. Return whether the end was graceful."""

    async def end_on_signal() -> None:
        await anext(signals)
        signal.signal(signal.SIGINT, _ignore)
        scope.cancel()

    async def end_with_link(parent: Peer) -> None:
        await parent.state.wait_value("closed")
        if not link.orderly:
            reporter.ending(f"lost its link: {parent.error}", None)
        if not (link.orderly and orders.dismissed.is_set()):
            scope.cancel()

    messages, setup = list(map(find_entry, launch.messages)), find(launch.setup)
    reporter.install(launch.levels, launch.handled)
    signal.signal(signal.SIGTERM, _ignore)
    _spare_forks()
    with trio.open_signal_receiver(signal.SIGTERM) as signals, trio.CancelScope() as scope:
        # This writes from C, so the parent hears of the signal whatever the interpreter is doing.
        faulthandler.register(signal.SIGTERM, signalled, all_threads=False, chain=True)
        async with open_lasting_nursery("swactor worker") as nursery:
            nursery.start_soon(end_on_signal)
            async with open_node(messages=messages, max_buffered=launch.max_buffered) as node:
                await setup(node, *node._host.catalog.own.decode(launch.arguments))
                stream = trio.SocketStream(trio.socket.from_stdlib_socket(sock))
                link = await node._open_link(stream, "the parent process", False, launch.secret)
                orders = Orders(node.runtime, node._family, link, nursery)
                nursery.start_soon(end_with_link, node._adopt(link))
                await orders.dismissed.wait()
    return not scope.cancel_called
