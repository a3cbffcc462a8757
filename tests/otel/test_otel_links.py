"""Traces across links and into worker processes."""

from contextlib import asynccontextmanager, nullcontext

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import baggage, context, propagate
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from otel_support import Echo, Far, Sdk, paths, setup

from swactor_core import Actor, Runtime, RuntimeConfig, lowlevel
from swactor_trio import current_runtime
from swactor_trio.net import open_node


class Front(Actor):
    def __init__(self, to):
        self.to = to

    def handle(self, ctx, msg):
        ctx.send(self.to, msg)


class Middle(Front):
    pass


class Back(Front):
    def handle(self, ctx, msg):
        ctx.run(self.work, msg.value, then=msg.reply_to)

    def work(self, ctx, sdk):
        return (yield from ctx.spawn_task(self.call, sdk))

    async def call(self, sdk):
        with sdk.span("task"):
            return await current_runtime().ask(self.to, Echo, "done")


@pytest.mark.parametrize("threaded", [False, True])
async def test_one_trace_runs_through_three_actors_a_flow_a_task_and_a_process(threaded):
    sdk = Sdk()
    async with open_node(RuntimeConfig(num_workers=2), messages=[Echo], threaded=threaded) as node:
        runtime = sdk.instrument(node.runtime)
        far = await (await node.start_process(setup)).lookup("far")
        front = runtime.spawn(Front, runtime.spawn(Middle, runtime.spawn(Back, far)))
        with sdk.span("request"):
            assert await runtime.ask(front, Echo, sdk) == "done"
        theirs = await runtime.ask(far, Echo, "rows")
    line = ["request", "process Front", "process Middle", "process Back", "flow Back.work"]
    line += ["task", "process Far"]
    assert paths(sdk.rows() + theirs) == [" > ".join(line[: n + 1]) for n in range(len(line))]


def a_node(**options):
    return open_node(messages=[Echo], secret=b"sixteen bytes at least", **options)


async def reach(near, far, name="far"):
    return await (await near.connect("127.0.0.1", await far.listen())).lookup(name)


@asynccontextmanager
async def linked(actor, **options):
    """Two runtimes, and the far one's actor as the near one sees it."""
    async with a_node(**options) as far, a_node(**options) as near:
        far.export("far", far.runtime.spawn(lambda: actor))
        yield near.runtime, far.runtime, await reach(near, far)


@pytest.mark.parametrize("threaded", [False, True])
async def test_each_message_of_a_burst_keeps_its_place_and_its_own_parent(threaded):
    sdk, actor, sent = Sdk(), Far(), [*range(300), bytes(300_000), "last"]
    with sdk.span("in which the link was made"):
        async with linked(actor, threaded=threaded) as (near, far, remote):
            sdk.instrument(near), sdk.instrument(far)
            context.attach(context.Context())
            for n, msg in enumerate(sent):
                with sdk.span(str(n)) if n % 5 < 2 else nullcontext():
                    near.send_to(remote, msg)
    assert actor.seen == sent
    names = {span.context.span_id: span.name for span in sdk.spans()}
    parents = [span.parent and names[span.parent.span_id] for span in sdk.spans("process")]
    assert parents == [str(n) if n % 5 < 2 else None for n in range(len(sent))]


@pytest.mark.parametrize("side", [0, 1])
async def test_a_link_works_with_only_one_side_instrumented(side):
    sdk = Sdk()
    async with linked(Far()) as (*runtimes, remote):
        sdk.instrument(runtimes[side])
        with sdk.span("request"):
            assert await runtimes[0].ask(remote, Echo, 1) == 1
    assert paths(sdk.rows()) == ["process Far"] * side + ["request"]


async def test_a_node_that_relays_an_address_passes_the_trace_on():
    sdk = Sdk()
    async with a_node() as far, a_node() as relay, a_node() as near:
        for node in (far, relay, near):
            sdk.instrument(node.runtime)
        far.export("far", far.runtime.spawn(Far))
        relay.export("far", await reach(relay, far))
        remote = await reach(near, relay)
        with sdk.span("request"):
            near.runtime.send_to(remote, 1)
            await near.runtime.ask(remote, Echo, 2)
    assert paths(sdk.rows()) == ["request"] + ["request > process Far"] * 2


async def test_baggage_and_the_decision_not_to_sample_cross_a_link():
    class Reader(Actor):
        def handle(self, ctx, msg):
            ctx.send(msg.reply_to, baggage.get_baggage("tenant"))

    ours, theirs = Sdk(sampler=ALWAYS_OFF), Sdk()
    async with linked(Reader()) as (near, far, remote):
        ours.instrument(near), theirs.instrument(far)
        context.attach(baggage.set_baggage("tenant", "a:b\nç"))
        with ours.span("request"):
            assert await near.ask(remote, Echo, None) == "a:b\nç"
    assert theirs.spans() == []


@pytest.mark.parametrize(("size", "limit"), [(100_000, None), (65_530, 65_536)])
async def test_a_trace_that_is_too_long_costs_only_itself(monkeypatch, size, limit):
    sdk = Sdk()
    async with linked(Far(), max_buffered=limit) as (near, far, remote):
        sdk.instrument(near), sdk.instrument(far)
        monkeypatch.setattr(propagate, "inject", lambda headers: headers.update(x="x" * size))
        with trio.fail_after(30):
            assert await near.ask(remote, Echo, 1) == 1
    assert paths(sdk.rows()) == ["process Far"]


HEADERS = st.sampled_from(["", "traceparent:", "traceparent:00-", "tracestate:", "baggage:"])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(HEADERS, st.text()).map("".join)).map("\n".join))
def test_text_that_makes_no_sense_starts_a_new_trace(text):
    sdk, found = Sdk(), []
    lowlevel.when_instrumented(sdk.instrument(Runtime()), found.append)
    with sdk.span("of the link"):
        found[0].from_text(text)
        with sdk.span("message") as span:
            assert span.parent is None
