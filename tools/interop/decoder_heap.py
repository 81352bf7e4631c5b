"""Follows the links in a ring's heap to its names, as docs/format-lanes.md says."""

from collections.abc import Iterator
from dataclasses import dataclass

from decoder_file import MASK, Section, require, text

BLOCK, HEADER_SIZE, MAX_LENGTH = 64, 512, 2**33
RESERVED, MAX_LANES, EPOCH_OFFSET, NEWEST_NAME, LANES = 0, 8, 24, 32, 40
TOTAL_PEAK, MISSED_RECORDS = 136, 272
KERNEL, MARK, VALUE = 1, 2, 3
MAX_NAMES = 24_577


@dataclass(frozen=True)
class Name:
    block: int
    kind: int
    text: str
    #: The name's first 64 bytes.
    fields: Section


class Heap:
    def __init__(self, section: Section) -> None:
        self.header = section.part(0, HEADER_SIZE)
        self._section = section
        max_lanes = self.header.number(MAX_LANES)
        require(max_lanes <= 1024, "the lane table is too long")
        self.lane_table = self._reserved().part(HEADER_SIZE, 8 * max_lanes)

    def _reserved(self) -> Section:
        length = min(self.header.number(RESERVED), self._section.length, MAX_LENGTH)
        return self._section.part(0, length)

    def block(self, number: int, length: int) -> Section:
        require(number * BLOCK >= HEADER_SIZE, "a link leads into the heap's header")
        return self._reserved().part(number * BLOCK, length)

    def chain(self, link: int, previous: int, limit: int) -> Iterator[int]:
        """Gives the number of each block in a chain. `previous` is the offset of a block's link."""
        for _ in range(limit):
            if link == 0:
                return
            yield link
            link = self.block(link, previous + 8).number(previous)
        require(link == 0, "a chain of blocks does not end")

    def unix_ns(self, boot_ns: int) -> int:
        return (boot_ns + self.header.number(EPOCH_OFFSET)) & MASK

    def names(self) -> list[Name]:
        """Returns the names in the order of their first use."""
        names = []
        for block in self.chain(self.header.number(NEWEST_NAME), 0, MAX_NAMES):
            fields = self.block(block, BLOCK)
            length = min(fields.number(16), 1024)
            data = self.block(block + 1, length).read(0, length)
            names.append(Name(block, fields.number(8), text(data), fields))
        return names[::-1]
