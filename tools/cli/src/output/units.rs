//! Formats numbers for people to read, in the unit that an event's name implies.

use std::time::{Duration, UNIX_EPOCH};

use ringtap_analysis::{Loss, Unit};
use ringtap_export::{demangled, short_name};
use ringtap_reader::{Activity, Role, Thread};

/// Formats `1234567` as `1,234,567`.
pub fn count(count: impl Into<u128>) -> String {
    let digits = count.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Formats a count, followed by the singular or the plural: `1 row`, `1,000 rows`.
pub fn counted(number: u64, singular: &str, plural: &str) -> String {
    format!("{} {}", count(number), if number == 1 { singular } else { plural })
}

/// Formats a value in its unit.
pub trait Show {
    /// Rounds to three digits, in at most seven columns: `41.2µs`, `1.50MiB`, `12.3k`.
    fn short(self, value: f64) -> String;

    /// Formats like [`short`](Self::short), except that a plain number keeps every digit.
    fn full(self, value: u128) -> String;

    /// Formats like [`full`](Self::full), for a value that may have a fraction.
    fn mean(self, value: f64) -> String;
}

impl Show for Unit {
    fn short(self, value: f64) -> String {
        let (steps, last): (&[(&str, f64)], _) = match self {
            Self::Bytes => {
                (&["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map(|name| (name, 1024.0)), "EiB")
            }
            Self::Number => (&["", "k", "M", "G", "T", "P"].map(|name| (name, 1e3)), "E"),
            _ if value == 0.0 => return "0".into(),
            _ => (&[("ns", 1e3), ("µs", 1e3), ("ms", 1e3), ("s", 3600.0), ("h", 24.0)], "d"),
        };
        let mut value = self.comparable(value);
        if value < 1000.0 && value.fract() == 0.0 {
            return format!("{value}{}", steps[0].0);
        }
        for &(name, step) in steps {
            if three_digits(value).parse().is_ok_and(|rounded: f64| rounded < step) {
                return three_digits(value) + name;
            }
            value /= step;
        }
        if value < 1e6 { three_digits(value) + last } else { format!("{value:.0e}{last}") }
    }

    fn full(self, value: u128) -> String {
        if self == Self::Number { count(value) } else { self.short(value as f64) }
    }

    fn mean(self, value: f64) -> String {
        if value < 100.0 { self.short(value) } else { self.full(value.round() as u128) }
    }
}

/// Describes a loss in words. `rows` is the number of rows that were not lost.
pub fn loss(loss: &Loss, rows: u64) -> String {
    let counted = count(loss.counted);
    match (loss.counted, loss.unknown) {
        (0, true) => "an unknown number lost".into(),
        (0, false) if loss.uncounted => "no loss seen".into(),
        (0, false) => "0 lost".into(),
        (_, true) => format!("at least {counted} lost"),
        (lost, false) => match 100.0 * lost as f64 / (lost as f64 + rows as f64) {
            ..0.1 => format!("{counted} lost (under 0.1%)"),
            share if rows > 0 => format!("{counted} lost ({:.1}%)", share.min(99.9)),
            _ => format!("{counted} lost"),
        },
    }
}

/// Formats a value's reading. A whole number keeps every digit, and any other is rounded to six.
pub fn reading(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e15 {
        return value.to_string();
    }
    // `Debug` uses an exponent for very large and very small numbers, which `Display` never does.
    format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value))
}

/// Formats how long something has run. `at_least` means that it may have run for longer.
pub fn running_time(ns: u64, at_least: bool) -> String {
    let time = Unit::Nanoseconds.short(ns as f64);
    if at_least { format!("at least {time}") } else { time }
}

/// Formats a share of 0 to 1 as a percentage, in at most five columns.
pub fn share(share: Option<f64>) -> String {
    match share.map(|share| 100.0 * share) {
        None => "-".into(),
        Some(99.95..) => "100%".into(),
        Some(percent) => format!("{percent:.1}%"),
    }
}

/// Returns a kernel's name for a table: its demangled id if that is mangled, or else its `row_name`.
pub fn kernel(id: &str, row_name: &str) -> String {
    if demangled(id).is_some() { short_name(id).into() } else { row_name.into() }
}

/// Names an activity. A mangled name is demangled, and a collective has its number and its group.
pub fn activity(activity: &Activity) -> String {
    short_name(&activity.describe()).into()
}

/// Formats a Unix time in UTC, to the microsecond.
pub fn instant(unix_ns: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

/// Formats a thread as its id and any name: `4711 (loader)`.
pub fn thread(thread: &Thread) -> String {
    let Thread { id, name, .. } = thread;
    if name.is_empty() { id.to_string() } else { format!("{id} ({name})") }
}

/// Formats a process's rank for a narrow column: `3` for rank 3, and `3 child` for a child of it.
pub fn rank(role: &Role) -> String {
    match (role.rank, role.child_of_rank) {
        (Some(rank), _) => rank.to_string(),
        (None, Some(rank)) => format!("{rank} child"),
        (None, None) => String::new(),
    }
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_is_singular() {
        let rows = [0, 1, 1000].map(|number| counted(number, "row", "rows"));
        assert_eq!(rows, ["0 rows", "1 row", "1,000 rows"]);
    }

    #[test]
    fn a_reading_is_short_whatever_its_size() {
        let readings =
            [1_234_567.0, f64::from(0.3f32), -1.25e-9, 1e300, f64::NAN, f64::NEG_INFINITY];
        assert_eq!(readings.map(reading), ["1234567", "0.3", "-1.25e-9", "1e300", "NaN", "-inf"]);
    }

    #[test]
    fn rounding_carries_into_the_next_unit() {
        for (unit, value, text) in [
            (Unit::Nanoseconds, 999.0, "999ns"),
            (Unit::Nanoseconds, 9_996.0, "10.0µs"),
            (Unit::Nanoseconds, 999_600.0, "1.00ms"),
            (Unit::Microseconds, 41.0, "41.0µs"),
            (Unit::Milliseconds, 5_400_000.0, "1.50h"),
            (Unit::Bytes, 1023.0, "1023B"),
            (Unit::Bytes, 4096.0, "4.00KiB"),
            (Unit::Bytes, u64::MAX as f64, "16.0EiB"),
            (Unit::Number, 0.2, "0.20"),
            (Unit::Number, 12_345.0, "12.3k"),
            (Unit::Milliseconds, u64::MAX as f64, "2e11d"),
        ] {
            assert_eq!(unit.short(value), text);
        }
    }
}
