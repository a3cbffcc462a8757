"""Joins the services and the lifecycle into the object behind each `Ctx`."""

from collections.abc import Hashable
from typing import Any

from ._address import Address, Reply, Route, route_of
from ._context import Args, ContextInner, Fn
from ._lifecycle import drain, end, failure, start
from ._policies import Policy
from ._recorder import Recorder
from ._services import askers, asks, names, stash, tasks, timers, watches
from ._services.cell import Cell


def local(address: Address[Any]) -> Cell:
    """The actor behind an address, which must live in this process."""
    route = route_of(address)
    if not isinstance(route, Cell):
        raise TypeError(f"{address!r} is not an actor of this process: send it a message instead")
    return route


class WiredCell(Cell):
    """A `Cell` that is also a `ContextInner`. Each function here takes the cell first."""

    __slots__ = ()

    fail = failure.fail
    progress = drain.progress
    halt = drain.stop
    wind_down = drain.drain_for_shutdown
    request = asks.request

    quit = drain.quit
    watch = watches.watch
    ask = askers.ask
    ask_all = askers.ask_all
    spawn_task = tasks.spawn_task
    spawn_blocking = tasks.spawn_blocking
    deliver_to = tasks.deliver_to
    start_timer = timers.start_timer
    now = timers.now
    unstash = stash.unstash
    stash = stash.stash
    join_group = names.join_group
    leave_group = names.leave_group

    def stop(self) -> None:
        self.worker.call(drain.stop, self)

    def kill(self) -> None:
        self.worker.call(end.kill, self)

    def spawn(
        self, factory: Fn, args: Args, name: str | None, policy: Policy | None, on: int | None, /
    ) -> Address[Any]:
        return start.spawn(WiredCell(), self.system, self, factory, args, name, policy, on)

    def fail_reply(self, reply: Reply[Any], error: Exception, /) -> None:
        asks.fail_reply(self.system, reply, error)

    def parent_address(self) -> Address[Any] | None:
        return self.parent.address() if self.parent else None

    def worker_index(self) -> int:
        return self.worker.index

    def lookup(self, name: str, /) -> Address[Any] | None:
        return self.system.names.get(name)

    def members(self, group: Hashable, /) -> list[Address[Any]]:
        return names.members(self.system, group)

    def send_traced(self, route: Route, msg: Any, /) -> None:
        tracer = self.worker.tracer
        if isinstance(tracer, Recorder):
            tracer.send(self, route, msg)
        else:  # The trace ended during this turn.
            route.deliver(msg)


_: type[ContextInner] = WiredCell  # For mypy to check.
