"""The timer that `cuda_timed` returns. Nothing here imports PyTorch."""

import contextlib
import sys
import threading
import warnings
from typing import Any

from ._compile import is_tracing, stand_in
from ._decorators import F, timed
from ._native import Handle, new_timer
from ._timer import InertTimer

_Block = contextlib.AbstractContextManager[Any]
_REPORTED: set[str] = set()


def inert_cuda_timer(*_: Any, **__: Any) -> Any:
    """What compiled code calls in place of `cuda_timed`."""
    return stand_in(InertTimer())


class CudaTimer:
    """Times `with` blocks by CUDA events, or as a decorator each call. `cuda_timed` returns it."""

    def __init__(self, kernels: Handle, kernel_id: str, stream: Any) -> None:
        if not isinstance(kernel_id, str):
            raise TypeError(f"a kernel id is a str, not {type(kernel_id).__name__}")
        if stream is not None and not hasattr(stream, "stream_id"):
            raise TypeError(f"a stream is a torch.cuda.Stream, not {type(stream).__name__}")
        self._kernels = kernels
        self._kernel_id = kernel_id
        self._stream = stream
        #: The open blocks, oldest first, each with the thread that entered it.
        self._open: list[tuple[int, _Block]] = []

    def __enter__(self) -> None:
        if not is_tracing():
            block = self._new_block()
            block.__enter__()
            self._open.append((threading.get_ident(), block))

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any, /) -> None:
        if is_tracing():
            return
        thread = threading.get_ident()
        entries = self._open.copy()
        # A generator can leave its block on another thread.
        entries = [it for it in entries if it[0] == thread] or entries
        if entries:
            self._open.remove(entries[-1])
            entries[-1][1].__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        return timed(function, self._new_block)

    def __reduce__(self) -> tuple[Any, ...]:
        """No block stays open in a copy."""
        return CudaTimer, (self._kernels, self._kernel_id, self._stream)

    def _new_block(self) -> _Block:
        # Starting CUDA here could take memory on a GPU that the program never uses.
        cuda = sys.modules.get("torch.cuda")
        if cuda is None or not cuda.is_initialized():
            problem = "PyTorch has not started CUDA in this process"
        else:
            # Only programs that use CUDA pay for importing `ctypes`.
            from ._cuda_block import CudaBlock

            block = CudaBlock(cuda, self._kernels, self._kernel_id, self._stream)
            if not (problem := block.watcher.problem()):
                return block
        if problem not in _REPORTED:
            _REPORTED.add(problem)
            text = f"ringtap: cuda_timed is timing blocks on the host: {problem}"
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        return new_timer(self._kernels, self._kernel_id)
