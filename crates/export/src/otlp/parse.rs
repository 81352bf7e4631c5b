//! Parses OTLP alone. [`TraceReader`] reads every format.

use std::io::BufRead;

use ringtap_model::spans::SpanRecord;

use crate::{Error, TraceReader};

/// Parses OTLP/JSON, and appends its spans to `spans`.
///
/// The input is either one document, or one document on each line. A bad span or line is an error,
/// but all the other spans are still appended. [`TraceReader`] also reads other formats, and can limit
/// its memory.
pub fn read_json(input: impl BufRead, spans: &mut Vec<SpanRecord>) -> Result<(), Error> {
    let mut reader = TraceReader::new(usize::MAX);
    let report = reader.read(input);
    if report.has_other_than_otlp {
        return Err(Error::NotOtlp("it has no resourceSpans".into()));
    }
    spans.append(&mut reader.into_spans());
    match report.error {
        Some(error) => Err(Error::NotOtlp(error.to_string())),
        None if report.skipped.is_empty() => Ok(()),
        None => Err(Error::NotOtlp(report.skipped.to_string())),
    }
}
