"""Exported traces, read back from real receivers; and the real OpenTelemetry SDK's, read by us."""

import json
import subprocess

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from collector import Collector, Reply, attributes, spans
from servers import Jaeger, OtelTui, get
from support import build, infos, run, wait_until

ATTRIBUTES = {"model": "7b", "tokens": 512, "temperature": 0.5, "cached": False}


def record(scratch, **env):
    """Runs the example, and gives its traceparent."""
    request = build("--example", "request")
    return run(request, env={"RINGTAP_DIR": str(scratch), **env}).strip()


def exported(ringtap, scratch):
    """Each span as OTLP/JSON has it, by name."""
    (group,) = json.loads(run(ringtap, "trace", "export", scratch))["resourceSpans"]
    return {span["name"]: span for span in group["scopeSpans"][0]["spans"]}


def test_otlp_decodes_field_by_field_and_a_failed_export_can_be_repeated(ringtap, scratch):
    _, trace_id, root_id, _ = record(scratch).split("-")
    with Collector(Reply(400)) as collector:
        export = [ringtap, "trace", "export", scratch, "--endpoint", collector.url]
        assert subprocess.run(export, capture_output=True).returncode == 1
        run(*export)
    (body,) = collector.accepted("/v1/traces")
    found, as_json = {span.name: span for _, span in spans(body)}, exported(ringtap, scratch)
    assert spans(body)[0][0]["service.name"] == "inference" and len(found) == 4
    for name, span in found.items():
        assert (span.trace_id.hex(), span.parent_span_id.hex()) == (
            trace_id,
            "" if name == "request" else root_id,
        )
        times = (str(span.start_time_unix_nano), str(span.end_time_unix_nano))
        assert (span.span_id.hex(), *times) == tuple(
            as_json[name][it] for it in ("spanId", "startTimeUnixNano", "endTimeUnixNano")
        )
    main_thread = {"thread.id": infos(ringtap, scratch)[0]["pid"]}
    assert found["request"].kind == 2
    assert attributes(found["request"].attributes) == ATTRIBUTES | main_thread
    assert (found["decode"].status.code, found["decode"].status.message) == (2, "no token in time")
    assert attributes(found["decode"].attributes) == {
        "device.id": "gpu1",
        "ringtap.status": "timeout",
        **main_thread,
    }
    (event,) = found["copy"].events
    assert (event.name, attributes(event.attributes)) == ("pinned", {"pages": 16})


@pytest.mark.parametrize("format", ["otlp", "otlp-json", "jaeger"])
def test_the_collectors_receiver_reads_otlp_back(ringtap, scratch, format):
    _, trace_id, root_id, _ = record(scratch).split("-")
    with OtelTui() as receiver:
        run(ringtap, "trace", "export", scratch, "--format", format, "--endpoint", receiver.url)
        receiver.wait_for(r"inference .* request")
        receiver.press("Down", "Enter")
        screen = receiver.wait_for(rf"(?s)decode.*{root_id}|{root_id}.*decode")
        for text in [
            trace_id,
            "prefill",
            "kind: Server",
            "tokens: 512",
            "temperature: 0.5",
            "cached: false",
        ]:
            assert text in screen, screen
        receiver.press("Down", "Down", "Down")
        screen = receiver.wait_for("no token in time")
        assert f"parent span id: {root_id}" in screen and "device.id: gpu1" in screen, screen


def test_jaeger_reads_zipkin_back(ringtap, scratch):
    trace_id = record(scratch).split("-")[1]
    ours = exported(ringtap, scratch)
    with Jaeger() as jaeger:
        run(ringtap, "trace", "export", scratch, "--format=zipkin", "--endpoint", jaeger.zipkin)
        wait_until("Jaeger has it", lambda: len(jaeger.trace(trace_id)["spans"]) == 4)
        found = {span["operationName"]: span for span in jaeger.trace(trace_id)["spans"]}
    for name, span in found.items():
        start, end = (int(ours[name][f"{it}TimeUnixNano"]) for it in ("start", "end"))
        assert (span["spanID"], span["startTime"], span["duration"]) == (
            ours[name]["spanId"],
            start // 1000,
            (end - start) // 1000,
        )
        assert "".join(it["spanID"] for it in span["references"]) == ours[name].get(
            "parentSpanId", ""
        )
    tags = {name: {it["key"]: it["value"] for it in span["tags"]} for name, span in found.items()}
    assert {
        "span.kind": "server",
        "tokens": "512",
        "temperature": "0.5",
        "cached": "false",
    }.items() <= tags["request"].items()
    assert {"error": True, "device.id": "gpu1", "ringtap.status": "timeout"}.items() <= tags[
        "decode"
    ].items()
    assert "no token in time" in tags["decode"].values()
    (log,) = found["copy"]["logs"]
    assert log["timestamp"] == int(ours["copy"]["events"][0]["timeUnixNano"]) // 1000
    assert log["fields"][0]["value"] == '"pinned": {"pages":16}'


def test_what_jaeger_serves_is_read_as_the_trace_that_it_was_sent(ringtap, scratch, tmp_path):
    trace_id = record(scratch).split("-")[1]
    with Jaeger() as jaeger:
        run(ringtap, "trace", "export", scratch, "--format=zipkin", "--endpoint", jaeger.zipkin)
        wait_until("Jaeger has it", lambda: len(jaeger.trace(trace_id)["spans"]) == 4)
        (tmp_path / "download").write_text(get(f"{jaeger.query}/api/traces/{trace_id}"))
    ours, theirs = exported(ringtap, scratch), exported(ringtap, tmp_path / "download")
    assert theirs.keys() == ours.keys()
    for name, span in ours.items():
        for key in ("traceId", "spanId", "parentSpanId", "kind", "status"):
            assert theirs[name][key] == span[key], (name, key)
        assert theirs[name]["startTimeUnixNano"] == span["startTimeUnixNano"][:-3] + "000"
    assert theirs["copy"]["events"][0]["attributes"] == ours["copy"]["events"][0]["attributes"]


def test_the_sdks_protobuf_and_json_are_read_alike(ringtap, tmp_path):
    provider, finished = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(finished))
    sdk = provider.get_tracer("test")
    with sdk.start_as_current_span("outer", attributes={"loss": float("inf"), "ids": ["a", "b"]}):
        sdk.start_span("inner", attributes=ATTRIBUTES).end()
    request = encode_spans(finished.get_finished_spans())
    (tmp_path / "json").write_text(MessageToJson(request))
    (tmp_path / "protobuf").write_bytes(request.SerializeToString())
    found = exported(ringtap, tmp_path / "protobuf")
    assert found == exported(ringtap, tmp_path / "json")
    assert found["inner"]["parentSpanId"] == found["outer"]["spanId"]
    assert found["outer"]["attributes"][0]["value"] == {"doubleValue": "Infinity"}


def test_perfetto_gets_no_slices_that_partly_overlap_on_a_track(ringtap, scratch):
    record(scratch)
    events = json.loads(run(ringtap, "trace", "export", scratch, "--format=perfetto"))[
        "traceEvents"
    ]
    tracks = {it["tid"]: it["args"]["name"] for it in events if it["name"] == "thread_name"}
    slices = {it["name"]: tracks[it["tid"]] for it in events if it["ph"] == "X"}
    assert slices == {"request": "host", "copy": "gpu0", "prefill": "gpu0 (2)", "decode": "gpu1"}


def test_a_traceparent_passes_both_ways_with_the_sdk_whose_spans_we_analyse(
    ringtap, scratch, tmp_path
):
    provider, finished, w3c = (
        TracerProvider(),
        InMemorySpanExporter(),
        TraceContextTextMapPropagator(),
    )
    provider.add_span_processor(SimpleSpanProcessor(finished))
    sdk, headers = provider.get_tracer("test"), {}
    with sdk.start_as_current_span("gateway") as gateway:
        w3c.inject(headers)
        ours = record(scratch, TRACEPARENT=headers["traceparent"])
        sdk.start_span("callback", w3c.extract({"traceparent": ours})).end()
    (tmp_path / "sdk.json").write_text(MessageToJson(encode_spans(finished.get_finished_spans())))
    (analysis,) = map(
        json.loads,
        run(ringtap, "trace", "analyze", "--json", scratch, tmp_path / "sdk.json").splitlines(),
    )
    assert (analysis["trace_id"], analysis["span_count"]) == (f"{gateway.context.trace_id:032x}", 6)
    assert analysis["problems"] == []
    assert [step["name"] for step in analysis["critical_path"]][:2] == ["gateway", "request"]
    assert (
        sum(step["exclusive_ns"] for step in analysis["critical_path"])
        == gateway.end_time - gateway.start_time
    )
