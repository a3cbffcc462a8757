"""What one cluster knows on this node: its kinds, their addresses, and how values are encoded."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from swactor_core import Address, Reply

from ..net._codec import Catalog, name_of
from ._addresses import DurableRoute, Packed, Router
from ._context import Keyed
from ._durable import Durable
from ._kinds import Kind
from ._placement import Key, check_kind_name, check_name
from ._values import Values

M = TypeVar("M")


class Directory:
    """Safe from any thread. The router is found on first use, since it needs this to be made."""

    def __init__(
        self, catalog: Catalog, kinds: Iterable[type[Durable[Any]]], router: Callable[[], Router]
    ) -> None:
        if isinstance(kinds, type):
            raise TypeError(f"kinds is a list of classes: write kinds=[{kinds.__name__}]")
        scope = {cls.__name__: cls for cls in (Address, Reply, *catalog.shapes)}
        self.kinds: dict[str, Kind] = {}
        for cls in kinds:
            kind = Kind(cls, scope)
            if self.kinds.setdefault(kind.name, kind).cls is not cls:
                raise ValueError(
                    f"two kinds are called {kind.name}: "
                    "give one of them a class attribute __wire_name__"
                )
        implied = [cls for kind in self.kinds.values() for cls in kind.implied]
        self.values = Values(Catalog([*catalog.entries, *implied]), self)
        self._names: dict[type, str] = {kind.cls: name for name, kind in self.kinds.items()}
        self._find_router = router

    @cached_property
    def router(self) -> Router:
        return self._find_router()

    def pack(self, value: object) -> Packed:
        return self.values.pack(value)

    def name_of(self, kind: type[Keyed[Any]]) -> str:
        """Return a kind's name, or raise if no node could ever run it."""
        if not (isinstance(kind, type) and issubclass(kind, Durable)):
            raise TypeError(f"a kind is a subclass of Durable, and comes first: not {kind!r}")
        if (name := self._names.get(kind)) is not None:
            return name
        if not self.router.external:
            raise LookupError(f"{kind.__name__} is not in this cluster's kinds=[...]")
        return check_kind_name(name_of(kind))

    def address(self, kind: type[Keyed[M]], key: str) -> Address[M]:
        return self.address_of(Key(self.name_of(kind), check_name("a key", key)))

    def address_of(self, key: Key) -> Address[Any]:
        return Address(DurableRoute(self, key))
