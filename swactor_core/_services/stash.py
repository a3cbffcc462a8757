"""Messages put aside for later."""

from typing import Any

from .._events import DeadLetterReason
from .asks import Ask
from .cell import Cell, Life
from .reports import replies_in


def stash(cell: Cell, msg: Any, /) -> None:
    life = cell.enliven()
    if life.stash is None:
        life.stash = []
    ask = _ask_behind(cell.worker.current, life, msg)
    if ask is None:
        life.stash.append((False, msg))
    else:  # A stashed request has not been taken, so a restart does not fail it.
        ask.untake(cell, msg)
        life.stash.append((True, ask))


def unstash(cell: Cell, /) -> None:
    life = cell.life
    if life is not None and life.stash:
        entries, life.stash = life.stash, None
        cell.put_back(entries)


def report_stash(cell: Cell, life: Life) -> None:
    """Make dead letters of what an actor left in its stash."""
    entries, life.stash = life.stash, None
    for is_ask, item in entries or ():
        msg = item.message if is_ask else item
        cell.system.reports.dead_letter(cell.address(), msg, DeadLetterReason.STASHED, life.error)
        if is_ask:
            item.message = None
            item.orphan(cell)


def _ask_behind(current: Any, life: Life, msg: Any) -> Any:
    if current is not None and current.message is msg:
        return current
    if life.taken or current is not None:
        for reply in replies_in(msg):
            route = reply._route
            if isinstance(route, Ask) and (route is current or route in (life.taken or ())):
                return route
    return None
