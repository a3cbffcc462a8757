"""Keeps the garbage collector, whose finalizers fail forgotten asks, from steering a run."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from swactor_core import Reply
from swactor_core.lowlevel import ReplyRoute, route_of


@contextmanager
def collect_on_demand() -> Iterator[None]:
    """Let only `gc.collect()` collect, and only what was made in this block.

    A collection finds replies in an order that depends on memory addresses, so those are set
    aside, and reported oldest first once it is over.
    """
    finalize = Reply.__del__
    found: list[ReplyRoute] | None = None

    def set_aside(reply: Reply[Any]) -> None:
        if found is None:
            finalize(reply)
        else:
            found.append(route_of(reply))

    def on_collection(phase: str, _: object) -> None:
        nonlocal found
        routes, found = found or [], [] if phase == "start" else None
        for route in sorted(routes, key=lambda route: route.serial):
            route.forgotten()

    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
        gc.disable()
        gc.freeze()
        stack.callback(gc.unfreeze)
        stack.enter_context(patch.object(Reply, "__del__", set_aside))
        gc.callbacks.append(on_collection)
        stack.callback(gc.callbacks.remove, on_collection)
        stack.callback(gc.collect)  # Frozen by the next run, this one's garbage would pile up.
        yield
