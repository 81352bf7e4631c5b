"""A thread for each GPU, which finishes the launches whose CUDA events have completed.

No other thread queries an event. A query invalidates any graph capture in the process, unless it
comes from a thread whose capture mode is relaxed.
"""

import atexit
import ctypes
import itertools
import os
import threading
import warnings
from collections import deque
from typing import Any

from . import _process
from ._cuda_clock import EventClock, elapsed_ns, now_ns
from ._exceptions import uncaught
from ._native import Launch

_POLL_SECONDS = 0.01
#: While this many of a device's events are pending, new blocks are unobserved.
_MAX_PENDING = 4096
#: How long the exit waits for the last poll.
_EXIT_SECONDS = 2
_CU_STREAM_CAPTURE_MODE_RELAXED = 2


class Marker:
    """The start or the end of a block, at a CUDA event."""

    __slots__ = ("event", "launch", "not_before_ns", "start", "stream", "success")

    def __init__(
        self, launch: Launch, stream: int, start: "Marker | None" = None, success: bool = True
    ) -> None:
        self.launch = launch
        self.stream = stream
        #: It is None if this marker is the start.
        self.start = start
        self.success = success
        self.event: Any = None
        #: The last time at which the GPU is known not to have reached the event.
        self.not_before_ns = 0

    def is_reached(self) -> bool:
        asked_ns = now_ns()
        if self.event.query():
            return True
        self.not_before_ns = asked_ns
        return False

    def report(self, reached_ns: int) -> None:
        if self.start is None:
            self.launch.running_since(reached_ns)
            return
        duration_ns = elapsed_ns(self.start.event, self.event)
        self.launch.finish_between(max(reached_ns - duration_ns, 0), reached_ns, self.success)


class Watcher:
    """The program's threads hand markers over through a deque, and so never wait for a poll."""

    def __init__(self, cuda: Any, index: int) -> None:
        self.device_name = f"cuda:{index}"
        self.is_watching = True
        self._cuda = cuda
        self._index = index
        self._problem = ""
        self._stream_numbers = {0: 0}
        self._next_stream_number = itertools.count(1)
        self._recorded: deque[Marker] = deque()
        # Only the watching thread changes these three.
        self._pending: dict[int, deque[Marker]] = {}
        self._pending_count = 0
        self._clock = EventClock()

        self._has_work = threading.Event()
        self._is_stopping = threading.Event()
        self._is_ready = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"ringtap-cuda:{index}", daemon=True)

    def start(self) -> None:
        try:
            self._thread.start()
        except RuntimeError as error:
            self._problem = str(error) or repr(error)
            self._is_ready.set()

    def problem(self) -> str:
        """Waits for the thread to begin watching. Returns why it could not, or no text."""
        if not self._is_ready.is_set():
            self._is_ready.wait()
        return self._problem

    def stop(self) -> None:
        """Polls for the last time."""
        self.is_watching = False
        self._is_stopping.set()
        self._has_work.set()
        if self._thread.is_alive():
            self._thread.join(_EXIT_SECONDS)

    def number_of(self, stream: Any) -> int:
        """The default stream is 0. The others are numbered in the order of their first blocks."""
        if stream.stream_id not in self._stream_numbers:
            self._stream_numbers.setdefault(stream.stream_id, next(self._next_stream_number))
        return self._stream_numbers[stream.stream_id]

    def has_room(self) -> bool:
        return self.is_watching and len(self._recorded) + self._pending_count < _MAX_PENDING

    def record(self, marker: Marker, stream: Any) -> None:
        marker.event = self._cuda.Event(enable_timing=True)
        marker.not_before_ns = now_ns()
        marker.event.record(stream)
        self._recorded.append(marker)
        if not self._has_work.is_set():
            self._has_work.set()

    def _run(self) -> None:
        try:
            # Otherwise a query would create a context on device 0.
            self._cuda.set_device(self._index)
            _relax_capture_mode()
        except Exception as error:
            self._problem = str(error) or repr(error)
            return
        finally:
            self._is_ready.set()
        try:
            self._poll_until_stopped()
        except RuntimeError as error:
            # After a kernel's fault every call fails, even for the events that came before it. So
            # the open launches stay as they are, because any of them may have caused the fault.
            self.is_watching = False
            cause = str(error).partition("\n")[0]
            text = f"ringtap: blocks on {self.device_name} are no longer timed: {cause}"
            warnings.warn(text, RuntimeWarning, stacklevel=1)
        finally:
            self._is_stopping.wait()
            self._give_up()

    def _poll_until_stopped(self) -> None:
        is_last = False
        while not is_last:
            self._has_work.wait()
            is_last = self._is_stopping.wait(_POLL_SECONDS)
            if not self._poll():
                self._has_work.clear()
                # A thread that came just before the `clear` did not set the flag.
                if self._recorded or self._is_stopping.is_set():
                    self._has_work.set()

    def _poll(self) -> bool:
        """Returns whether there was anything to look at."""
        for _ in range(len(self._recorded)):
            self._pending_count += 1
            marker = self._recorded.popleft()
            self._pending.setdefault(marker.stream, deque()).append(marker)
        if not self._pending:
            return False
        # A stream reaches its events in order, so its first incomplete one ends the search.
        streams = self._pending.values()
        reached = [it for own in streams for it in itertools.takewhile(Marker.is_reached, own)]
        times = self._clock.place([(it.event, it.not_before_ns) for it in reached])
        for marker, reached_ns in zip(reached, times, strict=True):
            marker.report(reached_ns)
            self._pending[marker.stream].popleft()
            self._pending_count -= 1
        self._pending = {stream: own for stream, own in self._pending.items() if own}
        return True

    def _give_up(self) -> None:
        """After an uncaught exception, such as a Ctrl-C in a hang, open launches are evidence."""
        end = Launch._leave_open if uncaught() else Launch.finish_unobserved
        for marker in itertools.chain(*self._pending.values(), self._recorded.copy()):
            end(marker.launch)


def _relax_capture_mode() -> None:
    """PyTorch has no call for this."""
    mode = ctypes.c_int(_CU_STREAM_CAPTURE_MODE_RELAXED)
    driver = ctypes.CDLL("libcuda.so.1")
    if code := driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode)):
        raise OSError(f"cuThreadExchangeStreamCaptureMode returned {code}")


_WATCHERS: dict[int, Watcher] = {}


def watcher_of(cuda: Any, index: int) -> Watcher:
    """Starts the watcher at a device's first block."""
    if index not in _WATCHERS:
        new = Watcher(cuda, index)
        if _WATCHERS.setdefault(index, new) is new:
            new.start()
            _stop_at_exit(new)
    return _WATCHERS[index]


def _stop_at_exit(watcher: Watcher) -> None:
    atexit.register(watcher.stop)
    if _process.is_child():
        # `multiprocessing` ends a forked child with `os._exit`, which skips `atexit`.
        from multiprocessing.util import Finalize

        Finalize(None, watcher.stop, exitpriority=-99)


def _forget_all() -> None:
    """A forked child has no watching threads, and must not call CUDA to destroy their events."""
    for watcher in _WATCHERS.values():
        watcher.is_watching = False
        atexit.unregister(watcher.stop)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(watcher))
    _WATCHERS.clear()


os.register_at_fork(after_in_child=_forget_all)
