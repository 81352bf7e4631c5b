"""Exact totals for each kernel, which is any named, timed piece of work, on a CPU or a device."""

from dataclasses import dataclass

from . import _compile
from ._timer import InertTimer, Timer
from ._writer import Writer


@dataclass(frozen=True)
class KernelMetrics:
    """One kernel's figures, or all kernels', since their last reset."""

    executions: int
    succeeded: int
    failed: int
    in_flight: int
    success_rate: float
    failure_rate: float
    total_ns: int
    mean_ns: float
    min_ns: int
    max_ns: int
    p50_ns: int
    p90_ns: int
    p99_ns: int
    p999_ns: int
    bytes_allocated: int
    bytes_freed: int
    bytes_in_use: int
    peak_bytes: int
    bytes_per_execution: float
    messages: int
    message_bytes: int
    messages_per_second: float
    anomalies: int
    resets: int
    taken_at_unix_ns: int


class Kernels(Writer):
    """A writer with a table of kernel totals. Timestamps are the caller's nanoseconds."""

    _contents = "kernels"

    def time(self, kernel_id: str) -> Timer:
        """Times a `with` block, or as a decorator each call. An exception is a failure.

        A decorated generator is timed from its first step to its end. Code that `torch.compile`
        compiles records nothing.
        """
        if _compile.is_tracing():
            return _compile.stand_in(InertTimer())
        if not isinstance(kernel_id, str):
            raise TypeError(f"a kernel id is a str, not {type(kernel_id).__name__}")
        return Timer(self, kernel_id)

    def record_execution(self, kernel_id: str, duration_ns: float, success: bool = True) -> None:
        """Records an execution that has already ended, such as one that a GPU timer measured."""
        self._execution(kernel_id, duration_ns, success)

    def record_execution_start(self, kernel_id: str, timestamp: float) -> None:
        self._execution_start(kernel_id, timestamp)

    def record_execution_end(self, kernel_id: str, timestamp: float, success: bool = True) -> None:
        """Ends this thread's oldest execution of the kernel, or else the oldest of any thread."""
        self._execution_end(kernel_id, timestamp, success)

    def record_memory_allocation(self, kernel_id: str, bytes: int) -> None:
        self._allocation(kernel_id, bytes)

    def record_memory_deallocation(self, kernel_id: str, bytes: int) -> None:
        self._deallocation(kernel_id, bytes)

    def record_message_processed(self, kernel_id: str, message_size: int) -> None:
        self._message(kernel_id, message_size)

    def metrics(self, kernel_id: str) -> KernelMetrics:
        """Returns one kernel's figures. They are all zero if the kernel is unknown."""
        return KernelMetrics(**self._metrics(kernel_id))

    def aggregated_metrics(self) -> KernelMetrics:
        return KernelMetrics(**self._metrics(None))

    def reset_metrics(self, kernel_id: str) -> None:
        """Sets the figures to zero, except for executions in flight and memory still held."""
        self._reset(kernel_id)

    def reset_all_metrics(self) -> None:
        self._reset(None)
