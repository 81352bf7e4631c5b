"""Copies each kernel's totals and adds up its shares, as docs/format-lanes.md says."""

import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from decoder_devices import open_launches
from decoder_file import MASK, Section, require, text, text_before_nul
from decoder_heap import KERNEL, Heap
from decoder_lanes import lanes

BUCKETS = 976
#: The words at the start of the shared totals, in their order.
FIELDS = [
    *("entered", "total_ns", "flipped_min_ns", "max_ns", "failed", "in_flight", "messages"),
    *("message_bytes", "last_message_ns", "allocated", "freed", "in_use", "peak", "anomalies"),
    *("reset_sequence", "since_ns", "id_len", "retired_total_ns", "retired_failed"),
    *("retired_messages", "retired_message_bytes", "retired_allocated", "retired_freed"),
    *("retired_anomalies", "overcounted_ns", "retired_overcounted_ns"),
]
RESET_SEQUENCE, NEWEST_SHARE, ROW_NAME, RETIRED_HISTOGRAM, GROUPS = 112, 208, 232, 256, 512
HAS_BUCKETS, COARSE = 1 << 63, 1 << 62

#: The words at the start of a share, in their order.
SHARE_FIELDS = [
    *("state", "total_ns", "flipped_min_ns", "max_ns", "failed", "messages", "message_bytes"),
    *("last_message_ns", "previous", "banks"),
]
PREVIOUS_SHARE, PENDING_START, SHARE_GROUPS = 64, 80, 128
CLEARING = 2
#: The totals that follow a bank's histogram, in their order.
BANK_FIELDS = ["total_ns", "failed", "messages", "message_bytes"]

FIRST_RELEASE_HEADER, FIRST_RELEASE_ENTRY, FIRST_RELEASE_ID = 128, 9344, 8320


def bounds(bucket: int) -> tuple[int, int]:
    """The shortest and the longest duration that a bucket counts."""
    shift = max((bucket >> 4) - 1, 0)
    low = (bucket - 16 * shift) << shift
    return low, low + (1 << shift) - 1


def bucket_of(duration: int) -> int:
    shift = max(duration.bit_length() - 5, 0)
    return 16 * shift + (duration >> shift)


@dataclass
class Sum:
    """A kernel's shared totals, to which its shares can be added."""

    field: dict[str, int]
    row_name: str
    histogram: list[int]
    #: The sum of the retired histogram.
    retired_executions: int

    @classmethod
    def of(cls, totals: Section, histogram: list[int]) -> Self:
        data = totals.read(0, GROUPS)
        field = dict(zip(FIELDS, struct.unpack_from(f"<{len(FIELDS)}Q", data), strict=True))
        retired = sum(struct.unpack_from("<32Q", data, RETIRED_HISTOGRAM))
        return cls(field, text_before_nul(data[ROW_NAME:RETIRED_HISTOGRAM]), histogram, retired)

    def add(self, name: str, amount: int) -> None:
        self.field[name] = min(self.field[name] + amount, MASK)

    def add_to_bucket(self, bucket: int, count: int) -> None:
        self.histogram[bucket] = min(self.histogram[bucket] + count, MASK)

    def spread(self, group: int, count: int) -> None:
        """Places the executions of a group that has no buckets."""
        for duration in (self.field["flipped_min_ns"] ^ MASK, self.field["max_ns"]):
            if count and bucket_of(duration) // 16 == group:
                self.add_to_bucket(bucket_of(duration), 1)
                count -= 1
        self.add_to_bucket(16 * group + 8, count)


def between_resets(totals: Section, copy: Callable[[Section], Sum]) -> Sum:
    """Copies the totals while no reset is moving them, unless a reset never ends."""
    for _ in range(200):
        sequence = totals.number(RESET_SEQUENCE)
        copied = copy(totals)
        if sequence % 2 == 0 and sequence == totals.number(RESET_SEQUENCE):
            break
    return copied


def copy_shared(heap: Heap, totals: Section) -> Sum:
    histogram = [0] * BUCKETS
    coarse = {}
    for group, word in enumerate(totals.words(GROUPS, 61)):
        if word & HAS_BUCKETS:
            buckets = heap.block(word ^ HAS_BUCKETS, 128)
            histogram[16 * group : 16 * group + 16] = buckets.words(0, 16)
        elif word & COARSE:
            coarse[group] = word ^ COARSE
    copied = Sum.of(totals, histogram)
    for group, count in coarse.items():
        copied.spread(group, count)
    return copied


def add_share(heap: Heap, share: Section, total: Sum) -> None:
    for _ in range(200):
        state = share.number(0)
        pending_start = share.number(PENDING_START)
        buckets: dict[int, int] = {}
        for group, link in enumerate(struct.unpack("<32I", share.read(SHARE_GROUPS, 128))):
            if link:
                buckets.update(enumerate(heap.block(link, 128).words(0, 16), 16 * group))
        field = dict(zip(SHARE_FIELDS, share.words(0, len(SHARE_FIELDS)), strict=True))
        bank: tuple[int, ...] = (0,) * 36
        if field["banks"]:
            bank = heap.block(field["banks"], 576).words(288 * (state & 1), 36)
        if share.number(0) == state:
            break

    total.add("in_flight", pending_start != 0)
    total.field["last_message_ns"] = max(total.field["last_message_ns"], field["last_message_ns"])
    total.retired_executions += sum(bank[:32])
    for name, amount in zip(BANK_FIELDS, bank[32:], strict=True):
        total.add(f"retired_{name}", amount)
    if state & CLEARING:
        return
    if state >> 2 < total.field["reset_sequence"] >> 1:
        total.retired_executions += sum(buckets.values())
        for name in BANK_FIELDS:
            total.add(f"retired_{name}", field[name])
        return
    for bucket, count in buckets.items():
        total.add_to_bucket(bucket, count)
    for name in BANK_FIELDS:
        total.add(name, field[name])
    for name in ("flipped_min_ns", "max_ns"):
        total.field[name] = max(total.field[name], field[name])


def kernels_in_heap(heap: Heap) -> Iterator[tuple[str, Sum]]:
    """Gives each kernel's id and totals, in the order of first use."""
    in_slots = Counter(head.name for lane in lanes(heap) for head, _ in lane.open_executions())
    in_slots.update(head.name for head in open_launches(heap))
    visited = set()

    def visit(block: int, length: int) -> Section:
        require(block not in visited, "two links lead to one block")
        visited.add(block)
        return heap.block(block, length)

    for name in heap.names():
        if name.kind != KERNEL:
            continue
        totals = visit(name.fields.number(24), 1024)
        chain = heap.chain(totals.number(NEWEST_SHARE), PREVIOUS_SHARE, MASK)
        shares = [visit(block, 256) for block in chain]
        for _ in range(8):
            total = between_resets(totals, lambda it: copy_shared(heap, it))
            for share in shares:
                add_share(heap, share, total)
            if totals.number(RESET_SEQUENCE) == total.field["reset_sequence"]:
                break
        total.add("in_flight", in_slots[name.block])
        yield name.text, total


def kernels_of_first_release(section: Section) -> Iterator[tuple[str, Sum]]:
    _entries, stride, sub_bucket_bits, buckets, used = section.words(0, 5)
    require((sub_bucket_bits, buckets) == (4, BUCKETS), "the histograms have an unknown shape")
    require(stride % 8 == 0 and stride >= FIRST_RELEASE_ENTRY, "the entries have a bad stride")
    entries = section.part(FIRST_RELEASE_HEADER, used * stride)
    for index in range(used):
        entry = entries.part(index * stride, stride)
        total = between_resets(entry, lambda it: Sum.of(it, list(it.words(512, BUCKETS))))
        yield text(entry.read(FIRST_RELEASE_ID, min(total.field["id_len"], 1024))), total
