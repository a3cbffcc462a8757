"""A runtime's metrics. Their attributes name classes, and never single actors."""

from collections import Counter
from functools import partial
from weakref import ref

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation, get_meter_provider

from swactor_core import ActorFailed, DeadLetter, Runtime

from . import _names as names

Pairs = tuple[tuple[str, str], ...]

_MOST_SERIES = 1000
_OVERFLOW = {"otel.metric.overflow": True}
# The conventions' boundaries begin at 5 ms, which nearly every handler would fall below.
_SECONDS = (
    *(0.00001, 0.00005, 0.0001, 0.0005, 0.001),
    *(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10),
)

# The SDK keeps only the first callback for a metric's name, so that one must report every runtime
# that has the same provider. `None` stands for the global provider, which may be set later.
_providers: dict[ref[Runtime], MeterProvider | None] = {}


class _Series:
    """One metric's sets of attributes. They are bounded, since a program can make classes."""

    def __init__(self, *constant: tuple[str, str]) -> None:
        self._constant = constant
        self._known: dict[Pairs, dict[str, str]] = {}

    def of(self, *pairs: tuple[str, str]) -> dict[str, str] | dict[str, bool]:
        if (known := self._known.get(pairs)) is not None:
            return known
        if len(self._known) >= _MOST_SERIES:
            return _OVERFLOW
        return self._known.setdefault(pairs, dict(self._constant + pairs))


class Metrics:
    """Safe from any thread. It does not keep its runtime alive."""

    def __init__(self, provider: MeterProvider | None) -> None:
        self._provider = provider
        meter = (provider or get_meter_provider()).get_meter(names.SCOPE)
        self._duration = meter.create_histogram(
            "messaging.process.duration",
            "s",
            "Duration of processing operation.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._failures = meter.create_counter(
            "swactor.failures", "{failure}", "Errors that actors' code has raised."
        )
        self._dead_letters = meter.create_counter(
            "swactor.dead_letters", "{message}", "Messages that will never be handled."
        )
        meter.create_observable_up_down_counter(
            "swactor.queue.depth",
            [partial(_depths, provider, _Series(names.SYSTEM))],
            "{message}",
            "Items that wait in actors' mailboxes.",
        )
        self._duration_series = _Series(names.SYSTEM, *names.PROCESS)
        self._failure_series = _Series(names.SYSTEM)
        self._dead_letter_series = _Series(names.SYSTEM)

    def watch_queues(self, runtime: Runtime) -> None:
        _providers[ref(runtime, _providers.pop)] = self._provider

    def handled(self, kind: str, message_type: str, seconds: float, error_type: str) -> None:
        pairs: Pairs = (names.ACTOR_CLASS, kind), (names.MESSAGE_TYPE, message_type)
        if error_type:
            pairs += ((names.ERROR_TYPE, error_type),)
        self._duration.record(seconds, self._duration_series.of(*pairs))

    def failed(self, event: ActorFailed) -> None:
        kind, error = names.actor_class(event.address), names.error_type(event.error)
        pairs = (names.ACTOR_CLASS, kind), (names.ERROR_TYPE, error)
        self._failures.add(1, self._failure_series.of(*pairs))

    def lost(self, event: DeadLetter) -> None:
        message_type, reason = type(event.message).__name__, event.reason.name.lower()
        pairs = (names.MESSAGE_TYPE, message_type), (names.REASON, reason)
        self._dead_letters.add(1, self._dead_letter_series.of(*pairs))


def _depths(
    provider: MeterProvider | None, series: _Series, _: CallbackOptions
) -> list[Observation]:
    default = get_meter_provider()
    depths: Counter[str] = Counter()
    for reference, its_provider in _providers.copy().items():  # Other threads change it.
        if (runtime := reference()) and (its_provider or default) is (provider or default):
            for actor in runtime.actors():
                depths[actor.type] += actor.queued
    return [Observation(n, series.of((names.ACTOR_CLASS, kind))) for kind, n in depths.items()]
