"""Records how the process ends: an uncaught exception, or the code that it gives to `os._exit`."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, NoReturn

LIBRARY_PATH = os.path.join(
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "libringtap_inject.so"
)
_LIBRARY_MODULE = f"{__package__}.library"
#: With these, torchrun only reports what happened to its ranks, so they create no ring.
_OF_LAUNCHERS = ("ChildFailedError", "SignalException")
#: The seconds for which `os._exit` waits for an import.
_LONGEST_IMPORT = 2

_original_exit = os._exit


def watch_exit() -> None:
    """`os._exit` runs no exit handler, and `multiprocessing` ends each forked worker with it."""
    os._exit = _exit


def _exit(status: int) -> NoReturn:
    try:
        if isinstance(status, int):
            _record_exit(status)
    finally:
        # Even a signal handler's exception must not let a forked child run on.
        _original_exit(status)


def _record_exit(status: int) -> None:
    if _LIBRARY_MODULE in sys.modules:
        sys.modules[_LIBRARY_MODULE].exit(status)
        return
    # NVTX loads the library without Python's knowledge.
    with open("/proc/self/maps", "rb") as mappings:
        if os.fsencode(os.path.basename(LIBRARY_PATH)) not in mappings.read():
            return

    def import_and_record() -> None:
        try:
            from . import library

            library.exit(status)
        except Exception:
            pass
        finished.release()

    # A watchdog may be exiting because another thread is stuck with the import lock.
    finished = _thread.allocate_lock()
    finished.acquire()
    _thread.start_new_thread(import_and_record, ())
    finished.acquire(timeout=_LONGEST_IMPORT)


def watch_exceptions() -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, where: TracebackType | None) -> None:
        _record_if_uncaught()
        previous(kind, error, where)

    # The hook runs before the wait for other threads, which may never end. The second look is for a
    # program that replaces the hook.
    sys.excepthook = hook
    atexit.register(_record_if_uncaught)
    imports.after("multiprocessing.process", _watch_workers)


def _record_if_uncaught() -> None:
    if getattr(sys, "last_value", None) is not None:
        _record(None)


def _record(error: BaseException | None) -> None:
    """Records `error`, or else the exception that has left the program, if one has."""
    try:
        from . import exceptions

        error = exceptions.uncaught() if error is None else error
        if error is None:
            return
        is_interrupt = isinstance(error, KeyboardInterrupt)
        is_own_fault = not is_interrupt and type(error).__name__ not in _OF_LAUNCHERS
        # Importing `ctypes` now would change the exit status after a Ctrl-C: see `exceptions`.
        if is_own_fault or _LIBRARY_MODULE in sys.modules:
            from . import library

            library.record_exception(exceptions.describe(error), may_create_ring=is_own_fault)
    except Exception:
        # The program's own traceback is what the user needs to see now.
        pass


def _watch_workers(module: Any) -> None:
    """`multiprocessing` catches a worker's exception itself."""
    process_class = module.BaseProcess
    bootstrap = process_class._bootstrap

    def bootstrap_and_record(process: Any, *args: Any, **keywords: Any) -> Any:
        run = process.run

        def run_and_record() -> None:
            del process.run
            try:
                run()
            except SystemExit as request:
                # `torch.multiprocessing.spawn` catches the exception too, and then exits.
                if request.code and request.__context__ is not None:
                    _record(request.__context__)
                raise
            except BaseException as error:
                _record(error)
                raise

        process.run = run_and_record
        return bootstrap(process, *args, **keywords)

    process_class._bootstrap = bootstrap_and_record
