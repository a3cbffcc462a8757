"""How a key tells a new letter from one that it has taken, and from one that comes too soon.

A process numbers its letters. Each names the unconfirmed one before it for the same key, and a key
takes it only after that one. So a number no higher than the last taken is a repeat. That number is
saved with the turn, along with the answers that the turn gave, for as long as they are unconfirmed.

A letter that has never left its process needs no record: that process learns from the store whether
its own commit was saved. All of this is pure.
"""

from msgspec import msgpack

from .._store.interface import Repeat
from .._turns import Letter, Turn
from .items import Answer

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(list[tuple[int, int, bool, bytes]]).decode


class Record:
    """What one key has taken from one process."""

    __slots__ = ("answers", "handled", "taken")

    def __init__(self, stored: Repeat | None = None) -> None:
        self.taken = self.handled = stored.number if stored else 0
        """The last number that was queued, and the last that had its turn."""
        rows = _decode(stored.answers) if stored and stored.answers else ()
        self.answers = [Answer(*row) for row in rows]

    def note(self, letter: "Numbered", answers: list[Answer]) -> None:
        """Take note of a letter's turn."""
        self.handled = letter.number
        if self.answers and self.answers[0].number < letter.floor:
            self.answers = [each for each in self.answers if each.number >= letter.floor]
        self.answers += answers

    def stored(self) -> Repeat:
        rows = [(each.number, each.place, each.failed, each.data) for each in self.answers]
        return Repeat(self.handled, _encode(rows) if rows else None)


class Numbered(Letter):
    """An unsaved message, which ends in exactly one of `saved`, `again` and `repeated`."""

    __slots__ = ("floor", "number", "previous", "record", "sender")

    sender: str
    number: int
    previous: int
    floor: int
    record: Record

    def screen(self, records: dict[str, Record]) -> bool:
        """Return whether it is to have a turn. If not, it has ended."""
        record = records.get(self.sender) or records.setdefault(self.sender, Record())
        if self.number <= record.taken:
            self.repeated([each for each in record.answers if each.number == self.number])
        elif self.previous > record.taken:
            self.again()
        else:
            record.taken, self.record = self.number, record
            return True
        return False

    def answers_in(self, turn: Turn) -> list[Answer] | None:
        """What its turn answered, or `None` if it needs no record."""
        raise NotImplementedError

    def again(self) -> None:
        """Have its sender send it again. Nothing that was done with it may be heard of."""
        raise NotImplementedError

    def repeated(self, answers: list[Answer]) -> None:
        """Tell its sender that it has had its turn before, with these answers."""
        raise NotImplementedError
