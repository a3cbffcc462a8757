"""Spawning an actor, and starting each of its incarnations."""

import weakref
from functools import partial
from threading import get_ident
from typing import Any

from .._actor import Actor
from .._address import Address, nothing
from .._checks import check_count, check_finished, check_plain
from .._context import Args, Fn
from .._errors import ActorLimitError, NameTakenError
from .._events import ActorStarted
from .._policies import ByError, Delegate, Policy, Restart, Stop, Supervision, check_policy
from .._services import names
from .._services.cell import Cell, Recipe
from .._stages import ENDING, NEW, RUNNING, Place
from .._system import Kind, System, closed_error
from .._worker.inbox import need_stack
from .._worker.worker import invoke
from .state import ARRIVED, Step, move

_NO_START = Actor.on_start
_ON_START = Place.ON_START


def spawn(
    parent: Cell | None,
    factory: Fn,
    args: Args,
    name: str | None,
    policy: Supervision | None,
    index: int | None,
    system: System[Cell] | None = None,
) -> Address[Any]:
    """Make an actor, under a parent, or at the top of `system` and then from any thread."""
    if parent is not None:
        system = parent.system
        if parent.stage is not RUNNING:
            parent.check_may_start("a child")
    assert system is not None
    if type(factory) is not type and isinstance(factory, Actor):
        check_factory("spawn", factory)
    plain = system.plain and name is None and index is None and not system.draining
    recipe = None
    if policy is not None or not plain:
        recipe = _check_options(system, parent, factory, args, name, policy, index, plain)
    actor = invoke(factory, args)
    kind = system.kinds.get(id(type(actor))) or kind_of(system, actor)
    if plain:
        cell = _add(system, parent, actor, kind, recipe, 0)
    else:
        with system.actors.lock:
            _check_room(system, name)
            cell = _add(system, parent, actor, kind, recipe, index)
    if parent is not None:
        if parent.children is None:
            parent.children = {}
        parent.children[cell] = None
    return Address(cell)


def _add(
    system: System[Cell],
    parent: Cell | None,
    actor: Actor[Any],
    kind: Kind,
    recipe: Recipe | None,
    index: int | None,
) -> Cell:
    serial = next(system.actors.serials)
    if index is None:
        index = system.config.placement.place(serial - 1, system.config.num_workers)
        _check_index(system, index)
    worker = system.workers[index]
    # With nobody to see it start, an actor is born idle, and its worker need not hear of it.
    starts = (
        getattr(actor.on_start, "__func__", None) is not _NO_START
        or system.reports.observers
        or (recipe is not None and isinstance(recipe.policy, Delegate))
    )
    afar = starts and worker.thread != get_ident()
    if afar:
        need_stack(12)
    cell = Cell(system, serial, worker, parent, actor, kind, recipe, NEW if afar else RUNNING)
    if afar:  # Its worker may learn of the address first, so it is held until it starts.
        cell.hold()
    system.actors.pools[index][cell] = None
    if system.draining:  # Read last: a shutdown that begins later finds it in its pool.
        with system.actors.lock:
            if system.closed:
                del system.actors.pools[index][cell]
                raise closed_error()
            system.on_late_spawn(cell)
    if recipe is not None and recipe.name is not None:
        names.register(cell, recipe.name)
    if afar:
        worker.post(_arrive, cell)
    elif starts:
        worker.schedule(Step(cell, _start))
    return cell


def begin(cell: Cell) -> None:
    """Run `on_start`."""
    cell.attempt(_ON_START, cell.actor.on_start, (cell.ctx,))
    if cell.recipe and isinstance(policy := cell.recipe.policy, Delegate) and cell.stage < ENDING:
        tell_parent(cell, policy.up)


def tell_parent(cell: Cell, fn: Fn, *args: object) -> None:
    """Run `fn(ctx, child, *args)` on the turn of this actor's parent, ahead of its messages."""
    assert cell.parent is not None
    give_turn(cell.parent, fn, Address(cell), *args)


def give_turn(cell: Cell, fn: Fn, *args: object) -> None:
    """Run `fn(ctx, *args)` on an actor's turn, ahead of its messages, unless it is ending."""

    def run(_: Cell) -> None:
        if cell.stage < ENDING:
            cell.attempt(Place.CONTINUATION, fn, (cell.ctx, *args))

    cell.worker.call(cell.worker.schedule, Step(cell, run))


def check_factory(call: str, factory: Any) -> None:
    """Require something that makes actors, and not an actor."""
    if isinstance(factory, Actor):
        cls = type(factory).__name__
        raise TypeError(
            f"{call} takes a factory, so that a restart can call it again: "
            f"write {call}({cls}, *args), not {call}({cls}(*args))"
        )
    check_plain(f"the first argument of {call}", factory)


def kind_of(system: System[Cell], actor: object) -> Kind:
    """Check what a factory returned, the first time that its class is seen."""
    cls = type(actor)
    if (kind := system.kinds.get(id(cls))) is not None:
        return kind
    check_finished("an actor's factory", actor)
    if not isinstance(actor, Actor):
        raise TypeError(f"a factory must return an Actor, not {cls.__name__}: subclass Actor[M]")
    for method in ("handle", "on_start", "on_drain", "on_stop"):
        check_plain(f"{cls.__name__}.{method}", getattr(cls, method))
    forget = weakref.ref(cls, partial(system.kinds.pop, id(cls)))  # Classes can be short-lived.
    kind = system.kinds[id(cls)] = Kind(cls.__name__, forget)
    return kind


def _arrive(cell: Cell) -> None:
    move(cell, ARRIVED)
    cell.worker.schedule(Step(cell, _start))
    cell.release()


def _start(cell: Cell) -> None:
    if cell.system.reports.observers:
        cell.system.reports.emit(ActorStarted(Address(cell)))
    begin(cell)


def _check_options(
    system: System[Cell],
    parent: Cell | None,
    factory: Fn,
    args: Args,
    name: str | None,
    policy: Supervision | None,
    index: int | None,
    plain: bool,
) -> Recipe | None:
    """Refuse a spawn before its factory has had any effects, or say what to remember of it."""
    policy = system.config.supervise if policy is None else policy
    if isinstance(policy, Restart):
        if policy.delay:
            system.need("TIMERS", "a restart delay")
    elif not isinstance(policy, Policy) and hasattr(policy, "items"):
        policy = ByError(policy, system.config.supervise)
        if any(isinstance(each, Restart) and each.delay for each in policy.entries.values()):
            system.need("TIMERS", "a restart delay")
    elif not isinstance(policy, Delegate):
        check_policy(policy)
        factory, args = nothing, ()  # It will not be called again.
    elif parent is None:
        raise ValueError("Delegate needs a parent: use ctx.spawn")
    if not plain:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"name must be a str, not {name!r}")
        if index is not None:
            _check_index(system, index)
        _check_room(system, name)
    assert isinstance(policy, Policy)
    return None if name is None and type(policy) is Stop else Recipe(name, policy, factory, args)


def _check_index(system: System[Cell], index: int) -> None:
    check_count("worker", index, 0)
    if index >= (count := system.config.num_workers):
        raise ValueError(f"there is no worker {index}: RuntimeConfig.num_workers is {count}")


def _check_room(system: System[Cell], name: str | None) -> None:
    limit = system.config.max_actors
    if system.closed:
        raise closed_error()
    if name is not None and (holder := system.names.get(name)) is not None:
        raise NameTakenError(f"the name {name!r} is in use by {holder!r}")
    if limit is not None and len(system.actors) >= limit:
        raise ActorLimitError(f"{limit} actors are alive, which is RuntimeConfig.max_actors")
