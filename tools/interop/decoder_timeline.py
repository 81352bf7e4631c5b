"""Works out what each thread is in and what it did last, as docs/format-lanes.md says."""

import struct
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from decoder_collectives import MISSED_COLLECTIVES, Collective, Slot, read_collectives
from decoder_devices import MISSED_LAUNCHES, read_devices
from decoder_file import MASK, Section, text_before_nul
from decoder_heap import MISSED_RECORDS, VALUE, Heap
from decoder_lanes import EXECUTION, FAILURE, MARK, NAME_HALF, READING, Head, lanes
from decoder_process import SEEN_ALIVE_AT
from decoder_records import Span, as_bytes
from decoder_spans import find_spans

ENDED_AT, SNAPSHOT_AT, SNAPSHOT_WRITER = 392, 424, 432
NAME_RECORDS = 184
KINDS = {EXECUTION: "execution", FAILURE: "execution", MARK: "mark", READING: "value"}

#: A record's head, its start and its data.
Record = tuple[Head, int, int]


@dataclass
class Activity:
    thread: int
    kind: str
    name: str
    start: int
    duration: int = 0
    open: bool = False
    failed: bool = False
    value: float | None = None
    collective: Collective | None = None


def as_float(word: int) -> float:
    return float(struct.unpack("<d", as_bytes([word]))[0])


def latest_readings(heap: Heap) -> Iterator[tuple[str, float, int]]:
    """Gives each value's name, its latest reading and that reading's Unix time."""
    for name in heap.names():
        if name.kind == VALUE and (read_at := name.fields.number(40)):
            yield name.text, as_float(name.fields.number(32)), heap.unix_ns(read_at)


def read_values(heap: Heap) -> Iterator[dict[str, object]]:
    for name, value, unix_ns in latest_readings(heap):
        yield {"type": "value", "name": name, "value": value, "time": unix_ns}


def ended_threads(records: list[Record]) -> Iterator[tuple[int, str]]:
    first_half = None
    for head, *half in records:
        if head.kind == NAME_HALF and head.name == 0:
            first_half = half
        elif head.kind == NAME_HALF and first_half:
            yield head.thread, text_before_nul(as_bytes(first_half + half))
            first_half = None


def copy_records(heap: Heap) -> tuple[list[Record], dict[int, str], int]:
    """Returns the lanes' records, the threads' names, and the number of overwritten activities."""
    all_lanes = lanes(heap)
    owners = dict(lane.thread() for lane in all_lanes)
    owners.pop(0, None)
    records = []
    thread_names: dict[int, str] = {}
    overwritten = 0
    for lane in all_lanes:
        if log := lane.timeline():
            start, data = log.copy(0)
            copied = [(Head.of(h), at, it) for h, at, it in struct.iter_unpack("<3Q", data)]
            kept = sum(head.kind == NAME_HALF for head, _, _ in copied)
            overwritten += max(start - max(lane.header.number(NAME_RECORDS) - kept, 0), 0)
            thread_names.update(ended_threads(copied))
            records += copied
    return records, thread_names | owners, overwritten


def activities_in(
    heap: Heap, records: list[Record], shown: list[tuple[Head, int]]
) -> list[Activity]:
    """Decodes the records, and then those of the open executions in `shown` that have not ended."""
    names = {name.block: name.text for name in heap.names()}
    activities = []
    ended = set()
    for head, start, data in records:
        if head.kind in KINDS and head.name in names:
            activity = Activity(
                head.thread, KINDS[head.kind], names[head.name], heap.unix_ns(start)
            )
            if head.kind == READING:
                activity.value = as_float(data)
            elif head.kind != MARK:
                activity.duration = data
                activity.failed = head.kind == FAILURE
                ended.add((head._replace(kind=EXECUTION), start))
            activities.append(activity)
    for head, start in shown:
        if (head, start) in ended:
            ended.remove((head, start))
        elif head.name in names:
            name = names[head.name]
            activities.append(
                Activity(head.thread, "execution", name, heap.unix_ns(start), open=True)
            )
    return activities


def with_collectives(heap: Heap, activities: list[Activity], slots: list[Slot]) -> list[Activity]:
    """Returns the activities with each collective in place of its execution."""
    names = {name.block: name.text for name in heap.names()}
    collectives = [
        Activity(
            it.head.thread,
            "collective",
            names[it.head.name],
            heap.unix_ns(it.start_ns),
            it.duration_ns,
            open=it.collective.status == "open",
            failed=it.collective.status == "failed",
            collective=it.collective,
        )
        for it in slots
        if it.head.name in names
    ]
    unmatched = Counter((it.start, it.name) for it in collectives)
    kept = []
    for it in activities:
        if it.kind == "execution" and unmatched[it.start, it.name] > 0:
            unmatched[it.start, it.name] -= 1
        else:
            kept.append(it)
    return kept + collectives


def add_spans(activities: list[Activity], spans: list[Span]) -> None:
    executions = {(it.thread, it.start, it.name) for it in activities if it.kind == "execution"}
    for span in spans:
        if span.thread and (span.thread, span.start, span.name) not in executions:
            activity = Activity(span.thread, "span", span.name, span.start)
            activity.duration = max(span.end - span.start, 0)
            activity.open = span.status == "open"
            activity.failed = span.status in ("error", "timeout", "partial_failure")
            activities.append(activity)


def end_of(activity: Activity) -> int:
    return min(activity.start + activity.duration, MASK)


def last_known_alive(heap: Heap | None, control: Section) -> int:
    """The latest sign of life of a writer that is gone, apart from its spans."""
    snapshot_at = control.number(SNAPSHOT_AT) if control.number(SNAPSHOT_WRITER) == 1 else 0
    times = [control.number(ENDED_AT), control.number(SEEN_ALIVE_AT), snapshot_at]
    if heap:
        shown = [execution for lane in lanes(heap) for execution in lane.open_executions()]
        activities = activities_in(heap, copy_records(heap)[0], shown)
        times += map(end_of, with_collectives(heap, activities, read_collectives(heap)[1]))
        times += [at for _, _, at in latest_readings(heap)]
        times += [it.end() for device in read_devices(heap)[0] for it in device.executions]
    return max(times)


def read_timeline(
    heap: Heap, control: Section, spans: Section | None, alive: bool
) -> Iterator[dict[str, object]]:
    """Gives each thread with its open and its finished activities, and then a summary."""
    shown = [execution for lane in lanes(heap) for execution in lane.open_executions()]
    records, thread_names, overwritten = copy_records(heap)
    groups, slots, collectives_overwritten = read_collectives(heap)
    activities = with_collectives(heap, activities_in(heap, records, shown), slots)
    if spans:
        add_spans(activities, find_spans(spans, heap, alive, last_alive=0)[0])
    if alive:
        end = heap.unix_ns(time.clock_gettime_ns(time.CLOCK_BOOTTIME))
    else:
        end = max([last_known_alive(heap, control), *map(end_of, activities)])
    for activity in activities:
        if activity.open:
            activity.duration = max(end - activity.start, 0)

    for thread in sorted({it.thread for it in activities}):
        own = [it for it in activities if it.thread == thread]
        still_open = sorted((it for it in own if it.open), key=lambda it: it.start)
        finished = sorted((it for it in own if not it.open), key=end_of)
        yield {
            "type": "thread",
            "id": thread,
            "name": thread_names.get(thread, ""),
            "open": [asdict(it) for it in still_open],
            "finished": [asdict(it) for it in finished],
        }
    devices, launches_overwritten = read_devices(heap)
    for device in devices:
        device.run_until(end)
    yield {
        "type": "summary",
        "end": end,
        "overwritten": overwritten,
        "missed": heap.header.number(MISSED_RECORDS),
        "groups": [asdict(group) for group in groups],
        "collectives_overwritten": collectives_overwritten,
        "collectives_missed": heap.header.number(MISSED_COLLECTIVES),
        "devices": [asdict(device) for device in devices],
        "launches_overwritten": launches_overwritten,
        "launches_missed": heap.header.number(MISSED_LAUNCHES),
    }
