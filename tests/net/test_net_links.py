"""Losing a link, and leaving one."""

import pytest
import trio
from msgspec import Raw
from net_support import SECRET, Do, Note, Servant, a_node, dead_letters, join, linked, serve
from trio.testing import lockstep_stream_pair, memory_stream_pair, wait_all_tasks_blocked

from swactor_core import Actor, AskFailedError, DeadLetterReason
from swactor_trio.net import MessageError, UnreachableError
from swactor_trio.net._handshake import shake_hands
from swactor_trio.net._protocol import frames as wire


async def test_a_link_runs_over_a_stream_with_no_buffer():
    async with a_node() as server, a_node() as client:
        serve(server)
        remote = await (await join(client, server, lockstep_stream_pair())).lookup("servant")
        assert await client.runtime.ask(remote, Do, "echo", bytes(300_000)) == bytes(300_000)


async def test_a_link_cut_at_any_byte_keeps_order_repeats_nothing_and_signals_the_gap():
    values = [0, 1, "two", (3,), bytes(4), 5]

    async def cut_after(offset):
        async with linked() as pair:
            runtime, letters = pair.client.runtime, dead_letters(pair.client)
            pair.taps[0].left = offset
            for value in values:
                runtime.send_to(pair.remote, Note(value))
                await wait_all_tasks_blocked()
            try:
                answered = await pair.ask("echo", True)
            except UnreachableError:
                answered = False
                assert isinstance((await runtime.wait_stopped(pair.remote)).error, UnreachableError)
            await wait_all_tasks_blocked()
            arrived = await pair.server.runtime.ask(pair.local, Do, "notes", None)
            buried = [letter.message.value for letter in letters if type(letter.message) is Note]
            assert arrived == values[: len(arrived)]
            assert buried == values[len(values) - len(buried) :]
            # Only the message being written at the cut is in doubt.
            assert len(values) - 1 <= len(arrived) + len(buried) <= len(values)
            assert arrived == values or not answered
            pair.taps[0].left = None
            return answered

    offset = 0
    while not await cut_after(offset):
        offset += 1
    assert offset > 80


async def test_a_silent_link_is_lost_and_everyone_is_told(autojump_clock):
    async with linked(link_timeout=8) as pair, trio.open_nursery() as nursery:
        runtime, letters = pair.client.runtime, dead_letters(pair.client)
        await trio.sleep(100)
        for tap in pair.taps:
            tap.silent = True
        await trio.sleep(3)  # a heartbeat is now stuck in the stream
        for value in (1, [2], bytes(9 << 20)):
            runtime.send_to(pair.remote, Note(value))
        nursery.start_soon(runtime.send_when_ready, pair.remote, Note("waited"))
        with pytest.raises(UnreachableError, match=r"silent for 8 seconds|hung up"):
            await pair.ask("echo")
        assert 106 <= trio.current_time() <= 111
        assert isinstance((await runtime.wait_stopped(pair.remote)).error, UnreachableError)
        await wait_all_tasks_blocked()
        buried = [letter.message.value for letter in letters if type(letter.message) is Note]
        assert [value for value in buried if value != "waited"] == [1, [2], bytes(9 << 20)]
        assert "waited" in buried
        assert {(letter.to, letter.reason) for letter in letters} == {
            (pair.remote, DeadLetterReason.UNREACHABLE)
        }
        assert (pair.peer.state.value, pair.client.peers.value) == ("closed", ())
        with pytest.raises(UnreachableError):
            await pair.peer.lookup("servant")


async def test_a_slow_transfer_is_no_silence(autojump_clock):
    async with linked(link_timeout=1) as pair:
        for tap in pair.taps:
            tap.seconds_per_byte = 1e-5
        assert await pair.ask("echo", bytes(1 << 20)) == bytes(1 << 20)
        assert trio.current_time() > 20


async def test_a_stall_of_our_own_loop_is_no_silence(mock_clock):
    async with linked(link_timeout=1) as pair:
        await wait_all_tasks_blocked()
        mock_clock.jump(1000)
        await wait_all_tasks_blocked()
        assert await pair.ask("echo", 1) == 1


async def test_nodes_with_different_timeouts_keep_each_other_content(autojump_clock):
    async with a_node(link_timeout=1) as server, a_node(link_timeout=float("inf")) as client:
        peer = await join(client, server)
        await trio.sleep(100)
        assert peer.state.value == "up"


async def test_a_link_that_buffers_past_its_limit_is_lost_with_nothing_unaccounted_for():
    async with linked(max_buffered=1 << 16) as pair:
        letters = dead_letters(pair.client)
        for n in range(30_000):
            pair.client.runtime.send_to(pair.remote, Note(n))
        await wait_all_tasks_blocked()
        assert "65,536 bytes waited to be sent" in str(pair.peer.error)
        arrived = await pair.server.runtime.ask(pair.local, Do, "notes", None)
        assert sorted(arrived + [letter.message.value for letter in letters]) == list(range(30_000))


async def test_a_message_too_large_for_the_buffer_is_refused_alone():
    async with linked(max_buffered=1 << 16) as pair:
        runtime = pair.client.runtime
        with pytest.raises(MessageError, match="max_buffered=65536"):
            await runtime.send_when_ready(pair.remote, Note(bytes(1 << 16)))
        assert await runtime.ask(pair.remote, Do, "echo", bytes(64_000)) == bytes(64_000)


async def test_a_refusal_in_ask_all_is_the_outcome_of_that_target_alone():
    async with linked() as pair:
        targets, unlisted = [serve(pair.client), pair.remote, serve(pair.client)], object()
        first, far, last = (
            await pair.client.runtime.ask_all(targets, Do, "echo", unlisted)
        ).values()
        assert (first.value, type(far.error), last.value) == (unlisted, MessageError, unlisted)


async def test_leaving_flushes_what_was_sent_and_what_actors_send_as_they_end():
    class Flusher(Actor):
        def on_drain(self, ctx):
            ctx.ask(
                remote, Do, "echo", "drained", then=lambda c, r: c.send(remote, Note(r.unwrap()))
            )

        def on_stop(self, ctx, error):
            ctx.send(remote, Note("stopped"))

    async with a_node() as server:
        local, port = serve(server), await server.listen()
        async with a_node() as client:
            remote = await (await client.connect("127.0.0.1", port)).lookup("servant")
            client.runtime.spawn(Flusher)
            client.runtime.send_to(remote, Note(bytes(8 << 20)))
        notes = await server.runtime.ask(local, Do, "notes", None)
        assert notes == [bytes(8 << 20), "drained", "drained", "stopped"]


async def test_a_leaving_node_takes_what_is_in_flight_and_refuses_the_rest(autojump_clock):
    class Keeper(Servant):
        def on_stop(self, ctx, error):
            handled.extend(self.notes)

    async def chatter():
        for n in range(100):
            client.runtime.send_to(remote, Note(n))
            await trio.lowlevel.checkpoint()

    handled = []
    async with a_node() as client, trio.open_nursery() as nursery:
        letters = dead_letters(client)
        async with a_node() as server:
            serve(server, Keeper)
            remote = await (await join(client, server)).lookup("servant")
            nursery.start_soon(chatter)
            await trio.lowlevel.checkpoint()
    assert handled
    assert letters
    assert handled + [letter.message.value for letter in letters] == list(range(100))
    assert trio.current_time() == 0


async def raw_client(server):
    near, far = memory_stream_pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: server.attach(far, dialler=False))
        await shake_hands(near, SECRET, wire.Hello([], 1, 1, None), dialler=True)
    return near, server.peers.value[-1]


async def test_leaving_waits_only_so_long_for_a_peer_that_beats_but_never_answers(autojump_clock):
    async def beat():
        with pytest.raises(trio.BrokenResourceError):
            while True:
                await stream.send_all(wire.pack(wire.Beat()))
                await trio.sleep(1)

    async with trio.open_nursery() as nursery, a_node(link_timeout=5) as server:
        stream, peer = await raw_client(server)
        nursery.start_soon(beat)
    assert "did not acknowledge" in str(peer.error)
    assert trio.current_time() <= 11


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (wire.Batch(2, Raw(b"\x91\x01")), "was not handed"),
        (wire.Post(0, None, [(wire.YOURS, 2)], Raw(b"\x01")), "was not handed"),
        (wire.Watch(0, 2), "was not handed"),
        (wire.Release(2, 1), "was not handed"),
        (wire.Post(0, 3, [], Raw(b"\x01")), "no reply"),
        (wire.Batch(0, Raw(b"\x01")), "array"),
        (wire.Stop(2, True), "was not handed"),
        (wire.Dismiss(), "may not send Dismiss"),
        (wire.Drain(), "may not send Drain"),
    ],
)
async def test_a_peer_that_breaks_the_rules_costs_only_its_own_link(frame, cause):
    async with linked() as pair:
        stream, peer = await raw_client(pair.server)
        await stream.send_all(wire.pack(frame))
        await peer.state.wait_value("closed")
        assert cause in str(peer.error)
        assert await pair.ask("notes") == []


async def test_a_node_whose_runtime_has_shut_down_fails_asks_and_keeps_its_link():
    async with linked() as pair:
        pair.server.runtime.shutdown()
        await wait_all_tasks_blocked()
        for _ in range(2):
            with pytest.raises(AskFailedError):
                await pair.ask("echo")
        assert pair.peer.state.value == "up"


async def test_a_node_refuses_a_request_that_the_protocol_does_not_list(caplog):
    async with linked() as pair:
        pair.peer._link.imports.service.deliver(("dismiss",))
        assert await pair.ask("echo", 1) == 1
        assert "refused a message from client" in caplog.text


async def test_the_bodys_exception_comes_out_as_itself_and_drops_the_links():
    async with a_node() as server:
        with pytest.raises(KeyError):
            async with a_node() as client:
                peer = await join(client, server)
                raise KeyError
        assert peer.state.value == "closed"
        await server.peers.wait_value(())


async def test_links_work_until_a_cancelled_body_has_ended():
    async with a_node() as server:
        serve(server)
        with trio.CancelScope() as scope:
            async with a_node() as client:
                remote = await (await join(client, server)).lookup("servant")
                scope.cancel()
                with trio.CancelScope(shield=True):
                    answer = await client.runtime.ask(remote, Do, "echo", 1)
                await trio.sleep_forever()
        assert (answer, scope.cancelled_caught) == (1, True)
