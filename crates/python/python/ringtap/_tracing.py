"""Spans. A span's context is its W3C traceparent header, so any process can be handed one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _compile, _native
from ._analysis import analyze_trace
from ._kernels import Kernels
from ._outcome import message_of, status_of

#: Numbers, bools and text keep their type, NumPy's too. Anything else becomes text.
Value = object
Attributes = Mapping[str, Value] | None


class Performance(NamedTuple):
    """A profiler's figures for one execution. Leave out those that are not known.

    `occupancy` and `cache_hit_rate` are from 0 to 1. The others are amounts per second.
    """

    operations_per_second: float | None = None
    occupancy: float | None = None
    cache_hit_rate: float | None = None
    instruction_throughput: float | None = None
    memory_bandwidth: float | None = None


class TraceContext(NamedTuple):
    """A live trace's correlation id, and the traceparent of its root span."""

    correlation_id: str
    root: str


class Span:
    """An open span, which is recorded only in the ring. A `with` block or `finish` ends it.

    A span that is garbage-collected before that ends as `unfinished`.
    """

    def __init__(self, tracer: "Tracer", native: _native.Span) -> None:
        self._tracer = tracer
        self._native = native
        self.traceparent: str = native.traceparent

    def child(
        self, name: str, device_id: str = "", kind: str = "internal", attributes: Attributes = None
    ) -> "Span":
        return self._tracer.span(name, device_id, kind, attributes, parent=self.traceparent)

    def set_attribute(self, key: str, value: Value) -> None:
        if not _compile.is_tracing():
            self._native.set_attribute(key, value)

    def record_event(self, name: str, attributes: Attributes = None) -> None:
        if not _compile.is_tracing():
            self._native.record_event(name, attributes)

    def record_kernel_execution(
        self,
        kernel: str,
        duration_ns: float,
        memory_bytes: int = 0,
        performance: Performance | None = None,
    ) -> None:
        """Records an execution as an event of the span, and adds it to the kernel's totals."""
        self._native.record_kernel_execution(
            kernel, duration_ns, memory_bytes, performance or Performance()
        )

    def set_times(self, start_unix_ns: float, end_unix_ns: float) -> None:
        """Replaces the span's start and end, for example with times from a device's timer."""
        self._native.set_times(start_unix_ns, end_unix_ns)

    def finish(self, status: str = "ok", message: str | None = None) -> None:
        self._native.finish(status, message)

    def __enter__(self) -> "Span":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if error is None or (status := status_of(error)) == "ok":
            self.finish()
        elif status == "unfinished":
            self._native.abandon()
        else:
            self.finish(status, message_of(error))


class _InertSpan(Span):
    """What `torch.compile` sees of a span. It records nothing."""

    traceparent = _native.INVALID_TRACEPARENT

    def __init__(self) -> None:
        pass

    def child(self, *_: Any, **__: Any) -> Span:
        return _compile.stand_in(_InertSpan()) if _compile.is_tracing() else self

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    set_attribute = record_event = record_kernel_execution = set_times = finish = _ignore
    __exit__ = _ignore


class Tracer(Kernels):
    """A writer with kernel totals and spans.

    Kinds are internal, server, client, producer and consumer. Statuses are ok, error, timeout,
    cancelled and partial_failure.
    """

    _contents = "spans"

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
        if _compile.is_tracing():
            return _compile.stand_in(_InertSpan())
        native = _native.Tracing(self).span(
            name, device_id, parent, correlation_id, kind, attributes
        )
        return Span(self, native)

    def now_unix_ns(self) -> int:
        """Returns the present time on the clock that this tracer's spans use."""
        return _native.Tracing(self).now_unix_ns()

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
        if _compile.is_tracing():
            return None
        return _native.Tracing(self).start_span(
            correlation_id, name, device_id, kind, attributes, parent
        )

    def record_event(self, span: str | None, name: str, attributes: Attributes = None) -> None:
        if span is not None and not _compile.is_tracing():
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
        self, format: str, correlation_ids: Sequence[str] | None = None
    ) -> _native.Export:
        """Prepares the export of the traces with these ids, or of all recent traces.

        `format` is otlp, otlp-json, zipkin, jaeger or perfetto.
        """
        return _native.Tracing(self).export_traces(format, correlation_ids)
