"""What a failed run tells its reader."""

import linecache
import os
from collections import Counter
from collections.abc import Iterable
from types import FrameType

from trio.lowlevel import Task

from swactor_core import Address

_LIBRARIES = {"contextlib", "outcome", "swactor_core", "swactor_trio", "trio", "trio_util"}
_MOST_LINES = 40


class SimulationError(Exception):
    """A simulated run failed. `seed` replays it; `__cause__` is the error behind it, if any."""

    def __init__(self, message: str, seed: int) -> None:
        super().__init__(message, seed)
        self.seed = seed

    def __str__(self) -> str:
        return str(self.args[0])


def section(title: str, lines: Iterable[str], most: int = _MOST_LINES) -> list[str]:
    """A heading over indented lines, or nothing if there are none."""
    body = [f"  {line}" for line in lines]
    if len(body) > most:
        body[most:] = [f"  and {len(body) - most} more"]
    return [f"{title}:", *body] if body else []


def waiting_tasks(tasks: Iterable[Task]) -> list[str]:
    """Say where each task is in the user's code, and which addresses it waits for there."""
    places = Counter(place for task in tasks if (place := _place(task)))
    return [place if count == 1 else f"{place} x{count}" for place, count in places.items()]


def _place(task: Task) -> str | None:
    frames = list(task.iter_await_frames())
    own = [index for index, (frame, _) in enumerate(frames) if not _is_library(frame)]
    if not own:
        return None
    frame, line = frames[own[-1]]
    code = frame.f_code
    source = linecache.getline(code.co_filename, line).strip()
    place = f"{code.co_name} at {os.path.basename(code.co_filename)}:{line}: {source}"
    for callee, _ in frames[own[-1] + 1 :][:1]:
        arguments = callee.f_code.co_varnames[: callee.f_code.co_argcount]
        targets = [each for name in arguments if type(each := callee.f_locals.get(name)) is Address]
        if targets:
            place += f"  (waits for {targets[0]!r})"
    return place


def _is_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
