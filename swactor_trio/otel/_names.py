"""The names of attributes. They are public: docs/tracing.md lists them."""

from typing import Any

from swactor_core import Address
from swactor_core.lowlevel import route_of

SCOPE = "swactor_trio"

ACTOR = "messaging.destination.name"
ACTOR_CLASS = "messaging.destination.template"
MESSAGE_TYPE = "messaging.swactor.message.type"
ERROR_TYPE = "error.type"
REASON = "swactor.dead_letter.reason"
FLOW = "swactor.flow.name"
CANCELLED = "swactor.flow.cancelled"

SYSTEM = ("messaging.system", "swactor")
PROCESS = (("messaging.operation.name", "process"), ("messaging.operation.type", "process"))


def actor_class(actor: Address[Any]) -> str:
    """A local actor describes itself as `Class#serial`."""
    return route_of(actor).describe().partition("#")[0]


def error_type(error: BaseException) -> str:
    cls = type(error)
    prefix = "" if cls.__module__ == "builtins" else f"{cls.__module__}."
    return prefix + cls.__qualname__
