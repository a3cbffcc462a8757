"""What can go wrong with a store, and with what is in it."""

import logging

logger = logging.getLogger("swactor.cluster")


class StoreError(Exception):
    """A store cannot be used, and waiting will not help. Its text says why."""


class StoreUnavailableError(StoreError):
    """The store cannot do this now, as when its disk is full. The call may be made again."""


class RejectedError(StoreError):
    """The store has saved nothing of a batch, because of some row in it. Others may be saved."""


class EvictedError(StoreError):
    """This node's row is gone, so another may hold its keys, and it can save nothing more."""


class LoadError(Exception):
    """This code cannot load something that is stored. It is left as it is."""


def warn_of_unlisted(store: str, kinds: list[str]) -> None:
    logger.warning(
        "%s holds actors of the kind %s, which no node lists, so their mail waits. "
        "If the class was renamed, give it its old name as __wire_name__",
        *(store, ", ".join(map(repr, kinds))),
    )
