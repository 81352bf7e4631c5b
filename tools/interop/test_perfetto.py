"""Perfetto's trace processor reads the exports, and loses none of them."""

import json

from support import ROOT, hung_device, hung_workload, run
from trace_processor import query

SLICES = """
    select thread.name as thread, slice.name as name, slice.dur as duration from slice
    join thread_track on slice.track_id = thread_track.id join thread using (utid)
"""
COUNTERS = "select name, value from counter join counter_track on track_id = counter_track.id"
PROBLEMS = "select name from stats where severity != 'info' and value > 0"


def test_every_activity_of_a_killed_writer_is_on_its_threads_track(ringtap, scratch, tmp_path):
    with hung_workload(scratch / "rank0"):
        pass
    export = tmp_path / "timeline.json"
    run(ringtap, "timeline", scratch, "--format", "perfetto", "-o", export)
    _, *activities = map(json.loads, run(ringtap, "timeline", scratch, "--json").splitlines())

    slices, counters, problems = query(export, SLICES, COUNTERS, PROBLEMS)
    assert problems == []
    plotted = [it for it in activities if isinstance(it["value"], float)]
    assert sorted(counters) == sorted((f"{it['name']} value", it["value"]) for it in plotted)
    assert (len(slices), len(counters)) == (len(activities) - 2, 2)
    assert len(slices) > 100
    # A slice that only partly overlaps another is on an extra track of its thread.
    found = [(track.removesuffix(" (2)"), name, duration) for track, name, duration in slices]
    assert sorted(found) == sorted(as_slice(it) for it in activities if it not in plotted)


ON_DEVICES = """
    select thread.name as thread, slice.name as name, dur, depth,
        extract_arg(slice.arg_set_id, 'args.ringtap.bytes') as bytes,
        extract_arg(slice.arg_set_id, 'args.ringtap.host_range') as host_range
    from slice join thread_track on slice.track_id = thread_track.id join thread using (utid)
    where thread.name like 'npu:0 %' order by thread.name, ts
"""


def test_each_stream_is_a_track_and_its_overlaps_lie_side_by_side(ringtap, scratch, tmp_path):
    with hung_device(scratch / "rank0"):
        pass
    export = tmp_path / "timeline.json"
    run(ringtap, "timeline", scratch, "--format", "perfetto", "-o", export)
    slices, problems = query(export, ON_DEVICES, PROBLEMS)
    assert problems == []
    ms = 1_000_000
    assert slices[:3] == [
        ("npu:0 stream 1", "copy_host_to_device", ms, 0, 4096, "forward"),
        ("npu:0 stream 1", "fill_memory", ms, 0, 512, "forward"),
        ("npu:0 stream 1", "blas::gemm<float>", 6 * ms, 0, None, "forward"),
    ]
    unobserved, running, queued = slices[3:6]
    assert unobserved[1].endswith(" (unobserved)") and unobserved[2] == 0
    assert running[1] == "spin (running)" and running[2] > 0 and running[5] == "backward"
    assert queued[:3] == ("npu:0 stream 1", "update (launched)", 0)
    assert slices[6:] == [
        ("npu:0 stream 2", "sort", 3 * ms, 0, None, "forward"),
        ("npu:0 stream 2", "replayed", 2 * ms, 0, None, None),
        ("npu:0 stream 2 (2)", "scan", 5 * ms, 0, None, "forward"),
        ("npu:0 stream 2 (3)", "sum", ms, 0, None, "forward"),
    ]


def test_every_span_and_event_of_a_trace_is_a_slice(ringtap, tmp_path):
    export, spans = tmp_path / "trace.json", ROOT / "tests/data/traces/otlp.jsonl"
    run(ringtap, "trace", "export", spans, "--format", "perfetto", "-o", export)
    slices, problems = query(export, SLICES, PROBLEMS)
    assert problems == []
    assert sorted(slices) == [
        ("gpu1", "décode", 50_000_000),
        ("host", "call", 70_000_000),
        ("host", "handle", 90_000_000),
        ("host", "retry", 0),
        ("host", "serve", 60_000_000),
    ]


def as_slice(activity):
    name = activity["name"]
    if activity["open"]:
        name += " (open)"
    if activity["type"] == "value":
        name += f" = {activity['value']}"
    track = f"{activity['thread_name']} (thread {activity['thread_id']})"
    return track, name, activity["duration_ns"]
