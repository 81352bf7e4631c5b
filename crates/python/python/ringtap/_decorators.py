"""Wrappers that time a call until its work is done. Each is of the same kind as its function."""

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, cast

from ._compile import is_tracing
from ._current import Block

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]
#: Starts an execution or a span, which ends with the `with` block of its result.
Start = Callable[[], contextlib.AbstractContextManager[Any]]
Wrap = Callable[[Function, Start], Function]


def timed(function: F, start: Start) -> F:
    """Wraps a function, a coroutine function, a generator function or an async generator's."""
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(timed(function.__func__, start)))
    wrap = _lazy_wrap_for(function)
    if wrap is None:
        wrap = _wrap_decorated if _lazy_wrap_for(inspect.unwrap(function)) else _wrap_function
    wrapper = wrap(function, start)
    # `torch.compile` keeps its results by code object, so timed functions must not share one.
    name = getattr(function, "__name__", "function")
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"timed_{name}")
    return cast(F, functools.wraps(function)(wrapper))


def _lazy_wrap_for(function: Function) -> Wrap | None:
    """Returns the wrapper for a function whose work happens after the call has returned."""
    for candidate in (function, type(function).__call__):
        if inspect.isasyncgenfunction(candidate):
            return _wrap_async_generator
        if inspect.isgeneratorfunction(candidate):
            return _wrap_generator
        if inspect.iscoroutinefunction(candidate):
            return _wrap_coroutine
    return None


def _wrap_function(function: Function, start: Start) -> Function:
    def wrapper(*args: Any, **keywords: Any) -> Any:
        if is_tracing():
            return function(*args, **keywords)
        with start():
            return function(*args, **keywords)

    return wrapper


def _wrap_coroutine(function: Function, start: Start) -> Function:
    async def wrapper(*args: Any, **keywords: Any) -> Any:
        with start():
            return await function(*args, **keywords)

    return wrapper


def _wrap_generator(function: Function, start: Start) -> Function:
    def wrapper(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        if is_tracing():
            return (yield from function(*args, **keywords))
        with start() as started:
            return (yield from _follow(started, function(*args, **keywords)))

    return wrapper


def _wrap_async_generator(function: Function, start: Start) -> Function:
    async def wrapper(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        with start() as started:
            inner = _follow(started, function(*args, **keywords))
            step = _first_step(inner)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    return wrapper


def _follow(started: object, work: Any) -> Any:
    """A span is current only while its work runs. A timer needs no such care."""
    return started.follow(work) if isinstance(started, Block) else work


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Hides `inner` from the event loop, which would close it while its wrapper does the same."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _wrap_decorated(function: Function, start: Start) -> Function:
    """For a generator or a coroutine behind another decorator, which may or may not pass it on."""

    def wrapper(*args: Any, **keywords: Any) -> Any:
        if is_tracing():
            return function(*args, **keywords)
        with contextlib.ExitStack() as running:
            started = running.enter_context(start())
            result = function(*args, **keywords)
            for is_of_kind, wrap in (
                (inspect.isasyncgen, _wrap_async_generator),
                (inspect.isgenerator, _wrap_generator),
                (inspect.iscoroutine, _wrap_coroutine),
            ):
                if is_of_kind(result):
                    return _hand_over(_follow(started, result), wrap, running.pop_all())
            return result

    return wrapper


def _hand_over(work: Any, wrap: Wrap, running: contextlib.ExitStack) -> Any:
    """Wraps work that has been created already. What is `running` ends when the work does."""
    return wrap(lambda: work, running.pop_all)()
