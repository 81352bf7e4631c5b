//! Summaries of what rings, copies, recordings, `tail`'s output and trace files hold.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use ringtap_export::may_hold_traces;
use ringtap_export::rows::{RowReader, starts_json_rows};
use ringtap_reader::{
    Gap, Notice, Observer, Remark, Ring, Rows, Source, Sources, Text, TextFiles, Window,
};

use crate::recorded::{is_of_recording, refuse_untimed, summarize_recordings};
use crate::traces::limit;
use crate::{Error, Summary, span_totals};

/// How many bytes tell `tail`'s output from a trace file.
const START_LEN: u64 = 16 << 10;

/// Yields a summary of each ring, of each trace file, and of each source in the CSV or JSON Lines that
/// `ringtap tail` prints. It consumes nothing.
///
/// In a trace file, each span counts as an execution of the kernel with its name. Text files are read only
/// if `sources` names them, because a directory is expected to hold rings. After an error, the iterator
/// goes on with the next path.
///
/// The rings of recordings come first. Each has the figures of the whole intervals that the
/// [window](Sources::within) is rounded to, and [`Summary::period`] says which those are. If there is a
/// window, any path that is not a recording is an error.
pub fn summarize(
    sources: &Sources,
    rows: Rows,
    observer: &mut dyn Observer,
) -> impl Iterator<Item = Result<Summary, Error>> {
    let mut recorded = summarize_recordings(sources, observer);
    recorded.extend(refuse_untimed(sources).into_iter().map(Err));
    let read = move |source, observer: &mut dyn Observer| match source {
        Source::Ring(ring) => Ok(Ok(vec![of_ring(&ring, sources, rows, observer)?])),
        Source::Text(text) => Ok(of_text(text, sources, observer)),
        other => Err(other.refuse("it has no rows to summarise")),
    };
    let has_window = sources.window() != Window::ALL;
    let others = (!has_window).then(|| sources.read_each(TextFiles::Named, observer, read));
    let others = others.into_iter().flatten().filter(|it| !it.as_ref().is_err_and(is_of_recording));
    recorded.into_iter().map(|outcome| outcome.map(Ok)).chain(others).flat_map(|outcome| {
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

fn of_text(
    mut text: Text,
    sources: &Sources,
    observer: &mut dyn Observer,
) -> Result<Vec<Summary>, Error> {
    let path = text.path().to_owned();
    let label = sources.label(&path);
    let mut start = Vec::new();
    // The stream repeats an error, so whoever reads the rest reports it.
    let _ = text.by_ref().take(START_LEN).read_to_end(&mut start);
    if !may_hold_traces(&start) || starts_json_rows(&start) {
        return of_printed_rows(start.chain(text), path, label, observer);
    }
    let reader = limit::new_reader().map_err(|problem| text.refuse(problem))?;
    let mut reader = reader.only_attributes(span_totals::BYTES_KEYS);
    let report = reader.read(start.chain(&mut text));
    let is_pytorch = report.is_pytorch;
    limit::settle(report, &path, observer).map_err(|error| text.refuse(limit::explain(&error)))?;
    Ok(vec![span_totals::summarize(label, reader.into_spans(), is_pytorch)])
}

fn of_printed_rows(
    text: impl Read,
    path: PathBuf,
    label: String,
    observer: &mut dyn Observer,
) -> Result<Vec<Summary>, Error> {
    let mut rows = RowReader::new(text);
    let mut by_source = BTreeMap::new();
    loop {
        let row = match rows.next_row() {
            Ok(Some(row)) => row,
            Ok(None) => break,
            // A `tail` that was killed leaves half a line.
            Err(row) if rows.ended_in_mid_row() && !by_source.is_empty() => {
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
