//! Lengths of time, times of day and lists of ranks, as the diagnosis's sentences have them.

pub(super) const MILLISECOND: u64 = 1_000_000;
pub(super) const SECOND: u64 = 1000 * MILLISECOND;
/// A longer list ends with a count of the rest.
const MOST_LISTED: usize = 6;
const LONGEST_QUOTE: usize = 200;

pub(super) fn duration(ns: u64) -> String {
    let seconds = ns / SECOND;
    match seconds {
        0 if ns < 1000 => format!("{ns} ns"),
        0 if ns < MILLISECOND => format!("{} µs", ns / 1000),
        0 if ns < 10 * MILLISECOND => format!("{:.1} ms", ns as f64 / MILLISECOND as f64),
        0 => format!("{} ms", ns / MILLISECOND),
        1..10 => format!("{:.1} s", ns as f64 / SECOND as f64),
        10..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// Returns an RFC 3339 time in UTC, to the millisecond.
pub(super) fn instant(unix_ns: u64) -> String {
    crate::moment::format_time(unix_ns)
}

pub(super) fn time_of_day(unix_ns: u64) -> String {
    let seconds = unix_ns / SECOND % 86_400;
    format!("{:02}:{:02}:{:02} UTC", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Returns words such as `2027-01-31 03:12:07 UTC`.
pub(super) fn date_and_time(unix_ns: u64) -> String {
    format!("{} {}", &instant(unix_ns)[..10], time_of_day(unix_ns))
}

/// Returns words such as `from 2027-01-31 03:12:07 to 03:12:27 UTC`.
pub(super) fn period(start: u64, end: u64) -> String {
    let [first, last] = [start, end].map(date_and_time);
    let last = last.strip_prefix(&first[..11]).unwrap_or(&last);
    format!("from {} to {last}", first.trim_end_matches(" UTC"))
}

/// Returns `a`, `a and b`, or `a, b and c`.
pub(super) fn list(parts: impl IntoIterator<Item = String>) -> String {
    let mut parts = Vec::from_iter(parts);
    if parts.len() > MOST_LISTED {
        let more = parts.len() - (MOST_LISTED - 1);
        parts.truncate(MOST_LISTED - 1);
        parts.push(format!("{more} more"));
    }
    match parts.pop() {
        Some(last) if !parts.is_empty() => format!("{} and {last}", parts.join(", ")),
        only => only.unwrap_or_default(),
    }
}

/// Returns the first and last of each unbroken series of `ranks`, in order.
pub(super) fn ranges(ranks: impl IntoIterator<Item = u32>) -> Vec<(u32, u32)> {
    let mut ranks = Vec::from_iter(ranks);
    ranks.sort_unstable();
    let series = ranks.chunk_by(|one, next| next - one <= 1);
    series.map(|series| (series[0], series[series.len() - 1])).collect()
}

/// Returns the parts of a list of ranks, of which the last may be a count of the rest.
fn parts_of(ranges: &[(u32, u32)]) -> Vec<String> {
    let mut parts = Vec::new();
    for (place, &(first, last)) in ranges.iter().enumerate() {
        if parts.len() >= MOST_LISTED - 2 && place + 1 < ranges.len() {
            parts.push(format!("{} more", count(&ranges[place..])));
            break;
        }
        match last - first {
            0 => parts.push(first.to_string()),
            1 => parts.extend([first.to_string(), last.to_string()]),
            _ => parts.push(format!("{first}-{last}")),
        }
    }
    parts
}

pub(super) fn count(ranges: &[(u32, u32)]) -> u64 {
    ranges.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
}

/// Returns `rank 3`, `ranks 2 and 3` or `ranks 0-5 and 7`.
pub(super) fn ranks(ranges: &[(u32, u32)]) -> String {
    format!("{} {}", if count(ranges) == 1 { "rank" } else { "ranks" }, list(parts_of(ranges)))
}

/// Returns `{2,3}` or `{0-63}`.
pub(super) fn set(ranks: &[u32]) -> String {
    format!("{{{}}}", parts_of(&ranges(ranks.iter().copied())).join(","))
}

pub(super) fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// Gives `text` a capital, and a full stop unless it ends in one.
pub(super) fn sentence(text: &str) -> String {
    let text = text.trim_end();
    capitalized(text) + if text.ends_with(['.', '…']) { "" } else { "." }
}

/// Returns the words that agree with a subject of `count` things.
pub(super) fn agree<'a>(count: usize, singular: &'a str, plural: &'a str) -> &'a str {
    if count == 1 { singular } else { plural }
}

/// Returns the first line of an exception, cut to a length that suits a sentence.
pub(super) fn headline(exception: &str) -> String {
    let first = exception.lines().next().unwrap_or_default();
    // A panic's first line gives only its place, and its message is on the next.
    let message = exception.lines().nth(1).filter(|_| first.starts_with("thread '"));
    // Gloo starts a message with the long path of its source file.
    let is_path = |word: &&str| word.starts_with("[/") && word.ends_with(']');
    let line =
        Vec::from_iter(first.split(' ').filter(|word| !is_path(word)).chain(message)).join(" ");
    shortened(&line, LONGEST_QUOTE)
}

pub(super) fn shortened(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_ranks_stays_short() {
        let of = |list: &[u32]| ranks(&ranges(list.iter().copied()));
        assert_eq!(of(&[3]), "rank 3");
        assert_eq!(of(&[3, 2, 2]), "ranks 2 and 3");
        assert_eq!(of(&[0, 1, 2, 7, u32::MAX]), "ranks 0-2, 7 and 4294967295");
        assert_eq!(of(&Vec::from_iter((0..200).step_by(2))), "ranks 0, 2, 4, 6 and 96 more");
        assert_eq!(set(&[3, 2]), "{2,3}");
    }

    #[test]
    fn a_duration_has_the_unit_that_suits_it() {
        let lengths =
            [1_500_000, 120 * MILLISECOND, 1250 * MILLISECOND, 51 * SECOND, 7500 * SECOND];
        assert_eq!(lengths.map(duration), ["1.5 ms", "120 ms", "1.2 s", "51 s", "2 h 5 min"]);
        assert_eq!([661, 1000].map(duration), ["661 ns", "1 µs"]);
    }
}
