"""The parts of a timer that are not native: pickling, and what `torch.compile` sees."""

from collections.abc import Callable
from typing import Any, TypeVar

from ._native import Handle, Timer

F = TypeVar("F", bound=Callable[..., Any])


class InertTimer:
    """What `torch.compile` sees of a timer. It records nothing."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, function: F) -> F:
        return function


def reduce(timer: Timer, kernels: Handle, kernel_id: str) -> tuple[Any, ...]:
    """Implements `Timer.__reduce__`. A subclass keeps its attributes, but no block stays open."""
    return _received, (type(timer), kernels, kernel_id), getattr(timer, "__dict__", None)


def _received(kind: type[Timer], kernels: Handle, kernel_id: str) -> Timer:
    timer = kind.__new__(kind)
    Timer.__init__(timer, kernels, kernel_id)
    return timer
