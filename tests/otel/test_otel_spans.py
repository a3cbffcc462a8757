"""Spans within one runtime, on every way of hosting workers."""

import contextvars
import subprocess
import sys
from contextlib import suppress

import pytest
from core.puppets import Bare, Boom, Call, answer
from opentelemetry.trace import SpanKind, StatusCode
from otel_support import Echo, Sdk, paths

from swactor_core import Actor, AskFailedError, HandleCancelledError, Resume, Runtime
from swactor_trio.otel import instrument

SECRET = "card 4242"


@pytest.fixture
def sdk():
    return Sdk()


def settle(runtime):
    while runtime.tick():
        pass


class Picky(Actor):
    def handle(self, ctx, msg):
        if type(msg) is Echo:
            raise KeyError(msg)


def test_a_span_follows_the_conventions_for_messaging(sdk):
    runtime = sdk.instrument(Runtime())
    with sdk.span("request") as request:
        runtime.send_to(runtime.spawn(Picky, name="shop"), SECRET)
    settle(runtime)
    (span,) = sdk.spans("process")
    assert (span.name, span.kind) == ("process Picky", SpanKind.CONSUMER)
    assert span.status.status_code is StatusCode.UNSET
    assert [span.parent] == [link.context for link in span.links] == [request.get_span_context()]
    assert dict(span.attributes) == {
        "messaging.system": "swactor",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "Picky#1 'shop'",
        "messaging.destination.template": "Picky",
        "messaging.swactor.message.type": "str",
    }


@pytest.mark.parametrize("carry", [False, True])
async def test_whatever_a_handler_starts_continues_its_trace(open_rig, sdk, carry):
    def mark(name):
        def marked(*_):
            with sdk.span(name):
                pass

        return marked

    async def task():
        mark("task")()

    def act(ctx):
        with sdk.span("own"):
            ctx.send(b, mark("sent"))
        ctx.ask(b, Call, answer(1), then=mark("then"))
        ctx.send_after(0, mark("timer"))
        ctx.spawn_task(task)
        ctx.spawn_blocking(mark("blocking"))
        ctx.stash(mark("stashed"))

    async with open_rig(carry_context=carry) as rig:
        runtime = sdk.instrument(rig.runtime)
        a, b = runtime.spawn(Bare), runtime.spawn(Bare)
        with sdk.span("request"):
            runtime.send_to(a, act)
        await runtime.wait_idle()
        await rig.advance(1)
        runtime.send_to(a, lambda ctx: ctx.unstash())
    first = "request > process Bare"
    below = ["own", "own > process Bare", "own > process Bare > sent", "then", "task", "blocking"]
    below += ["process Bare"] * 3 + ["process Bare > timer", "process Bare > stashed"]
    expected = ["request", first, "process Bare", *(f"{first} > {each}" for each in below)]
    assert paths(sdk.rows()) == sorted(expected)


async def test_instrumenting_carries_no_other_variable(open_rig, sdk):
    variable, seen = contextvars.ContextVar("variable", default=None), []

    def look(ctx):
        seen.append(variable.get())

    def act(ctx):
        variable.set("a handler's")
        ctx.send(same, look)
        ctx.spawn_blocking(look, None)

    async with open_rig() as rig:
        runtime = sdk.instrument(rig.runtime)
        a, same = runtime.spawn(Bare, worker=0), runtime.spawn(Bare, worker=0)
        variable.set("a task's")
        runtime.send_to(a, look)
        runtime.send_to(a, act)
    assert seen == [None] * 3


async def test_the_ticks_of_a_timer_are_siblings_and_a_cancelled_one_has_no_span(open_rig, sdk):
    def start(ctx):
        ctx.send_every(1, lambda _: None)
        ctx.send_after(1, lambda _: None).cancel()

    async with open_rig() as rig:
        sdk.instrument(rig.runtime).send_to(rig.runtime.spawn(Bare), start)
        await rig.settle()
        for _ in range(3):
            await rig.advance(1)
    assert paths(sdk.rows()) == ["process Bare"] + ["process Bare > process Bare"] * 3


def test_a_failure_is_on_its_span_with_nothing_of_the_message(sdk, caplog):
    runtime = sdk.instrument(Runtime())
    picky = runtime.spawn(Picky, supervise=Resume())
    future = runtime.ask_future(picky, Echo, SECRET)
    runtime.send_to(picky, SECRET)
    settle(runtime)
    assert isinstance(future.exception(), AskFailedError)
    failed, good = sdk.spans()
    assert (failed.status.status_code, good.status.status_code) == (
        StatusCode.ERROR,
        StatusCode.UNSET,
    )
    (event,) = failed.events
    assert failed.attributes["error.type"] == event.attributes["exception.type"] == "KeyError"
    assert "raise KeyError(msg)" in event.attributes["exception.stacktrace"]
    assert SECRET not in failed.to_json() + good.to_json() + repr(sdk.metrics())
    (record,) = caplog.records
    assert (record.actor, record.actor_class, record.message_type) == ("Picky#1", "Picky", "Echo")


def test_a_failure_outside_a_handler_marks_nobody_elses_span(sdk):
    class Stillborn(Picky):
        def on_start(self, ctx):
            raise Boom

    with sdk.span("main"):
        runtime = sdk.instrument(Runtime())
        runtime.spawn(Stillborn)
        settle(runtime)
    assert [span.status.status_code for span in sdk.spans()] == [StatusCode.UNSET]
    assert [point.value for point in sdk.metrics()["swactor.failures"]] == [1]


async def test_a_flows_span_lasts_until_it_returns_raises_or_is_cancelled(open_rig, sdk):
    def returns(ctx):
        with sdk.span("step"):
            yield from ctx.sleep(1)
        with suppress(Boom):
            yield from ctx.run(raises)

    def raises(ctx):
        yield from ctx.sleep(1)
        raise Boom(SECRET)

    def endless(ctx):
        yield from ctx.sleep(1000)

    def let_down(ctx):
        (sleep := ctx.sleep(1)).cancel()
        yield from sleep

    def start(ctx):
        ctx.run(returns)
        ctx.run(endless, daemon=True)
        ctx.run(let_down, then=lambda *_: None)

    async with open_rig() as rig:
        sdk.instrument(rig.runtime).send_to(rig.runtime.spawn(Bare), start)
        await rig.settle()
        assert len(sdk.spans("flow")) == 1
        await rig.advance(1)
        await rig.advance(1)
    spans = {span.name.rpartition(".")[2]: span for span in sdk.spans()}
    ends = {
        name: (span.attributes.get("error.type"), span.attributes.get("swactor.flow.cancelled"))
        for name, span in spans.items()
        if span.name.startswith("flow")
    }
    assert ends == {
        "returns": (None, None),
        "raises": ("core.puppets.Boom", None),
        "endless": (None, True),
        "let_down": (f"{HandleCancelledError.__module__}.HandleCancelledError", None),
    }
    assert spans["step"].parent == spans["raises"].parent == spans["returns"].context
    assert spans["returns"].parent == spans["process Bare"].context
    assert spans["returns"].attributes["messaging.destination.template"] == "Bare"
    assert SECRET not in spans["raises"].to_json()


def test_mistakes_are_named(sdk):
    runtime = Runtime()
    with pytest.raises(TypeError, match="runtime must be a Runtime, not str"):
        instrument("a node")
    with pytest.raises(TypeError, match="tracer_provider must be a TracerProvider, not Meter"):
        instrument(runtime, tracer_provider=sdk.meters)
    sdk.instrument(runtime)
    with pytest.raises(RuntimeError, match="instrumented already"):
        sdk.instrument(runtime)
    runtime.ask_future(runtime.spawn(Picky), Echo, 1)
    settle(runtime)
    assert [point.value for point in sdk.metrics()["swactor.failures"]] == [1]


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_only_this_module_needs_opentelemetry_and_it_says_how_to_get_it():
    result = run(
        "import sys; sys.modules['opentelemetry'] = None\n"
        "import swactor_trio.net, swactor_trio.testing; print('the rest works')\n"
        "import swactor_trio.otel"
    )
    assert result.stdout == "the rest works\n"
    assert result.stderr.endswith("pip install 'swactor-trio[otel]'\n")


def test_the_global_providers_are_the_default_even_if_they_are_set_later():
    result = run(
        f"import sys; sys.path[:0] = {sys.path!r}\n"
        "from opentelemetry import metrics, trace\n"
        "from otel_support import *\n"
        "from swactor_core import Runtime\n"
        "sdk, early, late = Sdk(), Runtime(), Runtime()\n"
        "instrument(early)\n"
        "trace.set_tracer_provider(sdk.tracers); metrics.set_meter_provider(sdk.meters)\n"
        "instrument(late)\n"
        "for each in early, late:\n"
        "    far = each.spawn(Far)\n"
        "    for n in range(each.config.mailbox_waterlevel + 5): each.send_to(far, n)\n"
        "    each.tick()\n"
        "(depth,) = sdk.metrics()['swactor.queue.depth']\n"
        "print(depth.value + len(sdk.spans()) - 2 * early.config.mailbox_waterlevel)"
    )
    assert (result.stdout, result.stderr) == ("10\n", "")
