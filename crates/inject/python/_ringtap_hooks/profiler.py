"""Gives CUPTI up to `torch.profiler`, because CUPTI serves one tool at a time."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def step_aside_for(module: Any) -> None:
    """`module` is `torch.autograd.profiler`. Every profile begins by preparing it."""
    prepare = module._prepare_profiler

    def release_and_prepare(*args: Any, **keywords: Any) -> Any:
        # Even a profile of the CPU alone asks for CUPTI, and after a refusal it never asks again.
        try:
            from . import library

            library.release_cupti()
        except Exception as error:
            from . import notice, raise_if_of_program

            raise_if_of_program(error)
            notice(f"CUPTI can't be given up to torch.profiler: {error!r}")
        return prepare(*args, **keywords)

    module._prepare_profiler = release_and_prepare
