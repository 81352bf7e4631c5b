"""Recording how a Python process ends, and what `multiprocessing` means for a ring."""

import atexit
import collections
import functools
import gc
import os
import sys
import threading
import traceback
import warnings
from types import TracebackType
from typing import Any, NoReturn

from ._native import mark_exit, note_collection, record_exception

_LAST_FRAMES = 8
#: With these, an exception's text fits the 3,064 bytes that a ring has for it.
_HEADLINE_BYTES = 600
_CAUSE_BYTES = 300
_FRAME_BYTES = 250


def is_child() -> bool:
    """Whether `multiprocessing` started this process, which may still be importing modules."""
    module = sys.modules.get("multiprocessing")
    return module is not None and (
        module.parent_process() is not None
        or hasattr(module.current_process(), "_inheriting")
        or any(it.startswith("from multiprocessing.forkserver import") for it in sys.orig_argv)
    )


def thread_name() -> str | None:
    """`threading.current_thread()` would register a thread that Python did not start, for good."""
    ident = threading.get_ident()
    return next((thread.name for thread in threading.enumerate() if thread.ident == ident), None)


def note_opening(problem: str | None) -> None:
    if problem:
        warnings.warn(f"ringtap: telemetry is disabled: {problem}", RuntimeWarning, stacklevel=3)
        return
    _watch_process()
    if is_child():
        _watch_child(os.getpid())


def _describe(error: BaseException) -> str:
    """Returns its type and message, its last frames in Python's order, and any root cause."""
    lines = [_shorten(_headline(error), _HEADLINE_BYTES)]
    for frame, line in collections.deque(traceback.walk_tb(error.__traceback__), _LAST_FRAMES):
        place = f'File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        lines.append(f"  {_shorten(place, _FRAME_BYTES)}")
    if (cause := _root_cause(error)) is not error:
        lines.append(f"Caused by {_shorten(_headline(cause), _CAUSE_BYTES)}")
    return "\n".join(lines)


def _headline(error: BaseException) -> str:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error)
    except Exception:
        message = "<str() failed>"
    return f"{module}{kind.__qualname__}: {message}".removesuffix(": ")


def _root_cause(error: BaseException) -> BaseException:
    """Follows `raise ... from`, and the first member of each exception group."""
    seen = set()
    while id(error) not in seen:
        seen.add(id(error))
        is_group = any(it.__name__ == "BaseExceptionGroup" for it in type(error).__mro__)
        inner = getattr(error, "exceptions", [None])[0] if is_group else error.__cause__
        error = error if inner is None else inner
    return error


def _shorten(text: str, limit: int) -> str:
    """Leaves out the middle of a text that has more than `limit` bytes."""
    data = text.encode(errors="backslashreplace")
    if len(data) > limit:
        half = limit // 2 - 2
        data = data[:half] + "…".encode() + data[-half:]
    return data.decode(errors="ignore")


def _record_if_uncaught() -> None:
    """The interpreter sets `sys.last_value` as it reports an exception that left the program."""
    error = getattr(sys, "last_value", None)
    where = getattr(error, "__traceback__", None)
    is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if error is not None and where and where.tb_frame.f_back is None and not is_interactive:
        record_exception(_describe(error))


@functools.cache
def _watch_process() -> None:
    gc.callbacks.append(note_collection)
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, where: TracebackType | None) -> None:
        _record_if_uncaught()
        previous(kind, error, where)

    # The hook runs before the wait for other threads, which may never end. The second look is
    # for a program that replaces the hook.
    sys.excepthook = hook
    atexit.register(_record_if_uncaught)


@functools.cache
def _watch_child(_pid: int) -> None:
    """`multiprocessing` catches a child's exception itself, and ends a fork with `os._exit`."""
    from multiprocessing.util import Finalize, register_after_fork

    def record_code_at_the_end(_: object = None) -> None:
        Finalize(None, _record_code_of_next_exit, exitpriority=-100)

    record_code_at_the_end()
    # A child that is still importing modules has yet to clear its finalizers.
    register_after_fork(sys.modules[__name__], record_code_at_the_end)
    _record_when_reported("print_exc", by="multiprocessing.process")
    _record_when_reported("format_exc", by="torch.multiprocessing.spawn")


def _record_code_of_next_exit() -> None:
    """Runs once the child's target has ended. An earlier `os._exit` is still a crash."""
    previous = os._exit

    def exit_with(status: int) -> NoReturn:
        mark_exit(status)
        previous(status)

    os._exit = exit_with


@functools.cache
def _record_when_reported(function: str, *, by: str) -> None:
    """The only sign of a child's exception is that the module which ran it calls `traceback`."""
    previous = getattr(traceback, function)

    @functools.wraps(previous)
    def report(*args: Any, **keywords: Any) -> Any:
        error = sys.exc_info()[1]
        if error is not None and sys._getframe(1).f_globals.get("__name__") == by:
            record_exception(_describe(error))
        return previous(*args, **keywords)

    setattr(traceback, function, report)
