//! Rounds a window of time to a host's whole intervals.
//!
//! Each end of the window moves forward to the end of the interval that it falls in. That depends only on
//! the time, so adjacent windows add up.

use foldhash::HashMap;
use ringtap_reader::{Notice, Observer, Window, WriterState};
use ringtap_recording::{Error, ProcessRow, Recording, Table, Text};

use super::coverage::{removed_until, times_of_file};
use super::read_error;

/// Says which of a host's figures belong to a window.
pub struct RoundedWindow {
    since: Edge,
    until: Edge,
    /// Each table has files of its own, so a part of the figures before this may be left.
    first_kept_ns: u64,
}

/// One end of a window.
struct Edge {
    time: u64,
    /// For each ring that has an interval around the time, when that interval ends. The key is the ring's id.
    ends: HashMap<Text, u64>,
}

#[allow(missing_docs)]
impl RoundedWindow {
    pub fn new(
        recording: &Recording,
        host: &str,
        window: Window,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        let since = Edge::find(recording, host, window.since_unix_ns)?;
        let until = match Edge::find(recording, host, window.until_unix_ns) {
            // Without a file that is after the window, the period only ends one interval sooner.
            Err(error)
                if !times_of_file(recording, Table::Status, host, &error.path).overlaps(window) =>
            {
                observer.notice(Notice::Skipped(read_error(error)));
                Edge { time: window.until_unix_ns, ends: HashMap::default() }
            }
            until => until?,
        };
        let first_kept_ns = removed_until(recording, Table::Status, host);
        Ok(Self { since, until, first_kept_ns })
    }

    /// Returns the `observed_at` that the rows of any ring can have.
    pub fn times(&self) -> Window {
        let last = self.until.ends.values().copied().fold(self.until.time, u64::max);
        Window::new(self.since.time.max(self.first_kept_ns), last)
    }

    pub fn contains(&self, ring_id: &str, observed_ns: u64) -> bool {
        !self.since.is_after(ring_id, observed_ns) && self.until.is_after(ring_id, observed_ns)
    }
}

impl Edge {
    fn find(recording: &Recording, host: &str, time: u64) -> Result<Self, Error> {
        let mut ends = HashMap::default();
        if time > 0 {
            let times = Window::new(time, next_interval_end(recording, host, time)?);
            let scan = recording.scan(Table::Status, times).of_host(host);
            scan.only(&["ring_id", "interval_start"]).visit(|_, row: ProcessRow| {
                if row.interval_start.unix_ns() < time {
                    ends.insert(row.ring_id, row.observed_at.unix_ns());
                }
            })?;
        }
        Ok(Self { time, ends })
    }

    fn is_after(&self, ring_id: &str, observed_ns: u64) -> bool {
        observed_ns < self.time || self.ends.get(ring_id).is_some_and(|&end| observed_ns <= end)
    }
}

/// Returns the first time from `time` on at which the recorder ended an interval for all of a host's rings, or
/// `u64::MAX` if there is none. It is much later than `time` if the recorder was down.
pub(crate) fn next_interval_end(
    recording: &Recording,
    host: &str,
    time: u64,
) -> Result<u64, Error> {
    // The last interval of a ring whose writer is gone can end at any time.
    let gone = [WriterState::Exited, WriterState::Crashed].map(WriterState::name);
    let scan = recording.scan::<ProcessRow>(Table::Status, Window::new(time, u64::MAX));
    for batch in scan.of_host(host).only(&["writer"]) {
        if let Some(row) = batch?.rows.iter().find(|row| !gone.contains(&&*row.writer)) {
            return Ok(row.observed_at.unix_ns());
        }
    }
    Ok(u64::MAX)
}
