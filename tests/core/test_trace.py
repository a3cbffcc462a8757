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


def test_an_actor_has_one_track_and_one_lifeline_whoever_answers_it_and_however_it_ends(runtime):
    a, b = runtime.spawn(Bare, name="a"), runtime.spawn(Bare, name="b")
    with runtime.trace() as trace:
        for asker, asked in [(a, b), (b, a)]:
            runtime.send_to(asker, lambda ctx, to=asked: ctx.ask(to, Call, answer(1), then=ignore))
        run(runtime)
        runtime.send_to(a, lambda ctx: ctx.stop())
        runtime.send_to(b, boom)
        run(runtime)
    events = json.loads(trace.to_perfetto())["traceEvents"]
    names = [e["args"]["name"] for e in events if e["name"] == "thread_name"]
    assert sorted(name[-3:] for name in names) == ["'a'", "'b'"]
    assert [e["name"] for e in events].count("process_name") == 1
    assert trace.to_mermaid().count("participant") == 3


@pytest.mark.parametrize("text", ["x", "Add(1)" * 20, "<" * 2000, "\U00020000" * 99], ids=len)
@pytest.mark.parametrize("actors", [2, 5000])
def test_a_long_trace_keeps_the_last_messages_that_mermaid_renders_and_says_so(text, actors):
    entries = [TraceEntry(n, 0, 0, f"a{n % actors}", text, f"{n} {text}") for n in range(5000)]
    diagram = Trace(entries).to_mermaid()
    assert 35_000 < len(diagram.encode("utf-16-le")) // 2 <= 50_000
    shown = re.findall(r"(p\d+)->>(p\d+): (\d+)", diagram)
    assert [int(n) for *_, n in shown] == list(range(5000 - len(shown), 5000))
    assert f"The first {5000 - len(shown):,} of 5,000 messages are left out" in diagram
    declared = re.findall(r"participant (p\d+)", diagram)
    assert sorted(declared) == sorted({who for *pair, _ in shown for who in pair})


def test_an_empty_trace_exports_cleanly(runtime):
    with runtime.trace() as trace:
        run(runtime)
    assert trace.to_mermaid().split() == ["sequenceDiagram"]
    assert json.loads(trace.to_perfetto()) == {"traceEvents": []}
