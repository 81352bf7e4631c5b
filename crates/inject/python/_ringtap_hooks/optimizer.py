"""Times each optimizer's `step`, as the kernel `<class>.step`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from . import library, pytorch
from .pytorch import not_compiled, torch

#: The ids of the optimizers that are in a step. A subclass's step may call its base class's.
_stepping: set[int] = set()


def install(before_step: Callable[[], None] | None) -> None:
    """Wraps the wrapper of each class's `step`. PyTorch's own hooks miss a step that raises."""
    add_profiling = torch.optim.Optimizer.profile_hook_step

    def profile_hook_step(step: Callable[..., Any]) -> Callable[..., Any]:
        return _timed(add_profiling(step), before_step)

    torch.optim.Optimizer.profile_hook_step = staticmethod(profile_hook_step)


def _timed(step: Callable[..., Any], before_step: Callable[[], None] | None) -> Callable[..., Any]:
    def timed_step(*args: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return step(*args, **keywords)
        execution = _start(args, before_step)
        success = False
        try:
            result = step(*args, **keywords)
            success = True
            return result
        finally:
            if execution is not None:
                _stepping.discard(id(args[0]))
                library.finish(execution, success)

    return functools.wraps(step)(not_compiled(timed_step, nor_its_calls=False))


@not_compiled
def _start(args: tuple[Any, ...], before_step: Callable[[], None] | None) -> int | None:
    if not pytorch.is_on or not args or id(args[0]) in _stepping:
        return None
    try:
        if before_step is not None:
            before_step()
        library.prepare_thread()
        name = library.encode(f"{type(args[0]).__name__}.step")
        execution: int = library.start(name, len(name))
        _stepping.add(id(args[0]))
        return execution
    except Exception as error:
        pytorch.turn_off(error)
        return None
