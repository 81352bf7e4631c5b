//! How long a recording's intervals usually are, which tells when the recorder was down.

use ringtap_model::Histogram;

use crate::figures::grid::SECOND;

/// This many intervals in a row of one length show what the recorder's setting was.
const STEADY_STREAK: u8 = 3;

#[derive(Default)]
pub struct Cadence {
    lengths: Histogram,
    /// Hosts can have different settings, and the plots need the longest.
    longest_steady: u64,
}

/// One ring's latest intervals.
#[derive(Default)]
pub struct Streak {
    length: u64,
    count: u8,
}

impl Cadence {
    pub fn add(&mut self, streak: &mut Streak, length: u64) {
        self.lengths.record(length);
        let is_same = length.abs_diff(streak.length) <= length / 10;
        *streak =
            Streak { length, count: if is_same { streak.count.saturating_add(1) } else { 1 } };
        if streak.count >= STEADY_STREAK {
            self.longest_steady = self.longest_steady.max(length);
        }
    }

    pub fn is_steady(&self) -> bool {
        self.longest_steady > 0
    }

    pub fn usual(&self) -> u64 {
        if self.is_steady() { self.longest_steady } else { self.lengths.percentile(60.0) }
    }

    /// Returns the length past which an interval means that the recorder was down. A busy host can hold
    /// the recorder up for a moment, and a short recording may not show its setting.
    pub fn longest(&self) -> u64 {
        let slack = if self.is_steady() { SECOND / 2 } else { 10 * SECOND };
        self.usual().saturating_add(slack.max(self.usual().saturating_add(self.usual() / 2)))
    }
}
