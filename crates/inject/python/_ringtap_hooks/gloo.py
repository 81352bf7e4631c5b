"""Lets gloo's threads finish with their tensors before the interpreter shuts down.

A thread needs Python's lock to let go of a tensor that Python has seen, and PyTorch aborts if the
interpreter shuts down while the thread waits for that lock. The hooks show Python every tensor of a
collective, even one that only C++ would have had, so they would make that abort more likely.
"""

from __future__ import annotations

import os
import time

_THREAD_NAME = b"pt_gloo_runloop"
_SLEEPING = b"S"
#: The seconds between looks at the threads. Python's lock is free for them in that time.
_PAUSE = 0.001
#: A thread also sleeps while it waits for Python's lock, so one look is not enough.
_QUIET_LOOKS = 3
#: The most seconds to wait. A thread can stay busy with a collective that is still pending.
_LONGEST_WAIT = 1


def wait_until_threads_sleep() -> None:
    deadline = time.monotonic() + _LONGEST_WAIT
    # Each read gives up Python's lock, and a busy thread can then keep it for 5 ms.
    threads = [it for it in _all_threads() if time.monotonic() < deadline and _state_if_gloo(it)]
    quiet_looks = 0
    while threads and quiet_looks < _QUIET_LOOKS and time.monotonic() < deadline:
        time.sleep(_PAUSE)
        states = (_state_if_gloo(it) for it in threads if time.monotonic() < deadline)
        quiet_looks = quiet_looks + 1 if all(it in (_SLEEPING, None) for it in states) else 0


def _all_threads() -> list[str]:
    try:
        return os.listdir("/proc/self/task")
    except OSError:
        return []


def _state_if_gloo(thread: str) -> bytes | None:
    """Returns Linux's letter for the thread's state, or None if it is not gloo's or has ended."""
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as file:
            # The name comes first, and has at most 15 bytes.
            start = file.read(64)
    except OSError:
        return None
    return start.partition(b"(%s) " % _THREAD_NAME)[2][:1] or None
