"""Spawning an actor, and starting each of its incarnations."""

import weakref
from functools import partial
from typing import Any

from .._actor import Actor
from .._address import Address, blank
from .._checks import check_count, check_finished, check_plain
from .._context import Args, Ctx, Fn
from .._errors import ActorLimitError, NameTakenError
from .._events import ActorStarted
from .._policies import Delegate, Policy, Restart, Stop, check_policy
from .._services.cell import ENDING, Cell
from .._services.system import Kind, System, closed_error
from .._worker.mailbox import Signal
from .._worker.worker import invoke


class _Start(Signal):
    __slots__ = ()

    urgent = True  # Even a kill comes second, so on_stop never runs without on_start.

    def run(self, cell: Cell, /) -> None:
        cell.system.reports.emit(ActorStarted(cell.address()))
        begin(cell)


class _Notice(Signal):
    """News for a parent that restarts its children itself."""

    __slots__ = ("args", "fn")

    urgent = True

    def __init__(self, fn: Fn, args: Args) -> None:
        self.fn = fn
        self.args = args

    def run(self, cell: Cell, /) -> None:
        if cell.enliven().stage < ENDING:
            cell.attempt("a continuation", self.fn, *self.args)


def notify_parent(cell: Cell, fn: Fn, *args: Any) -> None:
    """Run `fn(ctx, child, *args)` on the turn of this actor's parent."""
    assert cell.parent is not None
    cell.parent.worker.call(cell.parent.signal, _Notice(fn, (cell.address(), *args)))


def begin(cell: Cell) -> None:
    """Run `on_start`."""
    cell.attempt("on_start", cell.actor.on_start)
    life = cell.life
    if life is not None and isinstance(life.policy, Delegate) and life.stage < ENDING:
        notify_parent(cell, life.policy.up)


def check_factory(call: str, factory: Any) -> None:
    """Require something that makes actors, and not an actor."""
    if isinstance(factory, Actor):
        cls = type(factory).__name__
        raise TypeError(
            f"{call} takes a factory, so that a restart can call it again: "
            f"write {call}({cls}, *args), not {call}({cls}(*args))"
        )
    check_plain(f"the first argument of {call}", factory)


def kind_of(system: System, actor: Any) -> Kind:
    """Check what a factory returned, the first time that its class is seen."""
    cls = type(actor)
    if (kind := system.kinds.get(id(cls))) is not None:
        return kind
    check_finished("an actor's factory", actor)
    if not isinstance(actor, Actor):
        raise TypeError(f"a factory must return an Actor, not {cls.__name__}: subclass Actor[M]")
    for method in ("handle", "on_start", "on_drain", "on_stop"):
        check_plain(f"{cls.__name__}.{method}", getattr(cls, method))
    system.on_new_class(cls)
    forget = weakref.ref(cls, partial(system.kinds.pop, id(cls)))  # Classes can be short-lived.
    kind = system.kinds[id(cls)] = Kind(cls.__name__, forget)
    return kind


def spawn(
    cell: Cell,
    system: System,
    parent: Cell | None,
    factory: Fn,
    args: Args,
    name: str | None,
    policy: Policy | None,
    index: int | None,
) -> Address[Any]:
    """Make an actor in the blank `cell`. Safe from any thread, if there is no parent."""
    if isinstance(factory, Actor):
        check_factory("spawn", factory)
    special = system.special_spawns or name is not None or policy is not None or index is not None
    if special:
        policy = system.config.supervise if policy is None else policy
        _check_options(system, parent, name, policy, index)
        _check_room(system, name)  # Before the factory has any effects.
    if parent is not None:
        family = parent.starter("a child")

    cell.actor = actor = invoke(factory, *args)
    cell.kind = system.kinds.get(id(type(actor))) or kind_of(system, actor)
    cell.addr = address = blank(Address)
    cell.ctx = ctx = blank(Ctx)
    address._route = ctx._inner = cell  # type: ignore[assignment]
    ctx._turn = False
    cell.system = system
    cell.parent = parent
    cell.life = cell.slot = cell.queue = cell.lane = cell._open = None
    starts = (
        getattr(actor.on_start, "__func__", None) is not Actor.on_start
        or system.reports.observers
        or (special and type(policy) is Delegate)
    )

    actors = system.actors
    with actors.lock:
        if special or system.draining:
            _check_room(system, name)
        if index is None:
            index = _place(system) if special else 0
        cell.worker = worker = system.workers[index]
        cell.serial = actors.spawned = actors.spawned + 1
        if starts:
            cell.lone, cell._idle = _Start(), None
        else:  # With nobody to see it start, it is born idle, and its worker need not hear of it.
            cell.lone, cell._idle = True, worker.ready
        if special and (name is not None or type(policy) is not Stop):
            life = cell.enliven()
            life.name, life.policy = name, policy
            if isinstance(policy, Restart | Delegate):
                life.recipe = factory, args
            if name is not None:
                system.names[name] = address
        actors.pools[index][cell] = None
        if starts:
            worker.call(worker.ready.append, cell)
        if system.on_late_spawn is not None:
            system.on_late_spawn(cell)
    if parent is not None:
        if family.children is None:
            family.children = {}
        family.children[cell] = None
    return address


def _place(system: System) -> int:
    count = system.config.num_workers
    index = system.config.placement.place(system.actors.spawned, count)
    _check_index(index, count)
    return index


def _check_index(index: int, count: int) -> None:
    check_count("worker", index, 0)
    if index >= count:
        raise ValueError(f"there is no worker {index}: RuntimeConfig.num_workers is {count}")


def _check_options(
    system: System, parent: Cell | None, name: object, policy: Policy, index: int | None
) -> None:
    check_policy(policy)
    if isinstance(policy, Restart) and policy.delay:
        system.need("TIMERS", "a restart delay")
    if isinstance(policy, Delegate) and parent is None:
        raise ValueError("Delegate needs a parent: use ctx.spawn")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a str, not {name!r}")
    if index is not None:
        _check_index(index, system.config.num_workers)


def _check_room(system: System, name: str | None) -> None:
    limit = system.config.max_actors
    if system.closed:
        raise closed_error()
    if name is not None and (holder := system.names.get(name)) is not None:
        raise NameTakenError(f"the name {name!r} is in use by {holder!r}")
    if limit is not None and len(system.actors) >= limit:
        raise ActorLimitError(f"{limit} actors are alive, which is RuntimeConfig.max_actors")
