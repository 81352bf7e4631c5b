"""Timers and spans give right answers in the code that people really write.

A duration is checked against the clock around it, so a slow machine can't fail a test.
"""

import asyncio
import contextlib
import contextvars
import copy
import functools
import gc
import inspect
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import ringtap as package
from support import run

PAUSE_NS = 20_000_000


@pytest.fixture
def tracer(scratch):
    with package.Tracer("ring", dir=scratch) as tracer:
        yield tracer


def pause():
    time.sleep(PAUSE_NS / 1e9)


def counts(tracer, kernel="k"):
    found = tracer.metrics(kernel)
    return found.succeeded, found.failed, found.in_flight


def exported(ringtap, tracer):
    document = json.loads(run(ringtap, "trace", "export", tracer.path))
    spans = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for span in spans:
        span["attributes"] = {it["key"]: it["value"] for it in span["attributes"]}
    return {span["name"]: span for span in spans}


def status(span):
    ours = span["attributes"].get("ringtap.status", {}).get("stringValue")
    return ours or {1: "ok", 2: "error"}[span["status"]["code"]]


def passed_on(function):
    return functools.wraps(function)(lambda *args: function(*args))


def stream(fails):
    for token in range(3):
        pause()
        yield token
    if fails:
        raise MemoryError


async def async_stream(fails):
    for token in stream(fails):
        await asyncio.sleep(0)
        yield token


async def coroutine(fails):
    return [token async for token in async_stream(fails)]


class Streamer:
    def __call__(self, fails):
        yield from stream(fails)


def drain(result):
    async def collect():
        return [it async for it in result] if inspect.isasyncgen(result) else await result

    return list(result) if inspect.isgenerator(result) else asyncio.run(collect())


@pytest.mark.parametrize("disguise", [lambda it: it, functools.partial, passed_on])
@pytest.mark.parametrize("function", [stream, async_stream, coroutine])
def test_a_decorator_times_the_whole_stream(tracer, function, disguise):
    timed = tracer.time("k")(disguise(function))
    for is_of_kind in (inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        assert is_of_kind(timed) == is_of_kind(disguise(function))
    started = time.monotonic_ns()
    assert drain(timed(False)) == [0, 1, 2]
    assert 3 * PAUSE_NS * 0.99 <= tracer.metrics("k").total_ns <= time.monotonic_ns() - started
    with pytest.raises(MemoryError):
        drain(timed(True))
    assert counts(tracer) == (1, 1, 0)


def test_a_decorator_times_a_callable_object_and_a_context_manager_stays_one(tracer):
    assert drain(tracer.time("k")(Streamer())(False)) == [0, 1, 2]
    assert tracer.metrics("k").total_ns >= 3 * PAUSE_NS * 0.99
    with tracer.time("k")(contextlib.contextmanager(lambda: (yield 7)))() as value:
        assert (value, counts(tracer)) == (7, (2, 0, 0))


def test_a_decorated_generator_still_takes_send_throw_and_close(tracer):
    closed = []

    @tracer.time("k")
    def echo():
        try:
            yield (yield "first")
        except KeyError:
            return "result"

    @tracer.time("k")
    async def async_echo():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, problem: closed.append(problem))
        it = async_echo()
        assert [await anext(it), await it.asend(2), await it.athrow(KeyError())] == [
            "first",
            2,
            "caught",
        ]
        await it.aclose()
        # The loop closes this one as it shuts down.
        main.left = async_echo()
        await anext(main.left)

    it = echo()
    assert [next(it), it.send(2)] == ["first", 2]
    with pytest.raises(StopIteration, match="result"):
        it.throw(KeyError())
    asyncio.run(main())
    assert (closed, counts(tracer)) == ([True, True], (3, 0, 0))


def on_a_new_thread(step):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(step).result()


@pytest.mark.parametrize(
    "resume", [lambda step: step(), on_a_new_thread, lambda step: contextvars.Context().run(step)]
)
def test_a_shared_timers_blocks_end_with_their_own_generators(tracer, resume):
    timer = tracer.time("k")

    def block():
        with timer:
            yield

    long, short = block(), block()
    resume(lambda: next(long))
    pause()
    started = time.monotonic_ns()
    resume(lambda: next(short))
    resume(lambda: next(long, None))
    assert tracer.metrics("k").total_ns >= PAUSE_NS * 0.99
    tracer.reset_metrics("k")
    with pytest.raises(KeyError):
        resume(lambda: short.throw(KeyError()))
    assert tracer.metrics("k").total_ns <= time.monotonic_ns() - started
    assert counts(tracer) == (0, 1, 0)


def test_an_async_generator_may_move_between_tasks_and_a_stack_may_hold_a_timer(tracer):
    timer = tracer.time("k")

    async def block():
        with timer:
            yield

    async def stacked(wait_for, then):
        with contextlib.ExitStack() as stack:
            stack.enter_context(timer)
            pause()
            await wait_for.wait()
        then.set()
        return tracer.metrics("k").total_ns

    async def main():
        it = block()
        await asyncio.ensure_future(anext(it))
        await asyncio.ensure_future(anext(it, None))
        assert counts(tracer) == (1, 0, 0)
        go, next_one = asyncio.Event(), asyncio.Event()
        asyncio.get_running_loop().call_later(0, go.set)
        return await asyncio.gather(stacked(go, next_one), stacked(next_one, go))

    # The first to enter leaves first, and has been there through both pauses.
    assert asyncio.run(main())[0] >= 2 * PAUSE_NS * 0.99
    assert counts(tracer) == (3, 0, 0)


def test_exit_zero_and_an_early_close_are_no_failures(ringtap, tracer):
    def closed_early():
        with tracer.span("closed"), tracer.time("closed"):
            yield

    it = closed_early()
    next(it)
    it.close()
    for code in (0, None, 1):
        with pytest.raises(SystemExit), tracer.span(str(code)), tracer.time(str(code)):
            sys.exit(code)
    found = {
        name: (status(it), counts(tracer, name)) for name, it in exported(ringtap, tracer).items()
    }
    assert found == {
        "closed": ("cancelled", (1, 0, 0)),
        "0": ("ok", (1, 0, 0)),
        "None": ("ok", (1, 0, 0)),
        "1": ("error", (0, 1, 0)),
    }


def test_what_is_garbage_collected_is_no_success(ringtap, tracer):
    async def never_resumed():
        with tracer.span("task"), tracer.time("k"):
            await asyncio.sleep(0)

    def in_a_cycle():
        with tracer.span("cycle"), tracer.time("k"):
            _itself = yield
            yield

    generator = in_a_cycle()
    next(generator)
    generator.send(generator)
    del generator
    never_resumed().send(None)
    tracer.span("dropped")
    tracer.time("k").__enter__()
    gc.collect()
    assert [status(it) for it in exported(ringtap, tracer).values()] == ["unfinished"] * 3
    assert counts(tracer) == (0, 3, 0)


class Hostile(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def test_a_span_keeps_the_programs_exception_and_its_text(ringtap, tracer):
    for error in (Hostile(), ValueError("não")):
        with pytest.raises(type(error)), tracer.span(type(error).__name__):
            raise error
    messages = [it["status"]["message"] for it in exported(ringtap, tracer).values()]
    assert messages == ["Hostile", "ValueError('não')"]


def test_a_copied_model_keeps_its_ring_and_any_kind_of_method_can_be_timed(tracer):
    class Model:
        static = tracer.time("k")(staticmethod(lambda: 1))
        of_class = tracer.time("k")(classmethod(lambda cls: cls))

    model = Model()
    model.tracer, model.timer = tracer, tracer.time("k")
    with model.timer, copy.deepcopy(model).tracer.time("k"):
        assert (model.static(), model.of_class()) == (1, Model)
    assert counts(tracer) == (4, 0, 0)


def test_no_attribute_raises_and_each_has_its_documented_form(tracer):
    loop = []
    loop.append(loop)
    forms = [
        (numpy.float32(1.5), 1.5),
        (numpy.float16(2), 2.0),
        (numpy.int64(7), 7),
        (numpy.bool_(True), True),
        (numpy.array(3), 3),
        (numpy.uint64(2**63 + 5), "9223372036854775813"),
        (numpy.str_("text"), "text"),
        (float("inf"), float("inf")),
        (None, "null"),
        ((2, numpy.int8(3), None, "é"), '[2, 3, null, "é"]'),
        ({"on": [True]}, '{"on": [true]}'),
        (numpy.eye(2), "[[1.0, 0.0], [0.0, 1.0]]"),
        (numpy.zeros((8, 512)), "ndarray(shape=[8, 512])"),
        (range(10**18), json.dumps(list(range(300)))[:1024]),
        ("a\udc80", "a\\udc80"),
        (["a\udc80"], '["a\\udc80"]'),
        (b"\xff", "\\xff"),
        (numpy.dtype("float16"), "float16"),
        (Path("/data"), "/data"),
        (1j, "1j"),
        (Hostile(), "<Hostile>"),
        (loop, "<list>"),
    ]
    request, _ = tracer.start_trace("\udc80", tags={n: it for n, (it, _) in enumerate(forms)})
    (span,) = tracer.finish_trace(request).spans
    found = list(span["attributes"].values())
    assert [(it, type(it)) for it in found] == [(form, type(form)) for _, form in forms]
    assert span["name"] == "\\udc80"
    with pytest.raises(OSError), tracer.span("\udc80", "\udc80") as guard, tracer.time("\udc80"):
        for value, _ in forms:
            guard.set_attribute("\udc80", value)
            guard.record_event("\udc80", {"value": value})
        raise OSError("\udc80")


def test_a_duration_may_be_a_float(tracer):
    tracer.record_execution("k", 0.0412 * 1e6)
    tracer.record_execution("k", numpy.float32(99.6))
    tracer.record_execution("k", numpy.int64(2**53 + 1))
    tracer.record_execution_start("k", 1.0)
    tracer.record_execution_end("k", 3.0)
    with tracer.span("x") as span:
        span.record_kernel_execution("k", 4.4)
    assert tracer.metrics("k").total_ns == 41200 + 100 + 2**53 + 1 + 2 + 4


def test_a_span_keeps_both_its_parent_and_its_correlation_id(ringtap, tracer):
    tracer.span("x", parent=f"00-{7:032x}-{8:016x}-01", correlation_id="req-1").finish()
    span = exported(ringtap, tracer)["x"]
    assert (span["traceId"], span["parentSpanId"]) == (f"{7:032x}", f"{8:016x}")
    assert span["attributes"]["ringtap.correlation_id"] == {"stringValue": "req-1"}


def test_a_disabled_tracer_leaves_tracing_on_downstream(tracer):
    disabled = package.Tracer(enable="off")
    request, root = disabled.start_trace("request")
    disabled.record_event(root, "event")
    disabled.finish_span(disabled.start_span(request, "child", parent=root))
    for header in (root, disabled.span("x").child("y").traceparent):
        assert header == f"00-{0:032x}-{0:016x}-00"
        with tracer.span("downstream", parent=header) as span:
            assert span.traceparent.endswith("-01")
