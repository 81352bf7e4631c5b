"""Reads a lane's thread, its logs and its open executions, as docs/format-lanes.md says."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from decoder_file import Section, require, text_before_nul
from decoder_heap import LANES, Heap

HEADER_SIZE = 512
OWNER, THREAD_NAME, OPEN_EXECUTIONS = 0, 8, 104
EXECUTION, FAILURE, MARK, READING, NAME_HALF = range(1, 6)
ATTEMPTS = 8


class Head(NamedTuple):
    """The first word of a timeline record or of an open execution."""

    thread: int
    kind: int
    name: int

    @classmethod
    def of(cls, word: int) -> Self:
        return cls(word >> 32, word >> 28 & 0xF, word & 0xFFFFFFF)


@dataclass(frozen=True)
class Log:
    #: The words `end` and `claim`.
    cursors: Section
    units: Section
    unit_size: int
    capacity: int

    def end(self) -> int:
        return self.cursors.number(0)

    def oldest(self) -> int:
        end, claim = self.cursors.words(0, 2)
        return max(max(claim, end + 1) - self.capacity, 0)

    def copy(self, position: int) -> tuple[int, bytes]:
        """Returns the whole units from `position` on, after the position of the first of them."""
        lead = 0
        while True:
            end = self.end()
            start = max(position, min(self.oldest() + lead, end))
            if start >= end:
                return start, b""
            data = self.units.read(0, self.units.length)
            if self.oldest() <= start:
                first = start % self.capacity * self.unit_size
                return start, (data[first:] + data[:first])[: (end - start) * self.unit_size]
            lead = 2 * lead + 1


@dataclass(frozen=True)
class Lane:
    heap: Heap
    header: Section

    def _log(self, link: int, end: int, unit_size: int) -> Log | None:
        block, capacity = self.header.words(link, 2)
        if block == 0:
            return None
        require(capacity >= 2, "a log is too short")
        units = self.heap.block(block, capacity * unit_size)
        return Log(self.header.part(end, 16), units, unit_size, capacity)

    def timeline(self) -> Log | None:
        return self._log(link=40, end=128, unit_size=24)

    def rows(self) -> Log | None:
        return self._log(link=56, end=144, unit_size=48)

    def span_log(self) -> Log | None:
        return self._log(link=72, end=160, unit_size=8)

    def thread(self) -> tuple[int, str]:
        """Returns the id and the name of the lane's latest thread. The id is 0 if there is none."""
        for _ in range(ATTEMPTS):
            owner = self.header.number(OWNER)
            name = text_before_nul(self.header.read(THREAD_NAME, 32))
            if self.header.number(OWNER) == owner:
                return owner & 0xFFFFFFFF, name
        return owner & 0xFFFFFFFF, ""

    def open_executions(self) -> Iterator[tuple[Head, int]]:
        """Gives each open execution's head and start."""
        for block in self.heap.chain(self.header.number(OPEN_EXECUTIONS), 0, 12):
            slots = self.heap.block(block, 16).number(8)
            require(slots <= 65_534, "a segment has too many slots")
            segment = self.heap.block(block, 16 * (slots + 2))
            for index in range(slots):
                if execution := open_execution(segment.part(16 + 16 * index, 16)):
                    yield execution


def open_execution(slot: Section) -> tuple[Head, int] | None:
    for _ in range(ATTEMPTS):
        start = slot.number(8)
        head = Head.of(slot.number(0))
        if head.kind != EXECUTION:
            return None
        if slot.number(8) == start:
            return head, start
    return None


def lanes(heap: Heap | None) -> list[Lane]:
    """Returns the lanes in the order of the lane table. A ring with no heap has none."""
    if heap is None:
        return []
    count = min(heap.header.number(LANES), heap.lane_table.length // 8)
    blocks = [block for block in heap.lane_table.words(0, count) if block]
    require(len(set(blocks)) == len(blocks), "two lanes share a header")
    return [Lane(heap, heap.block(block, HEADER_SIZE)) for block in blocks]
