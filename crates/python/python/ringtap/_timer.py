"""Timing `with` blocks, which may be left on another thread or task than the one that entered."""

import functools
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from . import _native
from ._decorators import timed
from ._outcome import status_of

F = TypeVar("F", bound=Callable[..., Any])
#: The ids of a frame and of its code.
_Frame = tuple[int, int]

_ENTRIES = itertools.count()


class _Block:
    """One execution, from now until its `with` block ends."""

    def __init__(self, handle: _native.Handle, kernel_id: str) -> None:
        self._execution = handle._start(kernel_id)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        status = "ok" if error is None else status_of(error)
        if status == "unfinished":
            self._execution.abandon()
        else:
            self._execution.finish(status == "ok" or isinstance(error, GeneratorExit))


class Timer:
    """What `Kernels.time` returns. Threads and tasks may share one, and it may nest."""

    def __init__(self, kernels: _native.Handle, kernel_id: str) -> None:
        self._kernels = kernels
        self._kernel_id = kernel_id
        #: The open blocks by the frame that entered them and their depth in it. A generator's frame
        #: stays the same, whichever thread, task or context resumes it. Each block comes with its
        #: thread or task, and a number that rises with each entry.
        self._open: dict[tuple[_Frame, int], tuple[int, int, _Block]] = {}

    def __enter__(self) -> None:
        frame = _callers_frame()
        entry = (_thread_or_task(), next(_ENTRIES), _Block(self._kernels, self._kernel_id))
        depth = 0
        while self._open.setdefault((frame, depth), entry) is not entry:
            depth += 1

    def __exit__(self, kind: object, error: BaseException | None = None, *_: object) -> None:
        frame = _callers_frame()
        depth = 0
        while (frame, depth + 1) in self._open:
            depth += 1
        if entry := self._open.pop((frame, depth), None) or self._take_from_another_frame():
            entry[2].__exit__(kind, error, None)

    def _take_from_another_frame(self) -> tuple[int, int, _Block] | None:
        """For `ExitStack`: this thread's or task's newest block, or else the newest of all."""
        owner = _thread_or_task()
        while entries := self._open.copy():
            key = max(entries, key=lambda key: (entries[key][0] == owner, entries[key][1]))
            if entry := self._open.pop(key, None):
                return entry
        return None

    def __deepcopy__(self, _memo: object) -> "Timer":
        return self

    def __call__(self, function: F) -> F:
        return timed(function, functools.partial(_Block, self._kernels, self._kernel_id))


class InertTimer(Timer):
    """What `torch.compile` sees of a timer. It records nothing."""

    def __init__(self) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None = None, *_: object) -> None:
        pass

    def __call__(self, function: F) -> F:
        return function


def _callers_frame() -> _Frame:
    # Holding the frame itself would keep its variables alive.
    frame = sys._getframe(2)
    return id(frame), id(frame.f_code)


def _thread_or_task() -> int:
    # Importing asyncio is slow, and a program that has not done so has no tasks.
    running_loop = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    if running_loop is not None and (loop := running_loop()) is not None:
        return id(sys.modules["asyncio"].current_task(loop))
    return threading.get_ident()
