"""Timers and spans are native, but they behave like ordinary Python objects."""

import contextlib
import copy
import gc
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringtap as package

PAUSE_NS = 20_000_000


@pytest.fixture
def tracer(scratch):
    with package.Tracer("ring", dir=scratch) as tracer:
        yield tracer


def counts(tracer, kernel="k"):
    found = tracer.metrics(kernel)
    return found.succeeded, found.failed, found.in_flight


def spans(tracer):
    return {span["name"]: span for it in package.read_traces(tracer.path) for span in it.spans}


class Counting(package.Timer):
    def __init__(self, kernels):
        super().__init__(kernels, "k")
        self.entries = 0

    def __enter__(self):
        self.entries += 1
        return super().__enter__()


def test_a_timer_can_be_made_subclassed_and_copied(tracer):
    counting = Counting(tracer)
    with package.Timer(tracer, "k"), counting, counting, copy.copy(tracer.time(kernel_id="k")):
        assert counts(tracer) == (0, 0, 4)
        assert copy.deepcopy(counting) is counting is weakref.ref(counting)()
    assert (counting.entries, counts(tracer)) == (2, (4, 0, 0))
    assert type(tracer.time("k")) is package.Timer


def test_a_timer_takes_attributes_and_is_collected_in_a_cycle(tracer):
    timer = tracer.time("k")
    timer.itself = timer
    reference = weakref.ref(timer)
    del timer
    gc.collect()
    assert reference() is None


def test_a_pickled_timer_keeps_its_class_and_its_attributes_but_no_open_block(tracer, scratch):
    with (counting := Counting(tracer)):
        received = pickle.loads(pickle.dumps(counting))
    with received:
        assert (type(received), received.entries) == (Counting, 2)
    found = package.read_kernels(scratch)
    assert [(it.succeeded, it.failed, it.in_flight) for it in found] == [(1, 0, 0)] * 2


def test_a_writer_that_holds_its_own_timer_and_span_is_still_collected(scratch):
    tracer = package.Tracer(dir=scratch)
    tracer.timer = tracer.time("k")
    tracer.request = tracer.span("request")
    del tracer
    gc.collect()
    assert [(it.writer, it.left_open) for it in package.read_status(scratch)] == [("exited", 1)]


def test_an_open_block_does_not_keep_its_frames_variables_alive(tracer):
    timer = tracer.time("k")

    def enter():
        variable = threading.Event()
        timer.__enter__()
        return weakref.ref(variable)

    assert (enter()(), counts(tracer)) == (None, (0, 0, 1))


@pytest.mark.parametrize("stack_is_first", [True, False])
def test_a_stack_that_another_thread_closes_ends_a_shared_timers_newest_block(
    tracer, stack_is_first
):
    timer = tracer.time("k")
    stack = contextlib.ExitStack()
    if stack_is_first:
        stack.enter_context(timer)
    with timer, ThreadPoolExecutor(1) as pool:
        time.sleep(PAUSE_NS / 1e9)
        started = time.monotonic_ns()
        inner = contextlib.ExitStack()
        inner.enter_context(timer)
        pool.submit(inner.close).result()
        assert tracer.metrics("k").total_ns <= time.monotonic_ns() - started
    stack.close()
    assert counts(tracer) == (2 + stack_is_first, 0, 0)


def test_a_span_is_a_span_and_a_subclass_starts_the_children_too(scratch):
    class Tagging(package.Tracer):
        def span(self, name, *args, parent=None):
            assert parent is None or isinstance(parent, str)
            return super().span(f"tagged {name}", *args, parent=parent)

    with Tagging(dir=scratch) as tracer:
        with tracer.span("root") as root, root.child("child") as child:
            child.note = "mine"
            assert type(child) is package.Span and weakref.ref(child)().note == "mine"
        found = spans(tracer)
    assert found["tagged child"]["parent_id"] == found["tagged root"]["span_id"]
    assert root.traceparent.split("-")[2] == found["tagged root"]["span_id"]


def test_a_kernel_span_is_a_span_and_an_execution(tracer):
    parent = f"00-{7:032x}-{8:016x}-01"
    with tracer.kernel_span(
        "k", "gpu0", "server", {"a": 1}, parent=parent, correlation_id="req-1"
    ) as span:
        assert counts(tracer) == (0, 0, 1)
        with pytest.raises(KeyError), span.kernel_child("failing", "gpu1", "client", {"b": 2}):
            raise KeyError
        with span.kernel_child("on device") as child:
            child.set_times(1000, 1500)
        span.kernel_child("dropped")
    found = spans(tracer)
    keys = ("device_id", "kind", "attributes", "status", "parent_id")
    assert [found["k"][key] for key in keys] == ["gpu0", "server", {"a": 1}, "ok", f"{8:016x}"]
    root = found["k"]["span_id"]
    assert [found["failing"][key] for key in keys] == ["gpu1", "client", {"b": 2}, "error", root]
    assert (found["k"]["correlation_id"], found["dropped"]["status"]) == ("req-1", "unfinished")
    assert [counts(tracer, it) for it in ("k", "failing", "dropped")] == [
        (1, 0, 0),
        (0, 1, 0),
        (0, 1, 0),
    ]
    assert tracer.metrics("k").total_ns == found["k"]["end_unix_ns"] - found["k"]["start_unix_ns"]
    assert tracer.metrics("on device").total_ns == 500


def test_a_kernel_span_counts_even_if_it_is_not_sampled(scratch):
    with package.Tracer(dir=scratch, sample_ratio=0) as tracer:
        with tracer.kernel_span("k") as span, span.kernel_child("k"):
            pass
        assert (counts(tracer), spans(tracer)) == ((2, 0, 0), {})


def test_a_span_has_the_id_of_the_thread_that_started_it(tracer):
    with ThreadPoolExecutor(1) as pool:
        span, other = pool.submit(
            lambda: (tracer.span("other"), threading.get_native_id())
        ).result()
    span.finish()
    with tracer.span("open"):
        found = {name: it["thread_id"] for name, it in spans(tracer).items()}
    assert found == {"other": other, "open": threading.get_native_id()}
