"""A record of who sent what to whom, and when it was handled."""

import json
import reprlib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from ._address import Address, Route
from ._services.asks import Ask
from ._services.cell import Cell
from ._services.handles import Owned
from ._services.system import System
from ._services.timers import Timer
from ._worker.mailbox import Signal
from ._worker.worker import run_item

OUTSIDE = "outside"


@dataclass(frozen=True, slots=True)
class TraceEntry:
    """One message. Its text is taken before it is handled, and the message is not kept."""

    time: float
    duration: float
    worker: int
    sender: str
    """The actor that sent it, or "outside" for tasks, threads and other nodes."""
    target: str
    message: str

    def __str__(self) -> str:
        return f"{self.time:.6f} {self.sender} -> {self.target}: {self.message}"


class Trace:
    """The latest messages of a runtime. Get one from `Runtime.trace()`."""

    def __init__(self, entries: Iterable[TraceEntry] = (), limit: int | None = None) -> None:
        self._entries = deque(entries, limit)

    @property
    def entries(self) -> list[TraceEntry]:
        """The messages, in the order in which their handling began."""
        return sorted(self._entries.copy(), key=lambda entry: entry.time)

    def to_mermaid(self) -> str:
        """A Mermaid sequence diagram."""
        entries = self.entries
        names = dict.fromkeys(name for each in entries for name in (each.sender, each.target))
        ids = {name: f"p{number}" for number, name in enumerate(names)}
        lines = [f"participant {ids[name]} as {_mermaid_text(name)}" for name in names]
        lines += [f"{ids[e.sender]}->>{ids[e.target]}: {_mermaid_text(e.message)}" for e in entries]
        return "\n    ".join(["sequenceDiagram", *lines]) + "\n"

    def to_perfetto(self) -> str:
        """A timeline with a track for each actor, as trace-event JSON, which Perfetto opens."""
        entries = self.entries
        keys = dict.fromkeys((entry.worker, entry.target) for entry in entries)
        tracks = {key: {"pid": key[0] + 1, "tid": number} for number, key in enumerate(keys, 1)}
        events: list[dict[str, object]] = []
        for (worker, target), track in tracks.items():
            for label, name in (("process_name", f"worker {worker}"), ("thread_name", target)):
                events.append({"ph": "M", "name": label, "args": {"name": name}, **track})
        for entry in entries:
            span = {"ts": (entry.time - entries[0].time) * 1e6, "dur": entry.duration * 1e6}
            about = {"name": entry.message, "args": {"from": entry.sender}}
            events.append({"ph": "X", **about, **span, **tracks[entry.worker, entry.target]})
        return json.dumps({"traceEvents": events})


def _mermaid_text(text: str) -> str:
    """Write everything that Mermaid or HTML might read as syntax as a character code."""
    return "".join(c if c.isalnum() or c in " ,.=()_'" else f"#{ord(c)};" for c in text)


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

    is_mail = True

    def __init__(self, sender: str, message: Any) -> None:
        self.sender = sender
        self.message = message

    def run(self, cell: Cell, /) -> None:
        run_item(cell, False, self.message)

    def discard(self, cell: Cell, /) -> None:
        cell.refuse(self.message)


class Recorder:
    """Takes the workers off their fast path, and writes each message to the open traces."""

    def __init__(self, system: System) -> None:
        self.traces: list[Trace] = []
        self._system = system
        self._summary = _Summary()
        # What each worker's running handler has sent to targets that are not local actors.
        self._sends: list[list[tuple[str, str]]] = [[] for _ in system.workers]

    def send(self, cell: Cell, route: Route, msg: Any) -> None:
        if isinstance(route, Cell):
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
        start = self._system.now()
        try:
            run_item(cell, is_signal, item)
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
        if isinstance(signal, _Sent):
            return signal.sender, self._text(signal.message)
        if isinstance(signal, Ask):
            asker = signal.asker
            return OUTSIDE if asker is None else asker.describe(), self._text(signal.message)
        if not isinstance(signal, Owned) or signal.life is None or signal.cancelled:
            return None
        if isinstance(signal, Timer):
            return cell.describe(), f"timer {self._text(signal.message)}"
        return cell.describe(), f"then of {signal.describe()}"

    def _text(self, msg: Any) -> str:
        try:
            return self._summary.repr(msg)
        except Exception:  # A trace must not change what the program does.
            return type(msg).__name__
