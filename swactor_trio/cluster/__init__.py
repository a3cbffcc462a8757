"""Durable actors: found by a key, started on their first message, and saved with every turn."""

from ._cluster import Cluster, ClusterStatistics, FailedMessage, join_cluster
from ._context import DurableCtx
from ._durable import TRANSIENT, Durable
from ._errors import StoreError
from ._placement import Member

__all__ = [
    "TRANSIENT",
    "Cluster",
    "ClusterStatistics",
    "Durable",
    "DurableCtx",
    "FailedMessage",
    "Member",
    "StoreError",
    "join_cluster",
]
