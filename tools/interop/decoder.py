#!/usr/bin/env python3
"""Print the events of a version 2 ring, knowing only NIXL 1.1.0's table of bytes.

    decoder.py RING          the unread events, changing nothing
    decoder.py RING COUNT    consume that many, waiting for them

It shares no code with ringtap and goes by write_pos and read_pos alone, as NIXL's readers do.
"""

import csv
import mmap
import struct
import sys
import time
from collections.abc import Iterator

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


def main() -> None:
    count = int(sys.argv[2]) if len(sys.argv) > 2 else None
    with open(sys.argv[1], "rb" if count is None else "r+b") as file:
        access = mmap.ACCESS_READ if count is None else mmap.ACCESS_WRITE
        ring = mmap.mmap(file.fileno(), 0, access=access)
    csv.writer(sys.stdout, lineterminator="\n").writerows(events(ring, count))


if __name__ == "__main__":
    main()
