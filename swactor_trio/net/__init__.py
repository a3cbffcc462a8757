"""Actors across sockets and processes. An actor's code is the same either way."""

from ._codec import Codec
from ._errors import (
    AuthenticationError,
    MessageError,
    ProtocolError,
    RemoteError,
    UnreachableError,
)
from ._node import Node, open_node
from ._peer import LinkStatistics, Peer

__all__ = [
    "AuthenticationError",
    "Codec",
    "LinkStatistics",
    "MessageError",
    "Node",
    "Peer",
    "ProtocolError",
    "RemoteError",
    "UnreachableError",
    "open_node",
]
