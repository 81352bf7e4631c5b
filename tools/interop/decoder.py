#!/usr/bin/env python3
"""Print what a version 2 ring holds, knowing only the tables of bytes.

    decoder.py RING              the unread events, changing nothing
    decoder.py RING COUNT        consume that many, waiting for them
    decoder.py --kernels RING    each kernel's totals and then those of all kernels, as JSON Lines
    decoder.py --spans RING      each span and then a summary of what was lost, as JSON Lines

It shares no code with ringtap. For events it knows only NIXL 1.1.0's table, and goes by write_pos
and read_pos alone, as NIXL's readers do. For kernels and spans it knows only docs/format.md.
"""

import csv
import json
import mmap
import struct
import sys
import time
from collections.abc import Iterator

from decoder_file import CONTROL, KERNELS, SPANS, find_sections, read_identity, writer_is_alive
from decoder_kernels import read_kernels
from decoder_spans import read_spans

HEADER = struct.Struct("<QQIIQQ")  # write_pos, read_pos, version, expected_version, capacity, mask
SLOT = struct.Struct("<I32s4xQ")  # category, name, padding, value
WRITE_POS, READ_POS = 0, 1
CATEGORIES = [
    *("MEMORY", "TRANSFER", "CONNECTION", "BACKEND"),
    *("ERROR", "PERFORMANCE", "SYSTEM", "CUSTOM"),
]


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
        category, name, value = SLOT.unpack_from(ring, HEADER.size + position * SLOT.size)
        yield CATEGORIES[category], name.partition(b"\0")[0].decode(), value
        position = (position + 1) & mask
        if count is not None:
            cursors[READ_POS] = position
            count -= 1


def section_lines(option: str, path: str) -> Iterator[dict[str, object]]:
    """Gives nothing for a ring that lacks the section."""
    with open(path, "rb") as file:
        sections = find_sections(file)
        alive = writer_is_alive(sections[CONTROL])
        if option == "--kernels" and KERNELS in sections:
            yield from read_kernels(sections[KERNELS], alive)
        if option == "--spans" and SPANS in sections:
            yield from read_spans(sections[SPANS], read_identity(sections[CONTROL]), alive)


def main() -> None:
    if sys.argv[1] in ("--kernels", "--spans"):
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
