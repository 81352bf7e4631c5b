#!/usr/bin/env python3
"""Print what a version 2 ring holds, knowing only the tables of bytes.

    decoder.py RING               the unread events in the slots, changing nothing
    decoder.py RING COUNT         consume that many, waiting for them
    decoder.py --lane-rows RING   the unread events in the lanes, one lane after another

These print JSON Lines:

    decoder.py --lanes RING       the accounts of each lane's rows
    decoder.py --kernels RING     each kernel's totals, and then those of all kernels
    decoder.py --spans RING       each span, and then a summary of what was lost
    decoder.py --timeline RING    each thread's activities, and a summary with groups and devices
    decoder.py --values RING      each value's latest reading
    decoder.py --process RING     the writer's role, how it ended, and what a witness noted

It shares no code with ringtap. For the slots it knows only NIXL 1.1.0's table, and goes by
write_pos and read_pos alone, as NIXL's readers do. For the rest it knows only docs/format.md,
docs/format-lanes.md and docs/format-devices.md.
"""

import csv
import json
import mmap
import struct
import sys
import time
from collections.abc import Iterator

from decoder_file import (
    CONTROL,
    HAS_HEAP,
    HEAP,
    KERNELS,
    ROWS_IN_LANES,
    SPANS,
    read_extension,
    read_identity,
    writer_is_alive,
)
from decoder_heap import TOTAL_PEAK, Heap
from decoder_kernels import read_kernels
from decoder_lane_rows import read_accounts, unread_slots
from decoder_process import read_process
from decoder_spans import read_spans
from decoder_timeline import last_known_alive, read_timeline, read_values
from decoder_totals import kernels_in_heap, kernels_of_first_release

HEADER = struct.Struct("<QQIIQQ")  # write_pos, read_pos, version, expected_version, capacity, mask
SLOT = struct.Struct("<I32s4xQ")  # category, name, padding, value
WRITE_POS, READ_POS = 0, 1
FIRST_RELEASE_PEAK = 72
CATEGORIES = [
    *("MEMORY", "TRANSFER", "CONNECTION", "BACKEND"),
    *("ERROR", "PERFORMANCE", "SYSTEM", "CUSTOM"),
]


def event(slots: bytes | mmap.mmap, offset: int) -> tuple[str, str, int]:
    category, name, value = SLOT.unpack_from(slots, offset)
    return CATEGORIES[category], name.partition(b"\0")[0].decode(), value


def events(ring: mmap.mmap, count: int | None) -> Iterator[tuple[str, str, int]]:
    _, position, version, expected_version, capacity, mask = HEADER.unpack_from(ring)
    if (version, expected_version, mask) != (2, 2, capacity - 1):
        raise ValueError("not a version 2 ring")
    # Whole words, since `struct` may load and store a byte at a time.
    cursors = memoryview(ring)[:16].cast("Q")
    while count != 0:
        if position == cursors[WRITE_POS]:
            if count is None:
                return
            time.sleep(0.0002)
            continue
        yield event(ring, HEADER.size + position * SLOT.size)
        position = (position + 1) & mask
        if count is not None:
            cursors[READ_POS] = position
            count -= 1


def events_in_lanes(path: str) -> list[tuple[str, str, int]]:
    with open(path, "rb") as file:
        features, sections = read_extension(file)
        slots = unread_slots(Heap(sections[HEAP])) if features & ROWS_IN_LANES else b""
    return [event(slots, offset) for offset in range(0, len(slots), SLOT.size)]


def section_lines(option: str, path: str) -> Iterator[dict[str, object]]:
    """Gives nothing for a ring that lacks what the option asks for."""
    with open(path, "rb") as file:
        features, sections = read_extension(file)
        control = sections[CONTROL]
        alive = writer_is_alive(control)
        heap = Heap(sections[HEAP]) if HEAP in sections else None
        kernel_heap = heap if features & HAS_HEAP else None
        if option == "--lanes" and heap and features & ROWS_IN_LANES:
            yield from read_accounts(heap)
        elif option == "--kernels" and kernel_heap:
            peak = kernel_heap.header.number(TOTAL_PEAK)
            yield from read_kernels(kernels_in_heap(kernel_heap), peak, alive)
        elif option == "--kernels" and KERNELS in sections:
            peak = sections[KERNELS].number(FIRST_RELEASE_PEAK)
            yield from read_kernels(kernels_of_first_release(sections[KERNELS]), peak, alive)
        elif option == "--spans" and SPANS in sections:
            last_alive = 0 if alive else last_known_alive(kernel_heap, control)
            yield from read_spans(sections[SPANS], heap, control, alive, last_alive)
        elif option == "--timeline" and kernel_heap:
            yield from read_timeline(kernel_heap, control, sections.get(SPANS), alive)
        elif option == "--values" and kernel_heap:
            yield from read_values(kernel_heap)
        elif option == "--process":
            yield read_process(control, read_identity(control), alive)


def main() -> None:
    if sys.argv[1] == "--lane-rows":
        csv.writer(sys.stdout, lineterminator="\n").writerows(events_in_lanes(sys.argv[2]))
        return
    if sys.argv[1] in ("--lanes", "--kernels", "--spans", "--timeline", "--values", "--process"):
        for line in section_lines(sys.argv[1], sys.argv[2]):
            # JSON has no NaN and no infinities, so those floats are printed as text.
            print(json.dumps(json.loads(json.dumps(line), parse_constant=str)))
        return
    count = int(sys.argv[2]) if len(sys.argv) > 2 else None
    with open(sys.argv[1], "rb" if count is None else "r+b") as file:
        access = mmap.ACCESS_READ if count is None else mmap.ACCESS_WRITE
        ring = mmap.mmap(file.fileno(), 0, access=access)
    csv.writer(sys.stdout, lineterminator="\n").writerows(events(ring, count))


if __name__ == "__main__":
    main()
