//! Reading trace files.

mod chrome;
mod damage;
mod formats;
mod round_trips;

use ringtap_export::{FileReport, TraceReader};
use ringtap_model::spans::SpanRecord;

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/../../tests/data/traces/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn read_with_report(file: impl AsRef<[u8]>) -> (Vec<SpanRecord>, FileReport) {
    let mut reader = TraceReader::new(usize::MAX);
    let report = reader.read(file.as_ref());
    (reader.into_spans(), report)
}

/// Reads a file that must have no fault.
#[track_caller]
fn read(file: impl AsRef<[u8]>) -> Vec<SpanRecord> {
    let (spans, report) = read_with_report(file);
    assert!(report.error.is_none() && report.skipped.is_empty(), "{report:?}");
    spans
}

#[track_caller]
fn named<'a>(spans: &'a [SpanRecord], name: &str) -> &'a SpanRecord {
    spans.iter().find(|span| span.name == name).unwrap()
}

/// Returns `parent > name` for each span, in the order of their starts.
fn family(spans: &[SpanRecord]) -> Vec<String> {
    let mut sorted = Vec::from_iter(spans);
    sorted.sort_by_key(|span| span.start_unix_ns);
    let line = |span: &SpanRecord| {
        let parents = spans.iter().filter(|parent| Some(parent.span_id) == span.parent_id);
        format!("{} > {}", String::from_iter(parents.map(|parent| &*parent.name)), span.name)
    };
    sorted.into_iter().map(line).collect()
}

/// Puts each record after its length, as the Collector's file exporter does.
fn framed(records: &[Vec<u8>]) -> Vec<u8> {
    records.iter().flat_map(|it| [&(it.len() as u32).to_be_bytes(), &it[..]].concat()).collect()
}
