"""Joins the layers: this module is the `Lifecycle` that contexts, workers and services call."""

from collections.abc import Hashable
from typing import Any

from ._address import Address, Reply, Route
from ._events import DeadLetterReason
from ._lifecycle.drain import progress as progress
from ._lifecycle.drain import quit as quit
from ._lifecycle.drain import stop as stop
from ._lifecycle.end import kill as kill
from ._lifecycle.failure import fail as fail
from ._lifecycle.failure import handler_failed as handler_failed
from ._lifecycle.restart import restart as restart
from ._lifecycle.start import spawn as spawn
from ._lifecycle.supervision import random_of as random_of
from ._observe.recorder import Recorder
from ._services import asks, names
from ._services.actor_asks import ActorAsk, ActorGather
from ._services.cell import Cell
from ._services.deliver import deliver_to as deliver_to
from ._services.flows import FlowRun
from ._services.names import join_group as join_group
from ._services.names import leave_group as leave_group
from ._services.sleeps import Sleep
from ._services.stash import stash as stash
from ._services.stash import unstash as unstash
from ._services.tasks import spawn_blocking as spawn_blocking
from ._services.tasks import spawn_task as spawn_task
from ._services.timers import now as now
from ._services.timers import start_timer as start_timer
from ._services.watches import Watch
from ._services.watches import when_stopped as when_stopped
from ._services.work import describe_with_flows

ask, ask_all, watch, run, sleep = ActorAsk, ActorGather, Watch, FlowRun, Sleep
describe = describe_with_flows


def refuse(cell: Cell, msg: object) -> None:
    cell.system.reports.dead_letter(Address(cell), msg, DeadLetterReason.STOPPED, cell.error)


def fail_reply(cell: Cell, reply: Reply[Any], error: Exception) -> None:
    asks.fail_reply(cell.system, reply, error)


def parent_of(cell: Cell) -> Address[Any] | None:
    return None if cell.parent is None else Address(cell.parent)


def worker_of(cell: Cell) -> int:
    return cell.worker.index


def lookup(cell: Cell, name: str) -> Address[Any] | None:
    return cell.system.names.get(name)


def members(cell: Cell, group: Hashable) -> list[Address[Any]]:
    return names.members(cell.system, group)


def send_traced(cell: Cell, route: Route, msg: object) -> None:
    if isinstance(tracer := cell.worker.tracer, Recorder):
        tracer.send(cell, route, msg)
    else:  # The trace ended during this turn.
        route.deliver(msg)
