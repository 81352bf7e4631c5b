"""Recording how a Python process ends, and what `multiprocessing` means for a ring."""

import atexit
import functools
import gc
import os
import sys
import threading
import traceback
import warnings
from types import TracebackType
from typing import Any, NoReturn

from ._exceptions import describe, uncaught
from ._native import mark_exit, note_collection, record_exception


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


def _record_if_uncaught() -> None:
    if (error := uncaught()) is not None:
        record_exception(describe(error))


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
            record_exception(describe(error))
        return previous(*args, **keywords)

    setattr(traceback, function, report)
