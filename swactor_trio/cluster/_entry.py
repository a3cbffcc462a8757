"""One key on this node: its queue, its actor in memory, and the host that gives that its turns.

A host ends when its entry is dropped. If it ends sooner, as when the runtime is aborted, it may
have been in the middle of a turn, so its actor is thrown away and loaded again from the store.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from swactor_core import (
    ActorLimitError,
    Address,
    DeadLetterReason,
    Resume,
    Runtime,
    RuntimeClosedError,
    lowlevel,
)
from swactor_core.lowlevel import route_of

from ..net._errors import MessageError
from ._directory import Directory
from ._errors import LoadError
from ._host import Host, host_class
from ._placement import Key
from ._queue import Queue
from ._store.interface import Found, Mail, Wanted
from ._turns import Instance, Letter, Out, SavedLetter, Turn

_AHEAD = 64
_RESUME = Resume()

Refused = Sequence[tuple[Letter, Exception]]
"""Unsaved messages that will get no turn, and why."""


class Caller(Protocol):
    """The part of the keeper's `Driver` that is for any thread."""

    def call(self, fn: Callable[..., object], *args: object) -> None: ...
    def time(self) -> float: ...


class Owner(Protocol):
    """What an entry needs of the `Keeper`."""

    runtime: Runtime
    directory: Directory

    @property
    def driver(self) -> Caller: ...

    def record(self, entry: "Entry", turn: Turn) -> None: ...
    def after_save(self, out: Out, entry: "Entry") -> None: ...
    def changed(self, entry: "Entry") -> None: ...


class Entry:
    """For the keeper's thread, but for what its host calls."""

    __slots__ = (
        *("_address", "_due", "_handed", "_host", "_last_saved", "_owner", "_seen", "_unsaved"),
        *("instance", "key", "queue", "rejected", "stuck", "working"),
    )

    def __init__(self, owner: Owner, key: Key) -> None:
        self.key = key
        self.queue = Queue()
        self.instance: Instance | None = None
        self.stuck: Exception | None = None
        """Why saved mail that the last read found must wait."""
        self.rejected: Exception | None = None
        """Why the store would not save its turns. After that, nothing that it does counts."""
        self.working = False
        self._owner = owner
        self._host: Host | None = None
        self._address: Address[Any] | None = None
        self._handed = self._unsaved = self._due = 0
        self._last_saved = self._seen = 0  # Now, and when the last read began.

    def depth(self) -> int:
        return len(self.queue.letters) + self._handed

    def rests(self) -> bool:
        queue = self.queue
        return not (self._unsaved or self._handed or self.working or queue.letters or queue.reading)

    def recount(self, reads: bool) -> int:
        """Return the change in how many turns are due here, or one if it `reads` for some.

        An actor with work under way may be holding its messages, so those do not count.
        """
        queue, before = self.queue, self._due
        self._due = 0 if self.working else (len(queue.letters) + self._handed or int(reads))
        return self._due - before

    # Reading.

    def needs_read(self, going: bool) -> bool:
        """If the key is `going` from this node, its saved mail is left for the next one."""
        queue = self.queue
        if queue.reading or queue.open_mail:
            return False
        if self.instance is None:
            return not self._unsaved and bool(queue.letters or (queue.unread and not going))
        return queue.unread and (not going or queue.blocked > 0)

    def begin_read(self) -> Wanted:
        self.queue.begin_read()
        if self.instance is None:
            self._last_saved = 0
        self._seen = self._last_saved
        return Wanted(self.key, self.instance is None)

    def end_read(self, found: Found, whole: bool) -> Refused:
        queue, directory = self.queue, self._owner.directory
        self.stuck = None
        if self.instance is None:
            if not whole:  # Its host ended meanwhile.
                queue.reading, queue.unread = False, True
                return ()
            kind = directory.kinds[self.key.kind]
            try:
                self.instance = Instance(kind, self.key, found.state, directory.values)
            except LoadError as error:
                queue.reading = False
                why = LoadError(f"its state cannot be loaded: {error}")
                why.__cause__ = error.__cause__
                return self._give_up(why, has_mail=bool(found.sends or found.timers))
        timers = [letter for mail in found.timers if (letter := self._open(mail))]
        sends, reach = [], found.sends[-1].id if found.more_sends and found.sends else math.inf
        for mail in found.sends:
            if (letter := self._open(mail)) is None:
                reach = mail.id - 1
                break
            sends.append(letter)
        stuck = len(sends) < len(found.sends)
        if (found.more_sends and not stuck) or (found.more_timers and timers):
            queue.unread = True
        refused = queue.end_read(sends, timers, reach, stuck)
        return [(letter, self._why_stuck()) for letter in refused]

    def _why_stuck(self) -> Exception:
        return LoadError(f"it must follow mail that waits: {self.stuck}")

    def _open(self, mail: Mail) -> SavedLetter | None:
        letter = SavedLetter(self.key, mail, self._seen)
        try:
            letter.value = self._owner.directory.values.unpack(mail.message)
        except MessageError as error:
            self.stuck = LoadError(f"saved message {mail.id} cannot be loaded: {error}")
            return None
        return letter

    def _give_up(self, why: Exception, has_mail: bool) -> Refused:
        self.stuck = why if has_mail else None
        self.instance = None
        return [(letter, why) for letter in self.queue.clear()]

    # Turns.

    def feed(self) -> Refused:
        """Give the host the messages that may go ahead."""
        if self.instance is None:
            return ()
        if self._host is None or self._address is None:
            host = host_class(self.key.kind)(self, self.instance, self._owner.directory)
            try:
                self._address = self._owner.runtime.spawn(lambda: host, supervise=_RESUME)
            except (ActorLimitError, RuntimeClosedError) as error:
                return self._give_up(error, has_mail=self.queue.open_mail > 0)
            self._host = host
        refused = []
        while self._handed < _AHEAD and (letter := self.queue.take()) is not None:
            try:
                msg = self._host.expect(letter)
            except MessageError as error:
                refused.append((letter, error))
            else:
                self._handed += 1
                if type(letter) is SavedLetter:  # If the host is killed, it stays in the store.
                    lowlevel.send_copy(self._address, msg)
                else:
                    letter.context.run(route_of(self._address).deliver, msg)
        return refused

    def took(self, turn: Turn) -> None:
        self._unsaved += 1
        self._handed -= turn.letter is not None
        self.working = turn.working

    def saved(self, turn: Turn) -> None:
        queue = self.queue
        self._unsaved -= 1
        if not turn.number:  # It only held something back.
            return
        self._last_saved = turn.number
        if type(turn.letter) is SavedLetter:
            queue.open_mail -= 1
            queue.unread |= turn.stale  # What was read may have been the new timer after all.
        if self.instance is not None and not (queue.reading or queue.open_mail):
            self.instance.settled = turn.number

    def reject(self, why: Exception) -> Refused:
        """Give up the actor and its queue, so that it rests. Its saved mail stays in the store."""
        self.rejected, self.queue.reading, self.working = why, False, False
        self._handed = self._unsaved = 0
        self.kill()
        return self._give_up(why, has_mail=True)

    def cancel_work(self, why: str) -> None:
        if self._host is not None and self._address is not None:
            lowlevel.give_turn(self._address, partial(self._host.cut_short, why=why))

    def stop(self) -> None:
        address, self._host, self._address = self._address, None, None
        if address is not None:
            route_of(address).stop()

    def kill(self) -> None:
        address, self._host, self._address = self._address, None, None
        if address is not None:
            route_of(address).kill()

    # For its host, on any thread.

    def time(self) -> float:
        return self._owner.driver.time()

    def report(self, turn: Turn) -> None:
        self._owner.driver.call(self._owner.record, self, turn)

    def after_save(self, out: Out) -> None:
        self._owner.driver.call(self._owner.after_save, out, self)

    def abandoned(self, msg: object) -> None:
        to = self._owner.directory.address_of(self.key)
        lowlevel.dead_letter(self._owner.runtime, to, msg, DeadLetterReason.LATE_REPLY)

    def work_ended(self) -> None:
        self._owner.driver.call(self._work_ended)

    def host_ended(self, host: Host) -> None:
        if host is self._host:
            self._owner.driver.call(self._host_ended, host)

    def _work_ended(self) -> None:
        self.working = False
        self._owner.changed(self)

    def _host_ended(self, host: Host) -> None:
        if host is not self._host:
            return
        # The runtime has reported the unsaved messages that it had been given.
        queue = self.queue
        queue.open_mail -= sum(type(letter) is SavedLetter for letter in host.expected)
        queue.forget_mail()
        self._host = self._address = self.instance = None
        self._handed, self.working = 0, False
        for letter in host.expected:  # Or their senders would wait for them for ever.
            if type(letter) is not SavedLetter:
                self._owner.after_save(letter.saved, self)
        self._owner.changed(self)
