"""What the logic needs of a database. Each database implements `Store`, and nothing else differs.

A node changes its keys only through `commit`, and has one of those in flight. A commit is fenced:
it advances `seq` in the node's own row, and saves the batch only if that row was there with the
number before. So a batch that is tried again after a lost confirmation is saved once, and a node
that has been evicted saves nothing.

The database numbers mail, in the order of the batch, and that number is the order of delivery.
Numbers from different nodes become visible out of order, so no scan begins at the last one seen.

Keys, names and sizes are checked before they reach a batch, but a database may still reject a row,
and then `commit` raises `RejectedError`. Any method may raise `StoreUnavailableError`, and may then
be called again. Another `StoreError` is final.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from .._placement import Key

PAGE = 256
"""The most rows in a page: of keys, of one key's sends, or of its timers."""


class State(NamedTuple):
    version: int
    data: bytes


class Timer(NamedTuple):
    """A timer to set. It is due `delay` seconds after the commit, by the database's clock."""

    delay: float
    message: bytes


class Send(NamedTuple):
    """A message to save.

    If it must wait for an unsaved message, it is held by the node `sender`, under the number
    `previous`, until a batch frees it. A store with one node needs neither.
    """

    to: Key
    message: bytes
    sender: str | None = None
    previous: int | None = None


class Mail(NamedTuple):
    """A saved send, or with a name in `timer`, a timer that is due."""

    id: int
    timer: str | None
    message: bytes
    sender: str | None = None
    previous: int | None = None


class Repeat(NamedTuple):
    """The last unsaved message that a key took from a process, and the unconfirmed answers."""

    number: int
    answers: bytes | None


class Failed(NamedTuple):
    """A dead letter."""

    id: int
    to: Key
    message: bytes
    error: str


@dataclass(slots=True)
class Batch:
    """The net effect of many turns. A store applies the parts in this order. `None` deletes."""

    states: dict[Key, State | None] = field(default_factory=dict)
    erased: dict[Key, None] = field(default_factory=dict)
    """The keys whose timers and dead letters go."""
    handled: list[int] = field(default_factory=list)
    """The mail that goes."""
    failed: dict[Key, list[tuple[int, str]]] = field(default_factory=dict)
    """The mail that becomes dead letters, with its errors. A timer loses its name."""
    timers: dict[Key, dict[str, Timer | None]] = field(default_factory=dict)
    """A timer that is set takes a new id, even if it replaces one."""
    sends: list[Send] = field(default_factory=list)
    freed: list[tuple[Key, int]] = field(default_factory=list)
    """The sends that this node no longer holds, by target and number."""
    repeats: dict[tuple[Key, str], Repeat] = field(default_factory=dict)
    """By key and sender."""
    released: list[tuple[str, int]] = field(default_factory=list)
    """The shards that this node gives up, by kind and number."""

    def is_empty(self) -> bool:
        return not self.states and self.has_only_states()

    def has_only_states(self) -> bool:
        """If so, saving it twice in a row is the same as saving it once."""
        mail = self.erased or self.handled or self.failed or self.timers or self.sends
        return not (mail or self.repeats or self.released)


class Receipt(NamedTuple):
    """Where a batch's sends stand in the order of all mail."""

    floor: int
    """No send that was committed before has a higher id, and those of this batch all do."""
    ids: Sequence[int]


class Wanted(NamedTuple):
    """A key whose mail is to be read. With `whole`, its state and repeat records are too."""

    key: Key
    whole: bool


class Found(NamedTuple):
    """What is stored for one key, as of one moment."""

    state: State | None
    repeats: dict[str, Repeat]
    sends: list[Mail]
    """The first of them, by id."""
    timers: list[Mail]
    """The first of those that are due, by time and then id."""
    more_sends: bool
    more_timers: bool


class DueTimers(NamedTuple):
    """A page of the timers of one kind that are due."""

    names: list[str]
    """The name in each one's key."""
    last: tuple[float, int] | None
    """The time and id after which the next page begins, or `None` if this is the last."""
    wait: float | None
    """The seconds until the next timer that is not due yet."""


class Store(Protocol):
    """One node's use of a database. Its methods may be called by several tasks at once."""

    def time(self) -> float:
        """Tell the database's time, in seconds since the epoch. From any thread, with no I/O."""

    async def commit(self, batch: Batch) -> Receipt:
        """Save all of a batch or none of it, or raise `EvictedError`.

        After `StoreUnavailableError` it may have been saved: the next call must bring the same one.
        An empty batch proves that the node still held its keys after its turns ran.
        """

    async def read(self, wanted: Sequence[Wanted]) -> list[Found]:
        """Read up to `PAGE` keys, as of a moment after the call began."""

    async def keys_with_sends(self, kind: str, after: str | None) -> list[str]:
        """Return a page of the keys in this node's shards for which sends wait, in order."""

    async def due_timers(self, kind: str, after: tuple[float, int] | None) -> DueTimers:
        """Return a page of the due timers in this node's shards."""

    async def keys(self, kind: str, after: str | None) -> list[str]:
        """Return a page of the keys that have state, in order."""

    async def kinds(self) -> list[str]:
        """Return the kinds that have state or mail, in a time that does not grow with the keys."""

    async def dead_letters(self, after: int | None, limit: int) -> list[Failed]:
        """Return dead letters, by id."""

    async def retry(self, id: int) -> Key | None:
        """Make a dead letter a send with a new id. Return its key, or `None` if there is none."""

    async def discard(self, id: int) -> bool:
        """Delete a dead letter. Return whether there was one."""

    async def aclose(self) -> None:
        """Delete the node's row if that can be done at once, and let go of the database."""
