"""Which span is current.

It is in a context variable, so that tasks inherit it. But a generator shares its caller's context,
and Python has no hook for a `yield`. So a decorator swaps the variable around each step. In any
other generator, the frame *holds* the span instead, and a look at the stack finds it.
"""

import contextlib
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import ContextVar, Token
from types import FrameType
from typing import Any

from ._span import Span

_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
#: The functions that enter or leave a block on behalf of their caller.
_GO_BETWEENS = frozenset(
    ("__enter__", "__exit__", "__aenter__", "__aexit__", "enter_context", "enter_async_context")
)

_CURRENT: "ContextVar[Block | None]" = ContextVar("ringtap.span", default=None)
#: The innermost block that each generator holds, by the id of its frame.
_HELD: "weakref.WeakValueDictionary[int, Block]" = weakref.WeakValueDictionary()


def find() -> Span | None:
    """Returns the span of the innermost block that the calling code is in."""
    block = _unless_withdrawn(_CURRENT.get())
    if _HELD:
        entered_in = block and block.frame
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not entered_in:
            if frame.f_code.co_flags & _YIELDS and (held := _HELD.get(id(frame))):
                return held.span
            frame = frame.f_back
    return None if block is None else block.span


def owner_of(frame: FrameType) -> FrameType:
    """Returns the frame that has the `with` statement, past any context managers in between."""
    while (caller := frame.f_back) is not None:
        code = frame.f_code
        if code.co_flags & _YIELDS:
            # The generator of a `@contextmanager` yields in order to run its caller's block.
            if caller.f_globals is not vars(contextlib):
                break
        elif code.co_name not in _GO_BETWEENS:
            break
        frame = caller
    return frame


def _unless_withdrawn(block: "Block | None") -> "Block | None":
    while block is not None and block.is_withdrawn:
        block = block.outer
    return block


class Block:
    """A stretch of code in which one span is current. Leaving its `with` block ends the span."""

    __slots__ = ("__weakref__", "_token", "frame", "is_withdrawn", "outer", "span")

    def __init__(self, span: Span) -> None:
        self.span = span
        #: Where the block was entered, until it is left.
        self.frame: FrameType | None = None
        self.outer: Block | None = None
        #: Whether it was left out of order or in another context, and so could not be removed.
        self.is_withdrawn = False
        self._token: Token[Block | None] | None = None

    def __enter__(self) -> "Block":
        self.enter(owner_of(sys._getframe(1)))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._leave()
        self.span.__exit__(kind, error, traceback)

    def enter(self, frame: FrameType) -> None:
        self.frame = frame
        if frame.f_code.co_flags & _YIELDS and not _is_followed(frame):
            self.outer = _HELD.get(id(frame))
            _HELD[id(frame)] = self
        else:
            self.outer = _unless_withdrawn(_CURRENT.get())
            self._token = _CURRENT.set(self)

    def follow(self, work: Any) -> Any:
        """Wraps a generator or a coroutine. From now on, the span is current only in its steps."""
        self._leave()
        if inspect.iscoroutine(work):
            return _Steps(self.span, work).run_async(work)
        is_async = isinstance(work, AsyncGenerator)
        return (_AsyncGeneratorSteps if is_async else _GeneratorSteps)(self.span, work)

    def _leave(self) -> None:
        frame = self.frame
        token = self._token
        self.frame = self._token = None
        if frame is None:
            return
        if token is None:
            self._release(id(frame))
        elif _unless_withdrawn(_CURRENT.get()) is self and _reset(token):
            # A task that outlives the block keeps it, but must not keep all of its ancestors.
            self.outer = None
        else:
            self.is_withdrawn = True

    def _release(self, holder: int) -> None:
        self.is_withdrawn = True
        innermost = _unless_withdrawn(_HELD.pop(holder, None))
        if innermost is not None:
            _HELD[holder] = innermost


def _reset(token: "Token[Block | None]") -> bool:
    """Returns False in another context than the token's, as when a task is garbage-collected."""
    try:
        _CURRENT.reset(token)
    except ValueError:
        return False
    return True


class _Steps:
    """Gives `work` a current span of its own, whichever thread, task or context resumes it."""

    def __init__(self, span: Span, work: Any) -> None:
        self._work = work
        self._outermost = Block(span)
        self._innermost: Block | None = self._outermost

    def run(self, step: Callable[..., Any], *args: Any) -> Any:
        token = self._resume()
        try:
            return step(*args)
        finally:
            self._suspend(token)

    async def run_async(self, step: Awaitable[Any]) -> Any:
        token = self._resume()
        try:
            return await step
        finally:
            self._suspend(token)

    def _resume(self) -> "Token[Block | None]":
        self._outermost.frame = sys._getframe(1)
        return _CURRENT.set(self._innermost)

    def _suspend(self, token: "Token[Block | None]") -> None:
        self._outermost.frame = None
        innermost = _CURRENT.get()
        if _reset(token):
            self._innermost = innermost


def _is_followed(generator: FrameType) -> bool:
    caller = generator.f_back
    return caller is not None and caller.f_code in (_Steps.run.__code__, _Steps.run_async.__code__)


class _GeneratorSteps(_Steps, Generator[Any, Any, Any]):
    def send(self, value: Any) -> Any:
        return self.run(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self.run(self._work.throw, *error)

    def close(self) -> None:
        self.run(self._work.close)


class _AsyncGeneratorSteps(_Steps):
    def asend(self, value: Any) -> Awaitable[Any]:
        return self.run_async(self._work.asend(value))

    def athrow(self, error: BaseException) -> Awaitable[Any]:
        return self.run_async(self._work.athrow(error))

    def aclose(self) -> Awaitable[Any]:
        return self.run_async(self._work.aclose())
