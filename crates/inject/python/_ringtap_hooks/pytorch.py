"""Installs the hooks on PyTorch, and turns them off if they don't understand it."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from . import notice, raise_if_of_program

F = TypeVar("F", bound=Callable[..., Any])

torch: Any = sys.modules["torch"]
#: The hooks rely on PyTorch's internals as they are from the first of these versions to the second.
#: In 2.7, destroying a gloo group can deadlock on a tensor that Python has seen.
_OLDEST = (2, 9)
_TOO_NEW = (3, 0)

#: Once this is false, each hook only calls what it wraps.
is_on = True


def install(sources: list[str]) -> None:
    try:
        version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
        if not _OLDEST <= version < _TOO_NEW:
            raise ValueError("the hooks are for versions 2.9 and later of PyTorch 2")
        before_step = None
        if "collectives" in sources and torch.distributed.is_available():
            from . import collectives, completion

            collectives.install()
            # DDP has just waited for its last collective, where no hook sees it.
            before_step = completion.end_those_done
        if "optimizer" in sources:
            from . import optimizer

            optimizer.install(before_step)
    except Exception as error:
        turn_off(error)


def turn_off(error: Exception) -> None:
    global is_on
    try:
        raise_if_of_program(error)
        if is_on:
            is_on = False
            version = getattr(torch, "__version__", "of an unknown version")
            notice(f"PyTorch {version} is not recorded: {type(error).__name__}: {error}")
    finally:
        # This breaks a cycle, as in `raise_if_of_program`.
        del error


def not_compiled(function: F, *, nor_its_calls: bool = True) -> F:
    """Keeps `torch.compile` from compiling a function that runs between two compiled graphs.

    `torch.compiler.disable` would do so too, but importing what it needs takes a second.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    for_calls = skip if nor_its_calls else frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, for_calls))
    return function
