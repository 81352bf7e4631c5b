"""Python's summary of many traces, and its marks on a trace, are the command's."""

import json

import pytest

import ringtap as package
from support import run


def test_the_summary_and_the_marks_are_the_commands(ringtap, scratch, monkeypatch):
    monkeypatch.setenv("RINGTAP_DIR", str(scratch))
    monkeypatch.setenv("RINGTAP_SPAN_LOG", "64K")
    tracer = package.Tracer("server", service="llm")
    with tracer.span("batch", correlation_id="long"):
        for _ in range(1000):
            with tracer.span("request") as request, request.child("decode"):
                pass
    tracer.close()

    traces = package.read_traces(scratch)
    assert traces[0].correlation_id == "long" and traces[0].may_have_lost_spans
    assert not traces[-1].may_have_lost_spans and not any(it.mixes_runs for it in traces)

    printed = run(ringtap, "trace", "analyze", "--summary", "--json", scratch)
    requests, batch = package.summarize_traces(iter(traces))
    assert [requests, batch] == [json.loads(line) for line in printed.splitlines()]
    assert {stage["name"] for stage in requests["stages"]} == {"request", "decode"}
    assert (batch["durations"], batch["left_out"]["may_have_lost_spans"]) == (None, 1)


def test_only_traces_are_summarized():
    assert package.summarize_traces([]) == []
    with pytest.raises(TypeError):
        package.summarize_traces(["req-7"])
