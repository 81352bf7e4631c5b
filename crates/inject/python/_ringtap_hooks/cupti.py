"""Shares CUPTI with the program: finds the program's own copy, and gives way to its profiler."""

from __future__ import annotations

import os
import sys

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install() -> None:
    packages = ("nvidia/cu13/lib", "nvidia/cuda_cupti/lib")
    places = [os.path.join(it, package) for it in sys.path if it for package in packages]
    # Conda keeps it with the environment's other libraries.
    places.append(os.path.join(sys.prefix, "lib"))
    # With `putenv`, the library sees the variable, and `os.environ` does not have it.
    os.putenv("_RINGTAP_CUPTI_OF_PYTHON", os.pathsep.join(filter(os.path.isdir, places)))
    imports.after("torch.autograd.profiler", _step_aside_for)


def _step_aside_for(module: Any) -> None:
    """CUPTI serves one tool at a time. Every profile begins with this function of `module`."""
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
