"""Drives `mock_cupti.cpp` from a program under `ringtap run`. MOCK_CUPTI names its library."""

import ctypes
import os
from collections.abc import Callable

from support import wait_until

_LIBRARY = ctypes.CDLL(os.environ["MOCK_CUPTI"])


class _Gpu:
    """Each attribute is one of the library's functions, without the `mock_`."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = _LIBRARY[f"mock_{name}"]
        function.restype = ctypes.c_uint64 if name in ("get", "now") else ctypes.c_uint32

        def call(*arguments: int | str) -> int:
            words = [
                it.encode() if isinstance(it, str) else ctypes.c_uint64(it) for it in arguments
            ]
            result: int = function(*words)
            return result

        setattr(self, name, call)
        return call


gpu = _Gpu()


def run_many(name: str, count: int, stream: int = 0) -> None:
    """Launches a kernel of 1 us many times, and runs each launch at once."""
    for _ in range(count):
        gpu.run(gpu.launch(name, stream), 1000)


def wait_for_records() -> None:
    wait_until("every buffer is back", lambda: gpu.get("held_bytes") == 0)


def pause(message: str = "ready") -> None:
    """Prints a line, and waits for the check to send one."""
    print(message, flush=True)
    os.read(0, 1)
