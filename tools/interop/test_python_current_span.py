"""The current span: who sees it, and which parent each new span gets."""

import asyncio
import contextlib
import contextvars
import copy
import functools
import gc
import inspect
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringtap as package
from ringtap import current_span
from support import run

REMOTE = f"00-{7:032x}-{8:016x}-01"


@pytest.fixture
def tracer(scratch):
    with package.Tracer(dir=scratch) as tracer:
        yield tracer
    assert current_span() is None


@pytest.fixture
def span(tracer):
    return tracer.scoped_span


@pytest.fixture
def leaf(span):
    """Records a span that shows, by its parent, what was current."""
    return lambda name: span(name)(lambda: None)()


def recorded(directory):
    return [span for trace in package.read_traces(directory) for span in trace.spans]


def parents(directory):
    """The name of each span's parent, or its id if it is not in the directory."""
    spans = recorded(directory)
    names = {it["span_id"]: it["name"] for it in spans}
    found = {it["name"]: names.get(it["parent_id"], it["parent_id"]) for it in spans}
    assert len(found) == len(spans)
    return found


def statuses(directory):
    return {it["name"]: it["status"] for it in recorded(directory)}


def elsewhere(function, *args):
    """Calls it on a new thread in a copy of the context, as Starlette resumes a generator."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function, *args).result()


def test_blocks_and_calls_nest(span, leaf, scratch):
    @span("call", "gpu0", "client", {"a": 1})
    def call(value):
        """Doubles."""
        current_span().set_attribute("value", value)
        leaf("in call")
        return 2 * value

    with span("root", correlation_id="req-1") as root:
        assert current_span() is root and type(root) is package.Span
        assert call(4) == 8 and call.__doc__ == "Doubles."
        leaf("after call")
    leaf("after root")
    assert parents(scratch) == {
        "root": None,
        "call": "root",
        "in call": "call",
        "after call": "root",
        "after root": None,
    }
    (trace,) = package.read_traces(scratch, ids=["req-1"])
    shown = [trace.spans[1][key] for key in ("device_id", "kind", "attributes")]
    assert shown == ["gpu0", "client", {"a": 1, "value": 4}]
    with pytest.raises(TypeError, match="not function"):
        span(call)


def test_a_plain_span_neither_finds_the_current_span_nor_becomes_it(tracer, span, leaf, scratch):
    with span("scoped"), tracer.span("plain"):
        leaf("leaf")
    assert parents(scratch) == {"scoped": None, "plain": None, "leaf": "scoped"}


def test_an_explicit_parent_wins(span, leaf, scratch):
    with span("local"):
        with span("continued", parent=REMOTE):
            leaf("leaf")
        with span("invalid", parent="nonsense"), span("absent", parent=None):
            pass
        with span("not sampled", parent=REMOTE[:-1] + "0"):
            leaf("not sampled either")
    assert parents(scratch) == {
        "local": None,
        "continued": f"{8:016x}",
        "leaf": "continued",
        "invalid": None,
        "absent": "invalid",
    }
    assert len(package.read_traces(scratch, ids=[f"{7:032x}"])[0].spans) == 2


def test_all_tracers_share_the_current_span(span, scratch):
    class Tagging(package.Tracer):
        def span(self, name, *args, parent=None):
            return super().span(f"tagged {name}", *args, parent=parent)

    off = package.Tracer(enable="off")
    with span("root"), off.scoped_span("off"), Tagging(dir=scratch).scoped_span("child"):
        pass
    assert parents(scratch) == {"root": None, "tagged child": "root"}


@pytest.mark.parametrize("shared", ["decorator", "block"])
def test_many_tasks_share_one_scope(span, scratch, shared):
    scope = span("request")

    async def handle(number, barrier):
        current_span().set_attribute("number", number)
        await barrier.wait()
        async with span("step", attributes={"number": number}):
            await barrier.wait()
        raise KeyError(number)

    async def in_block(*args):
        async with scope:
            await handle(*args)

    async def main():
        barrier = asyncio.Barrier(50)
        handler = scope(handle) if shared == "decorator" else in_block
        assert inspect.iscoroutinefunction(handler)
        async with span("root"):
            await asyncio.gather(
                *(handler(it, barrier) for it in range(50)), return_exceptions=True
            )

    asyncio.run(main())
    by_id = {it["span_id"]: it for it in recorded(scratch)}
    steps = [it for it in by_id.values() if it["name"] == "step"]
    assert len(steps) == 50
    for step in steps:
        request = by_id[step["parent_id"]]
        assert request["attributes"] == step["attributes"]
        assert request["message"] == f"KeyError({step['attributes']['number']})"
        assert by_id[request["parent_id"]]["name"] == "root"


def test_threads_have_their_own_span_unless_they_are_given_a_context(span, leaf, scratch):
    barrier = threading.Barrier(4)

    def work(number):
        with span(f"thread {number}"):
            barrier.wait()
            leaf(f"leaf {number}")
            barrier.wait()

    with span("root"), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
        asyncio.run(asyncio.to_thread(leaf, "given"))
    assert parents(scratch) == {
        "root": None,
        "given": "root",
        **{f"thread {it}": None for it in range(4)},
        **{f"leaf {it}": f"thread {it}" for it in range(4)},
    }


def test_a_task_that_outlives_its_span_keeps_it_but_not_its_ancestors(span, leaf, scratch):
    async def background(root):
        gc.collect()
        assert root() is None
        leaf("late")

    async def main():
        with span("root"):
            root = weakref.ref(current_span())
            with span("request"):
                task = asyncio.create_task(background(root))
        await task

    asyncio.run(main())
    assert parents(scratch)["late"] == "request"


def test_exceptions_and_cancellation_end_the_span_and_restore_the_outer_one(span, scratch):
    @span("failed")
    def fail():
        raise KeyError("k")

    @span("cancelled")
    async def hang():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def main():
        async with span("root") as root:
            with pytest.raises(KeyError):
                fail()
            assert current_span() is root
            with pytest.raises(asyncio.CancelledError):
                await hang()
            assert current_span() is root

    asyncio.run(main())
    assert statuses(scratch) == {"root": "ok", "failed": "error", "cancelled": "cancelled"}


@pytest.mark.parametrize("is_decorated", [False, True])
@pytest.mark.parametrize("resume", [lambda step, it: step(it), elsewhere])
def test_a_generator_keeps_its_span_to_itself(span, leaf, scratch, is_decorated, resume):
    def steps():
        with span("inner"):
            yield
            leaf("second step")
            with span("innermost"):
                yield
            span("call")(leaf)("in call")
        leaf("last step")

    def with_block():
        with span("stream"):
            yield from steps()

    with span("root") as root:
        stream = span("stream")(steps)() if is_decorated else with_block()
        resume(next, stream)
        assert current_span() is root
        with span("consumer") as consumer:
            resume(next, stream)
            assert current_span() is consumer
    assert resume(list, stream) == []
    assert parents(scratch) == {
        "root": None,
        "stream": "root",
        "inner": "stream",
        "second step": "inner",
        "innermost": "inner",
        "call": "inner",
        "in call": "call",
        "last step": "stream",
        "consumer": "root",
    }
    assert set(statuses(scratch).values()) == {"ok"}


@pytest.mark.parametrize("is_decorated", [False, True])
def test_an_async_generator_keeps_its_span_to_itself(span, leaf, scratch, is_decorated):
    async def async_leaf(name):
        await asyncio.sleep(0)
        leaf(name)

    async def steps():
        async with span("inner"):
            yield
            await async_leaf("second step")
            yield
        await async_leaf("last step")

    async def with_block():
        async with span("stream"):
            async for item in steps():
                yield item

    async def main():
        async with span("root") as root:
            stream = span("stream")(steps)() if is_decorated else with_block()
            await anext(stream)
            assert current_span() is root
            # The consumer's task runs while yet another task is in the middle of a step.
            await asyncio.gather(anext(stream), async_leaf("consumer's task"))
            assert [it async for it in stream] == []

    asyncio.run(main())
    assert parents(scratch) == {
        "root": None,
        "stream": "root",
        "inner": "stream",
        "second step": "inner",
        "last step": "stream",
        "consumer's task": "root",
    }
    assert set(statuses(scratch).values()) == {"ok"}


@pytest.mark.parametrize("is_decorated", [False, True])
def test_only_a_decorated_generator_passes_its_spans_to_tasks(span, leaf, scratch, is_decorated):
    async def steps():
        yield
        await asyncio.to_thread(leaf, "first")
        with span("inner"):
            yield
            await asyncio.to_thread(leaf, "second")

    async def main():
        with span("root"):
            async for _ in span("stream")(steps)() if is_decorated else steps():
                pass

    asyncio.run(main())
    found = [parents(scratch)[it] for it in ("first", "second")]
    assert found == (["stream", "inner"] if is_decorated else ["root", "root"])


def test_a_decorated_generator_still_takes_values_and_exceptions(span, leaf, scratch):
    def echo(name):
        try:
            yield (yield)
        except KeyError:
            leaf(f"{name} caught")
            return "result"
        finally:
            leaf(f"{name} cleaned")

    thrown, closed = (span(name)(echo)(name) for name in ("thrown", "closed"))
    assert [next(thrown), next(closed), thrown.send(5)] == [None, None, 5]
    with pytest.raises(StopIteration, match="result"):
        thrown.throw(KeyError())
    closed.close()
    assert parents(scratch) == {
        "thrown": None,
        "closed": None,
        "thrown caught": "thrown",
        "thrown cleaned": "thrown",
        "closed cleaned": "closed",
    }
    assert [statuses(scratch)[it] for it in ("thrown", "closed")] == ["ok", "cancelled"]


def test_an_async_generator_that_is_cancelled_or_left_cleans_up_in_its_span(span, leaf, scratch):
    async def stream(name):
        try:
            yield
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            leaf(f"after {name}")

    async def main():
        cancelled, left = (span(name)(stream)(name) for name in ("cancelled", "left"))
        await anext(left)
        await anext(cancelled)
        with pytest.raises(asyncio.CancelledError):
            await anext(cancelled)
        assert current_span() is None
        return left

    asyncio.run(main())
    for name in ("cancelled", "left"):
        assert (parents(scratch)[f"after {name}"], statuses(scratch)[name]) == (name, "cancelled")


def test_work_behind_another_decorator_keeps_its_span_to_itself(span, leaf, scratch):
    def hidden(function):
        return functools.wraps(function)(lambda: function())

    @span("generator")
    @hidden
    def generator():
        yield leaf("in generator")

    @span("async generator")
    @hidden
    async def async_generator():
        yield leaf("in async generator")

    @span("coroutine")
    @hidden
    async def coroutine():
        leaf("in coroutine")

    async def main():
        first, second, third = generator(), async_generator(), coroutine()
        assert [current_span() for _ in first] == [current_span() async for _ in second] == [None]
        await third

    asyncio.run(main())
    names = ("generator", "async generator", "coroutine")
    assert parents(scratch) == dict.fromkeys(names) | {f"in {it}": it for it in names}
    assert set(statuses(scratch).values()) == {"ok"}


def test_a_context_manager_opens_its_span_for_its_caller(span, leaf, scratch):
    @contextlib.contextmanager
    def managed(name):
        with span(name):
            yield

    @contextlib.asynccontextmanager
    async def async_managed(name):
        async with span(name):
            yield

    def generator():
        with contextlib.ExitStack() as stack:
            stack.enter_context(managed("held"))
            yield
            leaf("in held")

    async def main():
        async with async_managed("outer"):
            with managed("inner") as _:
                for _ in generator():
                    await asyncio.to_thread(leaf, "consumer")

    asyncio.run(main())
    assert parents(scratch) == {
        "outer": None,
        "inner": "outer",
        "held": "inner",
        "in held": "held",
        "consumer": "inner",
    }


def test_a_block_that_is_left_out_of_order_or_elsewhere_does_not_stay_current(span):
    first, second, third = (contextlib.ExitStack() for _ in range(3))
    with span("root") as root:
        first.enter_context(span("first"))
        middle = second.enter_context(span("second"))
        third.enter_context(span("third"))
        first.close()
        elsewhere(third.close)
        assert current_span() is middle
        second.close()
        assert current_span() is root
        inherited = contextvars.copy_context()
    assert inherited.run(current_span) is root


def test_work_that_is_collected_ends_as_unfinished_and_leaves_nothing_behind(span, scratch):
    references = []

    def generator(cycle):
        with span("held"):
            references.append(weakref.ref(current_span()))
            yield

    @span("coroutine")
    async def coroutine(cycle):
        references.append(weakref.ref(current_span()))
        await asyncio.sleep(0)

    cycle = []
    cycle += [generator(cycle), coroutine(cycle)]
    for work in cycle:
        contextvars.Context().run(work.send, None)
    del cycle, work
    with span("collector") as collector:
        gc.collect()
        assert current_span() is collector
    assert [it() for it in references] == [None, None]
    assert statuses(scratch) == {"held": "unfinished", "coroutine": "unfinished", "collector": "ok"}


def test_a_scope_can_be_copied_while_it_is_open(span, scratch):
    with (scope := span("k")), copy.deepcopy(scope), pickle.loads(pickle.dumps(scope)):
        pass
    assert [it["status"] for it in recorded(scratch)] == ["ok"] * 3


def test_a_forked_child_continues_the_trace_in_its_own_process_wide_ring(scratch):
    program = """
import os, sys, ringtap
work = ringtap.span("in child")(lambda: None)
assert ringtap.current_span() is None and os.listdir(os.environ["RINGTAP_DIR"]) == []
with ringtap.span("root"):
    if os.fork() == 0:
        work()
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 3"""
    run(sys.executable, "-W", "error", "-c", program, env={"RINGTAP_DIR": str(scratch)})
    assert parents(scratch) == {"root": None, "in child": "root"}
    assert statuses(scratch) == {"root": "ok", "in child": "ok"}
    assert len({it["resource"]["process.pid"] for it in recorded(scratch)}) == 2
