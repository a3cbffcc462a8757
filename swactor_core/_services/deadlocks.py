"""Failing an ask that is sure to wait for ever.

An actor that pauses on an ask takes no request until that is answered. If its own request is queued
at an actor that is paused in the same way, and so on back to the first, none of them can go on.
That is certain only if no timeout will break the cycle, and only while every request is still
queued, since a `Reply` that was taken may have been passed to anybody. One that is the `then` of a
paused flow is known to wait for that flow, and counts too.
"""

from collections.abc import Iterator

from .._address import Reply
from .._errors import AskFailedError
from .._events import DeadLetterReason
from .asks import Ask
from .carrying import Carried
from .cell import Cell
from .work import Work, describe_with_flows, pauses_of


def break_cycle(work: Work) -> None:
    """Fail any ask that `work` has just begun to wait for, if its actor can never get an answer."""
    cell, last = work.cell, work
    while last.waits_on is not None:
        last = last.waits_on
    for ask in last.asks():
        target = ask.queued_at
        if target is None or not target.held:
            continue
        if target is cell and work.pause:
            who = describe_with_flows(cell)
            ask.fail(AskFailedError(f"{who} asked itself while it is paused, so it cannot answer"))
            _take_back(cell, ask)
        elif _may_be_waited_for(cell) and (cycle := _find_cycle(ask)):
            names = " -> ".join(describe_with_flows(it.asker) for it in (*cycle, ask) if it.asker)
            ask.fail(AskFailedError(f"deadlock: each is paused on an ask to the next: {names}"))


def _take_back(cell: Cell, ask: Ask) -> None:
    """Or the actor would handle, once its pause is over, the request that it was refused."""
    entries = cell.take_all()
    items = [item.item if type(item) is Carried else item for _, item in entries]
    cell.put_back([entry for entry, item in zip(entries, items, strict=True) if item is not ask])
    if any(item is ask for item in items):
        ask.discard(cell, DeadLetterReason.REFUSED)


def _may_be_waited_for(cell: Cell) -> bool:
    """Whether a cycle could lead back here. The search costs far more than this."""
    asks = [work.then._route for work in pauses_of(cell) if type(work.then) is Reply]
    askers = [ask.asker for ask in asks if isinstance(ask, Ask) and ask.asker]
    # In this order, since mail moves from the inbox to the mailbox.
    return bool(cell.worker.envelope.items or cell.depth() or any(it.held for it in askers))


def _find_cycle(first: Ask) -> list[Ask]:
    """Return the asks that lead from `first` back to itself, if there are such."""
    led_here: dict[Ask, Ask] = {}
    stack = [first]
    while stack and first not in led_here:
        ask = stack.pop()
        for blocker in _blockers(ask):
            if blocker not in led_here:
                led_here[blocker] = ask
                stack.append(blocker)
    if first not in led_here:
        return []
    cycle = [led_here[first]]
    while cycle[-1] is not first:
        cycle.append(led_here[cycle[-1]])
    # Other threads may have moved on during the search. What still holds now has held throughout.
    return cycle[::-1] if all(each in _blockers(led_here[each]) for each in cycle) else []


def _blockers(ask: Ask) -> Iterator[Ask]:
    """The asks that must end before this one can be answered."""
    target = ask.queued_at
    work: Work | None
    for work in (pauses_of(target) if target else [ask.answered_by]) if ask.waiting else ():
        while work is not None and work.pending is not None and work.timeout is None:
            yield from (each for each in work.asks() if each.waiting)
            work = work.waits_on
