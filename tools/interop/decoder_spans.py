"""Finds the open and the finished spans of a ring, as docs/format.md says."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from decoder_file import MASK, Identity, Section, read_identity, require, text_before_nul
from decoder_heap import Heap
from decoder_lane_spans import finished_in_lane, open_in_lane
from decoder_lanes import lanes
from decoder_process import read_role
from decoder_records import MAX_WORDS, MIN_WORDS, Span, Value, as_bytes, decode, decode_open

HEADER_SIZE = 768
EPOCH_OFFSET, LOG_CLAIM, FINISHED, LIMITS, SERVICE = 32, 128, 136, 256, 512
#: The counters that start at LIMITS, in their order.
LIMIT_NAMES = ["cut_attributes", "cut_events", "cut_texts", "cut_spans", "cut_traces", "unlisted"]
MAX_OPEN_WORDS = 31


def mix(word: int) -> int:
    high, low = divmod(word * 0x9E3779B97F4A7C15, 2**64)
    return high ^ low


def checksum(seed: int, words: Sequence[int]) -> int:
    total, weighted = seed, len(words)
    for word in words:
        total = (total + word) & MASK
        weighted = (weighted + total) & MASK
    return mix(mix(total) ^ weighted)


def open_record(slot: Section) -> Sequence[int] | None:
    """The record that an open slot shows, if it shows one whose checksum is right."""
    for _ in range(3):
        head, *body = slot.words(0, 1 + MAX_OPEN_WORDS)
        length = head & 0xFFFF
        if not MIN_WORDS <= length <= MAX_OPEN_WORDS:
            return None
        if head == (checksum(0, body[:length]) << 16 | length) & MASK:
            return body[:length]
    return None


def open_spans(slots: Section, stride: int, offered_words: Section) -> Iterator[Span]:
    for index in range(slots.length // stride):
        if record := open_record(slots.part(index * stride, stride)):
            present = 8 * (index + 1) <= offered_words.length
            yield decode_open(record, offered_words.number(8 * index) if present else 0)


def finished_spans(log: Sequence[int], claim: int) -> Iterator[Span]:
    """Searches the last lap for heads that hold their own position and have the right check."""
    position = max(claim - len(log), 0)
    while position < claim:
        head = log[position % len(log)]
        length = head & 0xFFFF
        if head == ((position << 16) + length) & MASK and MIN_WORDS <= length <= MAX_WORDS:
            check, *record = (log[(position + 1 + it) % len(log)] for it in range(1 + length))
            if check == checksum(position, record):
                yield decode(as_bytes(record))
                position += length + 2
                continue
        position += 1


def complete(
    still_open: list[Span], finished: list[Span], now: int | None, last_alive: int
) -> None:
    """Gives each open span its status and its end. `now` is None if the writer is gone."""
    times = [max(span.start, span.end) for span in still_open + finished]
    times += [event.time for span in still_open for event in span.events[-1:]]
    last_time = max([last_alive, *times]) if now is None else now
    for span in still_open:
        span.status = "open"
        span.end = max(last_time, span.start, *(event.time for event in span.events[-1:]))


def resource(section: Section, identity: Identity) -> dict[str, Value]:
    attributes: dict[str, Value] = {
        "service.name": text_before_nul(section.read(SERVICE, 256)) or identity.program,
        "host.name": identity.host,
        "process.pid": identity.pid,
    }
    role = read_role(identity)
    for key in ("rank", "child_of_rank"):
        if isinstance(rank := role[key], int):
            attributes[f"ringtap.{key}"] = rank
    for key, value in identity.labels:
        if key != "service.name":
            attributes.pop(key, None)
            attributes[key] = value
    return attributes


def find_spans(
    section: Section, heap: Heap | None, alive: bool, last_alive: int
) -> tuple[list[Span], int]:
    """Returns each log's spans from the oldest on and then the open spans, and the number lost."""
    slot_count, stride, log_words = section.words(0, 3)
    require(stride >= 256, "the open slots have a bad stride")
    require(log_words.bit_count() == 1, "the log's length is not a power of two")
    slots = section.part(HEADER_SIZE, slot_count * stride)
    log = section.part(HEADER_SIZE + slots.length, 8 * log_words)
    log_end = HEADER_SIZE + slots.length + log.length

    shown = list(open_spans(slots, stride, section.part(log_end, section.length - log_end)))
    for lane in lanes(heap):
        shown += open_in_lane(lane)
    ever_finished = section.number(FINISHED)
    claim = section.number(LOG_CLAIM)
    finished = list(finished_spans(log.words(0, log_words), claim))
    lost = max(ever_finished - len(finished), 0)
    for lane in lanes(heap):
        in_lane, lost_in_lane = finished_in_lane(lane)
        finished += in_lane
        lost += lost_in_lane

    finished_ids = {span.span_id for span in finished}
    still_open = [span for span in shown if span.span_id not in finished_ids]
    now = (time.clock_gettime_ns(time.CLOCK_BOOTTIME) + section.number(EPOCH_OFFSET)) & MASK
    complete(still_open, finished, now if alive else None, last_alive)
    return finished + still_open, lost


def read_spans(
    section: Section, heap: Heap | None, control: Section, alive: bool, last_alive: int
) -> Iterator[dict[str, object]]:
    """Gives the spans, and then a summary.

    The times are those in the file. With one file, there are no clocks to align.
    """
    spans, lost = find_spans(section, heap, alive, last_alive)
    for span in spans:
        yield {"type": "span", **asdict(span)}
    yield {
        "type": "summary",
        "resource": resource(section, read_identity(control)),
        "lost": lost,
        **dict(zip(LIMIT_NAMES, section.words(LIMITS, len(LIMIT_NAMES)), strict=True)),
    }
