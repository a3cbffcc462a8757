"""What travels through a worker's inbox."""

from typing import Any


class Envelope:
    """A batch of messages for one worker. To an engine it is opaque, but for `from_finalizer`.

    It stays open until the worker has received it: senders append to `items`, and only the one
    who finds it not yet `deposited` hands it to the engine. So a burst costs one wake-up, and
    sends from all threads share one order.
    """

    __slots__ = ("deposited", "from_finalizer", "items")

    def __init__(self, from_finalizer: bool = False) -> None:
        self.items: list[Any] = []  # Flat, so that a send allocates nothing: target, item, ...
        self.deposited = False
        self.from_finalizer = from_finalizer
        """If set, the deposit may be interrupting any code on its thread, the engine's too."""
