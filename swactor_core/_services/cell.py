"""An actor as the services see it: a mailbox, and a `Life` once it needs more than that."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

from .._actor import Actor
from .._address import Address, Cancel, ReplyRoute
from .._events import DeadLetterReason
from .._policies import Policy
from .._worker.mailbox import Mailbox
from .._worker.worker import invoke
from .supervision import RestartBudget
from .system import Kind, System

if TYPE_CHECKING:
    from .handles import Owned

# An actor's stages, in order. A restart goes from DOWN back to RUNNING.
RUNNING = 0
DRAINING = 1  # Stopped gracefully and past on_drain; its work is finishing.
ENDING = 2  # No more handlers or continuations; children, tasks and threads are ending.
LAST_WORDS = 3  # In on_stop.
DOWN = 4
DEAD = 5

# What follows the end of an incarnation.
STOP, RESTART, ESCALATE = range(3)


class Life:
    """An actor's state beyond its mailbox. Only its worker changes it.

    Most actors that have one use little of it, so the defaults stay on the class.
    """

    # For as long as the address.
    name: str | None = None
    policy: Policy | None = None
    recipe: tuple[Callable[..., Any], tuple[Any, ...]] | None = None
    budget: RestartBudget | None = None
    restarts = 0
    random: Random | None = None
    watchers: dict[object, Callable[[Exception | None], object]] | None = None
    groups: dict[Hashable, None] | None = None
    stopping = False

    # For one incarnation.
    children: dict[Cell, None] | None = None
    stash: list[tuple[bool, Any]] | None = None
    taken: dict[ReplyRoute, None] | None = None  # Asks that it has seen and not answered.
    lease: list[None] | None = None  # Its deliver handles work while this is not empty.
    pin: object = None
    drained = False

    # While it ends.
    error: Exception | None = None
    awaited = 0  # Its asks and work. It is counted afresh when draining begins.
    abrupt = False
    fate = STOP
    delay = 0.0
    frozen = False  # Killed with its parent, and waiting for its turn to end.
    finishing = False
    ending_child: Cell | None = None
    cancel_sleep: Cancel | None = None

    def __init__(self, tally: list[int]) -> None:
        self.tally = tally
        self.stage = RUNNING
        self.handles: dict[Owned, None] = {}
        self.queued: dict[Owned, None] = {}  # Continuations that wait among messages.
        self.pauses = 0


class Cell(Mailbox):
    """One actor, through all its incarnations."""

    __slots__ = ("addr", "kind", "life", "parent", "system")

    addr: Address[Any] | None  # Dropped at the end, to leave no reference cycle.
    kind: Kind
    life: Life | None
    parent: Cell | None
    system: System

    # The lifecycle supplies these three, and `fail`.

    def progress(self) -> None:
        """Take note that something which its end waits for has finished."""
        raise NotImplementedError

    def halt(self) -> None:
        """Stop gracefully."""
        raise NotImplementedError

    def wind_down(self) -> None:
        """Drain, because the runtime is shutting down."""
        raise NotImplementedError

    def describe(self) -> str:
        name = self.life and self.life.name
        return f"{self.kind.name}#{self.serial}" + ("" if name is None else f" {name!r}")

    def address(self) -> Address[Any]:
        return self.addr or Address(self)

    def has(self, hook: str) -> bool:
        """Whether its class, or the instance itself, overrides a hook."""
        return getattr(getattr(self.actor, hook), "__func__", None) is not getattr(Actor, hook)

    def enliven(self) -> Life:
        """Return its `Life`, making it if need be."""
        if self.life is None:
            self.life = Life(self.system.tallies[self.worker.index])
        return self.life

    def starter(self, what: str) -> Life:
        """Return its `Life`, for starting something."""
        life = self.life or self.enliven()
        if life.stage == LAST_WORDS:
            raise RuntimeError(f"on_stop may send, but not start {what}: do that in on_drain")
        return life

    def refuse(self, msg: Any) -> None:
        reason = DeadLetterReason.STOPPED
        self.system.reports.dead_letter(self.address(), msg, reason, self.enliven().error)

    def attempt(self, where: str, fn: Callable[..., Any], *args: Any) -> None:
        """Run a hook or continuation under the actor's policy."""
        try:
            invoke(fn, self.ctx, *args)
        except Exception as error:
            self.fail(error, where)
        except BaseException as error:
            self.worker.on_fatal(error)

    def random(self) -> Random:
        life = self.enliven()
        if life.random is None:
            seed = self.system.config.seed
            life.random = Random(None if seed is None else f"{seed}/{self.serial}")
        return life.random

    def when_stopped(self, callback: Callable[[Exception | None], object]) -> Cancel:
        key = object()
        self.worker.call(self._add_watcher, (key, callback))
        return partial(self.worker.post, self._drop_watcher, key)

    def _add_watcher(self, entry: tuple[object, Callable[[Exception | None], object]]) -> None:
        life, (key, callback) = self.enliven(), entry
        if life.stage == DEAD:
            callback(life.error)
        elif life.watchers is None:
            life.watchers = {key: callback}
        else:
            life.watchers[key] = callback

    def _drop_watcher(self, key: object) -> None:
        if self.life is not None and self.life.watchers:
            self.life.watchers.pop(key, None)
