//! Reads other tools' trace files, and ringtap's own exports. A file's content says what it is.
//!
//! No file is held in memory. It is cut into one piece for each span, and each piece is parsed by
//! itself. So a bad span costs only that span.

mod binary;
mod chrome;
mod collected;
mod conventions;
mod documents;
mod ids;
mod jaeger;
mod json;
mod otlp_json;
mod otlp_protobuf;
mod scanner;
mod seems;
mod until_error;
mod zipkin;

use std::fmt;
use std::io::{self, Read};

use ringtap_model::spans::SpanRecord;

use self::collected::Collected;
use self::until_error::UntilError;
use self::zipkin::SharedIds;

/// The most bytes that one span may take in a file.
const MAX_SPAN_BYTES: usize = 16 << 20;

/// The reason why a trace file could not be read to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum ImportError {
    #[error(
        "not a trace file: it seems to be {0}; expected OTLP, Jaeger, Zipkin v2 or Chrome trace JSON"
    )]
    NotTraces(String),

    #[error("damaged or cut short: {0}")]
    Damaged(String),

    #[error("no span could be read: {0}")]
    NothingUsable(Skipped),

    #[error("the spans need more than the limit of {:.1} MiB of memory", *.limit as f64 / 1_048_576.0)]
    OverLimit { limit: usize },

    #[error("can't be read to its end: {0}")]
    Io(#[from] io::Error),
}

/// The spans and the lines of one file that were left out, because they are not valid.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The number of spans.
    pub spans: u64,
    /// The number of lines that are not valid JSON or hold no traces. Spans that come before the
    /// fault in such a line are kept.
    pub lines: u64,
    /// Where the first of them is, and what is wrong with it.
    pub first: String,
}

impl Skipped {
    /// Returns whether nothing was left out.
    pub fn is_empty(&self) -> bool {
        self.spans == 0 && self.lines == 0
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [(self.spans, "span"), (self.lines, "line")].into_iter();
        let counts = counts.filter(|(count, _)| *count > 0).map(|(count, noun)| {
            format!("{count} bad {noun}{}", if count == 1 { "" } else { "s" })
        });
        let which = if self.spans + self.lines == 1 { "" } else { "the first is " };
        write!(f, "skipped {} ({which}{})", Vec::from_iter(counts).join(" and "), self.first)
    }
}

/// What [`TraceReader::read`] found in one file, besides its spans.
#[derive(Debug, Default)]
#[non_exhaustive]
#[must_use = "it may hold an error"]
pub struct FileReport {
    /// What was left out.
    pub skipped: Skipped,
    /// Why the file was refused, or a part of it is missing. The spans that could be read are kept.
    pub error: Option<ImportError>,
    /// Whether PyTorch's profiler wrote the file.
    pub is_pytorch: bool,
    pub(crate) has_other_than_otlp: bool,
}

/// Collects the spans of any number of trace files, within a limit on their memory.
///
/// ```
/// use ringtap_export::TraceReader;
///
/// let file = r#"[{"traceId": "a1", "id": "b2", "name": "decode", "timestamp": 7, "duration": 40}]"#;
/// let mut reader = TraceReader::new(1 << 30);
/// assert!(reader.read(file.as_bytes()).error.is_none());
/// assert_eq!(reader.into_spans()[0].duration_ns(), 40_000);
/// ```
#[derive(Debug)]
pub struct TraceReader {
    collected: Collected,
    shared_ids: SharedIds,
}

impl TraceReader {
    /// Creates a reader whose spans may take about `memory_limit` bytes.
    pub fn new(memory_limit: usize) -> Self {
        Self { collected: Collected::new(memory_limit), shared_ids: SharedIds::default() }
    }

    /// Makes the reader keep only those of a span's attributes that have these keys. The others often
    /// take most of the memory. It still keeps a span's device, status and events.
    #[must_use]
    pub fn only_attributes(mut self, keys: &'static [&'static str]) -> Self {
        self.collected.wanted_keys = Some(keys);
        self
    }

    /// Adds the spans of one file. It may hold OTLP as JSON or protobuf, Jaeger's JSON, Zipkin v2 or
    /// Chrome trace JSON.
    pub fn read(&mut self, input: impl Read) -> FileReport {
        let before = self.collected.len();
        let mut input = UntilError::new(input);
        let outcome = binary::read_file(&mut input, self);
        let mut report = std::mem::take(&mut self.collected.report);
        report.error = match (outcome, input.error) {
            (Err(error @ ImportError::OverLimit { .. }), _) => Some(error),
            (_, Some(error)) => Some(error.into()),
            (outcome, None) => outcome.err(),
        };
        if report.error.is_none() && self.collected.len() == before && !report.skipped.is_empty() {
            report.error = Some(ImportError::NothingUsable(std::mem::take(&mut report.skipped)));
        }
        report
    }

    /// Adds spans from elsewhere, such as a ring.
    pub fn add(&mut self, mut spans: Vec<SpanRecord>) -> Result<(), ImportError> {
        // They are taken from the end, and their room is given back, so that none is held twice.
        spans.reverse();
        while let Some(span) = spans.pop() {
            self.collected.add(span)?;
            if spans.capacity() - spans.len() > spans.len() / 16 + 1024 {
                spans.shrink_to_fit();
            }
        }
        Ok(())
    }

    /// Returns the spans that have been read so far.
    #[doc(hidden)]
    pub fn spans(&self) -> &[SpanRecord] {
        &self.collected.spans
    }

    /// Returns all the spans, in the order in which they were read.
    pub fn into_spans(self) -> Vec<SpanRecord> {
        let mut spans = self.collected.spans;
        self.shared_ids.separate(&mut spans);
        spans
    }
}

/// Returns whether a file that begins with `start` is binary or has JSON in it, as trace files do, and
/// so is not CSV.
#[doc(hidden)]
pub fn may_hold_traces(start: &[u8]) -> bool {
    binary::Encoding::of(start) != binary::Encoding::Text || seems::is_json(start)
}
