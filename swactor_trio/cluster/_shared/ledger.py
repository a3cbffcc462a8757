"""The ledger of a node among several, which also saves repeat records and keeps asks in order.

An actor's asks go over links, and its sends through the store. So that those to one target keep
their order, they pass through a *lane*, which exists while an ask of that actor to that target is
unconfirmed. A send behind such an ask is saved as held, and is freed by a later commit, once the
ask has had its turn or has ended. An ask behind that send leaves after that commit.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from swactor_core import DeadLetterReason, Runtime, RuntimeClosedError
from swactor_core.lowlevel import dead_letter, route_of

from .._addresses import DurableRoute, Packed
from .._directory import Directory
from .._entry import Entry
from .._ledger import Ledger
from .._placement import Key
from .._store.interface import Batch, Receipt, Send
from .._turns import Letter, Out, Post, Turn
from .layout import Shard
from .repeats import Numbered, Record


class Surroundings(Protocol):
    """What a ledger needs of its keeper."""

    node: str
    closed: bool

    def after_save(self, out: Out) -> None: ...
    def pin(self, key: Key, change: int) -> None: ...


SendAsk = Callable[[Key, Post, int, Callable[[], None]], object]
"""Sends an ask behind the mail up to an id. It calls back once that is confirmed or has ended."""


@dataclass(slots=True)
class _Step:
    """An ask, or else the number that some sends are held under."""

    ask: Post | None
    hold: int = 0
    ready: bool = False
    """Whether the ask's turn is saved, or the sends are being freed."""


@dataclass(slots=True)
class _Lane:
    source: Key
    target: Key
    steps: deque[_Step] = field(default_factory=deque)
    flying: int = 0


class SharedLedger(Ledger):
    def __init__(
        self, runtime: Runtime, directory: Directory, keeper: Surroundings, send_ask: SendAsk
    ) -> None:
        super().__init__(runtime, directory)
        self._keeper, self._send_ask = keeper, send_ask
        self._records: dict[tuple[Key, str], Record] = {}
        self._lanes: dict[tuple[Key, Key], _Lane] = {}
        self._to_free: list[tuple[Key, int]] = []
        self._released: list[Shard] = []
        self._holds = itertools.count(1)
        self._top = 0

    def add(self, entry: Entry | None, turn: Turn) -> None:
        letter = turn.letter
        if isinstance(letter, Numbered) and (answers := letter.answers_in(turn)) is not None:
            letter.record.note(letter, answers)
            self._records[letter.key, letter.sender] = letter.record
        if entry is not None:
            for place, out in enumerate(turn.outs):
                if type(out) is Post:
                    if out.ask is not None:
                        turn.outs[place] = self._line_up(entry.key, out)
                elif type(out) is Send and (lane := self._lanes.get((entry.key, out.to))):
                    turn.outs[place] = self._hold(lane, out)
        super().add(entry, turn)

    def release(self, shard: Shard, then: Callable[[], object]) -> None:
        """Give up a shard in the next commit."""
        self._released.append(shard)
        self._keeper.after_save(then)

    def begin_commit(self) -> Batch | None:
        if not self._parts and (self._records or self._to_free or self._released):
            batch = self._batch
            batch.repeats = {at: record.stored() for at, record in self._records.items()}
            batch.freed, batch.released = self._to_free, self._released
            self._records, self._to_free, self._released = {}, [], []
        return super().begin_commit()

    def split(self, batch: Batch, why: Exception) -> Entry | None:
        """Each part takes its keys' records, and the last one frees and releases."""
        before = len(self._parts)
        blamed = super().split(batch, why)
        for place, (part, turns) in enumerate(self._parts[before:]):
            keys = {entry.key for entry, _ in turns if entry is not None}
            part.repeats = {at: repeat for at, repeat in batch.repeats.items() if at[0] in keys}
            if not place:
                part.freed, part.released = batch.freed, batch.released
        if blamed is not None:
            self._records = {at: r for at, r in self._records.items() if at[0] != blamed.key}
            for lane in [each for each in self._lanes.values() if each.source == blamed.key]:
                lane.steps = deque(step for step in lane.steps if step.ready or step.ask is None)
                self._advance(lane)
        return blamed

    def end_commit(self, receipt: Receipt) -> tuple[dict[Entry, None], float]:
        self._top = receipt.floor
        return super().end_commit(receipt)

    def discard(self) -> None:
        """Forget every turn, since it is certain that none was saved."""
        self._committing = []
        self.give_up()

    def give_up(self) -> list[Letter]:
        self._records, self._lanes, self._to_free, self._released = {}, {}, [], []
        return super().give_up()

    def refuse(self, letter: Letter, why: Exception) -> None:
        assert isinstance(letter, Numbered)
        if self._keeper.closed or isinstance(why, RuntimeClosedError):
            letter.again()  # Another node can take it.
        else:
            super().refuse(letter, why)
            letter.saved()

    def report(self, key: Key, message: Packed, why: str | None) -> None:
        """Make a dead letter of a message that is given up. With no reason, nobody waits for it."""
        if why is not None:
            super().refuse(Letter(key, message), LookupError(why))
        else:
            to = self._directory.address_of(key)
            dead_letter(self._runtime, to, self._open(message), DeadLetterReason.LATE_REPLY)

    def _line_up(self, source: Key, post: Post) -> Out:
        route = route_of(post.to)
        if type(route) is not DurableRoute or route.home is not self._directory:
            return post
        if (lane := self._lanes.get((source, route.key))) is None:
            lane = self._lanes[source, route.key] = _Lane(source, route.key)
            self._keeper.pin(source, 1)  # Or the actor's next node could overtake what is held.
        lane.steps.append(step := _Step(post))
        return partial(self._saved, lane, step)

    def _hold(self, lane: _Lane, send: Send) -> Send:
        if not lane.steps or lane.steps[-1].ask is not None or lane.steps[-1].ready:
            lane.steps.append(_Step(None, next(self._holds)))
        return send._replace(sender=self._keeper.node, previous=lane.steps[-1].hold)

    def _saved(self, lane: _Lane, step: _Step) -> None:
        step.ready = True
        self._advance(lane)

    def _landed(self, lane: _Lane) -> None:
        lane.flying -= 1
        self._advance(lane)

    def _freed(self, lane: _Lane) -> None:
        lane.steps.popleft()
        self._directory.router.hint([lane.target])
        self._advance(lane)

    def _advance(self, lane: _Lane) -> None:
        at, steps = (lane.source, lane.target), lane.steps
        while self._lanes.get(at) is lane:
            if steps and steps[0].ready and (ask := steps[0].ask) is not None:
                steps.popleft()
                lane.flying += 1
                self._send_ask(lane.target, ask, self._top, partial(self._landed, lane))
                continue
            if not (steps or lane.flying):
                del self._lanes[at]
                self._keeper.pin(lane.source, -1)
            elif not lane.flying and steps[0].ask is None and not steps[0].ready:
                steps[0].ready = True
                self._to_free.append((lane.target, steps[0].hold))
                self._keeper.after_save(partial(self._freed, lane))
            return
