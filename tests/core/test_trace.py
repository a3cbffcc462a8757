"""`Runtime.trace`, and its exports."""

import gc
import json
import re
import weakref
from dataclasses import dataclass

import pytest
from core.puppets import Bare, Call, answer, boom, ignore

from swactor_core import Runtime, RuntimeConfig, Trace, TraceEntry
from swactor_core.testing import Probe, VirtualClock

HOSTILE = [
    "a\nparticipant evil",
    "x; p0->>p1: forged",
    "<script>alert(1)</script>&amp;",
    '%%{init: {"securityLevel": "loose"}}%%',
    '#35; `code` $$x$$ \\ " \r\u2028\x00 ünï 😀',
]


@dataclass
class Add:
    n: object


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture(params=[1, 2])
def runtime(request, clock):
    return Runtime(RuntimeConfig(num_workers=request.param), clock=clock)


def run(runtime):
    while runtime.tick():
        pass


def test_a_trace_says_who_sent_what_to_whom_and_when(runtime, clock):
    a, b = runtime.spawn(Bare, name="a"), runtime.spawn(Bare, name="b")
    with runtime.trace() as trace:
        runtime.send_to(a, lambda ctx: (ctx.send(b, Add(1)), ctx.send_after(2, Add(2))))
        clock.advance(3, runtime.tick)
    runtime.send_to(a, "untraced")
    run(runtime)
    first, sent, timer = trace.entries
    assert (first.sender, sent.message, sent.time, timer.time) == ("outside", "Add(1)", 0, 2)
    assert ("'a'" in sent.sender, "'b'" in sent.target) == (True, True)
    assert timer.sender == timer.target == first.target == sent.sender
    assert "Add(2)" in timer.message


def test_a_trace_shows_an_ask_and_its_answer(runtime):
    a, b = runtime.spawn(Bare), runtime.spawn(Bare)
    runtime.send_to(a, lambda ctx: ctx.ask(b, Call, answer(42), then=ignore))
    with runtime.trace() as trace:
        run(runtime)
    _, question, reply, *_ = trace.entries
    assert question.message.startswith("Call(")
    assert (reply.sender, reply.target, reply.message) == (question.target, question.sender, "42")


def test_traces_keep_their_last_entries_and_may_overlap(runtime):
    a = runtime.spawn(Bare)
    with runtime.trace(limit=2) as short:
        with runtime.trace() as inner:
            runtime.send_to(a, 0)
            run(runtime)
        for n in (1, 2, 3):
            runtime.send_to(a, n)
        run(runtime)
    assert [[entry.message for entry in t.entries] for t in (short, inner)] == [["2", "3"], ["0"]]


def test_a_trace_neither_keeps_a_message_nor_runs_its_repr_nor_grows_with_it(runtime):
    class Touchy:
        __repr__ = __str__ = boom

    loop, touchy = [], Touchy()
    loop.append(loop)
    probe, alive = Probe(runtime), weakref.ref(touchy)
    a = runtime.spawn(Bare, None, None, {"handle": lambda ctx, _: ctx.send(probe.address, 1)})
    with runtime.trace() as trace:
        for msg in (Add(touchy), loop, "x" * 10**6, b"x" * 10**6, 10**9999, list(range(10**5))):
            runtime.send_to(a, msg)
        run(runtime)
    del touchy
    gc.collect(0)
    assert (alive(), len(probe.messages)) == (None, 6)
    assert trace.entries[0].message == "Add(Touchy)"
    assert max(len(entry.message) for entry in trace.entries) < 200


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text_in_mermaid(text):
    diagram = Trace([TraceEntry(0, 0, 0, text, "end", text)]).to_mermaid()
    head, *lines = (line.strip() for line in diagram.splitlines())
    shapes = ["participant p0 as ", "participant p1 as ", "p0->>p1: "]
    assert head == "sequenceDiagram"
    for line, shape, expected in zip(lines, shapes, [text, "end", text], strict=True):
        label = line.removeprefix(shape)
        assert re.fullmatch(r"(#\d+;|[\w ,.=()'])+", label)
        assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == expected


@pytest.mark.parametrize("text", HOSTILE)
def test_perfetto_gets_a_span_in_microseconds_on_a_named_track(text):
    entries = [TraceEntry(5, 0.5, 0, "outside", "a", "x"), TraceEntry(7, 0.25, 1, "a", text, text)]
    events = json.loads(Trace(entries).to_perfetto())["traceEvents"]
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = [
        (tracks[e["pid"], e["tid"]], e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"
    ]
    assert spans == [("a", "x", 0, 500_000), (text, text, 2_000_000, 250_000)]


def test_an_empty_trace_exports_cleanly(runtime):
    with runtime.trace() as trace:
        run(runtime)
    assert trace.to_mermaid().split() == ["sequenceDiagram"]
    assert json.loads(trace.to_perfetto()) == {"traceEvents": []}
