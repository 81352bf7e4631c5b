//! Times as numbers.

use std::time::{SystemTime, UNIX_EPOCH};

/// Returns the nanoseconds from 1970 to `time`, or 0 for a time before 1970.
pub fn unix_ns(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
