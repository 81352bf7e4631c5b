"""Staying out of what `torch.compile` compiles. Nothing here imports PyTorch."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def traced_as(substitute: Callable[..., Any]) -> Callable[[F], F]:
    """Makes the compiler read `substitute` in place of a function. Python's calls pay nothing."""

    def mark(function: F) -> F:
        # PyTorch itself marks its wrappers in this way.
        function._torchdynamo_inline = substitute  # type: ignore[attr-defined]
        return function

    return mark


@traced_as(lambda: True)
def is_tracing() -> bool:
    """Whether the compiler is reading the calling code, rather than Python running it."""
    return False


def stand_in(inert: object) -> Any:
    """Returns what the compiler should see in place of a timer or a span.

    It can trace `inert`, but it gives up on a whole function that has a graph break inside a
    context manager of ours. A `nullcontext` has no such cost, but has none of our methods.
    """
    return contextlib.nullcontext() if _result_is_only_entered() else inert


def _result_is_only_entered() -> bool:
    """Whether the result of the calls that are being traced goes into a `with` that has no `as`."""
    try:
        root: Any = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
        caller = root.output.current_tx.parent
        while caller.next_instruction.opname == "RETURN_VALUE":
            caller = caller.parent
        first, second = caller.instructions[caller.instruction_pointer :][:2]
        return first.opname in ("SETUP_WITH", "BEFORE_WITH") and second.opname == "POP_TOP"
    except Exception:
        # These are PyTorch's internals. Without them, `fullgraph=True` still gives one graph.
        return False


# What `torch.compiler.assume_constant_result` sets: the compiler runs the function as it is.
_result_is_only_entered._dynamo_marked_constant = True  # type: ignore[attr-defined]
