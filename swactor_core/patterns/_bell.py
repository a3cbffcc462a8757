"""How a pattern holds its mail back: it asks a bell, with `pause=True`."""

from contextlib import suppress
from typing import Any

from swactor_core import Address, Reply
from swactor_core.lowlevel import Route, route_of


class Bell(Route):
    """Answers the ask that is put to it once it has been rung. Any thread may ring it."""

    def __init__(self, waits_for: str, *, external: bool = False) -> None:
        self.serial = 0
        self.external = external
        self.rung = False
        self._waits_for = waits_for
        self._waiting: list[Reply[None]] = []

    @property
    def address(self) -> Address[Reply[None]]:
        return Address(self)

    def describe(self) -> str:
        return self._waits_for

    def deliver(self, msg: Any) -> None:
        self._waiting[:] = [msg]
        if self.rung:
            self.ring()

    def ring(self) -> None:
        self.rung = True
        with suppress(IndexError):  # Popping is atomic, and decides who answers.
            reply = self._waiting.pop()
            if not reply.abandoned:
                route_of(reply).deliver(None)


def bare(reply: Reply[None]) -> Reply[None]:
    """Make the message for a bell."""
    return reply
