"""What a node offers its peers by name: exported actors, and factories to spawn."""

from collections.abc import Callable
from typing import Any

from swactor_core import Address, Reply, Supervision
from swactor_core.lowlevel import Route, route_of

from ... import TrioRuntime
from .._errors import MessageError

Factories = dict[str, tuple[Callable[..., Any], Supervision | None]]


class Service(Route):
    """Target 0 of one link. It remembers the actors it spawned, which end with the link."""

    def __init__(
        self,
        runtime: TrioRuntime,
        names: dict[str, Address[Any]],
        factories: Factories,
    ) -> None:
        self.serial = 0
        self._runtime = runtime
        self._names = names
        self._factories = factories
        self._spawned: dict[Address[Any], None] = {}

    def describe(self) -> str:
        return "the node"

    def deliver(self, msg: Any) -> None:
        match msg:
            case ("lookup", str(name), Reply() as reply):
                route_of(reply).deliver(self._names.get(name))
            case ("spawn", str(name), tuple(args), Reply() as reply):
                try:
                    address = self._spawn(name, args)
                except Exception as error:
                    route_of(reply).fail(error)
                else:
                    route_of(reply).deliver(address)
            case ("catch up", Address() as address, Reply() as reply):
                route_of(address).when_caught_up(lambda: route_of(reply).deliver(None))
            case _:
                raise MessageError("a node itself takes only the requests that the protocol lists")

    def has_spawned(self, route: Route) -> bool:
        """Whether this is a living actor that the peer started."""
        return Address(route) in self._spawned

    def close(self) -> None:
        for address in reversed(self._spawned.copy()):
            self._runtime.stop(address)

    def _spawn(self, name: str, args: tuple[Any, ...]) -> Address[Any]:
        if name not in self._factories:
            raise LookupError(f"peers may not spawn {name}: call node.allow({name}) on that node")
        factory, policy = self._factories[name]
        address: Address[Any] = self._runtime.spawn(factory, *args, supervise=policy)
        self._spawned[address] = None
        route_of(address).when_stopped(lambda _: self._spawned.pop(address))
        return address
