"""Failing an ask that is sure to wait for ever.

An actor that pauses on an ask takes no request until that is answered. If its own request is queued
at an actor that is paused in the same way, and so on back to the first, none of them can go on.
That is certain only while every request is still queued, since a `Reply` that was taken may have
been passed to anybody, and only if no timeout will break the cycle.
"""

from collections.abc import Iterable

from .._address import ReplyRoute
from .._errors import AskFailedError
from .asks import Ask
from .cell import Cell
from .work import pauses_of


def break_cycle(cell: Cell, ask: Ask, has_timeout: bool) -> None:
    """Fail `ask`, on which `cell` has just paused, if it goes to `cell` or closes a cycle."""
    target = ask.target
    if target is cell:
        why = f"{cell.describe()} asked itself while it holds its messages, so it cannot answer"
        ask.fail(AskFailedError(why))
    elif target is not None and target.held and not has_timeout and (cycle := _find_cycle(ask)):
        names = " -> ".join(each.asker.describe() for each in (*cycle, ask) if each.asker)
        ask.fail(AskFailedError(f"deadlock: each is paused on an ask to the next: {names}"))


def _find_cycle(first: Ask) -> list[Ask]:
    """Return the asks that lead from `first` back to itself, if there are such."""
    led_here: dict[Ask, Ask] = {}
    stack = [first]
    while stack and first not in led_here:
        ask = stack.pop()
        for blocker in _blockers(ask):
            if isinstance(blocker, Ask) and blocker not in led_here:
                led_here[blocker] = ask
                stack.append(blocker)
    if first not in led_here:
        return []
    cycle = [led_here[first]]
    while cycle[-1] is not first:
        cycle.append(led_here[cycle[-1]])
    # Other threads may have moved on during the search. What still holds now has held throughout.
    return cycle[::-1] if all(each in _blockers(led_here[each]) for each in cycle) else []


def _blockers(ask: Ask) -> Iterable[ReplyRoute]:
    """The asks that must end before this one can be answered."""
    target = ask.queued_at if ask.waiting else None
    pauses = pauses_of(target) if target else ()
    return [each for work in pauses for each in work.certain_asks() if each.waiting]
