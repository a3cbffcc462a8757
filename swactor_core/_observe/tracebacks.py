"""Keeping an error without keeping what its code was working on.

An error outlives its actor, in `Stopped` and as the cause of failed asks. Its traceback's frames
reach the actor's state, closures and callers. A `Reply` in there would never be collected, and its
ask would hang.
"""

from collections.abc import Iterator
from contextlib import suppress
from traceback import walk_tb
from types import FrameType, FunctionType, TracebackType

from .._checks import suspends


def prepare_for_log(error: BaseException) -> None:
    """Replace the first frame, which is the runtime's own, by one that holds nothing.

    A log handler may keep its record, and so the first link of the traceback. `drop_frames` can
    cut the rest off from that link, but cannot change the link's own frame.
    """
    if (first := error.__traceback__) is not None:
        blank = _stand_in(first.tb_frame)
        error.__traceback__ = TracebackType(first.tb_next, blank, -1, first.tb_lineno or 0)


def drop_frames(error: BaseException) -> None:
    """Leave an error, and those behind it, with tracebacks that only name files and lines."""
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        pending += (each.__cause__, each.__context__)
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions
        elif isinstance(each, AttributeError):
            each.obj = None
        hollow = None
        for frame, line in reversed(list(walk_tb(each.__traceback__))):
            hollow = TracebackType(hollow, _stand_in(frame), -1, line or 0)
            # A log handler may keep the real one. Clearing a coroutine's frame could close it.
            if not suspends(frame.f_code):
                with suppress(RuntimeError):  # It is still running.
                    frame.clear()
        if each.__traceback__ is not None and hollow is not None:
            each.__traceback__.tb_next = hollow.tb_next
        each.__traceback__ = hollow


def _blank() -> Iterator[None]:
    yield


def _stand_in(frame: FrameType) -> FrameType:
    """A frame of the same name and file. A new generator's has no locals and no caller."""
    real = frame.f_code
    code = _blank.__code__.replace(
        co_filename=real.co_filename, co_name=real.co_name, co_firstlineno=real.co_firstlineno
    )
    blank: FrameType = FunctionType(code, frame.f_globals)().gi_frame
    return blank
