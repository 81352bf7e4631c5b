//! Summaries of recordings, one period after another.

use std::time::Duration;

use ringtap_reader::{Observer, Sources, Window};
use ringtap_recording::{Error, ProcessRow, Recording, Table};

use super::coverage::{report_empty_window, report_removed};
use super::read_error;
use super::totals::{LONGEST_HALF_NS, middle_of, summarize_window};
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
    let mut rest = sources.window();
    let mut recordings = Vec::new();
    for path in sources.recordings() {
        let recording = Recording::open(path).map_err(read_error)?;
        report_removed(&recording, Table::Kernels, rest, observer);
        if first_middle(std::slice::from_ref(&recording), rest).map_err(read_error)?.is_none() {
            report_empty_window(&recording, "whole interval", rest, observer);
        }
        recordings.push(recording);
    }
    while let Some(middle) = first_middle(&recordings, rest).map_err(read_error)? {
        let end = (middle - middle % length_ns).saturating_add(length_ns).min(rest.until_unix_ns);
        let mut summaries = Vec::new();
        for recording in &recordings {
            let found = summarize_window(sources, recording, Window::new(middle, end));
            summaries.extend(found.map_err(read_error)?);
        }
        visit(summaries)?;
        rest.since_unix_ns = end;
    }
    Ok(())
}

/// Returns the middle of the first interval that counts in `window`.
fn first_middle(recordings: &[Recording], window: Window) -> Result<Option<u64>, Error> {
    let Window { since_unix_ns: since, until_unix_ns: until } = window;
    let mut first = until;
    for recording in recordings {
        for host in recording.hosts() {
            let ends = Window::new(since, first.saturating_add(LONGEST_HALF_NS));
            let scan = recording.scan::<ProcessRow>(Table::Status, ends);
            for batch in scan.of_host(host).only(&["interval_start"]) {
                let rows = batch?.rows;
                first = rows.iter().map(middle_of).filter(|&it| it >= since).fold(first, u64::min);
                let is_past = |row: &ProcessRow| {
                    row.observed_at.unix_ns().saturating_sub(LONGEST_HALF_NS) >= first
                };
                if rows.iter().any(is_past) {
                    break;
                }
            }
        }
    }
    Ok((first < until).then_some(first))
}
