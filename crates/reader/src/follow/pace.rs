//! How long to pause between rounds.
//!
//! Spinning on a cursor takes its cache line from the writer, so a reader drains and then waits.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_micros(20);
const LONGEST_WHILE_ACTIVE: Duration = Duration::from_millis(1);
/// Within the 20 ms in which a new row must show. Wake-ups are most of what idling costs.
const LONGEST: Duration = Duration::from_millis(13);

#[derive(Debug)]
pub(super) struct Pace {
    pause: Duration,
    /// The rings that gave something in this round, in rising order.
    active: Vec<u64>,
    more_waiting: bool,
    filling_fast: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { pause: SHORTEST, active: Vec::new(), more_waiting: false, filling_fast: false }
    }

    pub(super) fn note(&mut self, ring: u64, events: usize, asked_for: usize, capacity: u64) {
        self.active.push(ring);
        self.more_waiting |= events == asked_for || events == 0 || events as u64 >= capacity / 2;
        self.filling_fast |= events as u64 >= capacity / 32;
    }

    pub(super) fn was_active(&self, ring: u64) -> bool {
        self.active.binary_search(&ring).is_ok()
    }

    pub(super) fn end_round(&mut self) -> Duration {
        let longest = if self.active.is_empty() { LONGEST } else { LONGEST_WHILE_ACTIVE };
        self.pause = if self.filling_fast { self.pause / 4 } else { self.pause * 2 }
            .clamp(SHORTEST, longest);
        let pause = if self.more_waiting { Duration::ZERO } else { self.pause };
        self.active.clear();
        (self.more_waiting, self.filling_fast) = (false, false);
        pause
    }
}
