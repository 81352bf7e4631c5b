//! The spans that have been read, and the memory that they take.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use ringtap_model::spans::{Resource, SpanEvent, SpanRecord, Value};

use super::{FileReport, ImportError};

pub(super) type Attributes = Vec<(String, Value<'static>)>;

/// What the commands need for each trace, besides its spans.
const BYTES_PER_TRACE: usize = 200;
/// The most characters of a file's own text in a message.
const MAX_QUOTED_CHARS: usize = 60;

#[derive(Debug)]
pub(super) struct Collected {
    pub(super) spans: Vec<SpanRecord>,
    /// The keys of the attributes to keep, or `None` to keep all.
    pub(super) wanted_keys: Option<&'static [&'static str]>,
    /// The report of the file that is being read.
    pub(super) report: FileReport,
    /// Each distinct resource by its debug text. Files repeat one for each span, trace or line.
    resources: HashMap<String, Arc<Resource>>,
    unknown_resource: Arc<Resource>,
    used: usize,
    limit: usize,
}

impl Collected {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            spans: Vec::new(),
            wanted_keys: None,
            report: FileReport::default(),
            resources: HashMap::new(),
            unknown_resource: Arc::new(super::conventions::resource("", Vec::new())),
            used: 0,
            limit,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    /// Returns an empty span of an unknown process.
    pub(super) fn new_span(&self) -> SpanRecord {
        SpanRecord::of_resource(self.unknown_resource.clone())
    }

    pub(super) fn add(&mut self, mut span: SpanRecord) -> Result<(), ImportError> {
        self.keep_wanted(&mut span.attributes);
        span.events.shrink_to_fit();
        let starts_trace = self.spans.last().is_none_or(|last| last.trace_id != span.trace_id);
        let texts = [&span.name, &span.device_id, &span.correlation_id, &span.message];
        self.charge(
            size_of::<SpanRecord>()
                + if starts_trace { BYTES_PER_TRACE } else { 0 }
                + texts.iter().map(|text| allocation(text.capacity())).sum::<usize>()
                + attribute_bytes(&span.attributes)
                + span.events.iter().map(event_bytes).sum::<usize>(),
        )?;
        if self.spans.len() == self.spans.capacity() {
            // Doubling would reserve address space that a limit on the process counts in full.
            self.spans.reserve_exact(self.spans.len() / 16 + 16);
        }
        self.spans.push(span);
        Ok(())
    }

    /// Adds attributes to the span with this index.
    pub(super) fn extend(
        &mut self,
        index: usize,
        mut added: Attributes,
    ) -> Result<(), ImportError> {
        self.keep_wanted(&mut added);
        let bytes = attribute_bytes(&added);
        let attributes = &mut self.spans[index].attributes;
        attributes.reserve_exact(added.len());
        attributes.extend(added);
        self.charge(bytes)
    }

    fn keep_wanted(&self, attributes: &mut Attributes) {
        if let Some(keys) = self.wanted_keys {
            attributes.retain(|(key, _)| keys.contains(&&**key));
        }
        attributes.shrink_to_fit();
    }

    /// Adds a span, or else notes why it was skipped. `place` says where it is in the file.
    pub(super) fn add_or_skip(
        &mut self,
        span: Result<SpanRecord, String>,
        place: impl Display,
    ) -> Result<(), ImportError> {
        match span {
            Ok(span) => return self.add(span),
            Err(problem) => self.skip_span(place, problem),
        }
        Ok(())
    }

    pub(super) fn skip_span(&mut self, place: impl Display, problem: impl Display) {
        self.note_first(place, problem);
        self.report.skipped.spans += 1;
    }

    pub(super) fn skip_line(&mut self, line: u64, problem: impl Display) {
        self.note_first(Line(line), problem);
        self.report.skipped.lines += 1;
    }

    fn note_first(&mut self, place: impl Display, problem: impl Display) {
        if self.report.skipped.is_empty() {
            self.report.skipped.first = format!("at {place}: {problem}");
        }
    }

    /// Returns the one shared copy of `resource`.
    pub(super) fn share(&mut self, resource: Resource) -> Result<Arc<Resource>, ImportError> {
        let key = format!("{resource:?}");
        if !self.resources.contains_key(&key) {
            self.charge(256 + 2 * key.capacity() + attribute_bytes(&resource.attributes))?;
        }
        Ok(self.resources.entry(key).or_insert_with(|| Arc::new(resource)).clone())
    }

    /// Gives `resource` to the spans from the index `first` on. A file may name it after them.
    pub(super) fn assign(&mut self, first: usize, resource: Resource) -> Result<(), ImportError> {
        if first < self.spans.len() {
            let resource = self.share(resource)?;
            for span in &mut self.spans[first..] {
                span.resource = resource.clone();
            }
        }
        Ok(())
    }

    /// Counts memory against the limit.
    pub(super) fn charge(&mut self, bytes: usize) -> Result<(), ImportError> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.limit {
            return Err(ImportError::OverLimit { limit: self.limit });
        }
        Ok(())
    }
}

/// A place in a text file.
#[derive(Clone, Copy)]
pub(super) struct Line(pub(super) u64);

impl Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}", self.0)
    }
}

/// Returns the start of a file's own text, in quotes.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(MAX_QUOTED_CHARS)))
}

/// Returns the message for a span that lacks a field that it needs.
pub(super) fn no_valid(name: &str, key: &str) -> String {
    format!("the span {} has no valid {key}", quoted(name))
}

pub(super) fn event_bytes(event: &SpanEvent) -> usize {
    allocation(size_of::<SpanEvent>())
        + allocation(event.name.capacity())
        + attribute_bytes(&event.attributes)
}

fn attribute_bytes(attributes: &Attributes) -> usize {
    let texts = attributes.iter().map(|(key, value)| match value {
        Value::Text(text) => allocation(key.len()) + allocation(text.len()),
        _ => allocation(key.len()),
    });
    allocation(attributes.capacity() * size_of::<(String, Value)>()) + texts.sum::<usize>()
}

/// Returns the bytes that glibc's allocator takes for a request.
fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}
