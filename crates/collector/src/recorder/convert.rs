//! Turns one journal into one Parquet file for each table.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use ringtap_recording::{
    Cause, Error, EventColumns, Table, TableReader, TableWriter, Tables, Timestamp,
};

use super::event_totals::{EventTotals, Names};
use super::journal::entry::{Entry, JournalReader, RowsHead};
use super::state::{RingState, RowsState};

/// When any other table has this many rows waiting, they become a row group.
const GROUP_ROWS: usize = 1 << 14;
/// The same for the rows that this many bytes of the journal held, because a span can be large.
const GROUP_BYTES: usize = 2 << 20;

/// What a journal has become.
pub(super) struct Converted {
    /// The file of each table that has any rows, in the order of the tables.
    pub pieces: Vec<(Table, PathBuf)>,
    /// What has changed in each ring's state. The key is the ring's id.
    pub states: BTreeMap<String, RingState>,
    /// Whether the journal's later entries could not be read.
    pub is_damaged: bool,
}

struct Conversion<'a> {
    journal: &'a Path,
    writers: BTreeMap<Table, TableWriter<File>>,
    names: Names,
    events: EventColumns,
    totals: EventTotals,
    waiting: Tables,
    waiting_bytes: usize,
    states: BTreeMap<String, RingState>,
}

/// Returns where a journal's file for `table` is made. Its name does not end in `.parquet`.
pub(super) fn piece_path(journal: &Path, table: Table) -> PathBuf {
    journal.with_file_name(format!("{}.piece", table.name()))
}

pub(super) fn convert(journal: &Path) -> Result<Converted, Error> {
    let open = || JournalReader::new(BufReader::with_capacity(1 << 16, File::open(journal)?));
    let mut reader = open().map_err(Error::at(journal))?;
    let mut conversion = Conversion {
        journal,
        writers: BTreeMap::new(),
        names: Names::default(),
        events: EventColumns::default(),
        totals: EventTotals::default(),
        waiting: Tables::default(),
        waiting_bytes: 0,
        states: BTreeMap::new(),
    };
    while let Some(entry) = reader.next_entry().map_err(Error::at(journal))? {
        reader.is_damaged = conversion.add(entry, reader.interval).is_none();
        conversion.write_groups(false)?;
    }
    conversion.totals.flush(&conversion.names, &mut conversion.waiting);
    conversion.write_groups(true)?;
    let mut pieces = Vec::new();
    for (table, writer) in conversion.writers {
        let path = piece_path(journal, table);
        writer.finish().map_err(Error::at(&path))?;
        pieces.push((table, path));
    }
    Ok(Converted { pieces, states: conversion.states, is_damaged: reader.is_damaged })
}

impl Conversion<'_> {
    /// Returns `None` if the entry makes no sense.
    fn add(&mut self, entry: Entry, interval: std::time::Duration) -> Option<()> {
        match entry {
            Entry::Ring(origin) => {
                self.events.add_ring(origin.clone());
                self.names.rings.push(origin);
            }
            Entry::Keys(keys) => {
                keys.iter().for_each(|key| self.events.add_key(key.category, key.name));
                self.names.keys.extend(keys);
            }
            Entry::Rows { head, bookmark, values, keys } => {
                let RowsHead { ring, first_sequence, backlog, .. } = head;
                let origin = self.names.rings.get(ring as usize)?;
                self.names.keys.get(usize::from(keys.iter().copied().max()?))?;
                let observed_at = Timestamp::from_unix_ns(head.observed_unix_ns);
                self.events.add(ring, observed_at, first_sequence, backlog, &keys, &values);
                let next_sequence = first_sequence.saturating_add(head.rows.into());
                // An eviction's gap belongs to no ring.
                if !bookmark.is_empty() {
                    let state = self.states.entry(origin.ring_id.to_string()).or_default();
                    state.rows = Some(RowsState { bookmark, next_sequence });
                }
                let events = keys.into_iter().zip(values);
                self.totals.add(&head, events, (interval, &self.names), &mut self.waiting);
            }
            Entry::Samples { states, files } => {
                let mut samples = Tables::default();
                for (table, bytes) in files {
                    let file = TableReader::from_bytes(bytes).ok()?;
                    for group in 0..file.groups() {
                        self.waiting_bytes =
                            self.waiting_bytes.saturating_add(file.bytes_in(group));
                        samples.read_group(table, &file, group).ok()?;
                    }
                }
                self.waiting.append(&mut samples);
                for (ring_id, state) in states {
                    self.states.entry(ring_id).or_default().update(state);
                }
            }
        }
        Some(())
    }

    /// Writes a row group for each table that has enough rows waiting or, with `all`, any.
    fn write_groups(&mut self, all: bool) -> Result<(), Error> {
        if self.events.is_full() || (all && !self.events.is_empty()) {
            self.write(Table::Rows, |it, writer| it.events.drain_into(writer))?;
        }
        let all = all || self.waiting_bytes >= GROUP_BYTES;
        for &table in Table::ALL {
            if self.waiting.len_of(table) >= if all { 1 } else { GROUP_ROWS } {
                self.write(table, |it, writer| it.waiting.drain_into(writer))?;
            }
        }
        if all {
            self.waiting_bytes = 0;
        }
        Ok(())
    }

    fn write(
        &mut self,
        table: Table,
        drain: impl FnOnce(&mut Self, &mut TableWriter<File>) -> Result<(), Cause>,
    ) -> Result<(), Error> {
        let path = piece_path(self.journal, table);
        let write = || {
            let mut writer = match self.writers.remove(&table) {
                Some(writer) => writer,
                None => TableWriter::new(table, File::create(&path)?)?,
            };
            drain(self, &mut writer)?;
            self.writers.insert(table, writer);
            Ok::<_, Cause>(())
        };
        write().map_err(Error::at(&path))
    }
}
