//! Puts a ring's times on the host's present wall clock.

use std::time::{Duration, Instant, SystemTime};

use ringtap_reader::{Alignment, Epoch};

/// A change of the wall clock that is smaller than this is ignored.
const LEAST_STEP: Duration = Duration::from_millis(1);

/// The shift changes only when the wall clock is stepped, so that an activity has the same start in the rows
/// that show it open and in the row that shows it ended.
pub(super) struct Clock {
    epoch: Option<Epoch>,
    shift_ns: i64,
    /// Both clocks at the latest measurement.
    measured_at: (SystemTime, Instant),
}

impl Clock {
    pub(super) fn new(epoch: Option<Epoch>) -> Self {
        Self { epoch, shift_ns: measure(epoch), measured_at: (SystemTime::now(), Instant::now()) }
    }

    /// Returns what to add to the ring's times.
    pub(super) fn shift_ns(&mut self) -> i64 {
        let (wall, steady) = self.measured_at;
        let drift = wall.elapsed().map(|elapsed| elapsed.abs_diff(steady.elapsed()));
        if !drift.is_ok_and(|drift| drift < LEAST_STEP) {
            let before = self.shift_ns;
            *self = Self::new(self.epoch);
            // The thread may only have been interrupted between the two clocks.
            if Duration::from_nanos(before.abs_diff(self.shift_ns)) < LEAST_STEP {
                self.shift_ns = before;
            }
        }
        self.shift_ns
    }
}

fn measure(epoch: Option<Epoch>) -> i64 {
    epoch.map_or(0, |epoch| Alignment::now().shift_ns(epoch))
}
