//! Summaries of recordings, one period after another.

use std::time::Duration;

use ringtap_reader::{Observer, Sources, Window};
use ringtap_recording::{Error, ProcessRow, Recording, Table};

use super::coverage::{report_empty_window, report_removed};
use super::read_error;
use super::totals::{NOTHING, summarize_window};
use crate::Summary;

/// Passes the summaries of the recordings' rings to `visit`, once for each period of the window that has any.
/// The periods begin at multiples of `length` in Unix time, and are rounded to whole intervals.
#[doc(hidden)]
pub fn visit_recorded_periods<E: From<ringtap_reader::Error>>(
    sources: &Sources,
    length: Duration,
    observer: &mut dyn Observer,
    mut visit: impl FnMut(Vec<Summary>) -> Result<(), E>,
) -> Result<(), E> {
    let length_ns = u64::try_from(length.as_nanos()).unwrap_or(u64::MAX).max(1);
    let window = sources.window();
    let recordings: Result<Vec<_>, _> = sources.recordings().iter().map(Recording::open).collect();
    let recordings = recordings.map_err(read_error)?;
    for recording in &recordings {
        report_removed(recording, Table::Kernels, window, observer);
    }
    let mut is_empty = true;
    let Window { since_unix_ns: mut since, until_unix_ns: until } = window;
    while since < until {
        // The periods before the next interval are empty, and so are read along with its own.
        let next = next_interval(&recordings, Window::new(since, until)).map_err(read_error)?;
        let end = (next - next % length_ns).saturating_add(length_ns).min(until);
        let mut summaries = Vec::new();
        for recording in &recordings {
            let found = summarize_window(sources, recording, Window::new(since, end), observer);
            summaries.extend(found.map_err(read_error)?);
        }
        if !summaries.is_empty() {
            is_empty = false;
            visit(summaries)?;
        }
        since = end;
    }
    for recording in recordings.iter().filter(|_| is_empty) {
        report_empty_window(recording, NOTHING, window, observer);
    }
    Ok(())
}

/// Returns the first time in `window` at which an interval starts or ends, or else the window's end.
fn next_interval(recordings: &[Recording], window: Window) -> Result<u64, Error> {
    let mut first = window.until_unix_ns;
    for recording in recordings {
        for host in recording.hosts() {
            let scan = recording.scan::<ProcessRow>(Table::Status, window).of_host(host);
            let Some(batch) = scan.only(&["interval_start"]).next() else { continue };
            let times =
                batch?.rows.into_iter().flat_map(|row| [row.interval_start, row.observed_at]);
            let times = times.map(|time| time.unix_ns()).filter(|&time| window.contains(time));
            first = times.fold(first, u64::min);
        }
    }
    Ok(first)
}
