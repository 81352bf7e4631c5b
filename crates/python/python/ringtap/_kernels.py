"""Exact totals for each kernel."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from . import _native
from ._writer import Writer

F = TypeVar("F", bound=Callable[..., Any])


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

    def time(self, kernel_id: str) -> "Timer":
        """Times a `with` block, or as a decorator each call. An exception is a failure."""
        if not isinstance(kernel_id, str):
            raise TypeError(f"a kernel id is a str, not {type(kernel_id).__name__}")
        return Timer(self, kernel_id)

    def record_execution(self, kernel_id: str, duration_ns: int, success: bool = True) -> None:
        """An execution that has ended, as a device timer measured it."""
        self._execution(kernel_id, duration_ns, success)

    def record_execution_start(self, kernel_id: str, timestamp: int) -> None:
        self._execution_start(kernel_id, timestamp)

    def record_execution_end(self, kernel_id: str, timestamp: int, success: bool = True) -> None:
        """It pairs with this thread's oldest start, or else with the oldest of all."""
        self._execution_end(kernel_id, timestamp, success)

    def record_memory_allocation(self, kernel_id: str, bytes: int) -> None:
        self._allocation(kernel_id, bytes)

    def record_memory_deallocation(self, kernel_id: str, bytes: int) -> None:
        self._deallocation(kernel_id, bytes)

    def record_message_processed(self, kernel_id: str, message_size: int) -> None:
        self._message(kernel_id, message_size)

    def metrics(self, kernel_id: str) -> KernelMetrics:
        """An unknown kernel's are zero."""
        return KernelMetrics(**self._metrics(kernel_id))

    def aggregated_metrics(self) -> KernelMetrics:
        return KernelMetrics(**self._metrics(None))

    def reset_metrics(self, kernel_id: str) -> None:
        """Starts again from zero, but for executions in flight and memory still held."""
        self._reset(kernel_id)

    def reset_all_metrics(self) -> None:
        self._reset(None)


#: The executions that this thread or task is within, innermost last.
_RUNNING: ContextVar[tuple[tuple["Timer", _native.Execution], ...]] = ContextVar(
    "ringtap.running", default=()
)


class Timer:
    """What `Kernels.time` gives. Threads and tasks may share one, and it may nest."""

    def __init__(self, kernels: Kernels, kernel_id: str) -> None:
        self._kernels, self._kernel_id = kernels, kernel_id

    def __enter__(self) -> None:
        _RUNNING.set((*_RUNNING.get(), (self, self._kernels._start(self._kernel_id))))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Generators can leave their blocks in any order.
        running = _RUNNING.get()
        for index in reversed(range(len(running))):
            if running[index][0] is self:
                running[index][1].finish(kind is None or kind is GeneratorExit)
                _RUNNING.set(running[:index] + running[index + 1 :])
                return

    def __call__(self, function: F) -> F:
        async def awaited(*args: Any, **keywords: Any) -> Any:
            with self:
                return await function(*args, **keywords)

        def called(*args: Any, **keywords: Any) -> Any:
            with self:
                return function(*args, **keywords)

        wrapper = awaited if inspect.iscoroutinefunction(function) else called
        return cast(F, functools.wraps(function)(wrapper))
