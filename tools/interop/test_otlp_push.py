"""`serve`'s pushes, to a real receiver and to a mock that misbehaves."""

import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from collector import HANG, Collector, Reply, attributes, points, record_a_request, spans
from servers import OtelTui, Serve, free_ports
from support import build, hung_workload, run, wait_until

METRICS_ONLY = {"OTEL_TRACES_EXPORTER": "none"}


def emit(ringtap, ring, *values):
    rows = "".join(f"PERFORMANCE,agent_xfer_time,{value}\n" for value in values)
    run(ringtap, "emit", ring, stdin=rows.encode())


def pushed_total(collector):
    bodies = collector.accepted("/v1/metrics")
    return sum(
        it.as_int for body in bodies[-1:] for it in points(body).get("agent_xfer_time_total", [])
    )


def pushing(ringtap, scratch, url, *flags, every="50ms", env=METRICS_ONLY):
    return Serve(
        ringtap, scratch, "--otlp-endpoint", url, "--otlp-interval", every, *flags, env=env
    )


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_a_real_receiver_takes_metrics_and_spans(ringtap, scratch, protocol):
    emit(ringtap, scratch / "ring", 7, 30)
    record_a_request(scratch)
    with (
        OtelTui() as receiver,
        pushing(
            ringtap, scratch, receiver.url, "--otlp-protocol", protocol, every="1s", env={}
        ) as serve,
    ):
        receiver.wait_for(r"inference .* request")
        receiver.press("Tab")
        receiver.wait_for(r"agent_xfer_time_us +Histogram")
        serve.terminate()
        assert "fails" not in serve.stderr()


def test_readings_that_json_has_no_number_for_arrive(ringtap, scratch):
    with (
        hung_workload(scratch / "ring"),
        Collector() as collector,
        pushing(ringtap, scratch, collector.url, "--otlp-protocol=http/json"),
    ):
        body = wait_until(
            "the values are pushed",
            lambda: next((it for it in collector.accepted("/v1/metrics") if b'loss"' in it), None),
        )
    request = ParseDict(json.loads(body), ExportMetricsServiceRequest())
    found = points(request.SerializeToString())["ringtap_value"]
    readings = {attributes(it.attributes)["name"]: str(it.as_double) for it in found}
    assert (readings["loss"], readings["norm"]) == ("nan", "inf")


def test_the_variables_set_it_up_and_sigterm_pushes_the_right_values(ringtap, scratch):
    with Collector() as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url + "/",
            "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20s3cret",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_METRIC_EXPORT_INTERVAL": "3600000",
            "OTEL_SERVICE_NAME": "node-agent",
        }
        with Serve(ringtap, scratch, "--hostname=unused", env=env) as serve:
            emit(ringtap, scratch / "ring", 7, 30)
            serve.terminate()
        (request,) = collector.requests
    assert (request.headers["authorization"], request.headers["content-encoding"]) == (
        "Bearer s3cret",
        "gzip",
    )
    found = points(request.body)
    (total,), (latest,), (histogram,) = (
        found[f"agent_xfer_time{it}"] for it in ("_total", "", "_us")
    )
    assert (total.as_int, latest.as_int, histogram.count, histogram.sum) == (37, 30, 2, 37)
    assert (histogram.bucket_counts[:4], histogram.explicit_bounds[:3]) == (
        [1, 0, 1, 0],
        [10, 25, 50],
    )
    assert attributes(total.attributes)["agent_name"] == "ring" and b"node-agent" in request.body
    assert 0 < total.start_time_unix_nano <= total.time_unix_nano


@pytest.mark.parametrize(
    ("reply", "least_pause"),
    [(Reply(429, {"retry-after": "1"}), 1.0), (Reply(503), 0.1), (Reply(HANG), 0.0)],
    ids=["429", "503", "hang"],
)
def test_a_passing_failure_is_made_good(ringtap, scratch, reply, least_pause):
    emit(ringtap, scratch / "ring", 7)
    with (
        Collector(reply) as collector,
        pushing(ringtap, scratch, collector.url, "--otlp-timeout=2s") as serve,
    ):
        wait_until("the first attempt", lambda: collector.requests)
        assert "agent_xfer_time_total" in serve.page()
        wait_until("the push arrives", lambda: pushed_total(collector) == 7)
        first, second = collector.requests[:2]
    assert second.at - first.at >= least_pause
    assert (second.body == first.body) == (reply.status != HANG), "a retry sends the same body"


def partial():
    response = ExportMetricsServiceResponse()
    response.partial_success.rejected_data_points = 3
    response.partial_success.error_message = "bad s3cret"
    return Reply(200, body=response.SerializeToString())


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply(400, body=b"bad s3cret"), "status 400 Bad Request bad *"),
        (partial(), "rejected 3 of the items"),
    ],
    ids=["400", "partial"],
)
def test_a_refusal_is_told_and_not_retried_and_no_header_is_logged(ringtap, scratch, reply, said):
    with (
        Collector(reply) as collector,
        pushing(ringtap, scratch, collector.url, "--otlp-header=key=s3cret") as serve,
    ):
        wait_until("it recovers", lambda: "works again" in serve.stderr())
        assert said in serve.stderr() and "s3cret" not in serve.stderr()
        assert collector.requests[0].body != collector.requests[1].body
        assert [it for it in serve.page().splitlines() if it.startswith("ringtap_otlp_push")][
            0
        ].endswith(" 1")


def test_totals_and_spans_are_right_after_an_outage(ringtap, scratch):
    (port,) = free_ports(1)
    request = build("--example", "request")
    with pushing(
        ringtap, scratch, f"http://127.0.0.1:{port}", "--otlp-timeout=1s", "--linger=0s", env={}
    ) as serve:
        emit(ringtap, scratch / "short-lived", 7, 30)
        run(request, env={"RINGTAP_DIR": str(scratch)})
        wait_until("both fail", lambda: serve.stderr().count("is unavailable") == 2)
        with Collector(port=port) as collector:
            wait_until("the spans arrive", lambda: collector.accepted("/v1/traces"))
            wait_until("the rings leave", lambda: "agent_xfer_time" not in serve.page())
            serve.terminate()
    totals = [
        points(body).get("agent_xfer_time_total") for body in collector.accepted("/v1/metrics")
    ]
    assert [it for it in totals if it][-1][0].as_int == 37
    with Collector() as second, pushing(ringtap, scratch, second.url, env={}) as restarted:
        wait_until("a push", lambda: second.requests)
        restarted.terminate()
    assert sum(len(spans(body)) for body in collector.accepted("/v1/traces")) == 4
    assert not second.accepted("/v1/traces"), "a restarted server forwards nothing twice"


def test_sigterm_exits_0_while_the_collector_hangs(ringtap, scratch):
    with (
        Collector(*[Reply(HANG)] * 9) as collector,
        pushing(ringtap, scratch, collector.url, "--otlp-timeout=1s") as serve,
    ):
        wait_until("a push hangs", lambda: collector.requests)
        serve.terminate()
        assert "the last push of metrics" in serve.stderr()


def test_spans_wait_while_a_web_page_answers(ringtap, scratch):
    record_a_request(scratch)
    page = Reply(200, {"content-type": "text/html"}, b"<!DOCTYPE html><title>Log in</title>")
    with (
        Collector(page) as collector,
        pushing(ringtap, scratch, collector.url, env={"OTEL_METRICS_EXPORTER": "none"}) as serve,
    ):
        wait_until("it recovers", lambda: "works again" in serve.stderr())
        assert "a web page answered" in serve.stderr()
    assert [len(spans(it.body)) for it in collector.requests] == [4, 4]
