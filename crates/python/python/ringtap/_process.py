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
        from multiprocessing.util import Finalize, register_after_fork

        # Its forked children end with os._exit, which would look like a crash.
        def end_cleanly(_: object = None) -> None:
            Finalize(None, mark_clean_exit, exitpriority=-100)

        end_cleanly()
        # A child that is still importing its main has yet to clear its finalizers.
        register_after_fork(sys.modules[__name__], end_cleanly)
