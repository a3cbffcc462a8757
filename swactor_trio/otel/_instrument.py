"""A span for each message and each flow.

Nothing of a message but the name of its class is recorded. An exception's text often quotes the
message, so only its class and the lines of its traceback are.
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from traceback import format_tb
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, TracerProvider

from swactor_core import (
    ActorFailed,
    Address,
    DeadLetter,
    Event,
    HandleCancelledError,
    Runtime,
    lowlevel,
)
from swactor_core.lowlevel import Route, route_of

from . import _names as names
from ._metrics import Metrics

_PROCESS = dict((names.SYSTEM, *names.PROCESS))


def instrument(
    runtime: Runtime,
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
) -> None:
    """Record spans and metrics for what this runtime's actors are sent from now on.

    Each message and each flow gets a span, child of the one that was current at its send or start,
    across links too. A provider that is left out is OpenTelemetry's global one. Call it once for a
    runtime: a second call raises `RuntimeError`.
    """
    for name, value, kind in (
        ("runtime", runtime, Runtime),
        ("tracer_provider", tracer_provider, TracerProvider | None),
        ("meter_provider", meter_provider, MeterProvider | None),
    ):
        if not isinstance(value, kind):
            wanted = name.title().replace("_", "")
            raise TypeError(f"{name} must be a {wanted}, not {type(value).__name__}")
    metrics = Metrics(meter_provider)
    telemetry = _Telemetry(trace.get_tracer(names.SCOPE, tracer_provider=tracer_provider), metrics)
    lowlevel.set_instrument(runtime, telemetry)
    runtime.subscribe(telemetry.observe)
    metrics.watch_queues(runtime)


class _Turn:
    """The handling of one message."""

    __slots__ = ("error_type", "span")

    def __init__(self, span: Span) -> None:
        self.span = span
        self.error_type = ""


class _Telemetry:
    """The `Instrument`, and the observer that tells it of failures."""

    def __init__(self, tracer: Tracer, metrics: Metrics) -> None:
        self._tracer = tracer
        self._metrics = metrics
        # The span that is current at a failure may be anyone's, so ours are found by their actor.
        self._turns: dict[Route, _Turn] = {}

    def capture(self) -> Callable[[], object]:
        return partial(context.attach, context.get_current())

    def to_text(self) -> str:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        return "\n".join(f"{name}:{value}" for name, value in headers.items())

    def from_text(self, text: str) -> None:
        headers = dict(line.split(":", 1) for line in text.split("\n") if ":" in line)
        empty = context.Context()
        context.attach(propagate.extract(headers, empty) if headers else empty)

    def handling(
        self, to: Address[Any], kind: str, msg: object, handle: Callable[[], None]
    ) -> None:
        route, message_type = route_of(to), type(msg).__name__
        sender = trace.get_current_span().get_span_context()
        span = self._tracer.start_span(
            f"process {kind}",
            kind=SpanKind.CONSUMER,
            attributes={
                **_PROCESS,
                names.ACTOR: route.describe(),
                names.ACTOR_CLASS: kind,
                names.MESSAGE_TYPE: message_type,
            },
            links=[Link(sender)] if sender.is_valid else (),
        )
        # A repeating timer uses one context for all its ticks, so the span must not stay in it.
        token = context.attach(trace.set_span_in_context(span))
        turn = self._turns[route] = _Turn(span)
        start = perf_counter()
        try:
            handle()
        finally:
            seconds = perf_counter() - start
            del self._turns[route], msg, handle  # A traceback may keep this frame.
            self._metrics.handled(kind, message_type, seconds, turn.error_type)
            context.detach(token)
            span.end()

    def flow_started(self, actor: Address[Any], name: str) -> Callable[[Exception | None], object]:
        attributes = {
            names.FLOW: name,
            names.ACTOR: route_of(actor).describe(),
            names.ACTOR_CLASS: names.actor_class(actor),
        }
        span = self._tracer.start_span(f"flow {name}", attributes=attributes)
        context.attach(trace.set_span_in_context(span))  # The context is this flow's alone.
        return partial(_end_flow, span)

    def observe(self, event: Event) -> None:
        if type(event) is DeadLetter:
            self._metrics.lost(event)
        elif type(event) is ActorFailed:
            self._metrics.failed(event)
            if (turn := self._turns.get(route_of(event.address))) is not None:
                turn.error_type = names.error_type(event.error)
                _record(turn.span, event.error)


def _end_flow(span: Span, error: Exception | None) -> None:
    if isinstance(error, HandleCancelledError) and error.__traceback__ is None:
        span.set_attribute(names.CANCELLED, True)
    elif error is not None:
        _record(span, error)
    span.end()


def _record(span: Span, error: Exception) -> None:
    if span.is_recording():
        name, lines = names.error_type(error), "".join(format_tb(error.__traceback__))
        span.set_status(StatusCode.ERROR)
        span.set_attribute(names.ERROR_TYPE, name)
        stack = f"Traceback (most recent call last):\n{lines}{name}\n"
        span.add_event("exception", {"exception.type": name, "exception.stacktrace": stack})
