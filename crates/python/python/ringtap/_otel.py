"""Copies the OpenTelemetry SDK's spans into a ring. Importing this module needs the SDK."""

import logging
import weakref

from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.trace import StatusCode

from ._global import global_tracer
from ._native import MirroredSpan
from ._tracing import Tracer


class SpanProcessor(sdk.SpanProcessor):
    """Records each span of a `TracerProvider` from its start, with the SDK's own ids.

    It writes to `tracer`, or else to the process-wide ring. It buffers nothing, so there is nothing
    to flush, and shutting it down leaves the ring open.
    """

    def __init__(self, tracer: Tracer | None = None) -> None:
        if not isinstance(tracer, Tracer | None):
            raise TypeError(f"expected a ringtap.Tracer, not {type(tracer).__name__}")
        self._tracer = global_tracer() if tracer is None else tracer
        #: `on_end` gets a copy of the span, with the same context object. That object's identity is
        #: the key, because a program that seeds `random` again makes the SDK repeat its ids.
        self._open: dict[int, tuple[MirroredSpan, weakref.ref[sdk.Span]]] = {}
        self._has_warned = False

    def on_start(self, span: sdk.Span, parent_context: Context | None = None) -> None:
        try:
            key = id(span.context)
            open_spans = self._open
            # The SDK says nothing of a span that is dropped without being ended.
            watch = weakref.ref(span, lambda _: open_spans.pop(key, None))
            open_spans[key] = (self._mirror(span), watch)
        except Exception:
            self._warn()

    def on_end(self, span: sdk.ReadableSpan) -> None:
        try:
            started = self._open.pop(id(span.context), None)
            # A span may have started before this processor was added.
            mirror = started[0] if started else self._mirror(span)
            status = "error" if span.status.status_code is StatusCode.ERROR else "ok"
            mirror.finish(
                span.name,
                span.end_time or 0,
                (status, span.status.description or ""),
                span.attributes,
                [(event.name, event.timestamp, event.attributes) for event in span.events],
                (span.dropped_attributes, span.dropped_events),
            )
        except Exception:
            self._warn()

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        # Older SDKs return None here, which keeps a provider from flushing its later processors.
        return True

    def _mirror(self, span: sdk.ReadableSpan) -> MirroredSpan:
        ids = (
            span.context.trace_id,
            span.context.span_id,
            span.parent.span_id if span.parent else 0,
        )
        kind = span.kind.name.lower()
        return MirroredSpan(
            self._tracer, ids, span.name, kind, span.start_time or 0, span.attributes
        )

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("ringtap").warning("could not record a span", exc_info=True)
