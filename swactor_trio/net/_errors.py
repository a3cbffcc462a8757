"""The network's exceptions, split by who is at fault."""

import traceback

_MAX_TEXT = 8000


class UnreachableError(ConnectionError):
    """A peer could not be reached, or the link to it was lost."""


class AuthenticationError(ConnectionError):
    """The two sides do not share a secret, or TLS did not accept one of them."""


class ProtocolError(ConnectionError):
    """The other side speaks another version of the protocol, or none at all."""


class MessageError(TypeError):
    """A message cannot cross a link unchanged. Only that message is refused."""


class RemoteError(Exception):
    """An exception from another node, as text: `type_name`, `text` and `traceback`."""

    def __init__(self, type_name: str, text: str, traceback: str = "") -> None:
        super().__init__(type_name, text)
        self.type_name = type_name
        self.text = text
        self.traceback = traceback
        if traceback:
            self.add_note(f"On the other node:\n{traceback.rstrip()}")

    def __str__(self) -> str:
        return f"{self.type_name}: {self.text}"


ErrorText = tuple[str, str, str]
"""The arguments of a `RemoteError`."""


def as_text(error: BaseException) -> ErrorText:
    """Describe any exception in bounded, valid Unicode."""
    if isinstance(error, RemoteError):
        name, text, trace = error.type_name, error.text, error.traceback
    else:
        report = traceback.TracebackException.from_exception(error)  # survives a broken __str__
        name, text = type(error).__name__, str(report)
        trace = "".join(report.format()) if error.__traceback__ or error.__cause__ else ""
    return _printable(name), _printable(text[:_MAX_TEXT]), _printable(trace[-_MAX_TEXT:])


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
