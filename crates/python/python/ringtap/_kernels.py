"""Exact totals for each kernel, which is any named, timed piece of work, on a CPU or a device."""

from dataclasses import dataclass
from typing import Any, SupportsFloat

from ._collectives import Group, Members, add_group, inert_group
from ._compile import is_tracing, stand_in, traced_as
from ._cuda_timer import CudaTimer, inert_cuda_timer
from ._devices import Device, add_device, inert_device
from ._native import Timer, new_timer
from ._timer import InertTimer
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

    @traced_as(lambda self, kernel_id: stand_in(InertTimer()))
    def time(self, kernel_id: str) -> Timer:
        """Times a `with` block, or as a decorator each call. An exception is a failure.

        A decorated generator is timed from its first step to its end. Code that `torch.compile`
        compiles records nothing.
        """
        return new_timer(self, kernel_id)

    @traced_as(inert_cuda_timer)
    def cuda_timed(self, kernel_id: str, stream: Any = None) -> CudaTimer:
        """Times the GPU work that a `with` block or a decorated function queues through PyTorch.

            with kernels.cuda_timed("forward"):
                loss = model(batch)

        It records a CUDA event at each end of the block, on `stream` or else on the current stream,
        and never waits for the GPU. The block is a launch on the device `cuda:N`. It reaches the
        totals about 10 ms after the GPU has passed its end, or at the latest when Python exits.

        A block on a stream that is capturing a graph records nothing. If PyTorch has not started
        CUDA, this warns once and does what `time` does.
        """
        return CudaTimer(self, kernel_id, stream)

    def mark(self, name: str) -> None:
        """Records a named instant in the calling thread's timeline. Compiled code records none."""
        if not is_tracing():
            self._mark(name)

    def record_value(self, name: str, value: SupportsFloat) -> None:
        """Records a reading of a named value, such as a loss. Compiled code records none.

        NaN and the infinities are readings like any other.
        """
        if not is_tracing():
            self._value(name, value)

    @traced_as(inert_group)
    def group(self, name: str, rank: int, members: Members) -> Group:
        """Adds a group of ranks to the ring, for recording its collectives.

        `name` must be the same in every member, and `rank` is this process's rank within the group.
        `members` are the members' ranks in the job. If those are not known, pass their number.
        """
        return add_group(self, name, rank, members)

    @traced_as(inert_device)
    def device(self, name: str) -> Device:
        """Returns a handle to the device with this name, and adds the device if it is new."""
        return add_device(self, name)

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
