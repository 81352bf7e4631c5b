//! Decides how long to pause between rounds.
//!
//! Spinning on a cursor takes its cache line from the writer, so a reader drains and then waits.

use std::time::Duration;

const MIN_PAUSE: Duration = Duration::from_micros(20);
const MAX_PAUSE_WHILE_ACTIVE: Duration = Duration::from_millis(1);
/// A new row must appear within 20 ms. Wake-ups are most of the cost of idling, so the pause uses
/// much of that time.
const MAX_PAUSE: Duration = Duration::from_millis(13);

/// A pause that doubles after each round, unless a ring is filling fast.
#[derive(Debug)]
pub(super) struct Backoff {
    pause: Duration,
    /// The ids of the rings that delivered a batch in this round, in ascending order.
    active: Vec<u64>,
    /// Whether some ring probably has more events already, so that there should be no pause.
    more_waiting: bool,
    /// Whether some ring delivered at least 1/32 of its capacity in this round.
    filling_fast: bool,
}

impl Backoff {
    pub(super) fn new() -> Self {
        Self { pause: MIN_PAUSE, active: Vec::new(), more_waiting: false, filling_fast: false }
    }

    /// Records a batch from `ring`. A batch with no events holds only a gap.
    pub(super) fn record(&mut self, ring: u64, events: usize, asked_for: usize, capacity: u64) {
        self.active.push(ring);
        self.more_waiting |= events == asked_for || events == 0 || events as u64 >= capacity / 2;
        self.filling_fast |= events as u64 >= capacity / 32;
    }

    /// Returns whether `ring` has delivered a batch in this round.
    pub(super) fn was_active(&self, ring: u64) -> bool {
        self.active.binary_search(&ring).is_ok()
    }

    /// Returns how long to pause before the next round.
    pub(super) fn end_round(&mut self) -> Duration {
        let max_pause = if self.active.is_empty() { MAX_PAUSE } else { MAX_PAUSE_WHILE_ACTIVE };
        let adjusted = if self.filling_fast { self.pause / 4 } else { self.pause * 2 };
        self.pause = adjusted.clamp(MIN_PAUSE, max_pause);
        let pause = if self.more_waiting { Duration::ZERO } else { self.pause };
        self.active.clear();
        self.more_waiting = false;
        self.filling_fast = false;
        pause
    }
}
