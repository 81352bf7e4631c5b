"""Lets gloo's threads finish with their tensors before a group is freed or the process exits.

A thread needs Python's lock to let go of a tensor that Python has seen. The hooks show Python every
tensor of a collective, even one that only C++ would have had. While a thread waits for that lock,
PyTorch aborts if the interpreter shuts down, and deadlocks if DDP frees the thread's group.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from . import raise_if_of_program
from .pytorch import torch

_THREAD_NAME = b"pt_gloo_runloop"
_SLEEPING = b"S"
#: The seconds between looks at the threads. Python's lock is free for them in that time.
_PAUSE = 0.001
#: A thread also sleeps while it waits for Python's lock, so one quiet look is not enough.
_QUIET_LOOKS = 3
#: The most seconds to wait. A thread can stay busy with a collective that is still pending.
_LONGEST_WAIT = 1

#: Whether any collective has passed through the hooks.
has_seen_tensors = False


def wait_when_groups_are_destroyed() -> None:
    """Nothing can free a group before `destroy_process_group` has called one of these functions."""
    module = torch.distributed.distributed_c10d
    for name in ("_unregister_process_group", "_unregister_all_process_groups"):
        setattr(module, name, _followed_by_wait(getattr(module, name)))


def _followed_by_wait(unregister: Callable[..., None]) -> Callable[..., None]:
    def unregister_and_wait(*args: Any, **keywords: Any) -> None:
        unregister(*args, **keywords)
        wait_until_threads_sleep()

    return unregister_and_wait


def wait_until_threads_sleep() -> None:
    """They must all sleep at once, because one can be waiting for a lock that another holds."""
    deadline = time.monotonic() + _LONGEST_WAIT
    threads = _all_threads() if has_seen_tensors else []
    quiet_looks = 0
    while states := _gloo_states(threads, deadline):
        quiet_looks = quiet_looks + 1 if set(states.values()) == {_SLEEPING} else 0
        if quiet_looks == _QUIET_LOOKS:
            return
        threads = list(states)
        time.sleep(_PAUSE)


def _gloo_states(threads: list[str], deadline: float) -> dict[str, bytes]:
    """Returns the states of the threads that are gloo's. It looks at none after the deadline."""
    # Each read gives up Python's lock, and a busy thread can then keep it for 5 ms.
    states = {it: _state_if_gloo(it) for it in threads if time.monotonic() < deadline}
    return {thread: state for thread, state in states.items() if state}


def _all_threads() -> list[str]:
    try:
        return os.listdir("/proc/self/task")
    except OSError as error:
        raise_if_of_program(error)
        return []


def _state_if_gloo(thread: str) -> bytes | None:
    """Returns Linux's letter for the thread's state, or None if it is not gloo's or has ended."""
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as file:
            # The line starts with the thread's id, its name of at most 15 bytes, and its state.
            start = file.read(64)
    except OSError as error:
        raise_if_of_program(error)
        return None
    return start.partition(b"(%s) " % _THREAD_NAME)[2][:1] or None
