"""Puts the times of one GPU's events on the host's clock, without waiting for the GPU.

CUDA only gives the time between two events. But the GPU can't reach an event before the host
records it, or before a query that finds it incomplete. So each event gives a lower bound for all
the others, and the highest bound is the estimate. An event that is recorded on an idle stream makes
that estimate good to some microseconds.
"""

import time
from collections.abc import Sequence
from typing import Any

#: The two clocks are taken to drift apart by at most one part in this many.
_DRIFT = 10_000


def now_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def elapsed_ns(start: Any, end: Any) -> int:
    milliseconds: float = start.elapsed_time(end)
    return round(milliseconds * 1e6)


class EventClock:
    def __init__(self) -> None:
        #: A recent event. CUDA's times are 32-bit floats, so an old one would lose precision.
        self._anchor: Any = None
        self._anchor_ns = 0

    def place(self, events: Sequence[tuple[Any, int]]) -> list[int]:
        """Takes completed events, each with its lower bound, and returns their times."""
        if not events:
            return []
        anchor = events[0][0]
        offsets = [0, *(elapsed_ns(anchor, event) for event, _ in events[1:])]
        earliest = max(bound - offset for (_, bound), offset in zip(events, offsets, strict=True))
        if self._anchor is not None:
            gap = elapsed_ns(self._anchor, anchor)
            earliest = max(earliest, self._anchor_ns + gap - abs(gap) // _DRIFT)
        self._anchor = anchor
        self._anchor_ns = min(earliest, now_ns() - max(offsets))
        return [self._anchor_ns + offset for offset in offsets]
