"""`TrioRuntime`: the ways for Trio code to wait for actors."""

import contextvars
import itertools
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from threading import get_ident
from typing import Any, TypeVar, TypeVarTuple

import outcome
from trio.lowlevel import cancel_shielded_checkpoint, checkpoint_if_cancelled, enable_ki_protection

from swactor_core import Address, Reply, Runtime, RuntimeConfig, Stopped, lowlevel
from swactor_core.lowlevel import Ask, Clock, route_of

from ._channel import ChannelRoute, Receiver
from ._collecting import Collector
from ._engine import TrioEngine
from ._gil import has_gil
from ._jobs import awaited_by
from ._portal import Waiter

M = TypeVar("M")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

current: contextvars.ContextVar["Callable[[], TrioRuntime]"] = contextvars.ContextVar("runtime")


def current_runtime() -> "TrioRuntime":
    """The runtime of the calling actor, task or blocking call, or of the enclosing block."""
    find = current.get(None)
    if find is None:
        raise RuntimeError("there is no runtime here: call it inside `async with open_runtime()`")
    return find()


class TrioRuntime(Runtime):
    """A `Runtime` that Trio code can wait for. Every `async` method is a checkpoint.

    Get one from `open_runtime` or `host_runtime`.
    """

    def __init__(self, config: RuntimeConfig | None, engine: TrioEngine, clock: Clock) -> None:
        super().__init__(config, engine, clock)
        self._portal = engine._portal
        self._lender = engine._lender
        self._jobs = engine._jobs
        self._collector = Collector(self, clock, self._portal)
        self._channel_serials = itertools.count(1)
        self._channels: weakref.WeakValueDictionary[int, ChannelRoute]
        self._channels = weakref.WeakValueDictionary()
        lowlevel.own_variable(self, current, lambda: self)
        lowlevel.own_variable(self, awaited_by, None)
        lowlevel.when_runtime(self, "closed", partial(self._portal.call, self._end_channels))

    @enable_ki_protection
    async def ask(self, to: Address[M], make: Callable[[*Ts, Reply[T]], M], *args: *Ts) -> T:
        """Send `make(*args, reply)` and return the answer. Time it out with a cancel scope.

        Raises what the actor passes to `ctx.fail`, or `AskFailedError` as soon as no answer can
        come. Cancelling does not take the message back, but makes its reply `abandoned`.
        """
        await checkpoint_if_cancelled()
        ask = Ask(self)
        self._lender.lend_to_ask(ask, to, ask.prepare(make, args))
        if (ending := ask.outcome) is not None:
            del ask  # Freed while it is still in the cache.
            await cancel_shielded_checkpoint()
        else:
            waiter: Waiter[T, Exception | None] = Waiter(self._portal)
            if ask.notify(waiter.wake):
                self._lender.ask_queued()
                ending = await waiter.wait(ask.abandon)
        while ending is None:  # Another thread is ending it just now.
            await cancel_shielded_checkpoint()
            ending = ask.outcome
        value: T
        value, error = ending
        if error is not None:
            raise error
        return value

    @enable_ki_protection
    async def ask_all(
        self,
        targets: Iterable[Address[M]],
        make: Callable[[*Ts, Reply[T]], M],
        *args: *Ts,
        timeout: float | None = None,
    ) -> dict[Address[M], "outcome.Maybe[T]"]:
        """Ask each target once, under one deadline, and return an outcome for each.

        The outcomes are in the targets' order; those who were too slow have `TimeoutError`,
        and one whose link refuses the message has that error.
        """
        start = partial(lowlevel.ask_all, self, targets, make, args, timeout)
        outcomes: dict[Address[M], outcome.Maybe[T]] = (await self._wait_for(start))[0]
        return outcomes

    @enable_ki_protection
    async def send_when_ready(self, to: Address[M], msg: M) -> None:
        """Send, after waiting for as long as the target holds `actor_max_messages`.

        Waiting senders go in order of arrival. If it is cancelled, nothing was sent.
        """
        await checkpoint_if_cancelled()
        route = route_of(to)
        lowlevel.check_open(self)
        if route.has_room():
            self._lender.lend(route.deliver, msg)
            await cancel_shielded_checkpoint()
            return
        waiter: Waiter[outcome.Maybe[None]] = Waiter(self._portal)
        context = contextvars.copy_context()  # The message may carry it.
        unsent = [msg]  # Popping it is atomic, and decides between the send and a cancellation.

        def claim() -> bool:
            return isinstance(outcome.capture(unsent.pop), outcome.Value)

        def send() -> None:
            if claim():
                waiter.wake(outcome.capture(context.run, route.deliver, msg))

        def give_up() -> bool:
            leave_queue()
            return claim()

        leave_queue = route.when_room(send)
        (await waiter.wait(give_up))[0].unwrap()

    async def wait_stopped(self, addr: Address[Any]) -> Stopped:
        """Wait until an actor has ended for good."""
        (error,) = await self._wait_for(route_of(addr).when_stopped)
        return Stopped(addr, error)

    async def wait_idle(self) -> None:
        """Wait for an instant with no message to handle, and no ask or work pending.

        Timers, daemons and stashed messages do not count.
        """
        if awaited_by.get() is self._jobs:
            raise RuntimeError(
                "wait_idle() in an actor's task would wait for that task itself: call it from "
                "outside, or start the task with daemon=True"
            )
        await self._wait_for(partial(lowlevel.when_idle, self))

    def ask_future(
        self, to: Address[M], make: Callable[[*Ts, Reply[T]], M], *args: *Ts
    ) -> Future[T]:
        future = super().ask_future(to, make, *args)
        if not has_gil():
            self._collector.watch(future)
        return future

    def open_channel(self) -> tuple[Address[Any], Receiver[Any]]:
        """Return an address, and a channel from which Trio code receives what is sent to it."""
        lowlevel.check_open(self)
        route = ChannelRoute(self, self._portal, next(self._channel_serials))
        self._channels[route.serial] = route
        return Address(route), Receiver(route)

    def _lend(self, fn: Callable[[*Ts], T], *args: *Ts) -> T:
        """Return `fn(*args)`, after giving turns to the parked workers that it sent to."""
        return self._lender.lend(fn, *args)

    @enable_ki_protection
    async def _wait_for(
        self, start: Callable[[Callable[[*Ts], None]], lowlevel.Cancel]
    ) -> tuple[*Ts]:
        await checkpoint_if_cancelled()
        waiter: Waiter[*Ts] = Waiter(self._portal)
        cancel = start(waiter.wake)
        return await waiter.wait(lambda: (cancel(), True))

    def _runs_actors_here(self) -> bool:
        return get_ident() == self._portal.thread or super()._runs_actors_here()

    def _end_channels(self) -> None:
        for route in list(self._channels.values()):
            route.end()
