"""Watches the workers while a trace is on."""

import reprlib
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from .._address import Address, Route
from .._services.asks import Ask
from .._services.carrying import Carried
from .._services.cell import Cell
from .._services.deliver import Copy
from .._services.timers import Timer
from .._services.work import InLine, Work
from .._system import System
from .._worker.mailbox import Signal
from .._worker.worker import Runnable, run_item
from .trace import Trace, TraceEntry

OUTSIDE = "outside"


class _Summary(reprlib.Repr):
    """Short text for a message, which runs none of its code and shows no memory address."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3

    def repr_bytes(self, x: bytes, level: int) -> str:
        return repr(x) if len(x) <= 16 else f"<{len(x)} bytes>"

    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() <= 128 else f"<{x.bit_length()}-bit int>"

    def repr_instance(self, x: Any, level: int) -> str:
        cls = type(x)
        if x is None or cls in (bool, float):
            return repr(x)
        if isinstance(x, Address):
            return x._route.describe()
        if isinstance(x, BaseException):
            return f"{cls.__name__}({self.repr1(x.args[0], level - 1) if x.args else ''})"
        names = (
            [f.name for f in fields(x)] if is_dataclass(cls) else getattr(cls, "__match_args__", ())
        )
        if level <= 0 or not names:
            return cls.__name__
        values = (self.repr1(getattr(x, name, None), level - 1) for name in names[: self.maxtuple])
        return f"{cls.__name__}({', '.join(values)})"


class _Sent(Signal):
    """A message, with its sender."""

    __slots__ = ("message", "sender")

    is_message = True

    def __init__(self, sender: str, message: Any) -> None:
        self.sender = sender
        self.message = message

    def run(self, cell: Cell, /) -> None:
        run_item(cell, False, self.message)

    def discard(self, cell: Cell, /) -> None:
        cell.worker.owner.refuse(cell, self.message)


class Recorder:
    """Takes the workers off their fast path, and writes each message to the open traces."""

    def __init__(self, system: System[Cell]) -> None:
        self.traces: list[Trace] = []
        self._system = system
        self._summary = _Summary()
        # What each worker's running handler has sent to targets that are not local actors.
        self._sends: list[list[tuple[str, str]]] = [[] for _ in system.workers]

    def send(self, cell: Cell, route: Route, msg: Any) -> None:
        if isinstance(route, Cell):
            if (wrap := route.worker.wrap) is not None:
                wrap(route, True, _Sent(cell.describe(), msg))
            else:
                route.worker.call(route.signal, _Sent(cell.describe(), msg))
            return
        target = route.describe()
        if isinstance(route, Ask):
            target = OUTSIDE if route.asker is None else route.asker.describe()
        text = self._text(msg)
        route.deliver(msg)
        self._sends[cell.worker.index].append((target, text))

    def run(self, cell: Cell, is_signal: bool, item: Any, /) -> None:
        about = self._about(cell, item) if is_signal else (OUTSIDE, self._text(item))
        self._record(cell, about, run_item, cell, is_signal, item)

    def resume(self, runnable: Runnable, /) -> None:
        cell = runnable.cell
        assert isinstance(cell, Cell)
        self._record(cell, self._about_work(runnable), runnable.resume)

    def _record(
        self, cell: Cell, about: tuple[str, str] | None, run: Callable[..., None], *args: object
    ) -> None:
        start = self._system.now()
        try:
            run(*args)
        finally:
            end, index, name = self._system.now(), cell.worker.index, cell.describe()
            entries = (
                []
                if about is None
                else [TraceEntry(start, end - start, index, about[0], name, about[1])]
            )
            sends = self._sends[index]
            entries += (TraceEntry(end, 0.0, index, name, *sent) for sent in sends)
            sends.clear()
            for trace in self.traces:
                trace._entries.extend(entries)

    def _about(self, cell: Cell, signal: Signal) -> tuple[str, str] | None:
        if isinstance(signal, Carried):
            item = signal.item
            return self._about(cell, item) if signal.is_signal else (OUTSIDE, self._text(item))
        if isinstance(signal, _Sent):
            return signal.sender, self._text(signal.message)
        if isinstance(signal, Copy):
            return OUTSIDE, self._text(signal.message)
        if isinstance(signal, Ask):
            asker = signal.asker
            return OUTSIDE if asker is None else asker.describe(), self._text(signal.message)
        if isinstance(signal, Timer) and not signal.cancelled:
            return cell.describe(), f"timer {self._text(signal.message)}"
        return self._about_work(signal.work) if isinstance(signal, InLine) else None

    def _about_work(self, work: Runnable) -> tuple[str, str] | None:
        if not isinstance(work, Work) or work.pending is None or work.cancelled:
            return None
        return work.cell.describe(), f"then of {work.waits_for()}"

    def _text(self, msg: Any) -> str:
        try:
            return self._summary.repr(msg)
        except Exception:  # A trace must not change what the program does.
            return type(msg).__name__
