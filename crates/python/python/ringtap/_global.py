"""The process-wide ring, which needs no set-up. It is created at its first use."""

from typing import Any, SupportsFloat

from ._compile import is_tracing, stand_in, traced_as
from ._cuda_timer import CudaTimer, inert_cuda_timer
from ._devices import Device, add_device, inert_device
from ._native import Timer, new_timer
from ._scope import SpanScope, inert_scope
from ._span import Attributes
from ._timer import InertTimer
from ._tracing import Tracer


class _GlobalTracer(Tracer):
    def __init__(self) -> None:
        self._use_process_wide_ring()

    def close(self) -> None:
        """Does nothing, because any other part of the program may still use the ring."""

    def __reduce__(self) -> tuple[Any, ...]:
        return global_tracer, ()


_TRACER = _GlobalTracer()


def global_tracer() -> Tracer:
    """Returns the process-wide ring. In another process it stands for that process's ring."""
    return _TRACER


@traced_as(lambda kernel_id: stand_in(InertTimer()))
def time(kernel_id: str) -> Timer:
    """Times a `with` block, or as a decorator each call, in the process-wide ring."""
    return new_timer(_TRACER, kernel_id)


@traced_as(inert_cuda_timer)
def cuda_timed(kernel_id: str, stream: Any = None) -> CudaTimer:
    """Does what `Kernels.cuda_timed` does, in the process-wide ring."""
    return CudaTimer(_TRACER, kernel_id, stream)


@traced_as(inert_device)
def device(name: str) -> Device:
    """Does what `Kernels.device` does, in the process-wide ring."""
    return add_device(_TRACER, name)


@traced_as(inert_scope)
def span(
    name: str,
    device_id: str = "",
    kind: str = "internal",
    attributes: Attributes = None,
    *,
    parent: str | None = None,
    correlation_id: str | None = None,
) -> SpanScope:
    """Does what `Tracer.scoped_span` does, in the process-wide ring."""
    return SpanScope(_TRACER, name, device_id, kind, attributes, parent, correlation_id)


def mark(name: str) -> None:
    """Records a named instant in the process-wide ring."""
    if not is_tracing():
        _TRACER._mark(name)


def record_value(name: str, value: SupportsFloat) -> None:
    """Records a reading of a named value, such as a loss, in the process-wide ring."""
    if not is_tracing():
        _TRACER._value(name, value)
