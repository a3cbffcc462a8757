"""A remote address behaves as a local one."""

import gc
from dataclasses import dataclass

import pytest
import trio
from net_support import Do, Note, Servant, Stalled, a_node, dead_letters, join, linked, serve
from trio.testing import wait_all_tasks_blocked

from swactor_core import Actor, AskFailedError, DeadLetterReason, RuntimeConfig
from swactor_core.patterns import Pool
from swactor_trio.net import MessageError, RemoteError, UnreachableError


async def test_messages_of_every_size_and_kind_arrive_in_order():
    values = [[n, str(n), (n,), bytes(n * 7), None][n % 5] for n in range(1500)]
    async with linked() as pair:
        for value in values:
            pair.client.runtime.send_to(pair.remote, Note(value))
        assert await pair.ask("notes") == values


async def test_messages_to_different_targets_keep_their_order_too():
    async with linked() as pair:
        address, received = pair.server.runtime.open_channel()
        pair.server.export("channel", address)
        channel = await pair.peer.lookup("channel")
        pair.client.runtime.send_to(channel, None)
        await pair.ask("tell", (channel, "second"))
        assert [await received.receive(), await received.receive()] == [None, "second"]


async def test_a_message_is_encoded_during_the_send():
    async with linked() as pair:
        value = [1]
        pair.client.runtime.send_to(pair.remote, Note(value))
        value.append(2)
        assert await pair.ask("notes") == [[1]]


async def test_addresses_travel_in_messages_and_stay_equal():
    async with linked() as pair:
        address, received = pair.client.runtime.open_channel()
        await pair.ask("tell", (address, "hello"))
        assert await received.receive() == "hello"
        assert await pair.ask("echo", {address: pair.remote}) == {address: pair.remote}
        assert await pair.peer.lookup("servant") == pair.remote


async def test_a_reply_can_be_forwarded_back_and_on_to_a_third_node():
    async with linked() as pair, a_node() as third:
        assert await pair.ask("forward", pair.client.runtime.spawn(Servant)) == "forwarded"

        class Relay(Actor):
            def handle(self, ctx, msg):
                ctx.send(onward, msg)

        serve(third)
        onward = await (await join(pair.server, third)).lookup("servant")
        serve(pair.server, Relay, name="relay")
        assert await pair.client.runtime.ask(await pair.peer.lookup("relay"), Do, "echo", 5) == 5


async def test_errors_cross_as_remote_errors():
    async with linked() as pair:
        with pytest.raises(RemoteError, match="KeyError: 'no such key'"):
            await pair.ask("fail", "no such key")
        with pytest.raises(AskFailedError) as failure:
            await pair.ask("raise", "broken \udc80")
        cause = failure.value.__cause__
        assert isinstance(cause, RemoteError)
        assert isinstance(cause, ValueError)
        assert cause.type_name == "ValueError"
        assert "in handle" in cause.traceback
        with pytest.raises(AskFailedError):
            await pair.ask("echo", "the actor has stopped")


async def test_an_unsendable_answer_fails_both_the_handler_and_the_ask():
    async with linked() as pair:
        with pytest.raises(RemoteError, match="object cannot be sent"):
            await pair.ask("unsendable")
        stopped = await pair.server.runtime.wait_stopped(pair.local)
        assert isinstance(stopped.error, MessageError)


async def test_a_forgotten_reply_fails_the_ask():
    async with linked() as pair:
        with pytest.raises(AskFailedError):
            await pair.ask("forget")


async def test_a_reply_that_one_holder_forgets_can_still_be_answered_by_another():
    class Scatter(Actor):
        def handle(self, ctx, reply):
            ctx.send(pair.remote, Do("forget", None, reply))
            ctx.send(pair.remote, Do("echo", "found", reply))

    async with linked() as pair:
        runtime = pair.client.runtime
        assert await runtime.ask(runtime.spawn(Scatter), lambda reply: reply) == "found"


async def test_an_ask_that_is_given_up_is_abandoned_on_the_other_side(autojump_clock):
    async with linked() as pair:
        with trio.move_on_after(1):
            await pair.ask("keep")
        assert await pair.ask("abandoned") == [True]
        assert pair.server.statistics()[0].pending_replies == 0


async def test_an_ask_fails_when_the_actor_that_keeps_its_reply_ends():
    async with linked() as pair, trio.open_nursery() as nursery:

        async def stop():
            await wait_all_tasks_blocked()
            pair.server.runtime.stop(pair.local)

        nursery.start_soon(stop)
        with pytest.raises(AskFailedError):
            await pair.ask("keep")


async def test_a_watcher_is_told_after_the_last_message_and_also_afterwards():
    class Watcher(Actor):
        def on_start(self, ctx):
            ctx.watch(pair.remote, then=lambda ctx, stopped: ctx.send(address, stopped))
            ctx.ask(pair.remote, Do, "tell", (ctx.self_addr, "last"), then=lambda *_: None)
            ctx.ask(pair.remote, Do, "raise", "the end", then=lambda *_: None)

        def handle(self, ctx, msg):
            ctx.send(address, msg)

    async with linked() as pair:
        address, received = pair.client.runtime.open_channel()
        pair.client.runtime.spawn(Watcher)
        assert await received.receive() == "last"
        for stopped in (
            await received.receive(),
            await pair.client.runtime.wait_stopped(pair.remote),
        ):
            assert (stopped.address, str(stopped.error)) == (pair.remote, "ValueError: the end")


async def test_a_message_the_receiver_refuses_costs_only_itself():
    @dataclass(frozen=True)
    class Strict:
        __wire_name__ = "Note"
        value: int

    async with a_node(messages=[Strict, Do]) as server, a_node() as client:
        letters = dead_letters(server)
        address, received = server.runtime.open_channel()
        server.export("channel", address)
        remote = await (await join(client, server)).lookup("channel")
        for value in (1, "two", 3):
            client.runtime.send_to(remote, Note(value))
        with pytest.raises(RemoteError, match=r"Note\.value is annotated int"):
            await client.runtime.ask(remote, Do, "echo", Note("four"))
        assert [await received.receive(), await received.receive()] == [Strict(1), Strict(3)]
        assert [letter.reason for letter in letters] == [DeadLetterReason.REFUSED] * 2


async def test_a_long_lived_link_does_not_grow(autojump_clock):
    async with linked() as pair:
        runtime = pair.client.runtime
        for _ in range(50):
            await pair.ask("echo", runtime.spawn(Servant))
            with trio.move_on_after(1):
                await runtime.wait_stopped(pair.remote)
        gc.collect()
        await wait_all_tasks_blocked()
        ours, (theirs,) = pair.peer.statistics(), pair.server.statistics()
        assert (ours.exported, ours.imported, ours.watches, ours.pending_asks) == (0, 1, 0, 0)
        assert (theirs.exported, theirs.imported, theirs.watches) == (1, 0, 0)
        assert (theirs.messages_in, theirs.bytes_in) == (ours.messages_out, ours.bytes_out)
        assert ours.messages_in == 51


async def test_an_address_handed_over_again_while_its_release_is_under_way_still_works():
    async with linked() as pair:
        address, received = pair.client.runtime.open_channel()
        for n in range(100):
            await pair.ask("tell", (address, n))
            for _ in range(n % 5):
                await trio.lowlevel.checkpoint()
        assert [await received.receive() for _ in range(100)] == list(range(100))


# The credit is 10 messages or 32 KiB.
@pytest.mark.parametrize(
    ("value", "least", "most"), [(0, 10, 40), (bytes(1 << 14), 2, 2)], ids=["small", "large"]
)
async def test_a_stalled_target_slows_its_waiting_senders_and_nobody_else(
    value, least, most, autojump_clock
):
    async def produce():
        for n in range(200):
            await runtime.send_when_ready(stalled, Note((n, value)))
            sent.append(n)

    config = RuntimeConfig(actor_max_messages=10)
    async with linked(config, max_buffered=1 << 20) as pair:
        runtime, resume, sent = pair.client.runtime, trio.Event(), []
        serve(pair.server, Stalled, resume, name="stalled")
        stalled = await pair.peer.lookup("stalled")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(produce)
            await trio.sleep(1000)  # far past the link's timeout
            assert least <= len(sent) <= most
            assert list(pair.peer.statistics().waiting_senders.values()) == [1]
            for n in range(100):
                await runtime.send_when_ready(pair.remote, Note(n))
            assert await pair.ask("notes") == list(range(100))
            pair.server.runtime.send_to(pair.local, Note(0))
            resume.set()
        assert pair.peer.statistics().waiting_senders == {}
        assert pair.peer.statistics().links == 1


async def test_a_free_pool_passes_over_a_remote_worker_that_is_behind():
    async with linked() as pair:
        runtime, resume = pair.client.runtime, trio.Event()
        serve(pair.server, Stalled, resume, name="stalled")
        pool = runtime.spawn(
            Pool.over([await pair.peer.lookup("stalled"), pair.remote], routing="free")
        )
        for n in range(10):
            runtime.send_to(pool, Note(n))
        await wait_all_tasks_blocked()
        resume.set()
        assert await pair.ask("notes") == list(range(1, 10))


async def test_a_flood_for_a_stalled_target_costs_the_link_and_not_the_process(autojump_clock):
    async with linked(RuntimeConfig(actor_max_messages=10), max_buffered=1 << 20) as pair:
        resume = trio.Event()
        serve(pair.server, Stalled, resume, name="stalled")
        stalled = await pair.peer.lookup("stalled")
        (theirs,) = pair.server.peers.value
        for _ in range(100):
            pair.client.runtime.send_to(stalled, Note(bytes(1 << 16)))
            await wait_all_tasks_blocked()
        resume.set()
        assert "1,048,576 bytes waited for" in str(theirs.error)
        with pytest.raises(UnreachableError):
            await pair.ask("echo")


async def test_only_allowed_factories_are_spawned_and_their_actors_end_with_the_link():
    async with linked() as pair:
        with pytest.raises(RemoteError, match=r"node\.allow\(Servant\)"):
            await pair.peer.spawn(Servant)
        pair.server.allow(Servant, Stalled)
        with pytest.raises(RemoteError, match="missing 1 required"):
            await pair.peer.spawn(Stalled)
        spawned = await pair.peer.spawn(Servant, 1, (2,))
        assert await pair.client.runtime.ask(spawned, Do, "notes", None) == [1, (2,)]
        address, received = pair.server.runtime.open_channel()
        pair.server.export("channel", address)
        pair.client.runtime.send_to(await pair.peer.lookup("channel"), spawned)
        await pair.peer.aclose()
        assert (await pair.server.runtime.wait_stopped(await received.receive())).error is None


async def test_looking_up_a_name_that_is_not_exported_raises():
    async with linked() as pair:
        pair.server.runtime.spawn(Servant, name="private")
        with pytest.raises(LookupError, match="exports no actor called 'private'"):
            await pair.peer.lookup("private")


async def test_threads_share_a_link_without_losing_or_reordering_anything():
    class Sender(Actor):
        def handle(self, ctx, msg):
            for n in range(3000):
                ctx.send(targets[n % 1000 // 500], Note(msg.value * 10_000 + n))
            ctx.send(msg.reply_to, None)

    config = RuntimeConfig(num_workers=3)
    async with a_node(config, threaded=True) as server, a_node(config, threaded=True) as client:
        serve(server, name="a"), serve(server, name="b")
        peer = await client.connect("127.0.0.1", await server.listen())
        targets, runtime = [await peer.lookup("a"), await peer.lookup("b")], client.runtime
        async with trio.open_nursery() as nursery:
            for k in range(3):
                nursery.start_soon(runtime.ask, runtime.spawn(Sender, worker=k), Do, "go", k)
        for index, target in enumerate(targets):
            notes = await runtime.ask(target, Do, "notes", None)
            expected = [
                k * 10_000 + n for k in range(3) for n in range(3000) if n % 1000 // 500 == index
            ]
            assert sorted(notes, key=lambda note: note // 10_000) == expected
