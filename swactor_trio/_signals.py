"""Keeping signals away from Trio's thread while it polls, on free-threaded Python.

There, a thread that comes back from `epoll` must wait while another one collects garbage. A signal
during that wait leaves `EINTR` in `errno`. Python takes that for the result of the poll, drops the
events that it has just read, and polls again. Trio is told of each event only once, so it may then
never wake again.

Signals are therefore blocked on Trio's thread for the length of each poll, as long as a worker
lives and there are other threads. One more thread, which only waits, is sure to be there to take
them. Python still runs the handlers on the main thread, and wakes Trio for that.

Blocking them for longer would not do, because child processes inherit the block. Nor would
`signal.siginterrupt`, which is undone by each handler that a program installs later, and keeps
Ctrl-C from interrupting a blocked call.
"""

import signal
import threading
import traceback
from collections.abc import Callable

import trio

from ._gil import has_gil

_SIGSET_SIZE = 128


class _SignalGuard(trio.abc.Instrument):
    """Blocks signals during each poll of one run, for as long as anybody holds it."""

    def __init__(self) -> None:
        # `signal.pthread_sigmask` makes a set of enums each time, which costs as much as 20 polls.
        import ctypes

        libc = ctypes.CDLL(None)
        self._set_mask = libc.pthread_sigmask
        self._all = ctypes.create_string_buffer(_SIGSET_SIZE)
        self._usual = ctypes.create_string_buffer(_SIGSET_SIZE)
        libc.sigfillset(self._all)
        self._holders = 0
        self._blocked = False
        self._dismiss: threading.Event | None = None

    def hold(self) -> None:
        self._holders += 1
        trio.lowlevel.add_instrument(self)

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            trio.lowlevel.remove_instrument(self)
            if self._dismiss is not None:
                self._dismiss.set()
                self._dismiss = None

    def before_io_wait(self, timeout: float) -> None:
        if self._dismiss is None:
            if threading.active_count() == 1:
                return
            dismiss = threading.Event()
            try:
                trio.lowlevel.start_thread_soon(dismiss.wait, lambda _: None, "swactor signals")
            except RuntimeError:  # No thread can be started just now, so try at the next poll.
                return
            self._dismiss = dismiss
        self._blocked = True
        self._set_mask(signal.SIG_BLOCK, self._all, self._usual)

    def after_io_wait(self, timeout: float) -> None:
        if self._blocked:
            self._blocked = False
            self._set_mask(signal.SIG_SETMASK, self._usual, None)


# One for each run, since a second would take the first one's mask for the usual one.
_guard: trio.lowlevel.RunVar[_SignalGuard | None] = trio.lowlevel.RunVar("guard", default=None)


def guard_polls() -> Callable[[], None]:
    """Keep signals out of this run's polls, until the function that this returns is called."""
    if has_gil() or not hasattr(signal, "pthread_sigmask") or _is_guest():
        return lambda: None
    if (guard := _guard.get()) is None:
        _guard.set(guard := _SignalGuard())
    guard.hold()
    return guard.release


def _is_guest() -> bool:
    """In guest mode Trio waits on a thread of its own, while this one runs the host's code."""
    return all(frame.f_code is not trio.run.__code__ for frame, _ in traceback.walk_stack(None))
