"""Reads the unread rows in a ring's lanes, with their accounts, as docs/format-lanes.md says."""

from collections.abc import Iterator

from decoder_heap import Heap
from decoder_lanes import lanes

ROWS_DROPPED, ROWS_CONSUMED, ROWS_SKIPPED = 192, 256, 264


def unread_slots(heap: Heap) -> bytes:
    """Returns the 48-byte slots of one lane after another."""
    logs = ((lane.rows(), lane.header.number(ROWS_CONSUMED)) for lane in lanes(heap))
    return b"".join(log.copy(consumed)[1] for log, consumed in logs if log)


def read_accounts(heap: Heap) -> Iterator[dict[str, object]]:
    for lane in lanes(heap):
        if log := lane.rows():
            consumed = lane.header.number(ROWS_CONSUMED)
            skipped = lane.header.number(ROWS_SKIPPED)
            dropped = lane.header.number(ROWS_DROPPED)
            oldest = log.oldest()
            end = log.end()
            start = min(max(consumed, oldest), end)
            overwritten = max(start - lane.header.number(ROWS_CONSUMED), 0)
            yield {
                "type": "lane",
                "thread_name": lane.thread()[1],
                "attempted": end + dropped,
                "unread": end - start,
                "lost": dropped + skipped + overwritten,
            }
