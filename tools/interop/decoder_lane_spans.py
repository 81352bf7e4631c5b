"""Finds the open and the finished spans in a lane, as docs/format-lanes.md says."""

import struct
from collections.abc import Iterator

from decoder_file import Section, require
from decoder_lanes import ATTEMPTS, Lane
from decoder_records import MAX_WORDS, MIN_WORDS, Span, as_bytes, decode, decode_open

OPEN_SPANS, SPANS_FINISHED = 88, 176
SLOT_SIZE, MAX_OPEN_WORDS = 320, 32


def open_span(slot: Section) -> Span | None:
    for _ in range(ATTEMPTS):
        head = slot.number(0)
        length = head & 0xFFFF
        if not MIN_WORDS <= length <= MAX_OPEN_WORDS:
            return None
        offered, *record = slot.words(8, 1 + length)
        again = slot.number(0)
        if again != 0 and again >> 16 == head >> 16:
            return decode_open(record, offered)
    return None


def open_in_lane(lane: Lane) -> Iterator[Span]:
    block, count = lane.header.words(OPEN_SPANS, 2)
    require(count <= 16, "a lane has too many slots for open spans")
    for index in range(count):
        slots = lane.heap.block(block, count * SLOT_SIZE)
        if span := open_span(slots.part(index * SLOT_SIZE, SLOT_SIZE)):
            yield span


def entry_length(words: tuple[int, ...], index: int) -> int:
    """Returns the words in the whole entry that starts at `index`, or 0 if none starts there."""
    if not 0 <= index < len(words):
        return 0
    length = words[index] & 0xFFFF
    tail = words[index + length + 1 : index + length + 2]
    return length + 2 if MIN_WORDS <= length <= MAX_WORDS and tail == (words[index],) else 0


def oldest_entry(words: tuple[int, ...]) -> int:
    """Walks backwards from the end, for as long as that finds whole entries."""
    index = len(words)
    while index > 0:
        length = (words[index - 1] & 0xFFFF) + 2
        if entry_length(words, index - length) != length:
            break
        index -= length
    return index


def finished_in_lane(lane: Lane) -> tuple[list[Span], int]:
    """Returns the spans in the lane's log from the oldest on, and the number that it has lost."""
    log = lane.span_log()
    if log is None:
        return [], 0
    finished = lane.header.number(SPANS_FINISHED)
    start, data = log.copy(0)
    words = struct.unpack(f"<{len(data) // 8}Q", data)
    index = 0 if start == 0 and entry_length(words, 0) else oldest_entry(words)
    spans = []
    lost = accounted = 0
    while length := entry_length(words, index):
        spans.append(decode(as_bytes(words[index + 1 : index + length - 1])))
        number = words[index] >> 16
        lost += max(number - accounted, 0)
        accounted = max(accounted, number + 1)
        index += length
    return spans, lost + max(finished - accounted, 0)
