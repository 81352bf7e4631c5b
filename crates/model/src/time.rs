//! Times as numbers.

use std::time::{SystemTime, UNIX_EPOCH};

/// Returns the nanoseconds from 1970 to `time`, or 0 for a time before 1970.
pub fn unix_ns(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}

/// A period of time. Both ends are in nanoseconds of Unix time, and both are included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// Its first moment, which is 0 if it has no start.
    pub since_unix_ns: u64,
    /// Its last moment, which is `u64::MAX` if it has no end.
    pub until_unix_ns: u64,
}

impl Window {
    /// All of time.
    pub const ALL: Self = Self { since_unix_ns: 0, until_unix_ns: u64::MAX };

    /// Creates the window from `since_unix_ns` to `until_unix_ns`.
    pub const fn new(since_unix_ns: u64, until_unix_ns: u64) -> Self {
        Self { since_unix_ns, until_unix_ns }
    }

    /// Returns whether the moment is in the window.
    pub fn contains(self, unix_ns: u64) -> bool {
        (self.since_unix_ns..=self.until_unix_ns).contains(&unix_ns)
    }

    /// Returns whether the two windows have a moment in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.since_unix_ns <= other.until_unix_ns && other.since_unix_ns <= self.until_unix_ns
    }

    /// Returns the shortest window that contains both.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        let since_unix_ns = self.since_unix_ns.min(other.since_unix_ns);
        Self::new(since_unix_ns, self.until_unix_ns.max(other.until_unix_ns))
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::ALL
    }
}
