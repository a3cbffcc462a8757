"""Metrics, and the list of public names in the manual."""

import gc
import re
import weakref
from itertools import chain
from pathlib import Path

from core.puppets import Bare, Boom
from otel_support import Far, Sdk

from swactor_core import Resume, Runtime

CLASS, TYPE = "messaging.destination.template", "messaging.swactor.message.type"


def boom(ctx):
    raise Boom


def table(points, *keys, value="value"):
    return {tuple(map(p.attributes.get, keys)): getattr(p, value) for p in points}


async def test_metrics_count_by_class_and_the_manual_lists_every_name(open_rig):
    def flow(ctx):
        yield from ctx.sleep(1000)

    sdk = Sdk()
    async with open_rig() as rig:
        held, gone = await rig.spawn(kind=Bare), await rig.spawn(kind=Bare)
        gate = await rig.pause(held)
        runtime = sdk.instrument(rig.runtime)
        runtime.stop(gone)
        await rig.settle()
        for n in range(3):
            runtime.send_to(held, lambda ctx: ctx.run(flow, daemon=True))
            runtime.send_to(runtime.spawn(Far), n)
            runtime.send_to(runtime.spawn(Bare, supervise=Resume()), boom)
        runtime.send_to(gone, "late")
        await rig.settle()
        metrics = sdk.metrics()
        gate.set()
    durations = metrics["messaging.process.duration"]
    assert table(durations, CLASS, TYPE, "error.type", value="count") == {
        ("Far", "int", None): 3,
        ("Bare", "function", "core.puppets.Boom"): 3,
    }
    assert all(point.sum > 0 and point.explicit_bounds[0] == 1e-5 for point in durations)
    assert table(metrics["swactor.queue.depth"], CLASS) == {("Bare",): 3, ("Far",): 0}
    assert table(metrics["swactor.failures"], CLASS, "error.type") == {
        ("Bare", "core.puppets.Boom"): 3
    }
    assert table(metrics["swactor.dead_letters"], TYPE, "swactor.dead_letter.reason") == {
        ("str", "stopped"): 1
    }
    assert "swactor.queue.depth" not in sdk.metrics()

    spans = sdk.spans()
    having = [*spans, *(e for s in spans for e in s.events), *chain(*metrics.values())]
    used = {*metrics, *(name for each in having for name in each.attributes)}
    page = (Path(__file__).parents[2] / "docs" / "tracing.md").read_text("utf-8")
    assert used == set(re.findall(r"`((?:messaging|swactor|error|exception)\.[\w.]+)`", page))


def test_runtimes_with_one_provider_add_up_and_are_not_kept_alive(caplog):
    sdk, other = Sdk(), Sdk()
    runtimes = [each.instrument(Runtime()) for each in (sdk, sdk, other)]
    for runtime in runtimes:
        far = runtime.spawn(Far)
        runtime.tick()
        for n in range(runtime.config.mailbox_waterlevel + 5):
            runtime.send_to(far, n)
        runtime.tick()
    assert table(sdk.metrics()["swactor.queue.depth"], CLASS) == {("Far",): 10}
    assert caplog.records == []
    references = list(map(weakref.ref, runtimes))
    del runtimes, runtime, far
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_classes_made_at_run_time_cannot_grow_a_metric_without_bound():
    sdk = Sdk()
    runtime = sdk.instrument(Runtime())
    far = runtime.spawn(Far)
    for n in range(1100):
        runtime.send_to(far, type(f"Message{n}", (), {})())
    while runtime.tick():
        pass
    points = sdk.metrics()["messaging.process.duration"]
    assert len(points) == 1001
    assert table(points, "otel.metric.overflow", value="count")[True,] == 100
