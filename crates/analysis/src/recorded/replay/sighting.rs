//! Finds what is known of a ring's process at some moment, from its statuses before and after that.

use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use ringtap_reader::{Ending, Error, Window, WriterState};
use ringtap_recording::{ProcessRow, Table, Text};

use super::host::Backwards;
use super::{Host, RecordedRing, SECOND};
use crate::read_error;

/// A ring that has no status this long after another ring of its host has one is no longer followed.
const LONGEST_LAG: u64 = 60 * SECOND;

#[derive(Debug, Clone)]
pub(crate) struct Sighting<'a> {
    pub ring: &'a RecordedRing,
    /// The moment that was asked for or, if the ring's data end before that, when they do.
    pub time: u64,
    /// The status of the interval that has that time.
    pub status: ProcessRow,
    /// The status of the interval before it, if that was read.
    previous: Option<ProcessRow>,
    /// Whether the process is known to have run past that time, although `status` has its end.
    ends_later: bool,
}

pub(super) fn has_ended(row: &ProcessRow) -> bool {
    matches!(&*row.writer, "exited" | "crashed")
}

pub(super) fn last_known_running(row: &ProcessRow) -> Option<u64> {
    row.seen_alive_unix_ns.max(row.ended_unix_ns).max(row.exception_unix_ns)
}

impl<'a> Sighting<'a> {
    /// Returns the ring as the roster has it, which reads nothing.
    pub fn listed(ring: &'a RecordedRing) -> Self {
        Self::at_end_of(ring, ring.row.clone())
    }

    fn at_end_of(ring: &'a RecordedRing, status: ProcessRow) -> Self {
        let observed_at = status.observed_at.unix_ns();
        let time = match &*status.writer {
            "alive" => observed_at.max(status.seen_alive_unix_ns.unwrap_or(0)),
            _ => last_known_running(&status).unwrap_or(observed_at),
        };
        Self { ring, time, status, previous: None, ends_later: false }
    }

    fn within(
        ring: &'a RecordedRing,
        time: u64,
        previous: Option<ProcessRow>,
        status: ProcessRow,
    ) -> Self {
        let at_end = Self::at_end_of(ring, status);
        if at_end.time <= time {
            return at_end;
        }
        Self { time, previous, ends_later: has_ended(&at_end.status), ..at_end }
    }

    /// Returns the ring at the start of the interval, if that was read.
    pub fn at_start_of_interval(&self) -> Option<Self> {
        Some(Self::at_end_of(self.ring, self.previous.clone()?))
    }

    /// Returns when the recorder took the ring's status, and its snapshot of what was open.
    pub fn observed_at(&self) -> u64 {
        self.status.observed_at.unix_ns()
    }

    pub fn is_within_interval(&self) -> bool {
        self.ends_later || (!has_ended(&self.status) && self.time < self.observed_at())
    }

    pub fn writer(&self) -> WriterState {
        match &*self.status.writer {
            _ if self.ends_later => WriterState::Alive,
            "alive" => WriterState::Alive,
            "exited" => WriterState::Exited,
            "crashed" => WriterState::Crashed,
            _ => WriterState::Unknown,
        }
    }

    pub fn is_stopped(&self) -> bool {
        let status = if self.is_within_interval() { self.previous.as_ref() } else { None };
        status.unwrap_or(&self.status).is_stopped
    }

    pub fn ending(&self) -> Ending {
        let at = |time: Option<u64>| Some(UNIX_EPOCH + Duration::from_nanos(time?));
        let row = &self.status;
        let mut ending = Ending::default();
        if row.exception_unix_ns.map_or(!self.is_within_interval(), |time| time <= self.time) {
            ending.exception = row.exception.as_deref().map(String::from);
            ending.exception_at = at(row.exception_unix_ns);
        }
        if self.writer() != WriterState::Alive {
            ending.exit_code = row.exit_code;
            ending.signal = row.signal;
            ending.ended_at = at(row.ended_unix_ns);
            ending.seen_alive_at = at(row.seen_alive_unix_ns);
            ending.seen_gone_at = at(row.seen_gone_unix_ns);
        }
        ending
    }

    /// Returns whether the recording has the ring's activities up to this time.
    pub fn has_detail(&self) -> bool {
        self.observed_at() > self.ring.host.removed.detail_until_unix_ns
    }
}

/// Returns some of a host's rings at the end of `window`. It leaves out those that had not been made, and
/// those that never ended and have no status in the window or after it.
pub(crate) fn sight<'a>(
    host: &Host,
    rings: &[&'a RecordedRing],
    window: Window,
) -> Result<Vec<Sighting<'a>>, Error> {
    let time = window.until_unix_ns;
    let made = || rings.iter().copied().filter(|ring| ring.started_at() <= time);
    let last_row =
        |ring: &'a RecordedRing| ring.ending().filter(|row| row.observed_at.unix_ns() <= time);
    let unended = || made().filter(|ring| last_row(ring).is_none());
    let mut after = first_statuses_after(host, time, unended())?;

    let earliest = |ring: &RecordedRing| {
        let next = after.get(ring.id()).map(|next| next.interval_start.unix_ns());
        next.map_or(window.since_unix_ns, |start| start.saturating_sub(SECOND)).max(ring.first_seen)
    };
    let wanted = unended().map(|ring| (ring.id().clone(), earliest(ring))).collect();
    let mut before = LastStatuses { time, wanted, found: HashMap::default() };
    host.read_backwards(Table::Status, &mut before)?;

    let sighting = |ring: &'a RecordedRing| {
        let previous = last_row(ring).cloned().or(before.found.remove(ring.id()));
        match after.remove(ring.id()) {
            Some(next) if previous.as_ref().is_none_or(|it| it.observed_at.unix_ns() < time) => {
                Some(Sighting::within(ring, time, previous, next))
            }
            _ => Some(Sighting::at_end_of(ring, previous?)),
        }
    };
    Ok(made().filter_map(sighting).collect())
}

fn first_statuses_after<'a>(
    host: &Host,
    time: u64,
    rings: impl Iterator<Item = &'a RecordedRing>,
) -> Result<HashMap<Text, ProcessRow>, Error> {
    let mut found = HashMap::default();
    let Some(later) = time.checked_add(1) else { return Ok(found) };
    // For each ring, the earliest time at which it can have such a status.
    let mut wanted = HashMap::default();
    for ring in rings {
        match ring.ending().filter(|last| last.interval_start.unix_ns() <= time) {
            Some(last) => _ = found.insert(ring.id().clone(), last.clone()),
            None => _ = wanted.insert(ring.id().clone(), ring.first_seen.max(later)),
        }
    }
    while let Some(&since) = wanted.values().min() {
        let mut horizon = None;
        for batch in host.scan::<ProcessRow>(Table::Status, Window::new(since, u64::MAX)) {
            let mut reached = 0;
            for row in batch.map_err(read_error)?.rows {
                reached = row.observed_at.unix_ns();
                horizon.get_or_insert(reached.saturating_add(LONGEST_LAG));
                if wanted.remove(&row.ring_id).is_some() {
                    found.insert(row.ring_id.clone(), row);
                }
            }
            if Some(reached) > horizon || wanted.values().all(|&from| Some(from) > horizon) {
                break;
            }
        }
        wanted.retain(|_, from| *from > horizon.unwrap_or(u64::MAX));
    }
    Ok(found)
}

/// Looks for each ring's last status at or before `time`.
struct LastStatuses {
    time: u64,
    /// For each ring that has none yet, how far back to look.
    wanted: HashMap<Text, u64>,
    found: HashMap<Text, ProcessRow>,
}

impl Backwards<ProcessRow> for LastStatuses {
    fn wants(&mut self, window: Window) -> bool {
        window.since_unix_ns <= self.time
            && self.wanted.values().any(|&since| since <= window.until_unix_ns.min(self.time))
    }

    fn take(&mut self, _: Window, rows: Vec<ProcessRow>) -> Result<(), Error> {
        for row in rows.into_iter().rev() {
            let is_in_range =
                |&since: &u64| (since..=self.time).contains(&row.observed_at.unix_ns());
            if self.wanted.get(&row.ring_id).is_some_and(is_in_range) {
                self.wanted.remove(&row.ring_id);
                self.found.insert(row.ring_id.clone(), row);
            }
        }
        Ok(())
    }
}
