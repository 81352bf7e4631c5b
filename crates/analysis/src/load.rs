//! Summaries of what rings, copies and recordings hold now.

use std::collections::BTreeMap;

use ringtap_export::rows::RowReader;
use ringtap_reader::{Gap, Notice, Observer, Remark, Ring, Rows, Source, Sources, Text, TextFiles};

use crate::{Error, Summary};

/// Yields a summary of each ring, and of each source in a recording. It consumes nothing.
///
/// A recording is the CSV or JSON Lines that `ringtap tail` prints. It is read only if `sources`
/// names it, because a directory is expected to hold rings. After an error, the iterator goes on
/// with the next path.
pub fn summarize(
    sources: &Sources,
    rows: Rows,
    observer: &mut dyn Observer,
) -> impl Iterator<Item = Result<Summary, Error>> {
    let read = move |source, observer: &mut dyn Observer| match source {
        Source::Ring(ring) => Ok(Ok(vec![of_ring(&ring, sources, rows, observer)?])),
        Source::Text(text) => Ok(of_recording(text, sources, observer)),
        other => Err(other.refuse("it has no rows to summarise")),
    };
    sources.read_each(TextFiles::Named, observer, read).flat_map(|outcome| {
        match outcome.unwrap_or_else(|error| Err(error.into())) {
            Ok(summaries) => summaries.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }
    })
}

fn of_ring(
    ring: &Ring,
    sources: &Sources,
    rows: Rows,
    observer: &mut dyn Observer,
) -> Result<Summary, ringtap_reader::Error> {
    let mut summary = Summary::of_ring(sources.label(ring.path()), ring);
    let status = ring.status()?;
    if let Some(lost) = status.lost {
        summary.loss.add_gap(Gap::Lost(lost));
    } else {
        summary.loss.uncounted = true;
        summary.loss.unknown = status.full;
    }
    summary.status = Some(status);
    summary.set_kernels(ring.kernels()?.unwrap_or_default());
    summary.read_open_executions(ring)?;
    summary.read_values(ring)?;
    summary.read_devices(ring)?;
    let notices = ring.visit_stored(rows, observer, |events| {
        summary.add_rows(events);
        Ok::<_, ringtap_reader::Error>(())
    })?;
    for notice in notices {
        observer.notice(notice);
    }
    Ok(summary)
}

fn of_recording(
    text: Text,
    sources: &Sources,
    observer: &mut dyn Observer,
) -> Result<Vec<Summary>, Error> {
    let path = text.path().to_owned();
    let label = sources.label(&path);
    let mut rows = RowReader::new(text);
    let mut by_source = BTreeMap::new();
    loop {
        let row = match rows.next_row() {
            Ok(Some(row)) => row,
            Ok(None) => break,
            // A recorder that was killed leaves half a line.
            Err(row) if rows.ended_in_mid_line() && !by_source.is_empty() => {
                observer.notice(Notice::Remark(path, Remark::LastLineCut(row.to_string())));
                break;
            }
            Err(row) => return Err(Error::Recording { path, row }),
        };
        let new = |source: &Option<String>| Summary::new(source.as_ref().unwrap_or(&label));
        by_source.entry(row.source).or_insert_with_key(new).add_rows(&[row.event]);
    }
    if by_source.is_empty() {
        return Ok(vec![Summary::new(label)]);
    }
    Ok(by_source.into_values().collect())
}
