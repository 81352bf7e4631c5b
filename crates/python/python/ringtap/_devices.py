"""Devices, which record their launches, and what `torch.compile` sees in their place."""

from typing import Any, Literal, cast

from . import _native
from ._compile import is_tracing, traced_as
from ._native import Launch as Launch

Direction = Literal[
    "host_to_device", "device_to_host", "device_to_device", "peer_to_peer", "host_to_host"
]


class _InertLaunch:
    """What `torch.compile` sees of a launch. It records nothing, and it can't be native."""

    launched_ns = 0

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    running = running_since = finish = finish_between = finish_unobserved = refuse = _ignore


def _inert_launch(*_: Any, **__: Any) -> Any:
    return _InertLaunch()


def inert_device(*_: Any, **__: Any) -> "Device":
    """What compiled code calls in place of any function that adds a device."""
    return Device(None)


class Device:
    """A device that runs work asynchronously, from `ringtap.device` or `Kernels.device`.

    It records nothing in another process, or in code that `torch.compile` compiles.
    """

    def __init__(self, native: _native.Device | None) -> None:
        self._native = native

    @traced_as(_inert_launch)
    def launch(self, stream: int, kernel_id: str) -> Launch:
        """Records that the calling thread launches a kernel on the stream with this number.

        Call it just before you queue the kernel, and finish the launch when the kernel has ended.
        """
        return self._native.launch(stream, kernel_id) if self._native else _unrecorded()

    @traced_as(_inert_launch)
    def copy(self, stream: int, direction: Direction, nbytes: int) -> Launch:
        """Records the launch of a copy, as the kernel `copy_DIRECTION`."""
        return self._native.copy(stream, direction, nbytes) if self._native else _unrecorded()

    @traced_as(_inert_launch)
    def fill(self, stream: int, nbytes: int) -> Launch:
        """Records the launch of a fill, such as a `memset`, as the kernel `fill_memory`."""
        return self._native.fill(stream, nbytes) if self._native else _unrecorded()

    def record_allocation(self, nbytes: int) -> None:
        """Records an allocation of the device's memory, in the totals of `NAME memory`."""
        if not is_tracing() and self._native:
            self._native.record_allocation(nbytes)

    def record_deallocation(self, nbytes: int) -> None:
        """Records that some of the device's memory was freed."""
        if not is_tracing() and self._native:
            self._native.record_deallocation(nbytes)

    def align_clock(self, device_now_ns: float) -> None:
        """Says what the device's clock reads now. The launches' times are then on that clock.

        Until the first call they are on the host's clock, which is `time.CLOCK_BOOTTIME`.
        """
        if not is_tracing() and self._native:
            self._native.align_clock(device_now_ns)

    def report_starts(self) -> None:
        """Says that you call `Launch.running` for every execution that begins to run."""
        if not is_tracing() and self._native:
            self._native.report_starts()

    def __copy__(self) -> "Device":
        return self

    def __deepcopy__(self, _memo: object) -> "Device":
        """A copy of a model goes on recording to the same device."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (None,)


def _unrecorded() -> Launch:
    return cast(Launch, _InertLaunch())


def add_device(kernels: _native.Handle, name: str) -> Device:
    return Device(_native.Device(kernels, name))
