"""How a class that the codec cannot take apart is told to cross."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Codec(Generic[T]):
    """An entry of `messages=` that lets instances of exactly `cls` cross.

    `encode` turns an instance into something that can cross, during the send, and `decode` turns
    that into an instance again. For a worker process, all three must be importable.
    """

    cls: type[T]
    encode: Callable[[T], Any]
    decode: Callable[[Any], T]

    def __post_init__(self) -> None:
        if not (isinstance(self.cls, type) and callable(self.encode) and callable(self.decode)):
            raise TypeError(f"Codec takes a class and then two functions, which {self} has not")


Entry = type | Codec[Any]
"""What `messages=` lists."""
