"""A stand-in for `torch.cuda`, with GPUs that keep to the rules in CUDA's documentation.

Streams run their work in order, in real time. A query from a thread whose capture mode is not
relaxed invalidates any capture in the process. After a fault, every call on a stream or an event
fails. It has no call that waits for a GPU, so the code under test can't use one.
"""

import contextlib
import ctypes
import itertools
import math
import os
import struct
import sys
import threading
import time
import weakref
from collections.abc import Iterator

#: The source of `libcuda.so.1`. A thread's capture mode starts as global, which is 0.
DRIVER = """
static _Thread_local int mode;
int cuThreadExchangeStreamCaptureMode(int *other) {
  int old = mode;
  mode = *other;
  *other = old;
  return 0;
}
int fake_capture_mode(void) { return mode; }
"""

#: What the code under test did that would have harmed a program.
harm: list[str] = []
events: "weakref.WeakSet[Event]" = weakref.WeakSet()
_pid = os.getpid()
_has_faulted = False
_captures: list["Stream"] = []
_stream_ids = itertools.count(3, 32)


def install() -> None:
    sys.modules["torch.cuda"] = sys.modules[__name__]


def now_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def fault() -> None:
    global _has_faulted
    _has_faulted = True


def _call_driver() -> None:
    if os.getpid() != _pid:
        harm.append("used CUDA in a forked child")
    if _has_faulted:
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nMore advice")


class Stream:
    def __init__(self, device: int = 0, stream_id: int | None = None) -> None:
        self.device_index = device
        self.stream_id = next(_stream_ids) if stream_id is None else stream_id
        self._free_at = 0.0

    def work(self, duration_ns: float) -> float:
        """Queues a kernel, and returns when it starts. With infinity, it hangs."""
        start_ns = max(self._free_at, now_ns())
        self._free_at = start_ns + duration_ns
        return start_ns

    def is_idle(self) -> bool:
        return self._free_at <= now_ns()


class _ThreadState(threading.local):
    device = 0
    stream: Stream | None = None


_thread = _ThreadState()
_DEFAULT_STREAMS = [Stream(0, 0), Stream(1, 0)]


class Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._is_timed = enable_timing
        self._device = 0
        self._at = -math.inf
        events.add(self)

    def record(self, stream: Stream) -> None:
        _call_driver()
        if stream in _captures:
            harm.append("added an event to a graph")
        self._device = stream.device_index
        self._at = stream.work(0)

    def query(self) -> bool:
        _call_driver()
        if _captures and ctypes.CDLL("libcuda.so.1").fake_capture_mode() != 2:
            harm.append("invalidated a capture")
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if _thread.device != self._device:
            harm.append("created a context on another device")
        return self._at <= now_ns()

    def elapsed_time(self, end: "Event") -> float:
        """Returns milliseconds, which CUDA computes as a 32-bit float."""
        is_valid = self._is_timed and end._is_timed and self._device == end._device
        if not (is_valid and self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return float(struct.unpack("f", struct.pack("f", (end._at - self._at) / 1e6))[0])

    def __del__(self) -> None:
        if os.getpid() != _pid:
            os.write(2, b"destroyed an event in a forked child\n")


def is_initialized() -> bool:
    return os.getpid() == _pid


def set_device(index: int) -> None:
    _thread.device = index


def current_stream() -> Stream:
    return _thread.stream or _DEFAULT_STREAMS[_thread.device]


def is_current_stream_capturing() -> bool:
    _call_driver()
    return current_stream() in _captures


@contextlib.contextmanager
def stream(new: Stream) -> Iterator[None]:
    old = (_thread.device, _thread.stream)
    _thread.device, _thread.stream = new.device_index, new
    try:
        yield
    finally:
        _thread.device, _thread.stream = old


@contextlib.contextmanager
def capture(captured: Stream) -> Iterator[None]:
    """Captures a stream's work in the global mode, as `torch.cuda.graph` does."""
    _captures.append(captured)
    try:
        yield
    finally:
        _captures.remove(captured)
