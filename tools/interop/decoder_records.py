"""Decodes the record of one span, as docs/format.md says."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from decoder_file import MASK, text

Value = str | int | float | bool

# trace_high, trace_low, span_id, parent_id, start, end, kind, status, and the two dropped counts
FIXED = struct.Struct("<6QBBHH2x")
FIELD = struct.Struct("<II")  # tag, length
NAME, DEVICE, CORRELATION, MESSAGE, EVENT, KEY, EVENT_KEY, TEXT, INTEGER, FLOAT, BOOL = range(1, 12)
KINDS = ["internal", "server", "client", "producer", "consumer"]
STATUSES = ["ok", "error", "timeout", "cancelled", "partial_failure", "unfinished", "open"]
ELLIPSIS = "…"
MIN_WORDS, MAX_WORDS = 7, 4094
THREAD_TAG = 2**31
OFFERED = struct.Struct("<HHI")  # attributes, events, owner


@dataclass
class Event:
    name: str
    time: int
    attributes: dict[str, Value] = field(default_factory=dict)


@dataclass
class Span:
    trace_id: str
    span_id: str
    parent_id: str | None
    start: int
    end: int
    kind: str
    status: str
    dropped_attributes: int
    dropped_events: int
    thread: int | None = None
    name: str = ""
    device: str = ""
    correlation: str = ""
    message: str = ""
    attributes: dict[str, Value] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)


def as_bytes(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


def cut_text(data: bytes) -> str:
    try:
        return data.decode() + ELLIPSIS
    except UnicodeDecodeError as error:
        return data[: error.start].decode() + ELLIPSIS


def fields(record: bytes) -> Iterator[tuple[int, Value | None]]:
    """Gives each field that has a known tag. A number of the wrong size is None."""
    offset = FIXED.size
    while offset < len(record):
        tag, length = FIELD.unpack_from(record, offset)
        offset += FIELD.size
        data = record[offset : offset + length]
        offset += (length + 7) // 8 * 8
        if NAME <= tag <= TEXT:
            yield tag, text(data) if len(data) == length else cut_text(data)
        elif INTEGER <= tag <= BOOL and len(data) != 8:
            yield tag, None
        elif tag == BOOL:
            yield tag, any(data)
        elif tag in (INTEGER, FLOAT):
            yield tag, struct.unpack("<q" if tag == INTEGER else "<d", data)[0]


def correct(span: Span, record: bytes, attributes: int, events: int) -> None:
    """Counts what an open span was given and its slot does not show."""
    shown, named = 0, False
    remaining = fields(record)
    for tag, _ in remaining:
        named |= tag == NAME
        if tag in (KEY, EVENT_KEY):
            value_tag, value = next(remaining, (0, None))
            shown += value_tag >= TEXT and value is not None
    span.dropped_attributes = max(attributes - shown, 0)
    span.dropped_events = max(events - len(span.events), 0)
    if not named:
        span.name = ELLIPSIS


def decode(record: bytes) -> Span:
    high, low, span_id, parent_id, start, end, kind, status, *dropped = FIXED.unpack_from(record)
    span = Span(
        f"{high:016x}{low:016x}",
        f"{span_id:016x}",
        f"{parent_id:016x}" if parent_id else None,
        start,
        end,
        KINDS[kind] if kind < len(KINDS) else "internal",
        STATUSES[status] if status < len(STATUSES) else "error",
        *dropped,
    )
    if len(record) > FIXED.size:
        tag, length = FIELD.unpack_from(record, FIXED.size)
        if tag > THREAD_TAG and length == 0:
            span.thread = tag - THREAD_TAG
    texts = dict.fromkeys((NAME, DEVICE, CORRELATION, MESSAGE), "")
    remaining = fields(record)
    for tag, data in remaining:
        if tag in texts:
            texts[tag] = str(data)
        elif tag in (EVENT, KEY) or (tag == EVENT_KEY and span.events):
            value_tag, value = next(remaining, (0, None))
            if value_tag < TEXT or value is None:
                continue
            if tag == EVENT:
                if value_tag == INTEGER:
                    span.events.append(Event(str(data), int(value) & MASK))
                continue
            owner = span if tag == KEY else span.events[-1]
            owner.attributes[str(data)] = value
    span.name, span.device, span.correlation, span.message = texts.values()
    return span


def decode_open(words: Sequence[int], offered: int) -> Span:
    """Decodes the record in an open slot, and corrects it if the offered word is its own."""
    record = as_bytes(words)
    span = decode(record)
    attributes, events, owner = OFFERED.unpack(as_bytes([offered]))
    if owner == words[2] & 0xFFFFFFFF:
        correct(span, record, attributes, events)
    return span
