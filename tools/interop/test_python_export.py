"""Sending an export from Python."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import ringtap as package
from collector import HANG, Collector, Reply, spans
from support import PATIENCE, wait_until


@pytest.fixture
def tracer(scratch, monkeypatch):
    monkeypatch.setenv("RINGTAP_DIR", str(scratch))
    # A request that gets no answer outlasts the test's patience, unless it is cancelled.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", str(int(2000 * PATIENCE)))
    with package.Tracer() as tracer:
        tracer.finish_trace(tracer.start_trace("request")[0])
        yield tracer


def test_another_thread_cancels_a_request_and_its_connection_closes(tracer):
    export = tracer.export_traces("otlp")
    cancellation = package.Cancellation()
    with Collector(Reply(HANG)) as collector, ThreadPoolExecutor() as pool:
        sending = pool.submit(export.send, collector.url, cancellation=cancellation)
        wait_until("the request hangs", lambda: collector.requests)
        assert not cancellation.cancelled
        cancellation.cancel()
        assert isinstance(sending.exception(PATIENCE), package.Cancelled)
        wait_until("the connection closes", lambda: collector.abandoned)
        export.send(collector.url)
    assert [it.status for it in collector.requests] == [HANG, 200]


def test_a_cancelled_export_sends_nothing(tracer):
    cancellation = package.Cancellation()
    export = tracer.export_traces("otlp", cancellation=cancellation)
    cancellation.cancel()
    assert cancellation.cancelled and issubclass(package.Cancelled, package.Error)
    with pytest.raises(package.Cancelled):
        tracer.export_traces("otlp", cancellation=cancellation)
    with Collector() as collector, pytest.raises(package.Cancelled):
        export.send(collector.url, cancellation=cancellation)
    assert not collector.requests


def test_send_uses_the_good_variables_and_logs_the_bad(tracer, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "cluster=west")
    with Collector() as collector:
        tracer.export_traces("otlp").send(collector.url)
    ((resource, _),) = spans(collector.requests[0].body)
    assert resource["cluster"] == "west"
    assert "ignoring OTEL_EXPORTER_OTLP_COMPRESSION" in caplog.text
