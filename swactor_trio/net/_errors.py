"""The network's exceptions, split by who is at fault."""

import traceback
from typing import Any

_MAX_TEXT = 8000  # In bytes, so that an error's texts fit in the smallest `max_buffered`.


class UnreachableError(ConnectionError):
    """A peer could not be reached, or the link to it was lost."""


class AuthenticationError(ConnectionError):
    """The two sides do not share a secret, or TLS did not accept one of them."""


class ProtocolError(ConnectionError):
    """The other side speaks another version of the protocol, or none at all."""


class MessageError(TypeError):
    """A message cannot cross a link unchanged. Only that message is refused."""


ErrorText = tuple[str, str, str]
"""An exception's type name, text and traceback."""

DESCRIPTION = "_remote_description"
"""The attribute in which a `RemoteError` keeps its `ErrorText`."""


class RemoteError(Exception):
    """An exception from another node, with its `type_name`, `text` and `traceback`.

    If its class is built in or listed in `messages`, it is an instance of that class too, with the
    same `args` and attributes.
    """

    type_name: str
    text: str
    traceback: str

    def __init__(self, type_name: str, text: str, traceback: str = "") -> None:
        Exception.__init__(self, type_name, text)
        describe(self, (type_name, text, traceback))

    def __str__(self) -> str:
        type_name, text, _ = vars(self)[DESCRIPTION]
        return f"{type_name}: {text}"

    def __repr__(self) -> str:
        type_name, text, _ = vars(self)[DESCRIPTION]
        return f"RemoteError({type_name!r}, {text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), vars(self)[DESCRIPTION], vars(self) | {"args": self.args}


def describe(error: RemoteError, description: ErrorText) -> None:
    """Give a new error its text. Attributes of its own, such as `SyntaxError.text`, come first."""
    state = vars(error)
    state[DESCRIPTION] = description
    for name, value in zip(("type_name", "text", "traceback"), description, strict=True):
        if not hasattr(type(error), name):
            state.setdefault(name, value)
    if trace := description[2].rstrip():
        note, notes = f"On the other node:\n{trace}", state.get("__notes__")
        notes = notes if isinstance(notes, list) else []
        state["__notes__"] = notes if note in notes else [*notes, note]


def as_text(error: BaseException) -> ErrorText:
    """Describe any exception in bounded, valid Unicode."""
    if DESCRIPTION in vars(error):
        name, text, trace = vars(error)[DESCRIPTION]
    else:
        report = traceback.TracebackException.from_exception(error)  # survives a broken __str__
        name, text = type(error).__name__, str(report)
        trace = "".join(report.format()) if error.__traceback__ or error.__cause__ else ""
    head, tail = slice(_MAX_TEXT), slice(-_MAX_TEXT, None)
    return _cut(name, head), _cut(text, head), _cut(trace, tail)


def _cut(text: str, part: slice) -> str:
    return printable(text[part]).encode()[part].decode(errors="ignore")


def printable(text: str) -> str:
    """Escape what UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()
