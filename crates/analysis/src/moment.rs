//! Parsing the times that people give for a window.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ringtap_model::time::{Window, unix_ns};

const SECOND_NS: i128 = 1_000_000_000;
const DAY_NS: i128 = 86_400 * SECOND_NS;
/// The number of digits in the Unix nanoseconds of any time from 2001 to 2286.
const UNIX_NS_DIGITS: usize = 19;

/// Parses a time. It is in UTC unless it has an offset.
///
/// | text | meaning |
/// | --- | --- |
/// | `2027-01-31 03:12`, `2027-01-31T03:12:07.5Z`, `2027-01-31 04:12 +01:00` | that date and time |
/// | `2027-01-31` | the start of that day |
/// | `03:12`, `03:12:07 UTC` | the latest such time that is not after `now` |
/// | `10m`, `1h 30m ago` | that long before `now` |
/// | `now` | `now` |
/// | `@1801365120` | seconds of Unix time |
/// | `1801365120000000000` | nanoseconds of Unix time, as in ringtap's JSON |
pub fn parse_time(text: &str, now: SystemTime) -> Result<SystemTime, String> {
    parse_looking_ahead(text, now, 0)
}

/// Does what [`parse_time`] does, for a window's end. There, a time of day in the next hour is not yesterday's,
/// because people round the end of a recent incident up.
#[doc(hidden)]
pub fn parse_end(text: &str, now: SystemTime) -> Result<SystemTime, String> {
    parse_looking_ahead(text, now, 3600 * SECOND_NS)
}

fn parse_looking_ahead(text: &str, now: SystemTime, ahead_ns: i128) -> Result<SystemTime, String> {
    let text = text.trim();
    let now_ns = i128::from(unix_ns(now));
    let ago = text.strip_suffix(" ago").unwrap_or(text);
    let time_ns = if text == "now" {
        Some(now_ns)
    } else if let Some(seconds) = text.strip_prefix('@') {
        parse_seconds(seconds)
    } else if is_digits(text) {
        text.parse().ok().filter(|_| text.len() == UNIX_NS_DIGITS)
    } else if let Ok(ago) = humantime::parse_duration(ago) {
        Some(now_ns - ago.as_nanos() as i128)
    } else {
        parse_calendar_time(text, now_ns + ahead_ns)
    };
    let time_ns = time_ns.ok_or(
        "expected a time such as \"2027-01-31 03:12\" or 03:12 in UTC, or 10m for ten minutes ago",
    )?;
    let time_ns = u64::try_from(time_ns.max(0)).map_err(|_| "the time is too far in the future")?;
    Ok(UNIX_EPOCH + Duration::from_nanos(time_ns))
}

/// Returns the window between two times, either of which may be left out. It fails if they are in the wrong
/// order.
#[doc(hidden)]
pub fn window_between(
    since: Option<SystemTime>,
    until: Option<SystemTime>,
) -> Result<Window, String> {
    let window = Window::new(since.map_or(0, unix_ns), until.map_or(u64::MAX, unix_ns));
    if window.since_unix_ns > window.until_unix_ns {
        let [since, until] = [window.since_unix_ns, window.until_unix_ns].map(format_time);
        return Err(format!("the window would start at {since} and end at {until}"));
    }
    Ok(window)
}

/// Formats a time in UTC, to the millisecond.
pub(crate) fn format_time(unix_ns: u64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns the nanoseconds in `12` or `12.5` seconds.
fn parse_seconds(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let is_number = is_digits(whole) && is_digits(fraction);
    format!("{whole}{fraction:0<9.9}").parse().ok().filter(|_| is_number)
}

fn parse_calendar_time(text: &str, now_ns: i128) -> Option<i128> {
    let midnight = |date: &str| humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).ok();
    let Some((midnight, rest)) =
        text.split_at_checked(10).and_then(|(date, rest)| Some((midnight(date)?, rest)))
    else {
        let (clock, offset_ns) = split_offset(text)?;
        return Some(now_ns - (now_ns + offset_ns - parse_clock(clock)?).rem_euclid(DAY_NS));
    };
    let (clock, offset_ns) = split_offset(rest)?;
    let clock_ns = match clock {
        "" => 0,
        _ => parse_clock(clock.strip_prefix(['T', 't', ' '])?)?,
    };
    Some(midnight.duration_since(UNIX_EPOCH).ok()?.as_nanos() as i128 + clock_ns - offset_ns)
}

/// Returns the text before any `Z`, `UTC`, `+01`, `+0100` or `+01:00`, and that zone's offset.
fn split_offset(text: &str) -> Option<(&str, i128)> {
    let Some(sign) = text.rfind(['+', '-']) else {
        let clock = ["Z", "z", "UTC", "utc"].iter().find_map(|zone| text.strip_suffix(zone));
        return Some((clock.unwrap_or(text).trim_end(), 0));
    };
    let (hours, minutes) = text[sign + 1..].split_at_checked(2)?;
    let minutes = if minutes.is_empty() { "00" } else { minutes.trim_start_matches(':') };
    let offset_ns = parse_clock(&format!("{hours}:{minutes}"))?;
    let is_behind = text[sign..].starts_with('-');
    Some((text[..sign].trim_end(), if is_behind { -offset_ns } else { offset_ns }))
}

/// Returns the nanoseconds from midnight to `3:12`, `03:12:07` or `03:12:07.25`.
fn parse_clock(text: &str) -> Option<i128> {
    let (hours, rest) = text.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "00"));
    let two_digits = |text: &str, limit: i128| {
        text.parse::<i128>().ok().filter(|&it| is_digits(text) && text.len() == 2 && it < limit)
    };
    let minutes = two_digits(&format!("{hours:0>2}"), 24)? * 60 + two_digits(minutes, 60)?;
    two_digits(seconds.split('.').next()?, 60).filter(|_| !hours.is_empty())?;
    Some(minutes * 60 * SECOND_NS + parse_seconds(seconds)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> SystemTime {
        humantime::parse_rfc3339(text).unwrap()
    }

    #[test]
    fn each_form_means_its_time() {
        let now = at("2027-01-31T10:00:00Z");
        for (text, expected) in [
            ("2027-01-30 03:12", "2027-01-30T03:12:00Z"),
            ("2027-01-30T03:12:07", "2027-01-30T03:12:07Z"),
            ("2027-01-30T03:12:07.123456Z", "2027-01-30T03:12:07.123456Z"),
            (" 2027-01-30 03:12:07 UTC ", "2027-01-30T03:12:07Z"),
            ("2027-01-30T03:12+01:00", "2027-01-30T02:12:00Z"),
            ("2027-01-30 03:12:07 -0530", "2027-01-30T08:42:07Z"),
            ("2027-01-30 00:12:07+02", "2027-01-29T22:12:07Z"),
            ("2027-01-30", "2027-01-30T00:00:00Z"),
            ("2027-01-30 UTC", "2027-01-30T00:00:00Z"),
            ("03:12", "2027-01-31T03:12:00Z"),
            ("3:12", "2027-01-31T03:12:00Z"),
            ("10:00", "2027-01-31T10:00:00Z"),
            ("10:00:00.001", "2027-01-30T10:00:00.001Z"),
            ("23:59:59 UTC", "2027-01-30T23:59:59Z"),
            ("11:00+02:00", "2027-01-31T09:00:00Z"),
            ("01:00+14:00", "2027-01-30T11:00:00Z"),
            ("10m", "2027-01-31T09:50:00Z"),
            ("1h 30m ago", "2027-01-31T08:30:00Z"),
            ("100y", "1970-01-01T00:00:00Z"),
            ("now", "2027-01-31T10:00:00Z"),
            ("@1801365120", "2027-01-31T03:12:00Z"),
            ("@1801365120.000000001", "2027-01-31T03:12:00.000000001Z"),
            ("1801365120000000001", "2027-01-31T03:12:00.000000001Z"),
        ] {
            assert_eq!(parse_time(text, now), Ok(at(expected)), "{text}");
        }
    }

    #[test]
    fn a_windows_end_can_be_in_the_next_hour() {
        let end = |text| parse_end(text, at("2027-01-31T23:30:00Z")).unwrap();
        assert_eq!(end("00:30"), at("2027-02-01T00:30:00Z"));
        assert_eq!(end("00:31"), at("2027-01-31T00:31:00Z"));
        assert_eq!(end("10m"), at("2027-01-31T23:20:00Z"));
    }

    #[test]
    fn what_is_not_one_time_is_refused() {
        let others = ["", "10", "1801365120", "@", "@-1", "@1e9", "yesterday", "-10m", "é:é+é"];
        let clocks =
            ["24:00", "03:60", "03:12:60", "03:1", ":12", "03:12:7", "03:12 CET", "3:12+1"];
        let dates = ["2027-02-30", "2027-01-30x03:12", "2027-01-30 03", "9999-01-01", "2027-1-3"];
        for text in [&others[..], &clocks, &dates].concat() {
            assert!(parse_time(text, SystemTime::now()).is_err(), "{text}");
        }
    }
}
