"""Seeing inside a runtime. From another thread than the workers', the numbers are recent ones."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from .._address import Address
from .._lifecycle.end import ending_child
from .._lifecycle.supervision import History
from .._services.asks import Taken
from .._services.cell import Cell
from .._services.stash import Stash
from .._services.tasks import Task
from .._services.timers import Timers
from .._services.work import pauses_of, work_of
from .._stages import DOWN, DRAINING, ENDING, STOPPING
from .._system import ASK, FREE, WORK, System
from .reports import Reports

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
    """Pending asks and flows, but for asks of actors to other runtimes, which count as work."""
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
    daemon_flows: tuple[str, ...] = ()
    """Where its daemon flows wait. Other flows are in `waiting_for`."""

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
        parts += (f"daemon {flow}" for flow in self.daemon_flows[:_MOST_NAMED])
        return f"{self.address._route.describe()} on worker {self.worker}: {', '.join(parts)}"


def statistics(system: System[Cell], reports: Reports) -> Statistics:
    workers = []
    daemons = timers = 0
    for worker in system.workers:
        cells = system.actors.on_worker(worker.index)
        for cell in cells:
            if cell.records:
                daemons += sum(
                    (type(each) is Task or each.is_flow) and each.weight == FREE
                    for each in work_of(cell)
                )
                timers += len(record.all()) if (record := cell.find(Timers)) else 0
        queued, inbox = sum(cell.depth() for cell in cells), len(worker.envelope.items) // 2
        workers.append(
            WorkerStatistics(len(cells), len(worker.ready), queued, inbox, worker.handled)
        )
    tally = [sum(column) for column in zip(*system.tallies, strict=True)]
    counts = reports.counts
    return Statistics(
        workers=tuple(workers),
        actors=sum(each.actors for each in workers),
        queued=sum(each.queued + each.inbox for each in workers),
        handled=sum(each.handled for each in workers),
        asks=tally[ASK] + len(system.outside_asks),
        work=tally[WORK],
        daemons=daemons,
        timers=timers,
        dead_letters=counts["dead_letters"],
        late_replies=counts["late_replies"],
        failures=counts["failures"],
        restarts=counts["restarts"],
    )


def actors(system: System[Cell]) -> list[ActorInfo]:
    return [_info(cell) for cell in system.actors.everyone()]


def dump(system: System[Cell]) -> str:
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


def _info(cell: Cell) -> ActorInfo:
    waiting = [work.waits_for() for work in work_of(cell) if work.weight >= ASK]
    if (child := ending_child(cell)) is not None:
        waiting.append(f"child {child.describe()}")
    parent = cell.parent
    return ActorInfo(
        address=Address(cell),
        parent=Address(parent) if parent else None,
        name=cell.name,
        type=cell.kind.name,
        worker=cell.worker.index,
        state=_state(cell),
        queued=cell.depth(),
        stashed=len(stash.entries) if (stash := cell.find(Stash)) else 0,
        restarts=history.restarts if (history := cell.find(History)) else 0,
        unanswered=len(taken.asks) if (taken := cell.find(Taken)) else 0,
        waiting_for=tuple(waiting),
        daemon_flows=tuple(it.waits_for() for it in work_of(cell) if it.is_flow and not it.weight),
    )


def _state(cell: Cell) -> str:
    stage = cell.stage
    if stage >= ENDING:
        return "restarting" if stage is DOWN else "ending"
    if stage >= STOPPING:
        return "draining" if stage is DRAINING else "stopping"
    return "paused" if pauses_of(cell) else "running"
