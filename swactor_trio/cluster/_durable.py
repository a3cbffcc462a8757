"""The class that users subclass."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

from swactor_core.lowlevel import check_count

from ._context import DurableCtx, Keyed

M = TypeVar("M")

TRANSIENT: Mapping[str, bool] = MappingProxyType({"swactor.transient": True})
"""`field(default=..., metadata=TRANSIENT)` marks a field that is not saved, such as a cache."""


class Durable(Keyed[M]):
    """A dataclass whose fields are saved with every turn. Each field needs a default.

    Write `class Account(Durable[M], version=2)` when stored state needs `upgrade` to fit.
    """

    __slots__ = ()

    __state_version__: ClassVar[int] = 1

    def __init_subclass__(cls, version: int | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if version is not None:
            check_count("version", version)
            if version >= 1 << 31:
                raise ValueError(f"version counts up from 1, one step at a time: not {version}")
            cls.__state_version__ = version

    def handle(self, ctx: DurableCtx[M], msg: M) -> None:
        """Handle one message. It must not wait. If it raises, it has done nothing."""
        raise NotImplementedError

    @classmethod
    def upgrade(cls, version: int, fields: dict[str, Any]) -> dict[str, Any]:
        """Take the stored `fields` of `version` one step up, and return them.

        A nested instance that no longer fits its class comes as a dict of its fields.
        """
        raise NotImplementedError(f"{cls.__name__} needs a class method upgrade(version, fields)")
