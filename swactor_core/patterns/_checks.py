"""Argument checks that the patterns share."""

from typing import Any

from swactor_core import Actor
from swactor_core.lowlevel import check_plain


def check_factory(call: str, factory: Any) -> None:
    """Require something that makes an actor each time it is called."""
    if isinstance(factory, Actor):
        cls = type(factory).__name__
        raise TypeError(f"write {call}({cls}, *args), not {call}({cls}(*args))")
    check_plain(f"the first argument of {call}", factory)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Require one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
