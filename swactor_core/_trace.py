"""A record of who sent what to whom, and when it was handled."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass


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
