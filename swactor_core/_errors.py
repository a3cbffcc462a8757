"""The exceptions that the runtime itself raises, and how it treats those of others."""

import logging
import traceback
from bdb import BdbQuit

logger = logging.getLogger("swactor")


class AskFailedError(Exception):
    """An ask can no longer be answered. `__cause__` is the actor's error, if there is one."""


class ActorFailedError(Exception):
    """A failure was escalated. `__cause__` is the error that began it."""


class HandleCancelledError(Exception):
    """A flow waited for a handle that was cancelled."""


class ActorLimitError(Exception):
    """A spawn would take the runtime past `RuntimeConfig.max_actors`."""


class NameTakenError(Exception):
    """A spawn asked for the name of an actor that has not ended."""


class CapabilityError(Exception):
    """The engine or clock lacks a capability, or `RuntimeConfig.requires` leaves it out."""


class RuntimeClosedError(Exception):
    """The runtime has shut down, and its last actor has ended."""


def ask_failed(why: str, cause: Exception | None) -> AskFailedError:
    """Build the error of an ask that can no longer be answered."""
    error = AskFailedError(why)
    error.__cause__ = cause
    return error


def ends_the_program(error: BaseException) -> bool:
    """Whether an error is somebody's wish to quit, as Ctrl-C is, and so no actor's failure."""
    return not isinstance(error, Exception) or isinstance(error, BdbQuit)


def summary_of(error: BaseException | None) -> str:
    """An error's type and text, even if showing it raises."""
    return traceback.format_exception_only(error)[0].strip()
