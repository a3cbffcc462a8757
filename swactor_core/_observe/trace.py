"""A record of who sent what to whom, and when it was handled."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

_MERMAID_LIMIT = 50_000  # Mermaid renders no longer text unless it is configured to.
_ROOM_FOR_HEAD_AND_NOTE = 200
_LONGEST_LABEL = 1_000  # Three labels still fit if every character is written as a code.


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
        """A Mermaid sequence diagram of the latest messages that fit in 50,000 characters.

        Mermaid renders no more than that. A note in the diagram says how many are left out.
        """
        entries = self.entries
        shown = _latest_that_fit(entries)
        names = dict.fromkeys(name for each in shown for name in (each.sender, each.target))
        ids = {name: f"p{number}" for number, name in enumerate(names)}
        lines = [_participant(ids[name], name) for name in names]
        if left_out := len(entries) - len(shown):
            note = f"The first {left_out:,} of {len(entries):,} messages are left out"
            lines.append(f"    Note over p0: {note}\n")
        lines += [_arrow(ids[each.sender], ids[each.target], each.message) for each in shown]
        return "".join(["sequenceDiagram\n", *lines])

    def to_perfetto(self) -> str:
        """A timeline with a track for each actor, as trace-event JSON, which Perfetto opens."""
        entries = self.entries
        # Tracks are not grouped by worker, since an answer is recorded on its sender's worker.
        # Their numbers start above the process's, which would stand for its main thread.
        targets = dict.fromkeys(entry.target for entry in entries)
        tracks = {target: {"pid": 1, "tid": number} for number, target in enumerate(targets, 2)}
        events: list[dict[str, object]] = []
        if entries:
            events.append({"ph": "M", "name": "process_name", "args": {"name": "actors"}, "pid": 1})
        for target, track in tracks.items():
            events.append({"ph": "M", "name": "thread_name", "args": {"name": target}, **track})
        for entry in entries:
            span = {"ts": (entry.time - entries[0].time) * 1e6, "dur": entry.duration * 1e6}
            about = {"name": entry.message, "args": {"from": entry.sender, "worker": entry.worker}}
            events.append({"ph": "X", **about, **span, **tracks[entry.target]})
        return json.dumps({"traceEvents": events})


def _latest_that_fit(entries: list[TraceEntry]) -> list[TraceEntry]:
    room = _MERMAID_LIMIT - _ROOM_FOR_HEAD_AND_NOTE
    names: set[str] = set()
    for count, entry in enumerate(reversed(entries)):
        new = {entry.sender, entry.target} - names
        names |= new
        longest_id = "p9999"  # Fewer participants than that fit.
        text = _arrow(longest_id, longest_id, entry.message)
        text += "".join(_participant(longest_id, name) for name in new)
        room -= len(text.encode("utf-16-le")) // 2  # As JavaScript counts.
        if room < 0:
            return entries[len(entries) - count :]
    return entries


def _participant(key: str, name: str) -> str:
    return f"    participant {key} as {_mermaid_text(name)}\n"


def _arrow(sender: str, target: str, message: str) -> str:
    return f"    {sender}->>{target}: {_mermaid_text(message)}\n"


def _mermaid_text(text: str) -> str:
    """Write everything that Mermaid or HTML might read as syntax as a character code."""
    if len(text) > _LONGEST_LABEL:
        text = f"{text[:_LONGEST_LABEL]}... ({len(text):,} characters)"
    return "".join(c if c.isalnum() or c in " ,.=()_'" else f"#{ord(c)};" for c in text)
