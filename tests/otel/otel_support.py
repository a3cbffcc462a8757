"""The SDK with its in-memory exporters, and actors. Worker processes import it too."""

from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from swactor_core import Actor, Reply
from swactor_trio.otel import instrument


class Sdk:
    def __init__(self, **options):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False, **options)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.span = self.tracers.get_tracer("test").start_as_current_span

    def instrument(self, runtime):
        instrument(runtime, tracer_provider=self.tracers, meter_provider=self.meters)
        return runtime

    def spans(self, prefix=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(prefix)]

    def rows(self):
        """Each span as its name, trace, id and parent, with the numbers in hex."""
        return [
            (s.name, hex(s.context.trace_id), hex(s.context.span_id), s.parent and hex(s.parent[1]))
            for s in self.spans()
        ]

    def metrics(self):
        data = self.reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else ()
        return {each.name: each.data.data_points for scope in scopes for each in scope.metrics}


def paths(rows):
    """Each span as the names from its trace's root down to it."""
    by_id = {(trace, id): (name, parent) for name, trace, id, parent in rows}

    def path(trace, id):
        name, parent = by_id[trace, id]
        return f"{path(trace, parent)} > {name}" if parent else name

    return sorted(path(*key) for key in by_id)


@dataclass(frozen=True)
class Echo:
    value: Any
    reply_to: Reply[Any]


class Far(Actor):
    def __init__(self, sdk=None):
        self.sdk, self.seen = sdk, []

    def handle(self, ctx, msg):
        if type(msg) is not Echo:
            self.seen.append(msg)
        else:
            ctx.send(msg.reply_to, self.sdk.rows() if msg.value == "rows" else msg.value)


async def setup(node):
    sdk = Sdk()
    sdk.instrument(node.runtime)
    node.export("far", node.runtime.spawn(Far, sdk))
