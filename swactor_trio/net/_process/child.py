"""The program that a worker process runs."""

import fcntl
import importlib.util
import logging
import os
import socket
import sys
import threading
import types
from functools import reduce
from typing import Any

import msgspec
import trio
from trio_util import move_on_when

from .._errors import as_text
from .._node import open_node
from .parent import IMPORTING, Launch, Reference


def main() -> None:
    _die_with_parent()
    logging.getLogger("swactor.stalls").setLevel(logging.ERROR)  # It is here to compute.
    link_fd, report_fd = map(int, sys.argv[1:3])
    for fd in (link_fd, report_fd):
        os.set_inheritable(fd, False)
    with socket.socket(fileno=link_fd) as sock:
        try:
            size = int.from_bytes(sock.recv(4, socket.MSG_WAITALL))
            launch = msgspec.msgpack.decode(sock.recv(size, socket.MSG_WAITALL), type=Launch)
            _import_main(launch)
            trio.run(_serve, launch, sock)
        except BaseException as error:
            os.set_blocking(report_fd, False)
            os.write(report_fd, msgspec.msgpack.encode(as_text(error)))
            sys.exit(1)


def _die_with_parent() -> None:
    """Exit when the parent's end of our standard input closes, however the parent ended."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # On Linux the resulting SIGIO is fatal, even while a long call in C keeps the thread out.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, name="swactor lifeline", daemon=True).start()


def _import_main(launch: Launch) -> None:
    """Run the parent's script under another name, if anything we need is defined there."""
    sys.argv = [os.fsdecode(argument) for argument in launch.argv]
    if all(module != "__main__" for module, _ in (launch.setup, *launch.messages)):
        return
    name = "__mp_main__"  # as multiprocessing calls it, which scripts and tools already expect
    module = sys.modules["__main__"] = sys.modules[name] = types.ModuleType(name)
    module.__file__, module.__spec__ = launch.main.get("path"), None
    if "module" in launch.main:
        spec = module.__spec__ = importlib.util.find_spec(launch.main["module"])
        assert spec is not None
        module.__file__, module.__package__ = spec.origin, spec.parent
    assert module.__file__ is not None
    with open(module.__file__, "rb") as script:
        code = compile(script.read(), module.__file__, "exec")
    os.environ[IMPORTING] = "1"
    exec(code, vars(module))
    del os.environ[IMPORTING]


def _find(reference: Reference) -> Any:
    module, name = reference
    return reduce(getattr, name.split("."), importlib.import_module(module))


async def _serve(launch: Launch, sock: socket.socket) -> None:
    messages = [_find(reference) for reference in launch.messages]
    async with open_node(messages=messages, max_buffered=launch.max_buffered) as node:
        await _find(launch.setup)(node, *node._host.catalog.own.decode(launch.arguments))
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(sock))
        link = await node._open_link(stream, "the parent process", False, launch.secret)
        dismissed = link.exports.service.dismissed = trio.Event()
        parent = node._adopt(link)
        async with move_on_when(dismissed.wait):
            await parent.state.wait_value("closed")
