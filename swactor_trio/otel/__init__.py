"""OpenTelemetry spans and metrics for a runtime. It needs the extra `otel`."""

try:
    import opentelemetry.trace as _  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "swactor_trio.otel needs opentelemetry-api: pip install 'swactor-trio[otel]'",
        name=error.name,
    ) from error

from ._instrument import instrument

__all__ = ["instrument"]
