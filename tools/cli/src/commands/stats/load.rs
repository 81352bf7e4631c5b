//! Summaries of files at rest: rings, copies and recordings.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use ringtap_export::rows::RowReader;
use ringtap_model::text::printable_path;
use ringtap_reader::Source;
use ringtap_reader::{Gap, ReadOptions, Ring, Rows};

use crate::commands::dump::read_stored;
use crate::output::notice;
use crate::sources::{self, Paths};
use crate::summary::Summary;

/// A file is taken for a recording only if it is named: a directory holds rings.
pub fn each(
    paths: &Paths,
    options: &ReadOptions,
    rows: Rows,
    mut take: impl FnMut(Summary) -> Result<()>,
) -> Result<()> {
    let (label, named) = (paths.labeler(), paths.to_vec());
    paths.for_each_file(|path| {
        if !named.iter().any(|named| named == path) {
            return take(of_ring(&sources::open(path, options)?, label(path), rows)?);
        }
        match crate::sources::open_any(path, options)? {
            Source::Text(text) => of_recording(text, path, label(path))?.try_for_each(&mut take),
            Source::Ring(ring) => take(of_ring(&ring, label(path), rows)?),
        }
    })
}

fn of_ring(ring: &Ring, source: String, rows: Rows) -> Result<Summary> {
    let (mut summary, status) = (Summary::of(source), ring.status()?);
    match status.lost {
        Some(lost) => summary.loss.add_gap(Gap::Lost(lost)),
        None => (summary.loss.uncounted, summary.loss.unknown) = (true, status.full),
    }
    summary.status = Some(status);
    summary.set_kernels(ring.kernels()?.unwrap_or_default());
    let remarks = read_stored(ring, rows, false, |events| {
        summary.add_rows(events);
        Ok(())
    })?;
    remarks.into_iter().for_each(notice);
    Ok(summary)
}

fn of_recording(
    text: impl Read,
    path: &Path,
    label: String,
) -> Result<impl Iterator<Item = Summary>> {
    let (mut rows, mut sources) = (RowReader::new(text), BTreeMap::new());
    loop {
        let row = match rows.next_row() {
            // A recorder that was killed leaves half a line.
            Err(bad) if rows.ended_in_mid_line() && !sources.is_empty() => {
                notice(format_args!(
                    "{}: the last line is cut short, and is left out: {bad}",
                    printable_path(path)
                ));
                None
            }
            row => row.with_context(|| printable_path(path))?,
        };
        let Some(row) = row else { break };
        let new = |source: &Option<String>| Summary::of(source.as_ref().unwrap_or(&label).clone());
        sources.entry(row.source).or_insert_with_key(new).add_rows(&[row.event]);
    }
    let empty = sources.is_empty().then(|| Summary::of(label));
    Ok(sources.into_values().chain(empty))
}
