"""Seeing inside a runtime. From another thread than the workers', the numbers are recent ones."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ._address import Address
from ._services.cell import DOWN, DRAINING, ENDING, Cell, Life
from ._services.system import ASK, DAEMON, TIMER, WORK, System

_MOST_NAMED = 5
_MOST_INDENT = 32


@dataclass(frozen=True, slots=True)
class WorkerStatistics:
    """One worker's numbers."""

    actors: int
    ready: int
    """Actors in line for a turn."""
    queued: int
    """Items in its mailboxes."""
    inbox: int
    """Items on their way to its mailboxes."""
    handled: int
    """Handlers, continuations and lifecycle steps that it has run."""


@dataclass(frozen=True, slots=True)
class Statistics:
    """A runtime's numbers. The last four count from its start."""

    workers: tuple[WorkerStatistics, ...]
    actors: int
    queued: int
    """Items in all mailboxes and inboxes."""
    handled: int
    asks: int
    """Pending asks, but for those of actors to other processes, which count as work."""
    work: int
    """Tasks and blocking calls that the runtime would wait for."""
    daemons: int
    timers: int
    dead_letters: int
    late_replies: int
    """The dead letters that were answers to asks that had ended."""
    failures: int
    restarts: int


@dataclass(frozen=True, slots=True)
class ActorInfo:
    """What one actor is doing."""

    address: Address[Any]
    parent: Address[Any] | None
    name: str | None
    type: str
    worker: int
    state: str
    """running, paused, stopping, draining, ending or restarting."""
    queued: int
    stashed: int
    restarts: int
    unanswered: int
    """Asks that it has taken and not answered."""
    waiting_for: tuple[str, ...]
    """The asks, work and child that its end would wait for."""

    def __str__(self) -> str:
        counts = ("queued", "stashed", "unanswered", "restarts")
        parts = [self.state] + [f"{n} {name}" for name in counts if (n := getattr(self, name))]
        if self.waiting_for:
            kinds = Counter(self.waiting_for)
            named = [
                what if n == 1 else f"{what} x{n}" for what, n in kinds.most_common(_MOST_NAMED)
            ]
            if len(kinds) > _MOST_NAMED:
                named.append(f"{len(kinds) - _MOST_NAMED} more")
            parts.append("waiting for " + "; ".join(named))
        return f"{self.address._route.describe()} on worker {self.worker}: {', '.join(parts)}"


def statistics(system: System) -> Statistics:
    workers = []
    for worker in system.workers:
        cells = system.actors.on_worker(worker.index)
        queued, inbox = sum(cell.depth() for cell in cells), len(worker.envelope.items) // 2
        workers.append(
            WorkerStatistics(len(cells), len(worker.ready), queued, inbox, worker.handled)
        )
    tally = [sum(column) for column in zip(*system.tallies, strict=True)]
    counts = system.reports.counts
    return Statistics(
        workers=tuple(workers),
        actors=sum(each.actors for each in workers),
        queued=sum(each.queued + each.inbox for each in workers),
        handled=sum(each.handled for each in workers),
        asks=tally[ASK] + len(system.outside_asks),
        work=tally[WORK],
        daemons=tally[DAEMON],
        timers=tally[TIMER],
        dead_letters=counts["dead_letters"],
        late_replies=counts["late_replies"],
        failures=counts["failures"],
        restarts=counts["restarts"],
    )


def actors(system: System) -> list[ActorInfo]:
    blank = Life([])
    return [_info(cell, cell.life or blank) for cell in system.actors.everyone()]


def dump(system: System) -> str:
    infos = actors(system)
    alive = {info.address for info in infos}
    children: dict[Address[Any] | None, list[ActorInfo]] = {}
    for info in reversed(infos):
        children.setdefault(info.parent if info.parent in alive else None, []).append(info)
    lines = []
    stack = [(0, info) for info in children.get(None, ())]
    while stack:
        depth, info = stack.pop()
        lines.append("  " * min(depth, _MOST_INDENT) + str(info))
        stack += ((depth + 1, child) for child in children.get(info.address, ()))
    return "\n".join(lines)


def _info(cell: Cell, life: Life) -> ActorInfo:
    waiting = [handle.describe() for handle in list(life.handles) if handle.kind >= ASK]
    if (child := life.ending_child) is not None:
        waiting.append(f"child {child.describe()}")
    parent = cell.parent
    return ActorInfo(
        address=cell.address(),
        parent=parent.address() if parent else None,
        name=life.name,
        type=cell.kind.name,
        worker=cell.worker.index,
        state=_state(life),
        queued=cell.depth(),
        stashed=len(life.stash or ()),
        restarts=life.restarts,
        unanswered=len(life.taken or ()),
        waiting_for=tuple(waiting),
    )


def _state(life: Life) -> str:
    if life.stage == DOWN:
        return "restarting"
    if life.stage >= ENDING:
        return "ending"
    if life.stage == DRAINING:
        return "draining"
    return "stopping" if life.stopping else "paused" if life.pauses else "running"
