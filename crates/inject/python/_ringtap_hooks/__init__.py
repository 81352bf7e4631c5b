"""The hooks that record a Python program under `ringtap run`.

This runs at the start of every Python, so it imports the rest only when that is needed.
"""

import os
import sys

from . import endings, imports

_has_started = False


def start() -> None:
    global _has_started
    if _has_started:
        return
    _has_started = True
    sources = os.environ.get("RINGTAP_HOOKS", "").split(",")
    endings.watch_exit()
    if "exceptions" in sources:
        endings.watch_exceptions()
    if "collectives" in sources or "optimizer" in sources:
        imports.after("torch", lambda _: _hook_pytorch(sources))
    if "cuda" in sources:
        from . import cupti

        cupti.install()
    if "nixl" in sources:
        from . import nixl

        nixl.install()


def _hook_pytorch(sources: list[str]) -> None:
    from . import pytorch

    pytorch.install(sources)


def is_from_signal_handler(error: BaseException) -> bool:
    """Returns whether a signal handler raised `error`.

    Python passes a handler the frame that it interrupts. So this looks in the traceback for a
    function that has its caller's frame as an argument.
    """
    where = error.__traceback__
    while where is not None and where.tb_next is not None:
        for value in list(where.tb_next.tb_frame.f_locals.values()):
            if any(it is where.tb_frame for it in (value if type(value) is tuple else [value])):
                return True
        where = where.tb_next
    return isinstance(error, KeyboardInterrupt)


def raise_if_of_program(error: Exception) -> None:
    """A hook must not swallow what one of the program's signal handlers raises while it runs."""
    try:
        if is_from_signal_handler(error):
            raise error
    finally:
        # The traceback has this frame, so a cycle would keep the program's frames and tensors.
        del error


def notice(message: str) -> None:
    """Prints one line on standard error, if that is possible."""
    import contextlib

    with contextlib.suppress(Exception):
        sys.stderr.write(f"ringtap: {' '.join(message.split())}\n")
