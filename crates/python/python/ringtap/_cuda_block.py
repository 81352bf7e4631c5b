"""One block that is timed by CUDA events, as the thread that runs the block sees it.

That thread only records the events. `_cuda_watcher.py` asks whether the GPU has reached them.
"""

import contextlib
from typing import Any

from ._cuda_watcher import Marker, watcher_of
from ._native import Device, Handle


class CudaBlock:
    """It never raises a CUDA error, which would hide the program's own."""

    def __init__(self, cuda: Any, kernels: Handle, kernel_id: str, stream: Any) -> None:
        """`cuda` is the module `torch.cuda`."""
        self._cuda = cuda
        self._kernels = kernels
        self._kernel_id = kernel_id
        self._stream = cuda.current_stream() if stream is None else stream
        self._is_on_current_stream = stream is None
        self._start: Marker | None = None
        self.watcher = watcher_of(cuda, self._stream.device_index)

    def __enter__(self) -> None:
        with contextlib.suppress(RuntimeError):
            if self._is_capturing(self._is_on_current_stream):
                return
        number = self.watcher.number_of(self._stream)
        launch = Device(self._kernels, self.watcher.device_name).launch(number, self._kernel_id)
        if launch.launched_ns and self.watcher.has_room():
            with contextlib.suppress(RuntimeError):
                start = Marker(launch, number)
                self.watcher.record(start, self._stream)
                self._start = start
                return
        launch.finish_unobserved()

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any, /) -> None:
        start = self._start
        if start is None:
            return
        success = _is_success(error)
        with contextlib.suppress(RuntimeError):
            if self.watcher.is_watching and not self._is_capturing(False):
                end = Marker(start.launch, start.stream, start, success)
                self.watcher.record(end, self._stream)
                return
        if success:
            start.launch.finish_unobserved()
        else:
            start.launch.finish(False)

    def _is_capturing(self, is_known_to_be_current: bool) -> bool:
        """An event that is recorded during a capture becomes part of the graph, and has no time."""
        if is_known_to_be_current or self._stream == self._cuda.current_stream():
            return bool(self._cuda.is_current_stream_capturing())
        with self._cuda.stream(self._stream):
            return bool(self._cuda.is_current_stream_capturing())


def _is_success(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return error.code in (None, 0)
    return error is None or isinstance(error, GeneratorExit)
