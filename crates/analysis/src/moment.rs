//! Parsing the times that people give for a window.

use std::time::SystemTime;

/// Parses a date and time in UTC, or a duration such as `10m`, which means that long before `now`.
pub fn parse_time(text: &str, now: SystemTime) -> Result<SystemTime, String> {
    let ago = humantime::parse_duration(text).ok().and_then(|ago| now.checked_sub(ago));
    ago.or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .ok_or_else(|| "expected a time such as \"2027-01-31 03:12:00\", or 10m".into())
}
