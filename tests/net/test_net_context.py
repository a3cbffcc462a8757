"""Context variables stay on their side of a link."""

import contextvars

import pytest
from net_support import Do, Note, Servant, a_node, serve

from swactor_core import RuntimeConfig

CARRY = RuntimeConfig(carry_context=True)
request = contextvars.ContextVar("request", default=None)


class Seer(Servant):
    def handle(self, ctx, msg):
        super().handle(ctx, Note(request.get()) if type(msg) is Note else msg)


async def setup(node):
    serve(node)


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("way", ["listen", "connect", "start_process"])
async def test_a_message_from_a_link_has_only_the_variables_of_its_own_node(way, threaded):
    request.set("the node's")
    async with a_node(CARRY, threaded=threaded) as near, a_node(CARRY) as far:
        seer = serve(near, Seer)
        serve(far)
        request.set("of whoever made the link")
        if way == "start_process":
            peer = await near.start_process(setup)
        elif way == "connect":
            peer = await near.connect("127.0.0.1", await far.listen())
        else:
            await far.connect("127.0.0.1", await near.listen())
            (peer,) = await near.peers.wait_value(bool)
        request.set("the sender's")
        await near.runtime.ask(await peer.lookup("servant"), Do, "tell", (seer, Note(0)))
        assert await near.runtime.ask(seer, Do, "notes", None) == ["the node's"]
