"""What nodes say to each other, and the channel that carries it in batches over one link.

A node sends its letters on the link that it dialled, and all that concerns a letter comes back on
that link. So when a link ends, the sender knows exactly which letters it must ask about.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct, msgpack

from swactor_core import Address, AskFailedError, Reply
from swactor_core.lowlevel import Route, route_of

from ...net._errors import MessageError, RemoteError, as_text
from .._values import Values

_PIECE = 1 << 20  # A message may be as large as a link allows, so a batch goes in pieces.

Beside = Sequence[Address[Any]]


class _Item(Struct, array_like=True, gc=False):
    pass


class Hello(_Item, tag=0):
    """Says which node has dialled. It comes first, and again when that node has joined afresh."""

    node: str


class Undialable(_Item, tag=1):
    """Tells a node why the one that it has dialled cannot dial it."""

    why: str
    lasting: bool


class Look(_Item, tag=2):
    """Says that the nodes or the shards have changed."""


class Hint(_Item, tag=3):
    """Says that sends have been saved for these keys."""

    keys: list[tuple[str, str]]


class Publish(_Item, tag=4):
    group: str
    data: bytes


class Deliver(_Item, tag=5):
    """A letter. Its replies stay with its sender, and are named by their place beside it."""

    number: int
    attempt: int
    kind: str
    name: str
    previous: int
    """The unconfirmed letter before it for this key, or 0."""
    floor: int
    """The first unconfirmed letter for this key."""
    after: int
    urgent: bool
    data: bytes
    replies: list[int]
    ask: int | None


class Inquire(_Item, tag=6):
    """Asks, on a new link, for the answers to a letter that was confirmed."""

    number: int
    attempt: int


class Abandon(_Item, tag=7):
    """Says that nobody waits for a reply any more."""

    number: int
    place: int


class Done(_Item, tag=8):
    """Says that all about a letter has arrived."""

    number: int


class Again(_Item, tag=9):
    """Says that a letter was not taken, and is to be sent again."""

    number: int


class Answer(_Item, tag=10):
    number: int
    place: int
    failed: bool
    data: bytes


class Confirm(_Item, tag=11):
    """Says that a letter's turn is saved. If `final`, no more answers will come."""

    number: int
    final: bool


Notice = Hello | Undialable | Look | Hint | Publish
Request = Deliver | Inquire | Abandon | Done
Response = Again | Answer | Confirm
Item = Notice | Request | Response

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(tuple[list[Item], dict[int, int]]).decode


class Channel:
    """One end of a link. `near` and `far` are the doors at the two ends. For Trio's thread."""

    def __init__(
        self, near: Address[Any], far: Route, soon: Callable[[Callable[[], None]], object]
    ) -> None:
        self.node = ""
        """The node at the other end."""
        self.open = True
        self._near, self._far, self._soon = near, far, soon
        self._items: list[Item] = []
        self._counts: dict[int, int] = {}  # How many addresses an item has, by its place.
        self._addresses: list[Address[Any]] = []
        self._pieces: list[bytes] = []

    def send(self, item: Item, beside: Beside = ()) -> None:
        """Queue an item. It is lost if the link ends."""
        if not self.open:
            return
        if not self._items:
            self._soon(self.flush)
        if beside:
            self._counts[len(self._items)] = len(beside)
            self._addresses += beside
        self._items.append(item)

    def flush(self) -> None:
        items, counts, addresses = self._items, self._counts, self._addresses
        self._items, self._counts, self._addresses = [], {}, []
        if items and not self._far.closed:
            data = _encode((items, counts))
            for start in range(0, len(data), _PIECE):
                last = start + _PIECE >= len(data)
                piece = data[start : start + _PIECE]
                self._far.deliver((self._near, piece, addresses if last else None))

    def receive(self, piece: bytes, addresses: Beside | None) -> list[tuple[Item, Beside]]:
        """Return the items of a batch, once its last piece has come."""
        self._pieces.append(piece)
        if addresses is None:
            return []
        pieces, self._pieces, rest = self._pieces, [], iter(addresses)
        items, counts = _decode(b"".join(pieces))
        return [
            (item, [next(rest) for _ in range(counts[place])] if place in counts else ())
            for place, item in enumerate(items)
        ]


def pack_error(values: Values, error: Exception) -> bytes:
    """Encode an error so that any release can read it. The runtime's own keeps its cause."""
    why, cause = None, error
    if type(error) is AskFailedError:
        why, cause = as_text(error)[1], error.__cause__  # type: ignore[assignment]
    try:
        return values.pack_saved((why, cause))
    except MessageError:
        return values.pack_saved((why, RemoteError(*as_text(cause))))


def settle(values: Values, reply: Reply[Any], answer: Answer, beside: Beside) -> None:
    """End the ask behind a reply as an `Answer` says."""
    route = route_of(reply)
    try:
        value = values.unpack(answer.data, beside)
        if not answer.failed:
            route.deliver(value)
            return
    except MessageError as refusal:  # Also from a reply that leads on to another node.
        value = None, refusal
    why, error = value
    if why is not None:
        cause, error = error, AskFailedError(why)
        error.__cause__ = cause
    route.fail(error)
