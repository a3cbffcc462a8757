"""An actor as the services see it: a mailbox, a stage, a place in the tree, and records.

A service that has something to remember about an actor keeps it in a `Record` of its own, made on
first use, so an actor pays for no service that it does not use. The lifecycle knows no record's
fields. It asks each whether it is `busy`, and tells each of the moments of an end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from threading import get_ident
from typing import Any, TypeVar

from .._actor import Actor
from .._address import Address, Cancel
from .._context import Args, Ctx, Fn
from .._policies import Policy
from .._stages import IN_ON_STOP, Moment, Place, Stage
from .._system import Kind, System
from .._worker.mailbox import Mailbox
from .._worker.worker import CoreWorker, invoke

R = TypeVar("R", bound="Record")


class Record:
    """What one service remembers about one actor. Only that actor's worker changes it."""

    __slots__ = ()

    def busy(self, cell: Cell) -> bool:
        """Whether the actor's end must wait. If so, call `lifecycle.progress` when that changes."""
        return False

    def end(self, cell: Cell, moment: Moment) -> None:
        """Do what this moment calls for. A moment may come more than once."""

    def involves_others(self) -> bool:
        """Whether the actor's end could wait for anything, or be heard of, by way of this."""
        return False


@dataclass(slots=True)
class Recipe:
    """How an actor was spawned. One with no name and the policy `Stop` needs none."""

    name: str | None
    policy: Policy
    factory: Fn
    args: Args


class Cell(Mailbox):
    """One actor, through all its incarnations. The lifecycle changes its fields."""

    __slots__ = (
        *("children", "error", "kind", "parent", "recipe", "records", "stage", "system", "work"),
    )

    worker: CoreWorker

    def __init__(
        self,
        system: System[Cell],
        serial: int,
        worker: CoreWorker,
        parent: Cell | None,
        actor: Actor[Any],
        kind: Kind,
        recipe: Recipe | None,
        stage: Stage,
    ) -> None:
        Mailbox.__init__(self, serial, worker, actor, Ctx(system.lifecycle, self))
        self.system: System[Cell] = system
        self.parent = parent
        self.kind = kind
        self.recipe = recipe
        self.stage = stage
        self.error: Exception | None = None  # What is ending this incarnation, or ended the actor.
        self.children: dict[Cell, None] | None = None
        self.records: tuple[Record, ...] = ()
        self.work: Any = None  # `work.py` keeps its record here too, since every ask looks for it.

    @property
    def name(self) -> str | None:
        return self.recipe.name if self.recipe else None

    def describe(self) -> str:
        return f"{self.kind.name}#{self.serial}" + ("" if self.name is None else f" {self.name!r}")

    def request(self, msg: Any, ask: Any) -> None:
        ask.message = msg
        ask.target = ask.queued_at = self
        if self.worker.wrap is not None:
            self.worker.wrap(self, True, ask)
        elif self.worker.thread == get_ident():
            self.signal(ask)
        else:
            self.worker.post(self.signal, ask)

    def when_stopped(self, callback: Callable[[Exception | None], object]) -> Cancel:
        return self.system.lifecycle.when_stopped(self, callback)

    def stop(self) -> None:
        self.worker.call(self.system.lifecycle.stop, self)

    def kill(self) -> None:
        self.worker.call(self.system.lifecycle.kill, self)

    def find(self, kind: type[R]) -> R | None:
        """Return its record of this class, if it has one. An actor has very few."""
        for record in self.records:
            if type(record) is kind:
                return record
        return None

    def keep(self, record: R) -> R:
        """Add a record, and return it."""
        self.records += (record,)
        return record

    def announce(self, moment: Moment) -> None:
        for record in self.records:
            record.end(self, moment)

    def busy(self) -> bool:
        for record in self.records:  # noqa: SIM110  A generator would cost more than the loop.
            if record.busy(self):
                return True
        return False

    def has_drain_hook(self) -> bool:
        """Whether its class, or the instance itself, overrides `on_drain`."""
        return getattr(self.actor.on_drain, "__func__", None) is not Actor.on_drain

    def has_end_hooks(self) -> bool:
        """Whether it has its own `on_drain` or `on_stop`."""
        actor = self.actor
        return (
            getattr(actor.on_stop, "__func__", None) is not Actor.on_stop
            or getattr(actor.on_drain, "__func__", None) is not Actor.on_drain
        )

    def check_may_start(self, what: str) -> None:
        if self.stage >= IN_ON_STOP:
            raise RuntimeError(
                f"on_stop may send, and make pinned calls with no `then` or `pause`, but it may "
                f"not start {what}: do that in on_drain"
            )

    def attempt(self, place: Place, fn: Callable[..., object], args: tuple[object, ...]) -> None:
        """Run a hook under the actor's policy. The lifecycle goes on whatever it raises."""
        try:
            invoke(fn, args)
        except Exception as error:
            self.system.lifecycle.fail(self, error, place, [])
        except BaseException as error:
            self.system.abort(error)


def local(address: Address[Any]) -> Cell:
    """The actor behind an address, which must live in this process."""
    route = address._route
    if not isinstance(route, Cell):
        raise TypeError(f"{address!r} is not an actor of this process")
    return route
