"""Holds the tensors that have a Python object only because they passed through the hooks.

Whoever drops the last C++ reference to such a tensor must take Python's lock. While
one of gloo's threads waits for that, PyTorch aborts if the interpreter shuts down, and deadlocks if
DDP frees the thread's group. So the hooks keep a C++ reference, a pin, until it is the last one.
"""

from __future__ import annotations

import sys
import time
from typing import Any

from .pytorch import torch

#: Besides those of its containers, `_pin_within` finds three references to every tensor: its
#: loop's, `getrefcount`'s, and one that PyTorch keeps. Any further one is the program's.
_ALWAYS_THERE = 3
#: The C++ references to a tensor that nothing else needs: its Python object's, and its pin.
_OF_HOOKS = 2
#: The seconds between sweeps, for each pin. So sweeping takes a small, fixed share of the time.
_PAUSE_PER_PIN = 20e-6

#: Each tensor and its pin, by the tensor's id. Those that are left at exit must stay pinned.
pinned: dict[int, tuple[Any, Any]] = {}
_next_sweep = 0.0


def pin_unless_of_program(args: tuple[Any, ...], group_index: int) -> None:
    """Pins each CPU tensor among an operator's arguments that the program doesn't have."""
    # The group's Python object is new for each call, so only the call's tuples refer to it.
    tuples = sys.getrefcount(args[group_index]) - 1
    if _pin_within(args, containers=tuples):
        sweep_if_due()


def pin_results(value: object) -> None:
    """A future's value can have tensors that were not arguments, such as views of the output."""
    if type(value) is list:
        _pin_within(value, containers=1)


def _pin_within(values: tuple[Any, ...] | list[Any], *, containers: int) -> bool:
    has_pinned = False
    for value in values:
        if type(value) is list:
            has_pinned |= _pin_within(value, containers=1)
        elif type(value) is torch.Tensor and sys.getrefcount(value) <= containers + _ALWAYS_THERE:
            with torch._C.DisableTorchFunction():
                if value.is_cpu and id(value) not in pinned:
                    pinned[id(value)] = (value, torch._C.ScriptList([value]))
                    has_pinned = True
    return has_pinned


def sweep_if_due() -> None:
    if time.monotonic() >= _next_sweep:
        sweep()


def sweep() -> None:
    """Releases each tensor that nothing else needs."""
    global _next_sweep
    # A tensor can hold older ones, as a view or through its autograd graph.
    for key in reversed(list(pinned)):
        if _is_unused(key):
            pinned.pop(key, None)
    _next_sweep = time.monotonic() + len(pinned) * _PAUSE_PER_PIN


def _is_unused(key: int) -> bool:
    entry = pinned.get(key)
    with torch._C.DisableTorchFunction():
        return entry is not None and entry[0]._use_count() <= _OF_HOOKS


def release(tensor: object) -> None:
    pinned.pop(id(tensor), None)
