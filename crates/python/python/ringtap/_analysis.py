"""The status, totals, summaries, timelines and traces of rings, directories, copies and recordings.

These functions change no file. With no path, they read the default directories. A path that can't
be read raises `Error`, but a file in a directory that can't be read is only a warning in the
`ringtap` logger. Each keyword has the meaning of the command's flag of the same name.
"""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from ._kernels import KernelMetrics
from ._native import Sources, Trace
from ._recording import Time, open_sources
from ._results import (
    Activity,
    Change,
    DeviceExecution,
    DeviceKernel,
    DeviceSummary,
    EventSummary,
    KernelTotals,
    LatestValue,
    OpenExecution,
    RingStatus,
    RunFigures,
    RunningKernel,
    Straggler,
    Summary,
    Timeline,
    TimelineDevice,
    TimelineGroup,
)

_Path = str | os.PathLike[str]


def read_status(
    *paths: _Path, expect_version: int | None = None, layout: str | None = None
) -> list[RingStatus]:
    """Returns the state of each ring and of its writer, as `ringtap info` does."""
    found = Sources(paths, expect_version, layout).status_json()
    return [RingStatus(**fields) for fields in json.loads(found)]


def read_kernels(
    *paths: _Path,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> list[KernelTotals]:
    """Returns the totals of each kernel in each ring. Unlike `summarize`, it reads no rows."""
    found = open_sources(paths, expect_version, layout, since, until).kernels_json()
    return [
        KernelTotals(source=source, **rank, **fields)
        for source, rank, kernels in json.loads(found)
        for fields in kernels
    ]


def summarize(
    *paths: _Path,
    history: bool = False,
    merge: bool = False,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> list[Summary]:
    """Returns a summary of each ring, as `ringtap stats` does, or with `merge` one of them all.

    A path may also be a CSV or JSON Lines file of `ringtap tail`'s output.
    """
    found = open_sources(paths, expect_version, layout, since, until).summaries_json(history, merge)
    return [_to_summary(fields) for fields in json.loads(found)]


def compare(
    before: _Path,
    after: _Path,
    *,
    history: bool = False,
    before_window: tuple[Time | None, Time | None] = (None, None),
    after_window: tuple[Time | None, Time | None] = (None, None),
    expect_version: int | None = None,
    layout: str | None = None,
) -> list[Change]:
    """Returns how each kernel and event changed, as `ringtap stats --compare` does.

    Times come first, and the one that grew most comes first among them. Each window is a
    recording's `since` and `until`. To compare two windows of one recording, pass its path twice.
    """
    earlier = open_sources([before], expect_version, layout, *before_window)
    later = open_sources([after], expect_version, layout, *after_window)
    return [_to_change(fields) for fields in json.loads(earlier.changes_json(later, history))]


def find_stragglers(
    *paths: _Path,
    history: bool = False,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> list[Straggler]:
    """Returns the rings that `ringtap top` marks as stragglers, the slowest first.

    In a job that records collectives, they are the ranks that `diagnose` finds slow. Otherwise they
    are the rings that take at least 1.5 times as long as their peers over the same work.
    """
    found = open_sources(paths, expect_version, layout, since, until).stragglers_json(history)
    return [Straggler(**fields) for fields in json.loads(found)]


def read_timeline(
    *paths: _Path,
    last: int | None = None,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> list[Timeline]:
    """Returns what each ring's threads are doing and did last, as `ringtap timeline` does.

    With `last`, each thread has only that many of its finished activities, and all its open ones.
    So has each stream of each device.
    """
    found = open_sources(paths, expect_version, layout, since, until).timelines_json(last)
    return [_to_timeline(ring, lines) for ring, *lines in json.loads(found)]


def read_traces(
    *paths: _Path,
    ids: str | Sequence[str] = (),
    last: int | None = None,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> list[Trace]:
    """Joins the finished and open spans of all the files into traces, and returns the oldest first.

    A path may also be a trace file: OTLP, Jaeger, Zipkin, or Chrome trace JSON as PyTorch's
    profiler writes it. `ids` selects traces as `ringtap trace --trace` does.
    """
    if isinstance(ids, str):
        ids = [ids]
    return open_sources(paths, expect_version, layout, since, until).traces(ids, last)


def analyze_trace(trace: Trace) -> dict[str, Any]:
    """Returns what `ringtap trace analyze --json` prints for the trace."""
    if not isinstance(trace, Trace):
        raise TypeError(f"expected a Trace, not {type(trace).__name__}")
    analysis: dict[str, Any] = json.loads(trace._analysis_json())
    return analysis


def summarize_traces(traces: Iterable[Trace]) -> list[dict[str, Any]]:
    """Returns what `ringtap trace analyze --summary --json` prints for the traces' operations."""
    operations: list[dict[str, Any]] = json.loads(Trace._summary_json(list(traces)))
    return operations


def _to_summary(fields: dict[str, Any]) -> Summary:
    fields["events"] = [EventSummary(**event) for event in fields["events"]]
    of_source = {key: fields[key] for key in ("source", "rank", "child_of_rank")}
    fields["kernels"] = [KernelTotals(**of_source, **it) for it in fields["kernels"]]
    fields["all_kernels"] = KernelMetrics(**fields["all_kernels"])
    fields["open_executions"] = [OpenExecution(**it) for it in fields["open_executions"]]
    fields["values"] = [LatestValue(**_with_float_value(it)) for it in fields["values"]]
    fields["devices"] = [_to_device_summary(it) for it in fields["devices"]]
    return Summary(**fields)


def _to_device_summary(fields: dict[str, Any]) -> DeviceSummary:
    fields["kernels"] = [DeviceKernel(**it) for it in fields["kernels"]]
    fields["running"] = [RunningKernel(**it) for it in fields["running"]]
    return DeviceSummary(**fields)


def _to_timeline(ring: dict[str, Any], lines: list[dict[str, Any]]) -> Timeline:
    del ring["type"]
    timeline = Timeline(**ring, activities=[])
    for line in lines:
        if line["type"] == "group":
            del line["type"]
            timeline.groups.append(TimelineGroup(**line))
        elif line["type"] == "device":
            del line["type"]
            timeline.devices.append(TimelineDevice(**line, executions=[]))
        elif line["type"] == "device_execution":
            del line["type"]
            timeline.devices[-1].executions.append(DeviceExecution(**line))
        else:
            timeline.activities.append(Activity(**_with_float_value(line)))
    return timeline


def _with_float_value(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has NaN and the infinities only as strings."""
    if fields["value"] is not None:
        fields["value"] = float(fields["value"])
    return fields


def _to_change(fields: dict[str, Any]) -> Change:
    for run in ("before", "after"):
        if fields[run] is not None:
            # A recording's period is left out. `summarize` returns it.
            figures = {key: fields[run][key] for key in RunFigures.__dataclass_fields__}
            fields[run] = RunFigures(**figures)
    return Change(**fields)
