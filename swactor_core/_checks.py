"""Argument checks whose errors say what to write instead."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType, MethodType
from typing import Any

_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def check_count(name: str, value: object, least: int = 1) -> None:
    """Require a whole number of at least `least`."""
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check_seconds(name: str, value: float) -> None:
    """Require a duration from zero to infinity."""
    if not isinstance(value, (float, int)):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 <= value <= math.inf:
        raise ValueError(f"{name} must be zero or more seconds, not {value}")


def suspends(code: Any) -> bool:
    """Whether a code object belongs to a coroutine or a generator."""
    return bool(code.co_flags & _SUSPENDS)


def _cannot_wait(what: str) -> TypeError:
    """Build the error for actor code that is a coroutine or a generator."""
    return TypeError(
        f"{what} must be a plain `def` with no `await` or `yield`: actors never wait. Start the "
        "wait with ctx.spawn_task(async_fn, *args, then=...) or ctx.ask(...), and go on in `then`; "
        "or put the steps in a generator of their own, and start that with ctx.run(flow)"
    )


def check_plain(what: str, fn: Callable[..., object]) -> None:
    """Require a callable that runs to its end when it is called."""
    while isinstance(fn, partial):
        fn = fn.func
    if type(fn) is MethodType:  # Which is slow to say that it lacks an attribute.
        fn = fn.__func__
    if not callable(fn):
        raise TypeError(
            f"{what} must be a function, not {fn!r}: pass it without calling it, or use a lambda"
        )
    code = getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)
    wrapped = getattr(fn, "__wrapped__", None)
    if (code and suspends(code)) or (wrapped and inspect.iscoroutinefunction(inspect.unwrap(fn))):
        raise _cannot_wait(what)


def check_finished(what: str, returned: object) -> None:
    """Require that a call did its work, and did not just return something that would do it."""
    if isinstance(returned, CoroutineType):
        returned.close()
    if isinstance(returned, CoroutineType | GeneratorType | AsyncGeneratorType):
        raise _cannot_wait(what)
