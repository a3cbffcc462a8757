"""What the checks are made of. They start no thread and never wait: a `Harness` does both."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Event, Lock
from typing import Any, Protocol

import outcome

from ... import RuntimeConfig
from ...lowlevel import Capability, Clock, Deposit, Engine, Envelope

MOMENT = 0.02
"""How many seconds to watch for something that must not happen."""

NOTHING = Capability(0)


class Harness(Protocol):
    """A fresh engine, and the ways to wait while it runs. The engine's author writes this."""

    @property
    def engine(self) -> Engine:
        """The engine under test. Checks call `host_worker` from the task that runs them."""

    @property
    def clock(self) -> Clock | None:
        """The clock under test, if there is one."""

    def block(self, event: Event) -> bool:
        """Block this thread until `event` is set. Give up after some seconds, with `False`."""

    async def in_threads(self, *calls: Callable[[], object]) -> None:
        """Run each call on a thread of its own, and let the engine run until all have returned."""

    async def sleep(self, seconds: float) -> None:
        """Let the engine run while `seconds` pass on its clock."""

    async def park(self) -> None:
        """Awaited in one of the engine's tasks: wait until that task is cancelled."""


@dataclass(frozen=True, repr=False)
class Check:
    """One clause of the contract."""

    name: str
    needs: Capability
    _body: Callable[[Trial], Awaitable[None]]

    def __repr__(self) -> str:
        return self.name

    async def run(self, harness: Harness) -> bool:
        """Raise `AssertionError` if the clause is broken. An engine that deadlocks hangs it.

        Return `False`, having checked nothing, if what it `needs` is not offered.
        """
        trial = Trial(harness)
        if self.needs not in trial.offered:
            return False
        with trial.cleanup:
            await self._body(trial)
        return True


def check(needs: Capability = NOTHING) -> Callable[[Callable[[Trial], Awaitable[None]]], Check]:
    """Make a `Check` that is named after the function."""
    return lambda body: Check(body.__name__, needs, body)


def require(condition: object, complaint: str) -> None:
    """An `assert` that `python -O` leaves in."""
    if not condition:
        raise AssertionError(complaint)


class Trial:
    """One run of one check."""

    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.engine = harness.engine
        self.offered = self.engine.capabilities
        if harness.clock is not None:
            self.clock = harness.clock
            self.offered |= self.clock.capabilities
        self.cleanup = ExitStack()
        self._hosted = 0

    async def in_threads(self, *calls: Callable[[], object]) -> None:
        """Run the calls side by side, and raise the first error among them."""
        results: list[outcome.Maybe[object]] = []

        def keeping(call: Callable[[], object]) -> Callable[[], None]:
            return lambda: results.append(outcome.capture(call))

        await self.harness.in_threads(*map(keeping, calls))
        for result in results:
            result.unwrap()

    def block(self, event: Event, complaint: str) -> None:
        """Require, off the engine's threads, that `event` comes to be set."""
        require(self.harness.block(event), complaint)

    async def expect(self, event: Event, complaint: str) -> None:
        """Require that `event` comes to be set."""
        await self.in_threads(lambda: self.block(event, complaint))

    async def settle(self) -> None:
        """Give the engine a moment in which to do something wrong."""
        await self.harness.sleep(MOMENT)

    def host(self) -> Spy:
        """Give the engine a worker, which finishes when the check does."""
        spy = Spy(self._hosted)
        self._hosted += 1
        spy.deposit = self.engine.host_worker(spy)
        self.cleanup.callback(outcome.capture, spy.finish)
        return spy


class Spy:
    """A `Worker` that records how it is driven."""

    deposit: Deposit

    def __init__(self, index: int) -> None:
        self.index = index
        self.config = RuntimeConfig()
        self.finished = False
        self.failure: BaseException | None = None
        self.received: list[Envelope] = []
        self.ticks = 0
        self.overlapped = False
        self.work: Callable[[], object] = bool
        """Runs in each tick, and returns whether more is ready."""
        self._inside = Lock()
        self._awaited: dict[Envelope, Event] = {}
        self._unticked: list[Event] = []
        self._last = Envelope()

    def send(self, envelope: Envelope | None = None) -> Event:
        """Deposit an envelope. The event is set by the first tick after its receipt."""
        envelope = envelope or Envelope()
        self._awaited[envelope] = event = Event()
        self.deposit(envelope)
        return event

    def finish(self) -> Event:
        """Have it finish in a tick, as a real worker does."""
        self.work = bool
        return self.send(self._last)

    def asks_pending(self) -> bool:
        return False

    def next_up(self) -> str | None:
        return None

    def receive(self, envelope: Envelope) -> None:
        self._alone(self._receive, envelope)

    def tick(self, budget: int) -> bool:
        return bool(self._alone(self._tick))

    def _alone(self, call: Callable[..., object], *args: Any) -> object:
        if not self._inside.acquire(blocking=False):
            self.overlapped = True
            return False
        try:
            return call(*args)
        finally:
            self._inside.release()

    def _receive(self, envelope: Envelope) -> None:
        self.received.append(envelope)
        if envelope in self._awaited:
            self._unticked.append(self._awaited[envelope])

    def _tick(self) -> object:
        self.ticks += 1
        more = self.work()
        self.finished |= self._awaited.get(self._last) in self._unticked
        while self._unticked:
            self._unticked.pop().set()
        return more


class Calls:
    """A `done` or a timer's callback, which records its calls."""

    def __init__(self) -> None:
        self.results: list[Any] = []
        self.called = Event()

    def __call__(self, result: object = None) -> None:
        self.results.append(result)
        self.called.set()

    async def only(self, trial: Trial, what: str = "done") -> Any:
        """Require exactly one call, and return its argument."""
        await trial.expect(self.called, f"{what} was never called")
        await trial.settle()
        require(len(self.results) == 1, f"{what} was called {len(self.results)} times")
        return self.results[0]
