"""`SpanProcessor`, for the OpenTelemetry SDK. The SDK is imported only when that name is used."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._otel import SpanProcessor as SpanProcessor
else:

    def __getattr__(name: str) -> type:
        if name != "SpanProcessor":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._otel import SpanProcessor

        return SpanProcessor
