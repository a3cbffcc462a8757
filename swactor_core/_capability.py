"""What an engine and a clock can offer."""

from enum import Flag, auto


class Capability(Flag):
    """What actors may use. The first three come from the engine, the others from the clock."""

    TASKS = auto()
    BLOCKING = auto()
    IO = auto()
    TIME = auto()
    TIMERS = auto()
