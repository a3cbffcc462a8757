"""One connection between two nodes, from its handshake to its end.

From the bottom up: `output` queues frames, and `session` is what the other parts share. `backlog`
says when to stop reading. `exports` holds what the peer may reach here, `route` and `imports` what
this node holds of the peer's. `inbound` delivers what arrives, and `link` runs them all.
"""

from .link import Link
from .session import Host, logger

__all__ = ["Host", "Link", "logger"]
