"""A turn as a transaction: what it changed, what it holds back, and how it is undone.

All of it is pure. An `Instance` is one actor in memory, and belongs to its worker's thread. Each of
its turns ends in a `Turn`, which the keeper adds to the next commit.

A change is found by encoding the state, since `==` takes 1 for `True`. The last encoding is also
what a turn that raises goes back to. It is first made when the actor is loaded, so a turn that only
reads writes nothing: no defaults for an unknown key, and no upgrade that a rollback could not read.
But a default that differs each time is saved with the first turn, which may have told it to others.

A timer may be replaced or cancelled after it was read from the store. So each timer that was read
names the last turn that was saved by then, and is passed over if a later one has touched its name.
"""

import traceback
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swactor_core import Address, Reply
from swactor_core.lowlevel import ReplyRoute

from ..net._errors import MessageError, printable
from ._addresses import Packed
from ._durable import Durable
from ._errors import LoadError
from ._kinds import Kept, Kind
from ._placement import Key
from ._store.interface import Batch, Mail, Send, State, Timer
from ._values import Values

_MOST_ERROR_TEXT = 8000


class Post(NamedTuple):
    """A message that is not saved. With `ask`, it is that ask's."""

    to: Address[Any]
    message: Packed
    context: Context
    """The sender's variables, for a runtime that carries them."""
    ask: ReplyRoute | None = None


class Refusal(NamedTuple):
    """An error for whoever waits on a reply."""

    reply: Reply[Any]
    error: Exception


class Publication(NamedTuple):
    group: str
    message: Packed


Out = Send | Post | Refusal | Publication | Callable[[], object]
"""Something that leaves once its turn is saved. A function starts a task or a blocking call."""


@dataclass(slots=True)
class Turn:
    """What one turn did."""

    number: int
    letter: "Letter | None"
    """The message that it took, if it was a handler's."""
    outs: list[Out] = field(default_factory=list)
    dropped: list[Reply[Any]] = field(default_factory=list)
    """The replies that it let go of. Kept here, none fails as forgotten before the save."""
    size: int = 0
    """The bytes of its messages."""
    state: State | None = None
    """The new state, if that has changed."""
    timers: dict[str, Timer | None] | None = None
    erased: bool = False
    error: Exception | None = None
    last_words: tuple[Refusal, ...] = ()
    """What leaves even though it is undone."""
    stale: bool = False
    """Whether its letter was a timer that has been passed over."""
    working: bool = False
    """Whether the actor may have work under way after it."""

    def replies(self) -> list[Reply[Any]]:
        """Those that it was given, or that it answers or passes on."""
        addresses = [*self.letter.packed.beside] if self.letter else []
        for out in self.outs:
            if type(out) is Refusal:
                addresses.append(out.reply)
            elif type(out) is Post:
                addresses += (out.to, *out.message.beside)
            elif type(out) is Publication:
                addresses += out.message.beside
        return [address for address in addresses if isinstance(address, Reply)]

    def add_to(self, batch: Batch, key: Key) -> None:
        """Make `batch` the net effect of its turns and this one."""
        if self.erased:
            batch.states[key] = batch.erased[key] = None
            batch.timers.pop(key, None)
            batch.handled += [id for id, _ in batch.failed.pop(key, ())]
        elif self.state is not None:
            batch.states[key] = self.state
        if self.timers:
            batch.timers.setdefault(key, {}).update(self.timers)
        for out in self.outs:
            if type(out) is Send:
                batch.sends.append(out)
        if self.letter is not None:
            self.letter.add_to(batch, self)


class Letter:
    """An unsaved message on its way to a turn. It must follow the saved sends up to id `after`.

    It keeps the message's replies alive until that turn is saved, so that not even the error for a
    forgotten reply leaves before then.
    """

    __slots__ = ("after", "ask", "context", "key", "packed", "reads", "value")

    def __init__(
        self, key: Key, packed: Packed, ask: ReplyRoute | None = None, after: int = 0
    ) -> None:
        self.key = key
        self.packed = packed
        self.ask = ask
        self.after = after
        self.context = copy_context()  # It is delivered later, perhaps in another's call.
        self.reads = 0  # How many reads of its key had begun when it came.
        self.value: Any = None  # The message itself, from its decoding to its turn.

    def add_to(self, batch: Batch, turn: Turn) -> None:
        """Add to `batch` whatever must be saved along with the turn that took this."""

    def saved(self) -> None:
        """Take note that its turn has been saved, and all that it held back has left."""


class SavedLetter(Letter):
    """A saved send or a timer, read from the store when turn `seen` was the last one saved."""

    __slots__ = ("id", "seen", "timer")

    def __init__(self, key: Key, mail: Mail, seen: int) -> None:
        super().__init__(key, Packed(mail.message))
        self.id = mail.id
        self.timer = mail.timer
        self.seen = seen

    def add_to(self, batch: Batch, turn: Turn) -> None:
        if turn.error is not None:
            text = "".join(traceback.format_exception(turn.error))[-_MOST_ERROR_TEXT:]
            failure = self.id, printable(text.rstrip()).replace("\0", "\\x00")
            batch.failed.setdefault(self.key, []).append(failure)
        elif not turn.stale:
            batch.handled.append(self.id)


class Instance:
    """One actor in memory. Making it raises `LoadError` if this code cannot load `stored`."""

    __slots__ = (
        *("_data", "_erased_at", "_kept", "_novel", "_touched", "_turns", "_values"),
        *("actor", "key", "kind", "settled"),
    )

    def __init__(self, kind: Kind, key: Key, stored: State | None, values: Values) -> None:
        self.kind = kind
        self.key = key
        self.actor: Durable[Any] = object.__new__(kind.cls)
        self.settled = 0
        """No timer will come that was read before this turn was saved. The keeper sets it."""
        self._values = values
        self._turns = self._erased_at = 0
        self._touched: dict[str, int] = {}  # The last turn to touch each timer, oldest first.
        self._data = b""
        self._kept: Kept = {}
        self._novel = self._load(stored)

    def begin(self, letter: Letter | None) -> Turn:
        self._turns += 1
        turn = Turn(self._turns, letter)
        if type(letter) is SavedLetter and letter.timer is not None:
            turn.stale = max(self._erased_at, self._touched.get(letter.timer, 0)) > letter.seen
        return turn

    def finish(self, turn: Turn) -> None:
        """Find what a turn has changed. If that raises, the turn must be undone."""
        if turn.erased:
            self._novel = self._load(None)
            turn.timers = None
            self._erased_at = turn.number
            return
        data = self.kind.encode(self.actor, self._kept, self._values)
        if data != self._data or self._novel:
            self._data, self._novel = data, False
            turn.state = State(self.kind.version, data)
        if turn.timers:
            self._note_timers(turn)

    def undo(self) -> None:
        """Go back to the state after the last turn, with transient fields at their defaults."""
        self._load(State(self.kind.version, self._data))

    def _load(self, stored: State | None) -> bool:
        kept, novel = self.kind.load(self.actor, stored, self._values)
        try:
            self._data = self.kind.encode(self.actor, kept, self._values)
        except MessageError as error:
            raise LoadError(str(error)) from error
        self._kept = kept
        return novel

    def _note_timers(self, turn: Turn) -> None:
        touched = self._touched
        if touched and next(iter(touched.values())) <= self.settled:
            self._touched = touched = {n: at for n, at in touched.items() if at > self.settled}
        for name in turn.timers or ():
            touched.pop(name, None)
            touched[name] = turn.number
