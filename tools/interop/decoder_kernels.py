"""Computes kernel totals from a ring's kernel section, as docs/format.md says."""

import itertools
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

from decoder_file import MASK, Section, require, text, text_before_nul

HEADER_SIZE, ENTRY_SIZE, BUCKETS = 128, 9344, 976
#: The words at the start of an entry, in their order.
FIELDS = [
    *("entered", "total_ns", "flipped_min_ns", "max_ns", "failed", "in_flight", "messages"),
    *("message_bytes", "last_message_ns", "allocated", "freed", "in_use", "peak", "anomalies"),
    *("reset_sequence", "since_ns", "id_len"),
]
TOTAL_PEAK = 72
RESET_SEQUENCE, ROW_NAME, HISTOGRAM, ID = 112, 232, 512, 8320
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


def bounds(bucket: int) -> tuple[int, int]:
    """The shortest and the longest duration that a bucket counts."""
    shift = max((bucket >> 4) - 1, 0)
    low = (bucket - 16 * shift) << shift
    return low, low + (1 << shift) - 1


def copy_entry(entry: Section) -> bytes:
    """Copies an entry between two resets, unless a reset never ends."""
    for _ in range(200):
        sequence = entry.number(RESET_SEQUENCE)
        histogram_and_id = entry.read(HISTOGRAM, ENTRY_SIZE - HISTOGRAM)
        fields = entry.read(0, HISTOGRAM)
        if sequence % 2 == 0 and sequence == entry.number(RESET_SEQUENCE):
            break
    return fields + histogram_and_id


def decode_entry(entry: bytes, alive: bool) -> tuple[dict[str, str], Totals]:
    """Gives a kernel's two names and its totals."""
    field = dict(zip(FIELDS, struct.unpack_from(f"<{len(FIELDS)}Q", entry), strict=True))
    histogram = list(struct.unpack_from(f"<{BUCKETS}Q", entry, HISTOGRAM))
    executions = min(sum(histogram), MASK)
    total_ns = min_ns = max_ns = 0
    if occupied := [bucket for bucket, count in enumerate(histogram) if count]:
        total_ns = field["total_ns"]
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
    names = {
        "kernel_id": text(entry[ID:][: field["id_len"]]),
        "row_name": text_before_nul(entry[ROW_NAME : ROW_NAME + 24]),
    }
    window_ns = max(end - field["since_ns"], 0)
    return names, Totals(counts, histogram, total_ns, min_ns, max_ns, window_ns)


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


def read_kernels(section: Section, alive: bool) -> Iterator[dict[str, object]]:
    """Gives each kernel in the order of first use, and then all kernels together."""
    _entries, stride, sub_bucket_bits, buckets, used = section.words(0, 5)
    require((sub_bucket_bits, buckets) == (4, BUCKETS), "the histograms have an unknown shape")
    require(stride % 8 == 0 and stride >= ENTRY_SIZE, "the kernel entries have a bad stride")
    entries = section.part(HEADER_SIZE, used * stride)
    kernels = []
    for index in range(used):
        names, totals = decode_entry(copy_entry(entries.part(index * stride, stride)), alive)
        kernels.append(totals)
        yield {"type": "kernel", **names, **figures(totals)}
    if kernels:
        yield {"type": "all_kernels", **figures(add_up(kernels, section.number(TOTAL_PEAK)))}
