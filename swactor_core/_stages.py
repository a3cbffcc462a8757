"""The words in which the lifecycle and the services speak of an actor's life."""

from enum import Enum, IntEnum, auto


class Stage(IntEnum):
    """How far an actor has come. Only `_lifecycle/state.py` moves it on.

    The order matters: handlers and continuations run in every stage before `ENDING`, and new
    work may start in every stage before `IN_ON_STOP`.
    """

    NEW = auto()
    """It was spawned from another thread, and its worker has yet to hear of that."""
    RUNNING = auto()
    STOPPING = auto()
    """Its mailbox is closed, and it handles what it had accepted."""
    DRAINING = auto()
    """`on_drain` has run, and its asks and work are finishing."""
    ENDING = auto()
    """Its children are being stopped, and then its daemons."""
    FROZEN = auto()
    """Its parent was cut short, and it waits for its turn to end."""
    ABORTING = auto()
    """It was cut short: its work is being cancelled and its children killed."""
    IN_ON_STOP = auto()
    CLOSING = auto()
    """`on_stop` has run, and the last pinned calls are finishing."""
    DOWN = auto()
    """It waits for its next incarnation."""
    ENDED = auto()


# Reading a member from its class costs as much as a call, so the members have module names too.
NEW, RUNNING, STOPPING, DRAINING, ENDING, FROZEN, ABORTING, IN_ON_STOP, CLOSING, DOWN, ENDED = Stage


class Moment(IntEnum):
    """What the lifecycle tells the records of an actor, in the order in which it happens."""

    STOP = auto()
    """It was told to stop, and takes no new messages."""
    DRAIN = auto()
    """`on_drain` has run, for a stop or for the runtime's shutdown."""
    STUCK = auto()
    """The runtime is shutting down, and nothing is left that could answer this actor."""
    LAST = auto()
    """Its work has finished. Work that starts now is still waited for."""
    CHILDREN = auto()
    """It will handle nothing more, and its children are about to be stopped."""
    CUT = auto()
    """It has failed or was killed. This takes the place of the moments above."""
    CANCEL = auto()
    """Its children have ended, and whatever it still has is to be cancelled."""
    STOPPED = auto()
    """`on_stop` has run."""
    RESTART = auto()
    """The incarnation is over, and another will follow."""
    GONE = auto()
    """The actor has ended for good."""
    TELL = auto()
    """It has left every table, and its parent knows, so that others may hear of its end."""


STOP, DRAIN, STUCK, LAST, CHILDREN, CUT, CANCEL, STOPPED, RESTART, GONE, TELL = Moment


class Place(Enum):
    """Where in an actor an error was raised. The values are for the log."""

    HANDLE = "handle"
    ON_START = "on_start"
    ON_DRAIN = "on_drain"
    ON_STOP = "on_stop"
    CONTINUATION = "a continuation"
    WORK = ""  # It is named in the log by what it is.
    FACTORY = "its factory"
    CHILD = "a child"
