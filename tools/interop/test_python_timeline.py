"""What Python's threads leave in the timeline, and reading it back."""

import _thread
import dataclasses
import fractions
import json
import math
import queue
import sys
import threading

import numpy
import pytest

import ringtap as package
from support import PATIENCE, Process, run, wait_until


@pytest.fixture
def tracer(scratch):
    with package.Tracer("ring", dir=scratch) as tracer:
        yield tracer


def activities(path, **options):
    (timeline,) = package.read_timeline(path, **options)
    return timeline.activities


def lanes_used(writer):
    return package.read_status(writer.path)[0].lanes["used"]


def on_thread(name, work):
    thread = threading.Thread(target=work, name=name)
    thread.start()
    thread.join()


HANGS = """
import threading, ringtap

def load():
    with ringtap.time("load"):
        ringtap.mark("queue full")

with ringtap.global_tracer().kernel_span("step") as step, step.child("wait"):
    loader = threading.Thread(target=load, name="loader")
    loader.start()
    loader.join()
    ringtap.record_value("loss", 0.5)
    ringtap.record_value("loss", float("nan"))
    with ringtap.time("all_reduce"):
        print(threading.get_native_id(), flush=True)
        input()
"""


def test_a_killed_program_shows_what_each_thread_was_doing(ringtap, scratch):
    with Process(sys.executable, "-c", HANGS, env={"RINGTAP_DIR": str(scratch)}) as process:
        main = int(wait_until("it hangs", process.stdout))
        assert [(it.name, it.at_least) for it in activities(scratch, last=0)] == [
            ("step", False),
            ("wait", False),
            ("all_reduce", False),
        ]
    (timeline,) = package.read_timeline(scratch)
    assert (timeline.writer, timeline.pid) == ("crashed", main)
    assert [(it.thread_name, it.type, it.name, it.at_least) for it in timeline.activities] == [
        ("MainThread", "value", "loss", False),
        ("MainThread", "value", "loss", False),
        ("MainThread", "execution", "step", True),
        ("MainThread", "span", "wait", True),
        ("MainThread", "execution", "all_reduce", True),
        ("loader", "mark", "queue full", False),
        ("loader", "execution", "load", False),
    ]

    ring, *printed = map(json.loads, run(ringtap, "timeline", "--json", scratch).splitlines())
    found = dataclasses.asdict(timeline)
    assert math.isnan(found["activities"][1]["value"])
    found["activities"][1]["value"] = "NaN"
    absent = dict.fromkeys(["group", "group_generation", "sequence", "peer", "bytes", "status"])
    assert found.pop("activities") == [absent | it for it in printed]
    assert found.pop("groups") == found.pop("devices") == [] and found | {"type": "ring"} == ring
    assert package.read_timeline(scratch, last=1)[0].omitted == 2

    (summary,) = package.summarize(scratch)
    assert [(it.name, it.thread_id, it.at_least) for it in summary.open_executions] == [
        ("step", main, True),
        ("all_reduce", main, True),
    ]
    (loss,) = summary.values
    assert (loss.ring, loss.name, math.isnan(loss.value)) == (summary.source, "loss", True)


def test_a_value_is_anything_with_a_float(tracer):
    class Loss:
        def __float__(self):
            return 0.1

    given = [Loss(), 3, True, numpy.float32(1.5), fractions.Fraction(1, 4), math.inf, -math.inf]
    for value in given:
        tracer.record_value("\udc80", value)
    for wrong in (lambda: tracer.record_value("loss", "1"), lambda: tracer.mark(1)):
        with pytest.raises(TypeError):
            wrong()
    found = activities(tracer.path)
    assert [(it.value, type(it.value)) for it in found] == [(float(it), float) for it in given]
    assert [(it.name, it.value) for it in package.summarize(tracer.path)[0].values] == [
        ("\\udc80", -math.inf)
    ]


FIRST_RECORDS = {
    "timer": lambda it: it.time("k")(int)(),
    "span": lambda it: it.span("k").finish(),
    "trace": lambda it: it.finish_trace(it.start_trace("k")[0]),
    "mark": lambda it: it.mark("k"),
    "value": lambda it: it.record_value("k", 1),
}


@pytest.mark.parametrize("record", FIRST_RECORDS.values(), ids=FIRST_RECORDS)
def test_a_thread_has_its_name_in_every_ring(scratch, record):
    with package.Tracer(dir=scratch) as first, package.Tracer(dir=scratch) as second:
        for name in ("worker", "é" * 40):
            on_thread(name, lambda: [record(it) for it in (first, second, first, second)])
        for ring in (first, second):
            names = sorted(it.thread_name for it in activities(ring.path))
            assert names == ["worker"] * 2 + ["é" * 16] * 2


def test_the_name_is_read_only_at_the_first_record_and_by_prepare_thread(scratch, tracer):
    other = package.Kernels(dir=scratch)
    names = []

    def work():
        for name in ("first", "second"):
            threading.current_thread().name = name
            tracer.mark("m")
            other.mark("m")
        names.append(activities(tracer.path)[-1].thread_name)
        names.append(tracer.prepare_thread())
        names.append(activities(tracer.path)[-1].thread_name)

    on_thread("unused", work)
    assert names == ["first", True, "second"]


def test_a_foreign_thread_records_and_is_not_registered_with_threading(tracer):
    before = threading.enumerate()
    done = queue.SimpleQueue()
    _thread.start_new_thread(lambda: done.put((tracer.mark("m"), _thread.get_native_id())), ())
    _, thread_id = done.get(timeout=PATIENCE)
    assert [it.thread_id for it in activities(tracer.path)] == [thread_id]
    assert set(threading.enumerate()) <= set(before)


def test_only_a_call_that_needs_a_lane_takes_one(scratch, tracer):
    tracer.emit("custom", "x", 1)
    tracer.time("k")
    tracer.metrics("k")
    tracer.now_unix_ns()
    assert lanes_used(tracer) == 0
    assert (tracer.prepare_thread(), lanes_used(tracer)) == (True, 1)
    with package.Writer(dir=scratch) as plain, package.Writer(dir=scratch, lanes="on") as laned:
        assert (plain.prepare_thread(), laned.prepare_thread()) == (False, True)
        (timeline,) = package.read_timeline(plain.path)
    assert (timeline.has_timeline, timeline.activities, len(timeline.notes)) == (False, [], 1)


def test_a_forked_child_names_its_thread_in_its_own_ring(scratch):
    program = """
import os, threading, ringtap
kernels = ringtap.Kernels("job")
kernels.mark("parent")
if os.fork():
    os.wait()
else:
    threading.current_thread().name = "forked"
    kernels.mark("child")"""
    run(sys.executable, "-c", program, env={"RINGTAP_DIR": str(scratch)})
    found = package.read_timeline(scratch)
    assert [[(it.name, it.thread_name) for it in ring.activities] for ring in found] == [
        [("parent", "MainThread")],
        [("child", "forked")],
    ]
