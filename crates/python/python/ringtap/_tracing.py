"""Spans. A span's context is its W3C traceparent header, so any process can be handed one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._analysis import analyze_trace
from ._compile import is_tracing, traced_as
from ._kernels import Kernels
from ._scope import SpanScope, inert_scope
from ._span import Attributes, Performance, Span, inert_span


class TraceContext(NamedTuple):
    """A live trace's correlation id, and the traceparent of its root span."""

    correlation_id: str
    root: str


class Tracer(Kernels):
    """A writer with kernel totals and spans.

    Kinds are internal, server, client, producer and consumer. Statuses are ok, error, timeout,
    cancelled and partial_failure.
    """

    _contents = "spans"
    #: Whether a subclass has its own `span`, which must then start the children too.
    _overrides_span = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._overrides_span = cls.span is not Tracer.span

    @traced_as(inert_span)
    def span(
        self,
        name: str,
        device_id: str = "",
        kind: str = "internal",
        attributes: Attributes = None,
        *,
        parent: str | None = None,
        correlation_id: str | None = None,
    ) -> Span:
        """Starts a span under `parent`, or in the correlation id's trace, or in a new one.

        Given both, the span is the parent's child and also has the correlation id. Code that
        `torch.compile` compiles records nothing.
        """
        return Span(self, name, device_id, kind, attributes, parent, correlation_id, False)

    @traced_as(inert_span)
    def kernel_span(
        self,
        name: str,
        device_id: str = "",
        kind: str = "internal",
        attributes: Attributes = None,
        *,
        parent: str | None = None,
        correlation_id: str | None = None,
    ) -> Span:
        """Starts a span like `span`, and times it as an execution of the kernel with that name.

        The totals count it even if the span is not sampled. It succeeds if its status is ok.
        """
        return Span(self, name, device_id, kind, attributes, parent, correlation_id, True)

    @traced_as(inert_scope)
    def scoped_span(
        self,
        name: str,
        device_id: str = "",
        kind: str = "internal",
        attributes: Attributes = None,
        *,
        parent: str | None = None,
        correlation_id: str | None = None,
    ) -> SpanScope:
        """Records a `with` or `async with` block, or as a decorator each call, as the current span.

        Its parent is `parent`, or else the span that was current. Code that `torch.compile`
        compiles records nothing.
        """
        return SpanScope(self, name, device_id, kind, attributes, parent, correlation_id)

    def now_unix_ns(self) -> int:
        """Returns the present time on the clock that this tracer's spans use."""
        return _native.Tracing(self, records=False).now_unix_ns()

    def start_trace(
        self,
        operation: str,
        correlation_id: str | None = None,
        parent_span: str | None = None,
        tags: Attributes = None,
    ) -> TraceContext:
        """Starts a trace that this process also keeps in memory, for analysis and export.

        It continues the trace of `parent_span`, unless that is not a valid traceparent.
        """
        return TraceContext(
            *_native.Tracing(self).start_trace(operation, correlation_id, parent_span, tags)
        )

    def start_span(
        self,
        correlation_id: str,
        name: str,
        device_id: str = "",
        kind: str = "internal",
        attributes: Attributes = None,
        *,
        parent: str | None = None,
    ) -> str | None:
        """Starts a span under `parent`, or else under the trace's root.

        Returns the span's traceparent, or None if the trace is unknown.
        """
        if is_tracing():
            return None
        return _native.Tracing(self).start_span(
            correlation_id, name, device_id, kind, attributes, parent
        )

    def record_event(self, span: str | None, name: str, attributes: Attributes = None) -> None:
        if span is not None and not is_tracing():
            _native.Tracing(self).record_event(span, name, attributes)

    def record_kernel_execution(
        self,
        span: str | None,
        kernel: str,
        duration_ns: float,
        memory_bytes: int = 0,
        performance: Performance | None = None,
    ) -> None:
        """Records an execution as an event of the span, and adds it to the kernel's totals."""
        if span is None:
            self.record_execution(kernel, duration_ns)
        else:
            _native.Tracing(self).record_kernel_execution(
                span, kernel, duration_ns, memory_bytes, performance or Performance()
            )

    def set_span_times(self, span: str | None, start_unix_ns: float, end_unix_ns: float) -> None:
        if span is not None:
            _native.Tracing(self).set_span_times(span, start_unix_ns, end_unix_ns)

    def finish_span(self, span: str | None, status: str = "ok", message: str | None = None) -> None:
        if span is not None:
            _native.Tracing(self).finish_span(span, status, message)

    def finish_trace(self, correlation_id: str, status: str = "ok") -> _native.Trace | None:
        """Ends any open spans as unfinished. Returns the trace, or None if it is unknown."""
        return _native.Tracing(self).finish_trace(correlation_id, status)

    def analyze_trace(self, trace: _native.Trace) -> dict[str, Any]:
        """Returns what `ringtap trace analyze --json` prints for the trace."""
        return analyze_trace(trace)

    def export_traces(
        self,
        format: str,
        correlation_ids: Sequence[str] | None = None,
        *,
        cancellation: _native.Cancellation | None = None,
    ) -> _native.Export:
        """Prepares the export of the traces with these ids, or of all recent traces.

        `format` is otlp, otlp-json, zipkin, jaeger or perfetto. If `cancellation` has been
        cancelled, this raises `Cancelled`. Pass it to `send` too.
        """
        return _native.Tracing(self, records=False).export_traces(
            format, correlation_ids, cancellation or _native.Cancellation()
        )
