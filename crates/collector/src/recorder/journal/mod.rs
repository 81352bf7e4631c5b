//! The journal, which keeps what has been read from the rings until it is in Parquet files.
//!
//! Appending to it is one system call, after which `kill -9` can't lose the rows. So a ring's cursor moves
//! at once, however long a Parquet file takes to make.

pub(super) mod entry;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use ringtap_model::Event;
use ringtap_reader::{EventMap, Gap};
use ringtap_recording::layout::JOURNAL_SUFFIX;
use ringtap_recording::{Error, Origin, Text, Timestamp};

use self::entry::{Key, RowsHead};
use super::RecorderConfig;
use super::clock::{HOUR, period_start};
use super::state::Claim;

/// Keys have 16-bit numbers.
const MOST_KEYS: usize = 1 << 16;

/// Some consecutive rows of one ring.
pub(super) struct Rows<'a> {
    pub observed_at: Timestamp,
    pub first_sequence: u64,
    /// The gap before the events, which takes one row.
    pub gap: Option<Gap>,
    pub events: &'a [Event],
    /// How many of the first events are backlog.
    pub backlog: usize,
    /// Where the ring's reader is after these rows.
    pub bookmark: &'a [u64],
}

impl Rows<'_> {
    pub(super) fn len(&self) -> usize {
        self.events.len() + usize::from(self.gap.is_some())
    }
}

/// A journal that is complete, and ready to be published.
pub(super) struct ClosedJournal {
    pub path: PathBuf,
    claims: HashMap<Text, Arc<Claim>>,
    _unpublished: Arc<()>,
}

impl ClosedJournal {
    /// Call it once the journal is published.
    pub(super) fn release_claims(mut self) {
        self.claims.clear();
    }
}

impl Drop for ClosedJournal {
    fn drop(&mut self) {
        self.claims.values().for_each(|claim| claim.abandon());
    }
}

struct OpenJournal {
    path: PathBuf,
    file: File,
    len: u64,
    hour: Timestamp,
    /// Each ring's number. The key is its id.
    rings: HashMap<Text, u32>,
    keys: EventMap<u16>,
    claims: HashMap<Text, Arc<Claim>>,
}

/// Writes one journal after another.
pub(super) struct Journal {
    directory: PathBuf,
    interval: Duration,
    size_limit: u64,
    next_number: u64,
    open: Option<OpenJournal>,
    /// It is `None` after a failure, because a later entry would then leave a hole.
    publisher: Option<SyncSender<ClosedJournal>>,
    /// Each closed journal has a clone, until it is published.
    unpublished: Arc<()>,
    buffer: Vec<u8>,
    values: Vec<u64>,
    keys: Vec<u16>,
}

impl Journal {
    pub(super) fn new(
        directory: PathBuf,
        config: &RecorderConfig,
        publisher: SyncSender<ClosedJournal>,
    ) -> Self {
        Self {
            directory,
            interval: config.interval,
            size_limit: config.journal_size(),
            next_number: 0,
            open: None,
            publisher: Some(publisher),
            unpublished: Arc::default(),
            buffer: Vec::new(),
            values: Vec::new(),
            keys: Vec::new(),
        }
    }

    pub(super) fn add_rows(
        &mut self,
        origin: &Origin,
        claim: Option<&Arc<Claim>>,
        rows: &Rows,
    ) -> Result<(), Error> {
        if self.open.as_ref().is_some_and(|open| open.keys.len() + rows.len() > MOST_KEYS) {
            self.close();
        }
        let mut open = self.take_open(rows.observed_at)?;
        let known_rings = open.rings.len() as u32;
        let ring = *open.rings.entry(origin.ring_id.clone()).or_insert_with(|| {
            entry::add_ring(&mut self.buffer, origin);
            open.claims.extend(claim.map(|claim| (origin.ring_id.clone(), claim.clone())));
            known_rings
        });

        let gap = rows.gap.map(Gap::to_event);
        let mut new_keys = Vec::new();
        self.keys.clear();
        self.values.clear();
        for events in [gap.as_slice(), rows.events] {
            self.values.extend(events.iter().map(|event| event.value));
            self.keys.extend(events.iter().map(|event| match open.keys.get_mut(event) {
                Some(&mut number) => number,
                None => {
                    new_keys.push(Key { category: event.category, name: event.name });
                    let number = open.keys.len() as u16;
                    *open.keys.get_or_insert(event, || number)
                }
            }));
        }
        if !new_keys.is_empty() {
            entry::add_keys(&mut self.buffer, &new_keys);
        }
        let head = RowsHead {
            observed_unix_ns: rows.observed_at.unix_ns(),
            first_sequence: rows.first_sequence,
            ring,
            rows: rows.len() as u32,
            backlog: if rows.backlog > 0 { rows.backlog + gap.iter().len() } else { 0 } as u32,
            bookmark_words: rows.bookmark.len() as u32,
        };
        entry::add_rows(&mut self.buffer, head, rows.bookmark, &self.values, &self.keys);
        self.write(open)
    }

    /// Adds what [`entry::of_samples`] returned. All its rows must be of the same hour as `time`.
    pub(super) fn add_samples(
        &mut self,
        time: Timestamp,
        claims: impl IntoIterator<Item = (Text, Arc<Claim>)>,
        entry: &[u8],
    ) -> Result<(), Error> {
        let mut open = self.take_open(time)?;
        open.claims.extend(claims);
        self.buffer.extend(entry);
        self.write(open)
    }

    /// Hands the open journal to the publisher. It waits if the publisher is too far behind.
    fn close(&mut self) {
        let Some(OpenJournal { path, claims, .. }) = self.open.take() else { return };
        let closed = ClosedJournal { path, claims, _unpublished: self.unpublished.clone() };
        self.publisher.take_if(|publisher| publisher.send(closed).is_err());
    }

    /// Closes the open journal, and returns `true`, unless the publisher is busy. So a slow disk makes the
    /// journals larger, and does not make the rings wait.
    pub(super) fn try_close(&mut self) -> bool {
        let is_idle = Arc::strong_count(&self.unpublished) == 1;
        if is_idle {
            self.close();
        }
        is_idle
    }

    /// Closes the open journal, and refuses any more entries.
    pub(super) fn finish(&mut self) {
        self.close();
        self.publisher = None;
    }

    /// Returns the journal for an entry of this time, and starts `buffer` for that entry.
    fn take_open(&mut self, time: Timestamp) -> Result<OpenJournal, Error> {
        let hour = period_start(time, HOUR);
        if self.open.as_ref().is_some_and(|open| open.hour != hour || open.len >= self.size_limit) {
            self.close();
        }
        self.buffer.clear();
        if let Some(open) = self.open.take() {
            return Ok(open);
        }
        if self.publisher.is_none() {
            return Err(super::stopped(&self.directory));
        }
        let path = self.directory.join(format!("{:016}{JOURNAL_SUFFIX}", self.next_number));
        self.next_number += 1;
        let file = File::create_new(&path).map_err(|error| {
            self.publisher = None;
            Error::at(&path)(error)
        })?;
        entry::add_file_head(&mut self.buffer, self.interval);
        let (rings, keys, claims) = Default::default();
        Ok(OpenJournal { path, file, len: 0, hour, rings, keys, claims })
    }

    fn write(&mut self, open: OpenJournal) -> Result<(), Error> {
        let open = self.open.insert(open);
        open.len += self.buffer.len() as u64;
        let outcome = open.file.write_all(&self.buffer).map_err(Error::at(&open.path));
        if outcome.is_err() {
            // The journal ends in a short entry, which its reader leaves out.
            self.finish();
        }
        outcome
    }
}
