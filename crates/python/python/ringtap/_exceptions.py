"""The text that a ring keeps of an exception. The hooks of `ringtap run` use this file too.

It must not import `traceback`. After a Ctrl-C, importing a module that calls `eval` makes Python
exit with 1 instead of dying of SIGINT.
"""

from __future__ import annotations

import sys

_LAST_FRAMES = 8
#: With these, an exception's text fits the 3,064 bytes that a ring has for it.
_HEADLINE_BYTES = 600
_CAUSE_BYTES = 300
_FRAME_BYTES = 250


def uncaught() -> BaseException | None:
    """The interpreter sets `sys.last_value` as it reports an exception that left the program."""
    error: BaseException | None = getattr(sys, "last_value", None)
    where = getattr(error, "__traceback__", None)
    is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
    return error if where and where.tb_frame.f_back is None and not is_interactive else None


def describe(error: BaseException) -> str:
    """Returns its type and message, its last frames in Python's order, and any root cause."""
    lines = [_shorten(_headline(error), _HEADLINE_BYTES)]
    frames = []
    where = error.__traceback__
    while where is not None:
        frames.append((where.tb_frame.f_code, where.tb_lineno))
        where = where.tb_next
    for code, line in frames[-_LAST_FRAMES:]:
        place = f'File "{code.co_filename}", line {line}, in {code.co_name}'
        lines.append(f"  {_shorten(place, _FRAME_BYTES)}")
    if (cause := _root_cause(error)) is not error:
        lines.append(f"Caused by {_shorten(_headline(cause), _CAUSE_BYTES)}")
    return "\n".join(lines)


def _headline(error: BaseException) -> str:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    try:
        message = str(error).lstrip()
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
