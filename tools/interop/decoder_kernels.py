"""Computes the figures of each kernel from its totals, as docs/format-lanes.md says."""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from decoder_file import MASK
from decoder_totals import BUCKETS, Sum, bounds

PERCENTILES = {"p50_ns": 500, "p90_ns": 900, "p99_ns": 990, "p999_ns": 999}
#: The figures that are added up for all kernels, and that stop at 2^64 - 1.
COUNTS = [
    *("executions", "failed", "in_flight", "bytes_allocated", "bytes_freed", "bytes_in_use"),
    *("peak_bytes", "messages", "message_bytes", "anomalies", "resets"),
]


@dataclass(frozen=True)
class Totals:
    """What the other figures of one kernel, or of all kernels, are computed from."""

    counts: dict[str, int]
    histogram: list[int]
    total_ns: int
    min_ns: int
    max_ns: int
    window_ns: int


def clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def divide(dividend: float, divisor: float) -> float:
    return float(dividend) / float(divisor) if divisor else 0.0


def totals_of(kernel: Sum, alive: bool) -> Totals:
    field = kernel.field
    histogram = kernel.histogram
    executions = min(sum(histogram), MASK)
    total_ns = min_ns = max_ns = 0
    if occupied := [bucket for bucket, count in enumerate(histogram) if count]:
        total_ns = max(field["total_ns"] - field["overcounted_ns"], 0)
        min_ns = clamp(field["flipped_min_ns"] ^ MASK, *bounds(occupied[0]))
        max_ns = max(clamp(field["max_ns"], *bounds(occupied[-1])), min_ns)
    counts = {
        "executions": executions,
        "failed": min(field["failed"], executions),
        "bytes_allocated": field["allocated"],
        "bytes_freed": field["freed"],
        "bytes_in_use": field["in_use"],
        "peak_bytes": max(field["peak"], field["in_use"]),
        "resets": field["reset_sequence"] >> 1,
        **{name: field[name] for name in ("in_flight", "messages", "message_bytes", "anomalies")},
    }
    end = time.clock_gettime_ns(time.CLOCK_BOOTTIME) if alive else field["last_message_ns"]
    window_ns = max(end - field["since_ns"], 0)
    return Totals(counts, histogram, total_ns, min_ns, max_ns, window_ns)


def add_up(kernels: list[Totals], total_peak: int) -> Totals:
    counts = {name: min(sum(it.counts[name] for it in kernels), MASK) for name in COUNTS}
    counts["peak_bytes"] = min(counts["peak_bytes"], total_peak)
    executed = [it for it in kernels if it.counts["executions"]]
    return Totals(
        counts,
        [min(sum(it.histogram[bucket] for it in kernels), MASK) for bucket in range(BUCKETS)],
        total_ns=sum(it.total_ns for it in kernels),
        min_ns=min((it.min_ns for it in executed), default=0),
        max_ns=max((it.max_ns for it in executed), default=0),
        window_ns=max((it.window_ns for it in kernels), default=0),
    )


def percentile(totals: Totals, thousandths: int) -> int:
    executions = totals.counts["executions"]
    rank = (executions * thousandths + 999) // 1000
    if rank <= 1:
        return totals.min_ns
    if rank >= executions:
        return totals.max_ns
    running = itertools.accumulate(totals.histogram)
    bucket = next(bucket for bucket, count in enumerate(running) if count >= rank)
    return clamp(sum(bounds(bucket)) // 2, totals.min_ns, totals.max_ns)


def figures(totals: Totals) -> dict[str, float]:
    counts = totals.counts
    executions = counts["executions"]
    succeeded = executions - counts["failed"]
    seconds, nanoseconds = divmod(totals.window_ns, 10**9)
    return {
        **counts,
        "succeeded": succeeded,
        "success_rate": divide(succeeded, executions),
        "failure_rate": divide(counts["failed"], executions),
        "total_ns": totals.total_ns,
        "mean_ns": divide(totals.total_ns, executions),
        "min_ns": totals.min_ns,
        "max_ns": totals.max_ns,
        **{name: percentile(totals, thousandths) for name, thousandths in PERCENTILES.items()},
        "bytes_per_execution": divide(counts["bytes_allocated"], executions),
        "messages_per_second": divide(counts["messages"], seconds + nanoseconds / 1e9),
    }


def lifetime(kernel: Sum) -> dict[str, int]:
    """Returns the totals that go on through resets."""

    def ever(name: str) -> int:
        return min(kernel.field[name] + kernel.field[f"retired_{name}"], MASK)

    return {
        "executions": min(sum(kernel.histogram) + kernel.retired_executions, MASK),
        "total_ns": max(ever("total_ns") - ever("overcounted_ns"), 0),
        **{name: ever(name) for name in ("failed", "messages", "message_bytes")},
    }


def read_kernels(
    found: Iterable[tuple[str, Sum]], total_peak: int, alive: bool
) -> Iterator[dict[str, object]]:
    """Gives each kernel in the order of first use, and then all kernels together."""
    kernels = []
    for kernel_id, kernel in found:
        totals = totals_of(kernel, alive)
        kernels.append(totals)
        names = {"kernel_id": kernel_id, "row_name": kernel.row_name}
        yield {"type": "kernel", **names, **figures(totals), "lifetime": lifetime(kernel)}
    if kernels:
        yield {"type": "all_kernels", **figures(add_up(kernels, total_peak))}
