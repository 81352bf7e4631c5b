"""An open span, and what `torch.compile` sees in its place."""

from abc import ABCMeta
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._compile import is_tracing, stand_in, traced_as

if TYPE_CHECKING:
    from ._tracing import Tracer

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


def inert_span(*_: Any, **__: Any) -> Any:
    """What compiled code calls in place of any method that starts a span."""
    return stand_in(_InertSpan())


class Span(_native.Span, metaclass=ABCMeta):
    """An open span, which is recorded only in the ring. A `with` block or `finish` ends it.

    A span that is garbage-collected before that ends as `unfinished`.
    """

    _tracer: "Tracer"

    @traced_as(inert_span)
    def child(
        self, name: str, device_id: str = "", kind: str = "internal", attributes: Attributes = None
    ) -> "Span":
        """Starts a span within this one."""
        tracer = self._tracer
        if tracer._overrides_span:
            return tracer.span(name, device_id, kind, attributes, parent=self.traceparent)
        return Span(tracer, name, device_id, kind, attributes, self, None, False)

    @traced_as(inert_span)
    def kernel_child(
        self, name: str, device_id: str = "", kind: str = "internal", attributes: Attributes = None
    ) -> "Span":
        """Starts a span within this one, and times it as `Tracer.kernel_span` does."""
        return Span(self._tracer, name, device_id, kind, attributes, self, None, True)

    def set_attribute(self, key: str, value: Value) -> None:
        if not is_tracing():
            self._set_attribute(key, value)

    def record_event(self, name: str, attributes: Attributes = None) -> None:
        if not is_tracing():
            self._record_event(name, attributes)

    def record_kernel_execution(
        self,
        kernel: str,
        duration_ns: float,
        memory_bytes: int = 0,
        performance: Performance | None = None,
    ) -> None:
        """Records an execution as an event of the span, and adds it to the kernel's totals."""
        self._record_kernel_execution(
            kernel, duration_ns, memory_bytes, performance or Performance()
        )

    def set_times(self, start_unix_ns: float, end_unix_ns: float) -> None:
        """Replaces the span's start and end, for example with times from a device's timer."""
        self._set_times(start_unix_ns, end_unix_ns)

    def finish(self, status: str = "ok", message: str | None = None) -> None:
        self._finish(status, message)


@Span.register
class _InertSpan:
    """What `torch.compile` sees of a span. It records nothing, and it can't be native."""

    traceparent = _native.INVALID_TRACEPARENT

    def child(self, *_: Any, **__: Any) -> Any:
        return inert_span() if is_tracing() else self

    def __enter__(self) -> "_InertSpan":
        return self

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    kernel_child = child
    set_attribute = record_event = record_kernel_execution = set_times = finish = _ignore
    __exit__ = _ignore
