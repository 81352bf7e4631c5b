//! The wall clock, divided into periods.

use std::time::{Duration, SystemTime};

use ringtap_model::time::unix_ns;
use ringtap_recording::Timestamp;

/// No journal and no file crosses from one hour into the next, so each file has one date.
pub(super) const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn now() -> Timestamp {
    Timestamp::from_unix_ns(unix_ns(SystemTime::now()))
}

pub(super) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Returns the start of the period that contains `time`. Periods count from 1970, so that every host has the
/// same ones.
pub(super) fn period_start(time: Timestamp, period: Duration) -> Timestamp {
    Timestamp::from_unix_ns(time.unix_ns() - time.unix_ns() % nanoseconds(period).max(1))
}

/// Returns how long it is from `time` to the end of its period.
pub(super) fn rest_of_period(time: Timestamp, period: Duration) -> Duration {
    period.saturating_sub(Duration::from_nanos(time.unix_ns() % nanoseconds(period).max(1)))
}
