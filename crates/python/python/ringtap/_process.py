"""What `multiprocessing` means for a ring."""

import sys
import warnings

from ._native import mark_clean_exit


def is_child() -> bool:
    """Whether `multiprocessing` started this process, which may still be importing its main."""
    module = sys.modules.get("multiprocessing")
    return module is not None and (
        module.parent_process() is not None or hasattr(module.current_process(), "_inheriting")
    )


def note_opening(problem: str | None) -> None:
    if problem:
        warnings.warn(f"ringtap: telemetry is disabled: {problem}", RuntimeWarning, stacklevel=3)
    elif is_child():
        from multiprocessing.util import Finalize

        # Its forked children end with os._exit, which would look like a crash.
        Finalize(None, mark_clean_exit, exitpriority=-100)
