"""Backpressure: waiting senders, channels, `pump` and `Outbox`."""

import itertools
import time

import pytest
import trio
from core.puppets import Bare, Boom, Call, answer, boom, ignore

from swactor_core import AskFailedError, Restart, Stopped, lowlevel
from swactor_core._worker.mailbox import Mailbox
from swactor_trio import Outbox, open_runtime, pump

LIMIT = 4
ENDS = pytest.mark.parametrize("how", ["stop", "kill", "fail"])


@pytest.fixture
async def rig(open_rig):
    async with open_rig(actor_max_messages=LIMIT) as rig:
        yield rig
        lowlevel.abort(rig.runtime)


async def produce(runtime, to, items, sent):
    for item in items:
        await runtime.send_when_ready(to, item)
        sent.append(item)


class Source:
    """An async generator that records how far it was read, and whether it was closed."""

    def __init__(self, items, then=None):
        self.read = []
        self.closed = False
        self.items = self._generate(items, then)

    async def _generate(self, items, then):
        try:
            for item in items:
                self.read.append(item)
                yield item
            if then is not None:
                await then()
        finally:
            self.closed = True


class Sink:
    """An `async_send` that takes a second for each item."""

    def __init__(self):
        self.written = []

    async def send(self, item):
        await trio.sleep(1)
        self.written.append(item)


async def test_a_waiting_sender_waits_at_the_limit_but_a_plain_send_never_drops(rig, nursery):
    a, sent = await rig.spawn("a", kind=Bare), []
    gate = await rig.pause(a)
    nursery.start_soon(produce, rig.runtime, a, range(50), sent)
    await rig.settle()
    assert sent == list(range(LIMIT))
    await rig.send(a, *"abcdefgh")
    await rig.release(gate)
    assert rig.saw("a") == [*range(LIMIT), *"abcdefgh", *range(LIMIT, 50)]


async def test_the_limit_counts_what_is_still_in_the_inbox(rig, runtime):
    a = await rig.spawn("a", kind=Bare)
    await rig.pause(a)
    async with trio.open_nursery() as nursery:
        for n in range(20):
            nursery.start_soon(runtime.send_when_ready, a, n)
        await rig.settle()
        assert runtime.actors()[0].queued == LIMIT
        nursery.cancel_scope.cancel()


async def test_waiting_senders_go_in_order_and_a_cancelled_one_sends_nothing(rig, nursery):
    a, scopes = await rig.spawn("a", kind=Bare), [trio.CancelScope() for _ in range(8)]
    gate = await rig.pause(a)

    async def send(n):
        with scopes[n]:
            await rig.runtime.send_when_ready(a, n)

    for n in range(8):
        nursery.start_soon(send, n)
        await rig.settle()
    scopes[5].cancel()
    await rig.release(gate)
    assert rig.saw("a") == [0, 1, 2, 3, 4, 6, 7]


@pytest.mark.parametrize("how", ["stop", "kill"])
async def test_a_full_mailbox_blocks_no_stop_and_its_waiting_senders_are_freed(rig, nursery, how):
    a, sent = await rig.spawn("a", kind=Bare), []
    gate = await rig.pause(a)
    rig.observe()
    nursery.start_soon(produce, rig.runtime, a, range(6), sent)
    await rig.settle()
    await rig.end(how, a)
    assert sent == list(range(6))
    await rig.release(gate)
    assert not rig.alive(a)
    assert rig.saw("a") == list(range(LIMIT if how == "stop" else 0))
    assert sorted(rig.saw("a") + rig.dead_letters()) == sent


async def test_a_full_mailbox_blocks_no_reply_and_no_other_actor(rig, runtime, nursery):
    a, b, kept = await rig.spawn("a", kind=Bare), await rig.spawn("b", kind=Bare), []
    await rig.do(a, lambda ctx: ctx.ask(b, kept.append, then=rig.then("a"), pause=True))
    nursery.start_soon(produce, runtime, a, range(9), [])
    await rig.settle()
    await produce(runtime, b, range(50), [])
    await rig.send(kept[0], "answer")
    assert rig.saw("a") == ["answer", *range(9)]


async def test_waiting_senders_outlast_a_restart(rig, runtime):
    a = await rig.spawn("a", kind=Bare, supervise=Restart())
    await produce(runtime, a, [*range(10), boom, *range(10, 20)], [])
    await runtime.wait_idle()
    assert rig.saw("a") == list(range(20))


async def test_a_channel_gets_everything_in_order_and_ends_with_the_runtime(open_rig):
    async with open_rig() as rig:
        address, channel = rig.runtime.open_channel()
        a = await rig.spawn(on_stop=lambda ctx, error: ctx.send(address, "last words"))
        await rig.do(a, lambda ctx: [ctx.send(address, n) for n in range(50)])
        rig.runtime.send_to(address, None)
    assert [msg async for msg in channel] == [*range(50), None, "last words"]


async def test_trio_code_can_answer_an_ask_from_a_channel(rig, runtime):
    address, channel = runtime.open_channel()
    await rig.do(await rig.spawn(), lambda ctx: ctx.ask(address, Call, 0, then=rig.then("then")))
    await rig.send((await channel.receive()).reply, 7)
    assert rig.saw("then") == [7]


async def test_a_channel_holds_up_its_waiting_senders_until_it_is_read(rig, runtime, nursery):
    (address, channel), sent = runtime.open_channel(), []
    nursery.start_soon(produce, runtime, address, range(9), sent)
    await rig.settle()
    assert len(sent) == LIMIT
    assert [await channel.receive() for _ in range(9)] == list(range(9))


async def test_closing_a_channel_makes_dead_letters_and_frees_its_senders(rig, runtime, nursery):
    address, channel = runtime.open_channel()
    rig.observe()
    nursery.start_soon(produce, runtime, address, range(6), [])
    await rig.do(await rig.spawn(), lambda ctx: ctx.watch(address, then=rig.then("watcher")))
    await channel.aclose()
    await rig.settle()
    assert sorted(rig.dead_letters()) == list(range(6))
    assert rig.saw("watcher") == [Stopped(address, None)]
    with pytest.raises(AskFailedError):
        await runtime.ask(address, Call, ignore)


@pytest.mark.parametrize(("end", "result"), [(None, None), (boom, Boom)])
async def test_a_pump_feeds_every_item_and_then_says_how_the_source_ended(rig, end, result):
    a, source = await rig.spawn("a", kind=Bare), Source(range(50), end)
    await rig.do(a, lambda ctx: pump(ctx, source.items, str, then=rig.then("a")))
    assert rig.saw("a") == [*map(str, range(50)), result]


async def test_a_pumps_then_comes_behind_its_last_message_though_the_actor_pauses(rig, runtime):
    def handle(ctx, msg):
        ctx.spawn_task(trio.sleep, 1, then=lambda *_: rig.log.append(("a", msg)), pause=True)

    a, source = await rig.spawn("a", kind=Bare, handle=handle), Source(range(3))
    await rig.do(a, lambda ctx: pump(ctx, source.items, int, then=rig.then("a")))
    for _ in range(3):
        await rig.advance(1)
    assert rig.saw("a") == [0, 1, 2, None]


@pytest.mark.parametrize("how", ["stop", "kill", "cancel"])
async def test_a_pump_reads_no_faster_than_its_actor_and_ends_with_it(rig, how):
    a, source, gate = await rig.spawn("a", kind=Bare), Source(itertools.count()), trio.Event()
    rig.observe()

    def start(ctx):
        ctx.spawn_task(gate.wait, pause=True)
        return pump(ctx, source.items, int, then=boom)

    handle = await rig.do(a, start)
    assert 0 < len(source.read) <= LIMIT + 1
    if how == "cancel":
        handle.cancel()
    else:
        await rig.end(how, a)
    await rig.release(gate)
    assert source.closed
    assert rig.alive(a) == (how == "cancel")
    assert sorted(rig.saw("a") + rig.dead_letters()) == source.read


async def test_leaving_the_block_waits_for_a_pump_but_not_for_a_daemon_one(open_rig):
    finite, endless = Source(range(500)), Source("x", trio.sleep_forever)
    async with open_rig(actor_max_messages=LIMIT) as rig:
        a, b = await rig.spawn("a", kind=Bare), await rig.spawn("b", kind=Bare)
        await rig.do(b, lambda ctx: pump(ctx, endless.items, str, then=boom, daemon=True))
        rig.runtime.send_to(a, lambda ctx: pump(ctx, finite.items, int, then=rig.then("a")))
    assert rig.saw("a") == [*range(500), None]
    assert (rig.saw("b"), endless.closed) == (["x"], True)


@pytest.mark.parametrize("open_rig", ["threaded"], indirect=True)
async def test_leaving_waits_for_a_pump_whose_actor_catches_up_as_it_begins_to_wait(
    open_rig, monkeypatch
):
    when_room = Mailbox.when_room
    monkeypatch.setattr(Mailbox, "when_room", lambda *args: time.sleep(0.02) or when_room(*args))
    async with open_rig(actor_max_messages=1) as rig:
        a, source = await rig.spawn("a", kind=Bare), Source(range(5))
        rig.runtime.send_to(a, lambda ctx: pump(ctx, source.items, int, then=rig.then("a")))
    assert rig.saw("a") == [*range(5), None]


async def test_an_outbox_writes_in_order_and_refuses_beyond_its_limit(rig):
    a, sink = await rig.spawn(), Sink()
    outbox = await rig.do(a, lambda ctx: Outbox(ctx, sink.send, limit=2))
    assert await rig.do(a, lambda _: [outbox.put(n) for n in range(3)]) == [True, True, False]
    await rig.advance(1)
    assert await rig.do(a, lambda _: outbox.put(3))
    for _ in range(2):
        await rig.advance(1)
    assert sink.written == [0, 1, 3]


async def test_an_outbox_says_that_it_needs_an_async_function(rig, caplog):
    a = await rig.spawn()
    with pytest.raises(TypeError, match="takes an async function"):
        await rig.do(a, lambda ctx: Outbox(ctx, None, limit=1))
    with pytest.raises(TypeError, match="pass its ctx first"):
        Outbox(rig.runtime, trio.sleep, limit=1)
    await rig.do(a, lambda ctx: Outbox(ctx, str, limit=1).put(1))
    assert "takes an async function" in str((await rig.runtime.wait_stopped(a)).error)
    caplog.clear()


async def test_a_reader_that_never_reads_slows_no_other(rig, runtime):
    a, got = await rig.spawn(), []

    async def fast(item):
        got.append(item)

    stuck = await rig.do(a, lambda ctx: Outbox(ctx, lambda _: trio.sleep_forever(), limit=3))
    other = await rig.do(a, lambda ctx: Outbox(ctx, fast, limit=3))
    for n in range(10):
        await rig.do(a, lambda _, n=n: (stuck.put(n), other.put(n)))
    assert (got, len(stuck)) == (list(range(10)), 3)
    assert await runtime.ask(a, Call, answer(1)) == 1


@pytest.mark.parametrize(("how", "written"), [("stop", 3), ("kill", 0), ("fail", 0)])
async def test_a_graceful_end_flushes_an_outbox_and_any_other_reports_it(rig, how, written):
    sink, a = Sink(), await rig.spawn(on_drain=lambda _: outbox.put(2))
    outbox = await rig.do(a, lambda ctx: Outbox(ctx, sink.send, limit=9))
    await rig.do(a, lambda _: (outbox.put(0), outbox.put(1)))
    rig.observe()
    await rig.end(how, a)
    for _ in range(3):
        await rig.advance(1)
    assert sink.written == list(range(written))
    assert rig.dead_letters() == ([] if written else [0, 1])
    assert not rig.alive(a)
    assert not outbox.put(3)


async def test_an_outbox_flush_has_a_deadline(rig):
    a = await rig.spawn()
    await rig.do(a, lambda ctx: Outbox(ctx, lambda _: trio.sleep_forever(), limit=1).put(1))
    rig.observe()
    await rig.end("stop", a)
    assert rig.alive(a)
    await rig.advance(60)
    assert (rig.alive(a), rig.dead_letters()) == (False, [1])


async def test_leaving_the_block_flushes_what_later_stages_put_in_an_outbox(open_rig):
    written = []

    async def send(item):
        await trio.lowlevel.checkpoint()
        written.append(item)

    async with open_rig() as rig:
        writer = await rig.spawn(handle=lambda ctx, msg: outbox.put(msg))
        outbox = await rig.do(writer, lambda ctx: Outbox(ctx, send, limit=99))
        await rig.spawn(on_stop=lambda ctx, _: [ctx.send(writer, n) for n in range(50)])
    assert written == list(range(50))


async def test_an_outbox_is_flushed_for_as_long_as_its_slow_reader_reads(autojump_clock):
    written = []

    async def write(item):
        await trio.sleep(1)
        written.append(item)

    def fill(ctx):
        outbox = Outbox(ctx, write, limit=100)
        assert all(map(outbox.put, range(100)))

    async with open_runtime() as runtime:
        runtime.send_to(runtime.spawn(Bare), fill)
    assert written == list(range(100))
