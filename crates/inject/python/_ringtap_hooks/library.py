"""The shared library's functions. Importing this module loads the library."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from .endings import LIBRARY_PATH

# With `PyDLL` a call keeps the GIL, which could take milliseconds to get back.
_LIBRARY = ctypes.PyDLL(LIBRARY_PATH)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = _LIBRARY[f"ringtap_hook_{name}"]
    function.restype = result
    function.argtypes = arguments
    return function


_open = _function("open", None, c_uint32, c_uint32)
_has_ring = _function("has_ring", c_bool)
_name_thread = _function("name_thread", None, c_char_p, c_size_t)
_group = _function("group", c_void_p, c_char_p, c_size_t, c_uint32, c_uint32, c_void_p)
_exception = _function("exception", None, c_char_p, c_size_t)
skip = _function("skip", None, c_void_p, c_int64)
enter = _function("enter", c_void_p, c_void_p, c_char_p, c_size_t, c_int64, c_uint64)
leave = _function("leave", None, c_void_p, c_bool)
lose_sight = _function("lose_sight", None, c_void_p, c_uint64)
start = _function("start", c_void_p, c_char_p, c_size_t)
finish = _function("finish", None, c_void_p, c_bool)
exit = _function("exit", None, c_int)
release_cupti = _function("release_cupti", None)


class _Thread(threading.local):
    is_prepared = False


_thread = _Thread()
os.register_at_fork(after_in_child=lambda: setattr(_thread, "is_prepared", False))


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def prepare_thread() -> None:
    """Creates the ring if there is none, and shows the calling thread under its Python name."""
    if _thread.is_prepared:
        return
    _thread.is_prepared = True
    _open_ring()
    # `threading.current_thread()` would register a thread that Python did not start, for good.
    for thread in threading.enumerate():
        if thread.ident == threading.get_ident():
            name = encode(thread.name)
            _name_thread(name, len(name))


def _open_ring() -> None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():
        open_as_rank(distributed.get_rank(), distributed.get_world_size())
    _open(0, 0)


def open_as_rank(rank: int, world_size: int) -> None:
    """Creates the ring now, so that a rank that never reaches a collective still has one.

    A program that starts its own workers gives them their ranks only through PyTorch.
    """
    if world_size > 1:
        _open(rank, 0 if "RANK" in os.environ else world_size)


def add_group(name: str, rank: int, size: int, members: Sequence[int]) -> int:
    """Returns the group's handle. `members` is empty if they are not known."""
    array = (c_uint32 * size)(*members) if len(members) == size else None
    encoded = encode(name)
    handle: int = _group(encoded, len(encoded), rank, size, array)
    return handle


def record_exception(description: str, *, may_create_ring: bool) -> None:
    if may_create_ring or _has_ring():
        _open_ring()
        encoded = encode(description)
        _exception(encoded, len(encoded))
