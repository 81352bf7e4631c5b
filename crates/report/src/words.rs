//! Numbers and times, as a page shows them. Every time is in UTC.

use std::time::{Duration, UNIX_EPOCH};

use ringtap_analysis::Unit;
use ringtap_model::text::non_finite_name;
use ringtap_reader::Window;

use crate::figures::grid::{DAY, HOUR, MINUTE, SECOND};

/// Returns `1,234,567`.
pub fn count(number: impl ToString) -> String {
    let mut text = number.to_string();
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

/// Returns `1 rank` or `64 ranks`.
pub fn counted(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

/// Rounds to some significant digits, and leaves out trailing zeros.
pub fn rounded(value: f64, digits: usize) -> String {
    if let Some(name) = non_finite_name(value) {
        return name.into();
    }
    let rounded = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    match f64::abs(rounded) {
        0.0 => "0".into(),
        1e-4..1e7 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

/// Returns `41.2 µs`, `1.5 MiB` or `12.3k`.
pub fn amount(unit: Unit, value: f64) -> String {
    const TIMES: &[(f64, &str)] =
        &[(1.0, " ns"), (1e3, " µs"), (1e6, " ms"), (1e9, " s"), (60e9, " min"), (3600e9, " h")];
    const NUMBERS: &[(f64, &str)] = &[(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T")];
    let bytes = [(0, " B"), (10, " KiB"), (20, " MiB"), (30, " GiB"), (40, " TiB"), (50, " PiB")];
    let sizes = match unit {
        _ if value == 0.0 => return "0".into(),
        Unit::Bytes => &bytes.map(|(power, name)| (2f64.powi(power), name)),
        _ if unit.nanoseconds().is_some() => TIMES,
        _ => NUMBERS,
    };
    let value = unit.comparable(value);
    let fits = |(size, _): &&(f64, &str)| value / size < 999.5;
    let (size, name) = sizes.iter().find(fits).unwrap_or(&sizes[sizes.len() - 1]);
    rounded(value / size, 3) + name
}

pub fn duration(ns: u64) -> String {
    let parts = |large: u64, name, small: u64, small_name| {
        let ns = ns.saturating_add(small / 2);
        match ns % large / small {
            0 => format!("{} {name}", ns / large),
            rest => format!("{} {name} {rest} {small_name}", ns / large),
        }
    };
    match ns {
        ..MINUTE => amount(Unit::Nanoseconds, ns as f64),
        MINUTE..HOUR => parts(MINUTE, "min", SECOND, "s"),
        _ if ns < 2 * DAY => parts(HOUR, "h", MINUTE, "min"),
        _ => parts(DAY, "days", HOUR, "h"),
    }
}

/// Returns `2027-01-31 03:12:00.000000000`, which callers cut to the part that they need.
pub fn instant(unix_ns: u64) -> String {
    let time = humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(unix_ns));
    time.to_string()[..29].replace('T', " ")
}

/// Returns `2027-01-31 03:12:00`.
pub fn date_and_time(unix_ns: u64) -> String {
    instant(unix_ns)[..19].into()
}

/// Returns `03:12:00`, with the date first if the time of day alone would not place it in `period`.
pub fn time_in(period: Window, unix_ns: u64) -> String {
    let whole = period.union(Window::new(unix_ns, unix_ns));
    let is_long = whole.until_unix_ns - whole.since_unix_ns > DAY;
    date_and_time(unix_ns)[if is_long { 0 } else { 11 }..].into()
}

/// Returns `2027-01-31 03:12:00 to 03:17:00 UTC`.
pub fn period(period: Window) -> String {
    let [since, until] = [period.since_unix_ns, period.until_unix_ns].map(date_and_time);
    let until = until.strip_prefix(&since[..11]).unwrap_or(&until);
    format!("{since} to {until} UTC")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_short_and_carry_into_the_next_unit() {
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(amount(Unit::Nanoseconds, 999_600.0), "1 ms");
        assert_eq!(amount(Unit::Microseconds, 41.23), "41.2 µs");
        assert_eq!(amount(Unit::Bytes, 1_572_864.0), "1.5 MiB");
        assert_eq!(amount(Unit::Number, 12_345.0), "12.3k");
        let readings = [0.1 + 0.2, -1.25e-9, 1e300, f64::NAN];
        assert_eq!(readings.map(|it| rounded(it, 6)), ["0.3", "-1.25e-9", "1e300", "NaN"]);
        let lengths = [20 * SECOND, 2 * MINUTE - 1, DAY + 5 * MINUTE, 50 * HOUR];
        assert_eq!(lengths.map(duration), ["20 s", "2 min", "24 h 5 min", "2 days 2 h"]);
    }

    #[test]
    fn a_date_is_given_where_the_time_would_be_ambiguous() {
        assert_eq!(period(Window::new(0, HOUR)), "1970-01-01 00:00:00 to 01:00:00 UTC");
        assert_eq!(period(Window::new(0, DAY)), "1970-01-01 00:00:00 to 1970-01-02 00:00:00 UTC");
        assert_eq!(time_in(Window::new(0, DAY), HOUR), "01:00:00");
        assert_eq!(time_in(Window::new(0, 2 * DAY), HOUR), "1970-01-01 01:00:00");
        assert_eq!(date_and_time(u64::MAX), "2554-07-21 23:34:33");
    }
}
