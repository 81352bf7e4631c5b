"""The span processor, with the real OpenTelemetry SDK."""

import gc
import json
import os
import random
import signal
import sys
import tracemalloc

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import ringtap as package
from support import Process, run, wait_until

SET_UP = """
import os, signal, sys, ringtap
from opentelemetry.sdk.trace import TracerProvider
provider = TracerProvider()
provider.add_span_processor(ringtap.otel.SpanProcessor())
otel = provider.get_tracer("test")
"""


def instrumented(directory, limits=None, **settings):
    """Returns an SDK provider that writes to a ring of its own."""
    provider = TracerProvider(shutdown_on_exit=False, span_limits=limits)
    tracer = package.Tracer(dir=directory, **settings)
    provider.add_span_processor(package.otel.SpanProcessor(tracer))
    return provider


def recorded(directory):
    traces = package.read_traces(directory)
    return {it["name"]: it | {"trace_id": trace.trace_id} for trace in traces for it in trace.spans}


def statuses(directory):
    return {name: it["status"] for name, it in recorded(directory).items()}


def test_importing_ringtap_does_not_import_opentelemetry():
    program = """
import sys
from ringtap import *
assert not hasattr(otel, "other") and not any("opentelemetry" in it for it in sys.modules)
from ringtap.otel import SpanProcessor
assert issubclass(SpanProcessor, sys.modules["opentelemetry.sdk.trace"].SpanProcessor)"""
    run(sys.executable, "-c", program)


def test_the_ring_has_what_the_sdk_exported(scratch):
    provider = instrumented(scratch, sample_ratio=0)
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    otel = provider.get_tracer("test")
    remote = TraceContextTextMapPropagator().extract(
        {"traceparent": f"00-{'f' * 32}-{'e' * 16}-01"}
    )
    with otel.start_as_current_span(
        "GET", remote, SpanKind.SERVER, {"a": 1, "b": "old"}
    ) as request:
        request.update_name("GET /generate")
        request.set_attributes({"b": "new", "ratio": 0.5, "warm": True, "shape": [2, 3]})
        request.add_event("queued", {"depth": 4}, timestamp=request.start_time + 5)
        request.set_status(StatusCode.OK)
        for kind in SpanKind:
            otel.start_span(kind.name, kind=kind).end()
        with pytest.raises(KeyError), otel.start_as_current_span("failing"):
            raise KeyError("k")
    otel.start_span("own times", start_time=1000).end(end_time=3000)
    assert provider.force_flush()

    found = recorded(scratch)
    assert len(found) == len(exporter.get_finished_spans()) == 8
    for span in exporter.get_finished_spans():
        attributes = span.attributes.items()
        expected = {
            "trace_id": f"{span.context.trace_id:032x}",
            "span_id": f"{span.context.span_id:016x}",
            "parent_id": span.parent and f"{span.parent.span_id:016x}",
            "kind": span.kind.name.lower(),
            "start_unix_ns": span.start_time,
            "end_unix_ns": span.end_time,
            "status": "error" if span.name == "failing" else "ok",
            "message": span.status.description or "",
            "attributes": {key: json.dumps(it) if key == "shape" else it for key, it in attributes},
        }
        assert {key: found[span.name][key] for key in expected} == expected
        for (name, unix_ns, values), event in zip(
            found[span.name]["events"], span.events, strict=True
        ):
            assert (name, unix_ns, list(values)) == (
                event.name,
                event.timestamp,
                [*event.attributes],
            )
    assert found["GET /generate"]["events"][0][2] == {"depth": 4}
    assert found["failing"]["events"][0][2]["exception.type"] == "KeyError"


def test_a_span_is_open_in_the_file_after_a_kill(scratch):
    program = """
from opentelemetry.trace import SpanKind
with otel.start_as_current_span("request", kind=SpanKind.SERVER, attributes={"id": 7}) as request:
    otel.start_span("done").end()
    with otel.start_as_current_span("hung") as hung:
        ids = hung.context
        print(f"{ids.trace_id:032x} {ids.span_id:016x} {hung.parent.span_id:016x}", hung.start_time)
        signal.pause()"""
    env = {"RINGTAP_DIR": str(scratch), "OTEL_SERVICE_NAME": "decode"}
    with Process(sys.executable, "-u", "-c", SET_UP + program, env=env) as process:
        wait_until("it hangs", process.stdout)
        process.child.kill()
        assert process.wait() == -signal.SIGKILL
        printed = process.stdout().split()
    assert statuses(scratch) == {"request": "open", "done": "ok", "hung": "open"}
    request, hung = recorded(scratch)["request"], recorded(scratch)["hung"]
    keys = ("trace_id", "span_id", "parent_id", "start_unix_ns")
    assert [str(hung[key]) for key in keys] == printed
    keys = ("span_id", "kind", "attributes", "service")
    assert [request[key] for key in keys] == [printed[2], "server", {"id": 7}, "decode"]


def test_a_forked_child_has_its_own_ring_and_leaves_its_parents_spans_alone(scratch):
    program = """
dropped = otel.start_span("dropped by the child")
with otel.start_as_current_span("request") as request:
    if os.fork() == 0:
        otel.start_span("in child").end()
        request.update_name("renamed by the child")
        del dropped
        sys.exit(0)
    assert os.wait()[1] == 0
    spans = [span for trace in ringtap.read_traces() for span in trace.spans]
    assert sorted(it["status"] for it in spans) == ["ok", "open", "open"], spans
dropped.end()"""
    run(sys.executable, "-W", "error", "-c", SET_UP + program, env={"RINGTAP_DIR": str(scratch)})
    assert statuses(scratch) == dict.fromkeys(("dropped by the child", "request", "in child"), "ok")
    request, child = recorded(scratch)["request"], recorded(scratch)["in child"]
    assert child["parent_id"] == request["span_id"] and child["resource"] != request["resource"]
    assert [it.left_open for it in package.read_status(scratch)] == [0, 0]


def test_no_span_is_kept_whether_or_not_it_is_ended(scratch):
    otel = instrumented(scratch).get_tracer("test")

    def memory_after_more_spans():
        for _ in range(500):
            otel.start_span("ended").end()
            otel.start_span("dropped")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = memory_after_more_spans()
        assert memory_after_more_spans() - before < 500 * 16
    finally:
        tracemalloc.stop()
    assert statuses(scratch) == {"ended": "ok", "dropped": "unfinished"}


def test_spans_with_the_same_ids_are_both_recorded(scratch):
    otel = instrumented(scratch).get_tracer("test")
    state = random.getstate()
    first = otel.start_span("first", start_time=1)
    random.setstate(state)
    second = otel.start_span("second", start_time=2)
    assert first.context == second.context
    first.end()
    second.end()
    found = [(it["name"], it["start_unix_ns"]) for it in package.read_traces(scratch)[0].spans]
    assert found == [("first", 1), ("second", 2)]


def test_a_span_may_outlast_the_processors_life_at_either_end(scratch):
    provider = TracerProvider(shutdown_on_exit=False)
    early = provider.get_tracer("test").start_span("early")
    with package.Tracer(dir=scratch) as tracer:
        provider.add_span_processor(package.otel.SpanProcessor(tracer))
        late = provider.get_tracer("test").start_span("late")
        early.end()
        provider.shutdown()
        tracer.span("own").finish()
    late.end()
    assert statuses(scratch) == {"early": "ok", "late": "ok", "own": "ok"}
    assert [(it.writer, it.left_open) for it in package.read_status(scratch)] == [("exited", 0)]


def test_what_either_side_drops_is_counted_once(scratch, caplog):
    limits = SpanLimits(max_span_attributes=4, max_events=3)
    otel = instrumented(scratch, limits, max_attributes=2, max_events=1).get_tracer("test")
    with otel.start_span("x" * 2000, attributes=dict.fromkeys("abcde", 1)) as span:
        for name in "1234":
            span.add_event(name)
    caplog.clear()
    (found,) = recorded(scratch).values()
    assert (found["dropped_attributes"], found["dropped_events"]) == (3, 3)
    assert "attributes 2, events 2, texts 1" in caplog.text


def test_nothing_is_raised_into_the_program(scratch, caplog):
    otel = instrumented(scratch).get_tracer("test")
    otel.start_span(7, attributes={"text": "\udc80", "huge": 2**70}).end()
    for _ in range(2):
        otel.start_span("bad start", start_time=-1).end()
        otel.start_span("bad end").end(end_time="soon")
    # The SDK would log an exception that left the processor, under its own name.
    assert [(it.name, it.message) for it in caplog.records] == [
        ("ringtap", "could not record a span")
    ]
    assert statuses(scratch) == {"7": "ok", "bad end": "unfinished"}
    assert recorded(scratch)["7"]["attributes"] == {"text": "\\udc80", "huge": str(2**70)}
    with pytest.raises(TypeError, match="ringtap.Tracer"):
        package.otel.SpanProcessor(otel)


@pytest.mark.parametrize(
    ("otel", "own", "service"),
    [
        (" decode ", "", "decode"),
        ("decode", "own", "own"),
        ("é" * 200, "", "é" * 127),
        (os.fsdecode(b"a\xffb"), "", "a\ufffdb"),
        (" ", "", None),
    ],
    ids=["plain", "overridden", "too long", "not UTF-8", "blank"],
)
def test_any_otel_service_name_is_accepted(scratch, otel, own, service):
    env = {"RINGTAP_DIR": str(scratch), "OTEL_SERVICE_NAME": otel, "RINGTAP_SERVICE": own}
    program = """
import ringtap
with ringtap.span("global"), ringtap.Tracer().span("own"):
    ringtap.Tracer(service="x").span("named").finish()"""
    run(sys.executable, "-c", program, env=env)
    found = {name: it["service"] for name, it in recorded(scratch).items()}
    service = service or package.read_status(scratch)[0].program
    assert found == {"global": service, "own": service, "named": "x"}
