"""Perfetto's trace processor reads the timeline's export, and loses none of it."""

import json

from support import hung_workload, run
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


def as_slice(activity):
    name = activity["name"]
    if activity["open"]:
        name += " (open)"
    if activity["type"] == "value":
        name += f" = {activity['value']}"
    track = f"{activity['thread_name']} (thread {activity['thread_id']})"
    return track, name, activity["duration_ns"]
