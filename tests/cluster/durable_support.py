"""A durable actor that does whatever a test says, and a store whose commits a test can hold up."""

import itertools
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import trio

from swactor_core import Reply
from swactor_trio.cluster import TRANSIENT, Durable, join_cluster
from swactor_trio.cluster._errors import StoreUnavailableError
from swactor_trio.net import open_node
from swactor_trio.testing import DurableKit

_SCRIPTS = {}
_NUMBERS = itertools.count()


class Boom(Exception):
    pass


@dataclass
class Do:
    """Runs `script(actor, ctx, reply)`. A function cannot be encoded, so this has its number."""

    script: int
    reply_to: Reply[Any] | None = None


@dataclass
class Note:
    """Is added to the actor's `log`, unless it is "boom" and the actor is `fragile`."""

    value: Any
    reply_to: Reply[Any] | None = None


@dataclass
class Read:
    reply_to: Reply[Any]


@dataclass
class Box(Durable[Any]):
    log: list[Any] = field(default_factory=list)
    count: int = 0
    fragile: bool = True
    cache: Any = field(default=None, metadata=TRANSIENT)

    def handle(self, ctx, msg):
        match msg:
            case Do(script, reply_to):
                _SCRIPTS[script](self, ctx, reply_to)
            case Note(value, reply_to):
                self.log.append(value)
                if self.fragile and value == "boom":
                    raise Boom("fragile")
                if reply_to is not None:
                    ctx.send(reply_to, len(self.log))
            case Read(reply_to):
                ctx.send(reply_to, self.log)


MESSAGES = [Do, Note, Read, Boom]


def script(fn):
    """Number `fn(actor, ctx, reply)`, for a `Do` that is asked."""
    _SCRIPTS[number := next(_NUMBERS)] = fn
    return number


def do(fn):
    """Make the message that runs `fn(actor, ctx)`."""
    return Do(script(lambda box, ctx, _: fn(box, ctx)))


def boom(*_):
    raise Boom("on purpose")


def box_kit(**options):
    return DurableKit([Box], MESSAGES, **options)


class Valve:
    """Stands before a store's commits. While `closed`, they wait; while `broken`, they fail."""

    def __init__(self, cluster):
        self.closed = self.broken = False
        self.cause = "the test has broken it"
        store = cluster._store
        commit = store.commit

        async def guarded(batch):
            while self.closed:
                await trio.sleep(0.01)
            if self.broken:
                raise StoreUnavailableError(self.cause)
            return await commit(batch)

        store.commit = guarded


class Site:
    def __init__(self, node, cluster):
        self.node, self.runtime, self.cluster = node, node.runtime, cluster
        self.ask, self.send = node.runtime.ask, node.runtime.send_to
        self.valve = Valve(cluster)

    def box(self, key="a"):
        return self.cluster.address(Box, key)

    async def log(self, key="a"):
        return await self.ask(self.box(key), Read)


@asynccontextmanager
async def open_site(store=":memory:", *, kinds=(Box,), messages=MESSAGES, node=None, **options):
    async with open_node(messages=messages, **node or {}) as opened:
        yield Site(opened, await join_cluster(opened, store, kinds=kinds, **options))
