"""Keeping Ctrl-C out of code that takes a lock: landing in a `with`, it can leave that held."""

from inspect import iscoroutinefunction, isfunction
from typing import TypeVar

from trio.lowlevel import enable_ki_protection

C = TypeVar("C", bound=type)


def shielded(cls: C) -> C:
    """Shield a class's plain methods. Async ones may await user code, so each says for itself."""
    for member in vars(cls).values():
        if isfunction(member) and not iscoroutinefunction(member):
            enable_ki_protection(member)
    return cls
