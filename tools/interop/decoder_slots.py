"""Copies a heap's table of collectives or of launches, as docs/format-lanes.md says."""

from decoder_file import Section, require
from decoder_heap import BLOCK, Heap
from decoder_lanes import ATTEMPTS

MAX_SLOTS = 2**20

#: A slot's eight words.
Words = tuple[int, ...]


def copy_slot(slot: Section) -> Words:
    """The words are zeroes if the slot kept changing."""
    for _ in range(ATTEMPTS):
        state = slot.number(0)
        rest = slot.words(8, 7) if state else (0,) * 7
        if state == 0 or slot.number(0) == state:
            return (state, *rest)
    return (0,) * 8


def copy_table(heap: Heap, link: int) -> list[Words]:
    """Returns the slots in the order of their numbers. `link` is an offset in the heap's header."""
    table = heap.header.number(link)
    if table == 0:
        return []
    count = heap.block(table, BLOCK).number(0)
    require(count <= MAX_SLOTS, "a table of slots is too long")
    slots = heap.block(table + 1, count * BLOCK)
    copies = (copy_slot(slots.part(index * BLOCK, BLOCK)) for index in range(count))
    return sorted(copies, key=lambda it: it[0] >> 8)


def count_overwritten(copies: list[Words]) -> int:
    return max((copies[-1][0] >> 8) + 1 - len(copies), 0) if copies else 0
