"""Reads a heap's rank groups and its table of collectives, as docs/format-lanes.md says."""

import struct
from collections import Counter
from dataclasses import dataclass

from decoder_file import require, text
from decoder_heap import BLOCK, Heap
from decoder_lanes import Head
from decoder_slots import copy_table, count_overwritten

COLLECTIVES, NEWEST_GROUP, MISSED_COLLECTIVES = 48, 56, 288
MAX_GROUPS, MAX_NAME_LENGTH, MAX_LISTED = 4096, 256, 2**20
STATUSES = {1: "open", 2: "ok", 3: "failed", 4: "unobserved"}
PARTIES = ["all", "send", "receive", "receive_any"]


@dataclass(frozen=True)
class Group:
    name: str
    generation: int
    rank: int
    size: int
    members: list[int]
    last_sequence: int


@dataclass(frozen=True)
class Collective:
    group: str
    generation: int
    sequence: int
    parties: str
    peer: int | None
    bytes: int
    status: str


@dataclass(frozen=True)
class Slot:
    head: Head
    start_ns: int
    duration_ns: int
    collective: Collective


def read_groups(heap: Heap) -> dict[int, Group]:
    """Returns the groups by their block numbers, oldest first."""
    blocks = list(heap.chain(heap.header.number(NEWEST_GROUP), 0, MAX_GROUPS))
    groups = {}
    generations = Counter[str]()
    taken = 0
    for block in reversed(blocks):
        _, rank, size, length, listed, last_sequence = heap.block(block, BLOCK).words(0, 6)
        require(length <= MAX_NAME_LENGTH and listed <= MAX_LISTED, "a group is past the limits")
        require(listed in (0, size), "a group lists only some of its members")
        require(block * BLOCK >= taken, "a group is out of order")
        members_at = BLOCK + (length + 7) // 8 * 8
        whole = heap.block(block, members_at + (listed + 1) // 2 * 8)
        taken = block * BLOCK + whole.length
        name = text(whole.read(BLOCK, length))
        members = list(struct.unpack(f"<{listed}I", whole.read(members_at, 4 * listed)))
        groups[block] = Group(
            name, generations[name], rank % 2**32, size % 2**32, members, last_sequence
        )
        generations[name] += 1
    return groups


def read_collectives(heap: Heap) -> tuple[list[Group], list[Slot], int]:
    """Returns the groups, the collectives, and the number of overwritten collectives."""
    copies = [
        it
        for it in copy_table(heap, COLLECTIVES)
        if it[0] & 0xFF in STATUSES and it[4] >> 32 < len(PARTIES)
    ]
    groups = read_groups(heap)
    slots = []
    for state, head, link, sequence, parties, size, start_ns, duration_ns in copies:
        if group := groups.get(link):
            status = STATUSES[state & 0xFF]
            kind = PARTIES[parties >> 32]
            peer = parties % 2**32 if kind in ("send", "receive") else None
            found = Collective(group.name, group.generation, sequence, kind, peer, size, status)
            slots.append(
                Slot(Head.of(head), start_ns, 0 if status == "open" else duration_ns, found)
            )
    return list(groups.values()), slots, count_overwritten(copies)
