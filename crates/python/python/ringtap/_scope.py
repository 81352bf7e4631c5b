"""Spans that find their own parent, and what `torch.compile` sees in their place."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import _current
from ._compile import is_tracing, stand_in
from ._current import Block, owner_of
from ._decorators import timed
from ._span import Attributes, Span, _InertSpan

if TYPE_CHECKING:
    from ._tracing import Tracer

F = TypeVar("F", bound=Callable[..., Any])


def current_span() -> Span | None:
    """Returns the innermost span of `ringtap.span` or `Tracer.scoped_span`, or None outside any.

    In code that `torch.compile` compiles, it always returns a span that records nothing.
    """
    if is_tracing():
        return cast(Span, _InertSpan())
    return _current.find()


class SpanScope:
    """Starts a span for each `with` block or decorated call, and makes it the current span there.

    `ringtap.span` and `Tracer.scoped_span` return one. Threads and tasks may share it.
    """

    def __init__(
        self,
        tracer: "Tracer",
        name: str,
        device_id: str,
        kind: str,
        attributes: Attributes,
        parent: str | None,
        correlation_id: str | None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a span's name is a str, not {type(name).__name__}")
        self._tracer = tracer
        self._details = (name, device_id, kind, attributes)
        self._parent = parent
        self._correlation_id = correlation_id
        self._open: list[Block] = []

    def __call__(self, function: F) -> F:
        return timed(function, self._start)

    def __enter__(self) -> Span:
        if is_tracing():
            return cast(Span, _InertSpan())
        return self._enter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not is_tracing() and (block := self._take(sys._getframe(1))):
            block.__exit__(kind, error, traceback)

    async def __aenter__(self) -> Span:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __reduce__(self) -> tuple[Any, ...]:
        """No block stays open in a copy."""
        return SpanScope, (self._tracer, *self._details, self._parent, self._correlation_id)

    def _start(self) -> Block:
        tracer = self._tracer
        parent = _current.find() if self._parent is None else self._parent
        if not tracer._overrides_span:
            return Block(Span(tracer, *self._details, parent, self._correlation_id, False))
        start = functools.partial(tracer.span, *self._details)
        if self._correlation_id is not None:
            start = functools.partial(start, correlation_id=self._correlation_id)
        return Block(start(parent=parent.traceparent if isinstance(parent, Span) else parent))

    def _enter(self, caller: FrameType) -> Span:
        block = self._start()
        block.enter(owner_of(caller))
        self._open.append(block)
        return block.span

    def _take(self, caller: FrameType) -> Block | None:
        """Takes the newest block that the same frame entered, or else the current or the newest."""
        # A copy, because other threads may be using the list.
        blocks = self._open[::-1]
        if len(blocks) > 1:
            frame = owner_of(caller)
            span = _current.find()
            own = [it for it in blocks if it.frame is frame]
            blocks = own or [it for it in blocks if it.span is span] or blocks
        if not blocks:
            return None
        self._open.remove(blocks[0])
        return blocks[0]


def inert_scope(*_: Any, **__: Any) -> Any:
    """What compiled code calls in place of any function that returns a scope."""
    return stand_in(_InertScope())


class _InertScope:
    def __enter__(self) -> _InertSpan:
        return _InertSpan()

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, function: F) -> F:
        return function
