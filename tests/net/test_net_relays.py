"""Addresses that a node passes on, actors that it may end, and waiting for its peers."""

import gc

import pytest
import trio
from net_support import Do, Note, Servant, Stalled, a_node, dead_letters, join, linked, serve
from trio.testing import wait_all_tasks_blocked

from swactor_core import Actor, AskFailedError, RuntimeConfig
from swactor_trio.net import UnreachableError
from swactor_trio.net._protocol import frames as wire


async def test_a_third_nodes_address_is_relayed_and_comes_back_as_itself():
    async with linked() as pair, a_node() as third:
        far = serve(third)
        foreign = await (await join(pair.client, third)).lookup("servant")
        for n in range(5):
            await pair.ask("tell", (foreign, Note(n)))
        assert await pair.ask("forward", foreign) == "forwarded"
        assert await third.runtime.ask(far, Do, "notes", None) == list(range(5))
        assert await pair.ask("echo", foreign) == foreign
        gc.collect()
        await wait_all_tasks_blocked()
        assert pair.peer.statistics().exported == 0
        del foreign
        gc.collect()
        await wait_all_tasks_blocked()
        assert third.statistics()[0].exported == 0


async def relayed(middle, client, server):
    middle.export("servant", await (await join(middle, server)).lookup("servant"))
    return await (await join(client, middle)).lookup("servant")


async def test_asks_and_watches_through_a_relay_hear_of_the_actors_end():
    async with a_node() as server, a_node() as middle, a_node() as client:
        serve(server)
        address = await relayed(middle, client, server)
        with pytest.raises(AskFailedError):
            await client.runtime.ask(address, Do, "forget", None)
        with pytest.raises(AskFailedError):
            await client.runtime.ask(address, Do, "raise", "the end")
        assert "the end" in str((await client.runtime.wait_stopped(address)).error)


async def test_a_relayed_address_dies_with_the_link_behind_it():
    async with a_node() as server, a_node() as middle, a_node() as client:
        serve(server)
        address = await relayed(middle, client, server)
        await server.peers.value[0].aclose()
        with pytest.raises(UnreachableError, match="link to server"):
            await client.runtime.ask(address, Do, "echo", 1)
        assert isinstance((await client.runtime.wait_stopped(address)).error, UnreachableError)


@pytest.mark.parametrize("value", [0, bytes(1 << 20)], ids=["small", "large"])
async def test_a_stalled_actor_slows_waiting_senders_through_a_relay(value, autojump_clock):
    config, go, sent = RuntimeConfig(actor_max_messages=10), trio.Event(), 0
    async with a_node(config) as server, a_node(config) as middle, a_node() as client:
        serve(server, Stalled, go)
        address = await relayed(middle, client, server)
        with trio.move_on_after(5):
            while sent < 100:
                await client.runtime.send_when_ready(address, Note(value))
                sent += 1
        go.set()
        assert 0 < sent < 100
        await client.runtime.send_when_ready(address, Note(value))


async def test_a_spawned_actor_is_stopped_behind_its_mail():
    class Stopper(Actor):
        def handle(self, ctx, address):
            ctx.send(address, Note("last"))
            ctx.stop(address)

    class Keeper(Servant):
        def on_stop(self, ctx, error):
            kept.extend(self.notes)

    kept = []
    async with linked() as pair:
        pair.server.allow(Keeper)
        runtime, spawned = pair.client.runtime, await pair.peer.spawn(Keeper)
        for n in range(3):
            runtime.send_to(spawned, Note(n))
        runtime.send_to(runtime.spawn(Stopper), spawned)
        assert (await runtime.wait_stopped(spawned)).error is None
        assert kept == [0, 1, 2, "last"]
        runtime.kill(spawned)
        assert await pair.ask("echo", 1) == 1


class Stuck(Stalled):
    def __init__(self):
        super().__init__(trio.Event())


async def test_a_spawned_actor_is_killed_also_by_an_address_that_came_back_later():
    async with linked() as pair:
        pair.server.allow(Stuck)
        runtime, letters = pair.client.runtime, dead_letters(pair.server)
        runtime.send_to(pair.remote, Note(await pair.peer.spawn(Stuck)))
        gc.collect()
        await wait_all_tasks_blocked()
        assert pair.peer.statistics().imported == 1
        (spawned,) = await pair.ask("notes")
        runtime.send_to(spawned, Note(1))
        runtime.kill(spawned)
        await runtime.wait_stopped(spawned)
        assert [letter.message for letter in letters] == [Note(1)]


async def test_no_other_remote_actor_can_be_stopped_or_killed():
    async with linked() as pair, a_node() as third:
        pair.server.allow(Servant)
        spawned = await pair.peer.spawn(Servant)
        pair.client.export("spawned", spawned)
        passed_on = await (await join(third, pair.client)).lookup("spawned")
        for node, address in ((pair.client, pair.remote), (third, passed_on)):
            for end in (node.runtime.stop, node.runtime.kill):
                with pytest.raises(TypeError, match=r"peer\.spawn"):
                    end(address)
        pair.peer._link.output.push(wire.Stop(pair.remote._route.id, True))
        assert await pair.ask("echo", 1) == 1


async def follow(items):
    async for _ in items:
        pass


async def transform(value, function):
    with value.open_transform(function):
        await trio.sleep_forever()


@pytest.mark.parametrize(
    "wait",
    [
        lambda value, test: value.wait_value(test),
        lambda value, test: value.wait_value(test, held_for=100),
        lambda value, test: value.wait_transition(test),
        lambda value, test: follow(value.eventual_values(test)),
        lambda value, test: follow(value.transitions(test)),
        transform,
    ],
    ids=range(6),
)
async def test_a_predicate_that_raises_does_so_in_its_waiter_alone(wait):
    async def wait_badly(value):
        before = value.value
        with pytest.raises(ZeroDivisionError):
            await wait(value, lambda new, *_: new != before and 1 / 0)

    async with linked() as pair, a_node() as third:
        peer = await join(pair.client, third)
        async with trio.open_nursery() as nursery:
            for value in (pair.client.peers, peer.state):
                nursery.start_soon(wait_badly, value)
            nursery.start_soon(peer.state.wait_value, "closed")
            await wait_all_tasks_blocked()
            await peer.aclose()
        assert await pair.ask("echo", 1) == 1
