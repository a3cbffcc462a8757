"""Takes an exception apart, and makes one that is both of its class and a `RemoteError`.

A class is *known* if it is built in, is one of this library's, or is listed. An exception arrives
as an instance of every known class that it was an instance of, so an unlisted subclass of
`KeyError` is still caught as a `KeyError`. No `__init__` runs, since few take their own `args`.
"""

import builtins
import contextlib
import functools
import types
from collections.abc import Container, Mapping, Sequence
from typing import Any

import swactor_core

from .. import _errors
from .._errors import DESCRIPTION, ErrorText, RemoteError, describe
from .attributes import attributes_of, native_base, slots_of, store

BUILT_IN: Mapping[str, type[Exception]] = {
    cls.__name__: cls
    for module in (builtins, swactor_core, _errors)
    for cls in vars(module).values()
    if isinstance(cls, type) and issubclass(cls, Exception) and cls not in (Exception, RemoteError)
}


class _Arrived(RemoteError):
    """The first base of each class that is made for exceptions from other nodes."""

    def __init_subclass__(cls) -> None:
        """Keep the hooks of listed classes, which may fill a registry, from seeing ours."""

    def __reduce__(self) -> tuple[Any, ...]:
        classes = type(self).__bases__[1:]
        return join_error, (classes, _errors.as_text(self), *split_error(self, classes))


def is_built_in(cls: type) -> bool:
    return BUILT_IN.get(cls.__name__) is cls


def split_error(
    error: BaseException, listed: Container[type]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments, and the attributes that belong to the exception's known classes."""
    kind = type(error)
    if is_built_in(kind) or kind is Exception or any(c in listed for c in kind.__mro__):
        attributes = attributes_of(error, slots_of(kind))
    else:  # what an unlisted class keeps is its own business, and may be large or secret
        slots = {n: s for n, s in slots_of(kind).items() if is_built_in(s.__objclass__)}
        attributes = attributes_of(error, slots)
        if not isinstance(error, RemoteError):
            attributes = {n: v for n, v in attributes.items() if n in slots or n == "__notes__"}
    attributes.pop(DESCRIPTION, None)
    if isinstance(error, AttributeError):
        attributes.pop("obj", None)  # the whole of whatever lacked the attribute, such as an actor
    if isinstance(error, OSError) and hasattr(error, "characters_written"):
        attributes["characters_written"] = error.characters_written
    if isinstance(error, BaseExceptionGroup):  # these two are read-only, and given to `__new__`
        del attributes["message"], attributes["exceptions"]
        return (error.message, list(error.exceptions)), attributes
    return BaseException.args.__get__(error), attributes  # type: ignore[attr-defined]


def join_error(
    classes: Sequence[type], text: ErrorText, args: tuple[Any, ...], attributes: dict[str, Any]
) -> RemoteError:
    """Make the exception. If the classes do not allow it, it is just a `RemoteError`."""
    try:
        cls = _class_for(tuple(dict.fromkeys(classes)))
        grouped = issubclass(cls, BaseExceptionGroup)
        error: RemoteError = native_base(cls).__new__(cls, *(args if grouped else ()))
    except (TypeError, ValueError):
        cls, error = RemoteError, RemoteError.__new__(RemoteError)
    BaseException.args.__set__(error, args)  # type: ignore[attr-defined]
    slots = slots_of(cls)
    for name, value in attributes.items():
        # A built-in class may refuse one, and the rest of the error is worth more than that.
        with contextlib.suppress(AttributeError, TypeError):
            if name == "characters_written" and isinstance(error, OSError):
                object.__setattr__(error, name, value)
            else:
                store(error, slots, {name: value})
    describe(error, text)
    return error


@functools.lru_cache(maxsize=1024)  # bounded, since the peer chooses the combinations
def _class_for(classes: tuple[type, ...]) -> type[RemoteError]:
    bases = [c for c in classes if not any(o is not c and issubclass(o, c) for o in classes)]
    if not bases:
        return RemoteError
    namespace: dict[str, Any] = {"__module__": "swactor_trio.net"}
    if len(bases) == 1:
        namespace["__class__"] = bases[0]  # which is what a dataclass's `==` compares
    return types.new_class("RemoteError", (_Arrived, *bases), {}, lambda ns: ns.update(namespace))
