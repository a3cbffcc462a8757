"""Letting local actors, such as a pool, pass on what they hold before a link closes to them.

Which mail is meant for the link cannot be known. The runtime may never be idle, and an actor's
mail may be held for ever. So this waits for the mail that is queued now, while the link is in use.
"""

from functools import partial

import trio
from trio_util import move_on_when

from swactor_core import lowlevel

from ._link import Link

_QUIET = 0.1


async def hand_over_backlog(link: Link) -> None:
    """Return when local actors have handled their present mail, or have no use for the link."""
    runtime = link.runtime
    if link.error is not None:
        return
    with trio.move_on_after(_QUIET):
        await runtime._wait_for(partial(lowlevel.when_idle, runtime))
        return
    async with move_on_when(_until_unused, link):
        for actor in runtime.actors():
            if actor.queued:
                await runtime._wait_for(lowlevel.route_of(actor.address).when_caught_up)


async def _until_unused(link: Link) -> None:
    imports, sent = link.imports, -1
    while link.error is None and (imports.asks or imports.waiting or sent != link.output.messages):
        sent = link.output.messages
        await trio.sleep(_QUIET)
