"""An address that keeps whatever is sent to it."""

from collections.abc import Callable
from typing import Any

from .. import Address, Reply, Runtime, lowlevel


class _Recording(lowlevel.Route):
    __slots__ = ("_messages", "serial")

    def __init__(self, messages: list[Any]) -> None:
        self.serial = 0
        self._messages = messages

    def describe(self) -> str:
        return "Probe"

    def deliver(self, msg: Any) -> None:
        self._messages.append(msg)


class Probe:
    """Stands in for whoever an actor talks to. Safe from any thread.

    It is not an actor: it needs no turn, shows in no statistics, and cannot be watched or stopped.
    """

    def __init__(self, runtime: Runtime) -> None:
        if not isinstance(runtime, Runtime):
            raise TypeError(f"Probe takes the Runtime under test, not {runtime!r}")
        self._runtime = runtime
        self.messages: list[Any] = []
        """Messages and answers as they came. A failed ask leaves its exception here instead of
        an answer, so that no comparison can overlook it."""
        self.errors: list[Exception] = []
        """The exceptions of the failed asks alone."""
        self.address: Address[Any] = Address(_Recording(self.messages))
        """Takes any number of messages."""

    def reply(self) -> Reply[Any]:
        """Make a `Reply` to put in a request. Its answer or its failure goes to `messages`.

        Like any ask, it keeps the runtime from being idle until it has ended. Do not keep it in a
        variable if the test is to notice that the actor dropped it.
        """
        return Reply(lowlevel.Ask(self._runtime, self._answered))

    def ask(self, to: Address[Any], make: Callable[..., Any], *args: Any) -> None:
        """Send `make(*args, reply)`. Unlike a bare `reply()`, it also fails if `to` ends first."""
        ask = lowlevel.Ask(self._runtime, self._answered)
        ask.send(to, ask.prepare(make, args))

    def _answered(self, value: Any, error: Exception | None) -> None:
        if error is not None:
            self.errors.append(error)
        self.messages.append(value if error is None else error)
