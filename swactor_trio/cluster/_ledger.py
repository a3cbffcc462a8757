"""The turns that are not saved yet, and what happens once they are.

Turns gather in one batch while the one before is being committed. When a commit has ended, what its
turns held back leaves, in the order in which they made it. The targets of saved sends are told
first, so that an ask which was made after such a send waits for it. They read only once all has
left, so an ask that was made before the send is there before it.

A batch that the store rejects is halved by key until one key stands alone. That is safe since
nothing leaves before its save, so no turn depends on an unsaved turn of another key.
"""

import math
from collections import Counter
from typing import Any

from swactor_core import Address, AskFailedError, DeadLetterReason, Reply, Runtime, lowlevel
from swactor_core.lowlevel import route_of

from ..net._errors import MessageError
from ._addresses import DurableRoute, Packed
from ._directory import Directory
from ._entry import Entry
from ._errors import logger
from ._placement import Key
from ._store.interface import Batch, Receipt, Send
from ._turns import Letter, Out, Post, Publication, Refusal, SavedLetter, Turn

LOOK_AGAIN = 60.0
"""The database's clock may jump, and an operator may remove what was stuck."""

_MOST_TURNS = 8192
_MOST_BYTES = 32 << 20

Turns = list[tuple[Entry | None, Turn]]


class Ledger:
    """For the keeper's thread."""

    def __init__(self, runtime: Runtime, directory: Directory) -> None:
        self.turns = 0
        """How many are unsaved, with those being committed."""
        self.full = False
        """Whether the next batch is so large that turns should wait."""
        self.commits = self.saved_turns = self.largest_batch = 0
        self._runtime, self._directory = runtime, directory
        self._batch = Batch()
        self._size = 0
        self._next: Turns = []
        self._committing: Turns = []
        self._parts: list[tuple[Batch, Turns]] = []  # Of a rejected batch. The last goes first.
        self._warnings: Counter[str] = Counter()

    def add(self, entry: Entry | None, turn: Turn) -> None:
        if entry is not None:
            if turn.state is not None:
                replaced = self._batch.states.get(entry.key)
                self._size += len(turn.state.data) - (len(replaced.data) if replaced else 0)
            turn.add_to(self._batch, entry.key)
            turn.state = None  # Only a key's last state is needed.
        self._next.append((entry, turn))
        self._size += turn.size
        self.turns += 1
        self.full = self._size >= _MOST_BYTES or len(self._next) >= _MOST_TURNS

    def begin_commit(self) -> Batch | None:
        if self._parts:
            batch, self._committing = self._parts.pop()
            return batch
        if not self._next:
            return None
        batch, self._committing = self._batch, self._next
        self._batch, self._next, self._size, self.full = Batch(), [], 0, False
        return batch

    def end_commit(self, receipt: Receipt) -> tuple[dict[Entry, None], float]:
        """Let all leave that was held back. Return the entries, and the shortest timer's delay."""
        turns, self._committing = self._committing, []
        self.turns -= len(turns)
        self.commits += 1
        self.saved_turns += len(turns)
        self.largest_batch = max(self.largest_batch, len(turns))
        if receipt.ids:
            hints = {out.to: None for _, turn in turns for out in turn.outs if type(out) is Send}
            self._directory.router.hint(list(hints))
        entries: dict[Entry, None] = {}
        after, ids, soonest = receipt.floor, iter(receipt.ids), math.inf
        for entry, turn in turns:
            for out in turn.outs:
                if type(out) is Send:
                    after = next(ids)
                else:
                    self._release(out, after)
            if turn.letter is not None:
                turn.letter.saved()
            if entry is not None:
                entries[entry] = None
                entry.saved(turn)
                for timer in turn.timers.values() if turn.timers else ():
                    if timer is not None:  # One that is due is read now, unless the clock jumps.
                        soonest = min(soonest, timer.delay or LOOK_AGAIN)
                        entry.queue.unread |= not timer.delay
        return entries, soonest

    def split(self, batch: Batch, why: Exception) -> Entry | None:
        """Take back a rejected commit. If one entry is to blame, void its turns and return it."""
        turns, self._committing = self._committing, []
        entries = list({entry: None for entry, _ in turns if entry is not None})
        if not entries:
            raise why
        first, rest = _divide(turns, {*entries[: max(1, len(entries) // 2)]})
        self._parts += [(_part_of(batch, rest), rest)] if rest else []
        if len(entries) > 1:
            self._parts.append((_part_of(batch, first), first))
            return None
        later, self._next = _divide(self._next, {*entries})
        self._batch = _part_of(self._batch, self._next)
        self.full = self.full and bool(self._next)
        for _, turn in first + later:
            self.turns -= 1
            self.void(turn, why)
        logger.error("%s goes back to its last saved state: %s", entries[0].key, why)
        return entries[0]

    def void(self, turn: Turn, why: Exception) -> None:
        """Report a turn that will never be saved, and fail the asks that it had in hand."""
        if turn.letter is not None and type(turn.letter) is not SavedLetter:
            self.refuse(turn.letter, why)
        for reply in turn.replies():
            _fail(reply, "the turn that answered could not be saved", why)

    def give_up(self) -> list[Letter]:
        """Forget every turn. Return the unsaved messages of those that surely were not saved."""
        if self._committing:
            text = "the node ended while %d turn(s) were being saved, so they may not have been"
            logger.warning(text, len(self._committing))
        turns = [each for _, part in reversed(self._parts) for each in part] + self._next
        letters = [turn.letter for _, turn in turns if turn.letter is not None]
        self._batch, self._next, self._committing, self._parts = Batch(), [], [], []
        self.turns, self.full = 0, False
        return [letter for letter in letters if type(letter) is not SavedLetter]

    def refuse(self, letter: Letter, why: Exception) -> None:
        """Report an unsaved message that will get no turn, and fail its asks."""
        self._lose(self._directory.address_of(letter.key), letter.packed, why)

    def warn_of_stuck_mail(self, key: Key, why: Exception) -> None:
        self._warnings[key.kind] = count = self._warnings[key.kind] + 1
        if count & (count - 1) == 0:
            text = "saved mail for %s waits in the store: %s (%d like it so far)"
            logger.warning(text, key, why, count)

    def _release(self, out: Out, after: int) -> None:
        if type(out) is Post:
            out.context.run(self._post, out, after)
        elif type(out) is Refusal:
            route_of(out.reply).fail(out.error)
        elif type(out) is Publication:
            self._directory.router.publish(*out)
        elif callable(out):
            out()

    def _post(self, post: Post, after: int) -> None:
        to, packed, _, ask = post
        if ask is not None and not ask.waiting:
            late = self._open(packed)
            lowlevel.dead_letter(self._runtime, to, late, DeadLetterReason.LATE_REPLY)
            return
        route = route_of(to)
        if type(route) is DurableRoute and route.home is self._directory:
            route.home.router.send(route.key, packed, ask, after)
            return
        try:
            msg = self._directory.values.unpack(*packed)
            route.deliver(msg) if ask is None else route.request(msg, ask)
        except Exception as error:  # A link may refuse it, and its sender has moved on.
            logger.error("%s refused a message", route.describe(), exc_info=error)
            self._lose(to, packed, error)

    def _open(self, packed: Packed) -> object:
        try:
            return self._directory.values.unpack(*packed)
        except MessageError:
            return packed.data

    def _lose(self, to: Address[Any], packed: Packed, why: Exception) -> None:
        msg = self._open(packed)
        for reply in (to, *packed.beside):
            if isinstance(reply, Reply):
                _fail(reply, f"{type(msg).__name__} did not reach {route_of(to).describe()}", why)
        lowlevel.dead_letter(self._runtime, to, msg, DeadLetterReason.REFUSED, why)


def _fail(reply: Reply[Any], what: str, why: Exception) -> None:
    error = AskFailedError(f"{what}: {why}")
    error.__cause__ = why
    route_of(reply).fail(error)


def _divide(turns: Turns, chosen: set[Entry]) -> tuple[Turns, Turns]:
    """Return the turns of the chosen entries, and then the others."""
    return [t for t in turns if t[0] in chosen], [t for t in turns if t[0] not in chosen]


def _part_of(whole: Batch, turns: Turns) -> Batch:
    """Make the batch of all the turns that some keys have in `whole`."""
    part = Batch()
    for entry, turn in turns:
        if entry is not None:
            turn.add_to(part, entry.key)
            if entry.key in whole.states:  # The turns themselves no longer have their states.
                part.states[entry.key] = whole.states[entry.key]
    return part
