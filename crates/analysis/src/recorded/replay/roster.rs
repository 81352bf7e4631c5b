//! Lists a recording's rings.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_reader::{Error, Sources, Window};
use ringtap_recording::{ProcessRow, Recording, Table, Text};

use super::Host;
use super::sighting::{has_ended, last_known_running};
use crate::read_error;
use crate::recorded::recorded_label;

#[derive(Debug, Clone)]
pub(crate) struct RecordedRing {
    pub host: Arc<Host>,
    pub name: String,
    /// The latest row about its process that was read, which has its ending if it has one.
    pub row: ProcessRow,
    /// It has no status before this time.
    pub first_seen: u64,
}

impl RecordedRing {
    pub fn id(&self) -> &Text {
        &self.row.ring_id
    }

    pub fn started_at(&self) -> u64 {
        self.row.started_unix_ns.unwrap_or(self.first_seen)
    }

    /// Returns its last row, if its writer was seen to have gone.
    pub fn ending(&self) -> Option<&ProcessRow> {
        Some(&self.row).filter(|row| has_ended(row))
    }

    /// Returns whether its process is known to have ended before `time`.
    pub fn ended_before(&self, time: u64) -> bool {
        let end = |row: &ProcessRow| last_known_running(row).max(row.seen_gone_unix_ns);
        self.ending().is_some_and(|row| end(row).unwrap_or(row.observed_at.unix_ns()) < time)
    }
}

/// Returns the rings that had been made by the end of the sources' window, by host and name.
///
/// It reads all of `processes`, which has only two rows for each ring. A ring's first row can be long before
/// the window, and a recorder can find a dead ring long after it.
pub(crate) fn roster(sources: &Sources, path: &Path) -> Result<Vec<RecordedRing>, Error> {
    let recording = Recording::open(path).map_err(read_error)?;
    let window = sources.window();
    let mut rings = Vec::new();
    for name in recording.hosts() {
        let mut removed = recording.removed(name);
        // Without its timelines, a job would seem to have done nothing wrong.
        let missing = recording.missing_tables(name);
        if missing.contains(&Table::Timeline) || missing.contains(&Table::OpenTimeline) {
            removed.detail_until_unix_ns = i64::MAX as u64;
        }
        let host = Arc::new(Host { recording: recording.clone(), name: name.clone(), removed });
        let mut found = HashMap::<Text, RecordedRing>::default();
        let mut add = |row: ProcessRow, first_seen: u64| {
            let ring = found.entry(row.ring_id.clone()).or_insert_with(|| RecordedRing {
                host: host.clone(),
                name: recorded_label(sources, &recording, name, &row.source),
                row: row.clone(),
                first_seen,
            });
            ring.first_seen = ring.first_seen.min(first_seen);
            if !has_ended(&ring.row) {
                ring.row = row;
            }
        };
        let mut has_any = false;
        host.visit(Table::Processes, Window::ALL, &[], |row: ProcessRow| {
            // The first of a ring's two rows may have been removed.
            let is_whole = !has_ended(&row) || removed.figures_until_unix_ns == 0;
            let first_seen = if is_whole { row.observed_at.unix_ns() } else { 0 };
            has_any = true;
            add(row, first_seen);
        })?;
        if !has_any || removed.figures_until_unix_ns > 0 {
            // A ring whose first row has gone shows in the oldest statuses that are left.
            let files = host.files(Table::Status, Window::new(window.since_unix_ns, u64::MAX))?;
            let oldest = files.iter().map(|file| file.window).min_by_key(|it| it.since_unix_ns);
            let statuses = oldest.filter(|_| has_any).unwrap_or(Window::ALL);
            host.visit(Table::Status, statuses, &[], |row: ProcessRow| {
                let has_lost_first = row.started_unix_ns <= Some(removed.figures_until_unix_ns);
                if has_lost_first || !has_any {
                    add(row, 0);
                }
            })?;
        }
        let first = rings.len();
        rings.extend(found.into_values().filter(|it| it.started_at() <= window.until_unix_ns));
        rings[first..].sort_by_cached_key(|it| (it.name.clone(), it.started_at()));
    }
    Ok(rings)
}

/// Sorts things by the hosts of their rings.
pub(crate) fn by_host<'a, T>(
    items: impl IntoIterator<Item = T>,
    ring: impl Fn(&T) -> &'a RecordedRing,
) -> Vec<(&'a Host, Vec<T>)> {
    let mut hosts = BTreeMap::<_, (&Host, Vec<T>)>::new();
    for item in items {
        let host = &*ring(&item).host;
        let known = hosts.entry((host.recording.path(), &host.name));
        known.or_insert((host, Vec::new())).1.push(item);
    }
    hosts.into_values().collect()
}
