"""A worker's side of ending together with its parent. `family` has the rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import trio
from trio_util import run_and_cancelling

from swactor_core import Address, lowlevel

from ... import TrioRuntime
from ..._hosting import describe_busy, wait_aloud
from .._link import Link
from .._protocol import frames as wire
from .family import Family
from .reports import set_levels


class Orders:
    """Carries out what the parent says. The runtime's actors all run on Trio's thread."""

    def __init__(
        self, runtime: TrioRuntime, family: Family, link: Link, nursery: trio.Nursery
    ) -> None:
        self._runtime, self._family, self._link = runtime, family, link
        self.dismissed = trio.Event()
        self._draining = False
        self._retry: Callable[[], None] = lambda: None
        link.orders[wire.Settle] = lambda order: nursery.start_soon(self._settle, order)
        link.orders[wire.Drain] = self._begin
        link.orders[wire.Dismiss] = self._dismiss
        link.orders[wire.Levels] = lambda frame: set_levels(frame.levels)
        lowlevel.gate_shutdown(runtime, self._gate)

    def _begin(self, _: wire.Drain) -> None:
        self._draining = True
        self._runtime.shutdown()

    def _dismiss(self, _: wire.Dismiss) -> None:
        self.dismissed.set()
        self._retry()

    def _gate(self, retry: Callable[[], None]) -> bool:
        """Hold the actors until dismissal, and then for as long as the parent may answer one."""
        if self._draining and not self.dismissed.is_set():
            self._retry = retry
            return False
        for reply in self._link.imports.asks.values():
            if (ask := lowlevel.route_of(reply)).awaited:
                ask.when_ended(retry)
                return False
        return True

    @trio.lowlevel.enable_ki_protection
    async def _settle(self, order: wire.Settle) -> None:
        before = self._link.heard()
        if self._draining:
            busy = partial(describe_busy, self._runtime)
            async with run_and_cancelling(wait_aloud, trio.sleep_forever, busy):
                await self._drain(order.again)
        else:
            await self._family.settle()
        self._link.output.push(wire.Settled(order.round, before, self._link.heard()))

    async def _drain(self, again: bool) -> None:
        if again:
            self._family.allow_drains()
            for actor in self._in_order_of_ending():
                if lowlevel.drain_again(actor):
                    await self._family.settle()
        await self._family.settle()

    def _in_order_of_ending(self) -> Iterator[Address[Any]]:
        """Newest first, each before its children, so that a flush passes down a pipeline."""
        children = defaultdict(list)
        for info in self._runtime.actors():
            children[info.parent].append(info.address)
        pending = children[None]
        while pending:
            yield (actor := pending.pop())
            pending += children[actor]
