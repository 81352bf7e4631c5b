"""How a timed block or a span ended, judged by the exception that left it."""

import inspect
import sys

from ._native import is_collecting


def status_of(error: BaseException) -> str:
    """Returns a span's status. A timer counts `ok` and an early `close()` as a success."""
    if isinstance(error, SystemExit):
        return "ok" if error.code in (None, 0) else "error"
    if isinstance(error, GeneratorExit) and _was_collected(error):
        return "unfinished"
    return "error" if isinstance(error, Exception) else "cancelled"


def _was_collected(error: GeneratorExit) -> bool:
    """A consumer may close a generator or let go of it, but nobody does that to a coroutine."""
    where = error.__traceback__
    is_coroutine = where is not None and where.tb_frame.f_code.co_flags & inspect.CO_COROUTINE != 0
    return is_coroutine or is_collecting() or sys.is_finalizing()


def message_of(error: BaseException) -> str:
    """Returns its `repr`. An error in that must not replace the program's own exception."""
    try:
        return repr(error)
    except Exception:
        return type(error).__name__
