"""The exceptions that the runtime itself raises."""


class AskFailedError(Exception):
    """An ask can no longer be answered. `__cause__` is the actor's error, if there is one."""


class ActorFailedError(Exception):
    """A failure was escalated. `__cause__` is the error that began it."""


class ActorLimitError(Exception):
    """A spawn would take the runtime past `RuntimeConfig.max_actors`."""


class NameTakenError(Exception):
    """A spawn asked for the name of an actor that has not ended."""


class CapabilityError(Exception):
    """The engine or clock lacks a capability, or `RuntimeConfig.requires` leaves it out."""


class RuntimeClosedError(Exception):
    """The runtime has shut down, and its last actor has ended."""
