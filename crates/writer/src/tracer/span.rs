//! The span guard.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use ringtap_core::spans::record::{self, END, Offered, START, SUMMARY, Tag};
use ringtap_core::spans::{MAX_RECORD_WORDS, SHOWN_WORDS, SpanHeaderWord};
use ringtap_model::spans::{SpanId, SpanRecord, TraceId, keys};
use smallvec::SmallVec;

use super::sink::Sink;
use crate::Kernel;
use crate::random::next_id;
use crate::trace::{Attribute, KernelPerformance, SpanContext, SpanKind, SpanStatus, Value};

const MAX_TEXT_LEN: usize = 1024;
const MAX_FIELD_WORDS: usize = 1 + MAX_TEXT_LEN / 8;
/// Past this a record takes no more attributes or events. One more and a message still fit.
const FULL_WORDS: usize = MAX_RECORD_WORDS - 3 * MAX_FIELD_WORDS;
/// A record allocates only past this many words.
const INLINE_WORDS: usize = 20;

/// An open span. It shows in the file from its start, and dropping it, on any thread, finishes
/// it: as an error during a panic, and otherwise as ok.
#[derive(Debug)]
#[must_use = "the span ends when this is dropped"]
pub struct Span<'a> {
    /// Nothing if it is not being recorded, or has finished.
    sink: Option<Cow<'a, Arc<Sink>>>,
    context: SpanContext,
    words: SmallVec<[u64; INLINE_WORDS]>,
    slot: Option<usize>,
    state: State,
}

#[derive(Debug, Clone, Copy, Default)]
struct State {
    kind: SpanKind,
    attributes: u16,
    events: u16,
    /// Every attribute that it or its events were given, kept or not.
    offered_attributes: u16,
    cut_attributes: u16,
    cut_events: u16,
    has_own_times: bool,
    was_panicking: bool,
}

/// Where a new span belongs.
pub(super) enum Parentage {
    Parent(SpanContext),
    Correlated(TraceId),
    NewTrace,
}

impl Parentage {
    /// A valid parent comes before a correlation id.
    #[inline(always)]
    pub(super) fn of(parent: Option<SpanContext>, correlation_id: Option<&str>) -> Self {
        match (parent.filter(SpanContext::is_valid), correlation_id) {
            (Some(parent), _) => Self::Parent(parent),
            (None, Some(id)) => Self::Correlated(TraceId::of_correlation(id)),
            (None, None) => Self::NewTrace,
        }
    }
}

impl<'a> Span<'a> {
    #[inline(always)]
    pub(super) fn start(
        sink: Option<Cow<'a, Arc<Sink>>>,
        parentage: Parentage,
        name: &str,
        device_id: &str,
    ) -> Self {
        let (trace_id, parent_id, sampled) = match (parentage, &sink) {
            (Parentage::Parent(parent), _) => (parent.trace_id, parent.span_id.0, parent.sampled),
            (Parentage::Correlated(trace), Some(sink)) => (trace, 0, sink.samples(trace)),
            (Parentage::NewTrace, Some(sink)) => {
                let trace = TraceId(u128::from(next_id()) << 64 | u128::from(next_id()));
                (trace, 0, sink.samples(trace))
            }
            // A valid context that is not sampled would turn tracing off downstream.
            (_, None) => (TraceId(0), 0, false),
        };
        // One that is not recorded stands for its parent, so that its children are no orphans.
        let needs_id = sink.is_some() && (sampled || parent_id == 0);
        let span_id = SpanId(if needs_id { next_id() } else { parent_id });
        let sink = sink.filter(|_| sampled);
        let context = SpanContext { trace_id, span_id, sampled };
        let mut span =
            Self { sink, context, words: SmallVec::new(), slot: None, state: State::default() };
        if let Some(sink) = &span.sink {
            let (high, low) = ((trace_id.0 >> 64) as u64, trace_id.0 as u64);
            let mut fixed = [0; INLINE_WORDS];
            fixed[..=START].copy_from_slice(&[high, low, span_id.0, parent_id, sink.now_unix_ns()]);
            span.words = SmallVec::from_buf_and_len(fixed, record::FIXED_WORDS);
            span.begin(name, device_id);
        }
        span
    }

    fn begin(&mut self, name: &str, device_id: &str) {
        self.state.was_panicking = std::thread::panicking();
        self.push_text(Tag::Device, device_id);
        self.push_text(Tag::Name, name);
        self.slot = self.sink.as_ref().and_then(|sink| sink.open(&self.words));
        if self.words.len() > SHOWN_WORDS {
            self.show();
        }
    }

    /// Starts a span within this one. `device_id` is empty for work on no device.
    #[inline]
    pub fn child(&self, name: &str, device_id: &str) -> Span<'a> {
        Span::start(self.sink.clone(), Parentage::Parent(self.context), name, device_id)
    }

    /// What another thread or process needs to continue the trace.
    #[inline]
    pub fn context(&self) -> SpanContext {
        self.context
    }

    /// It is internal unless this says otherwise.
    pub fn set_kind(&mut self, kind: SpanKind) {
        self.change(|span| {
            span.state.kind = kind;
            span.words[SUMMARY] = record::summary(kind, SpanStatus::Open, 0, 0);
        });
    }

    /// Sets an attribute, or replaces its value. Each call counts against the limit.
    pub fn set_attribute<'v>(&mut self, key: &str, value: impl Into<Value<'v>>) {
        self.change(|span| {
            span.push_attribute(Tag::Key, span.state.attributes.into(), key, &value.into());
            span.state.attributes = span.state.attributes.saturating_add(1);
        });
    }

    /// Records that something happened now.
    pub fn record_event(&mut self, name: &str, attributes: &[Attribute]) {
        self.change(|span| span.push_event(name, attributes.iter().cloned()));
    }

    /// Records a kernel's execution as an event, and in that kernel's totals. Its memory counts
    /// there as taken and given back.
    pub fn record_kernel_execution(
        &mut self,
        kernel: &Kernel,
        duration: Duration,
        memory_bytes: u64,
        performance: &KernelPerformance,
    ) {
        kernel.record_with_memory(duration, memory_bytes);
        self.push_kernel_event(kernel.id(), duration, memory_bytes, performance);
    }

    /// Replaces both its times, as with a device timer's. [`Tracer::now_unix_ns`](crate::Tracer::now_unix_ns) is their clock.
    pub fn set_times(&mut self, start_unix_ns: u64, end_unix_ns: u64) {
        self.change(|span| {
            (span.words[START], span.words[END]) = (start_unix_ns, end_unix_ns.max(start_unix_ns));
            span.state.has_own_times = true;
        });
    }

    /// Ends it now, with a status of your own.
    pub fn finish(mut self, status: SpanStatus, message: Option<&str>) {
        self.end(status, message);
    }

    /// Gives it up, as when a garbage collector finds it open. It ends as unfinished, and the ring
    /// is kept as evidence.
    pub fn abandon(self) {
        if let Some(sink) = &self.sink {
            sink.kernels.writer().count_abandoned();
        }
        self.finish(SpanStatus::Unfinished, None);
    }

    /// Frees it from the tracer's lifetime, as for a completion callback.
    pub fn into_owned(mut self) -> Span<'static> {
        let sink = self.sink.take().map(|sink| Cow::Owned(sink.into_owned()));
        let Self { context, slot, state, .. } = self;
        Span { sink, context, words: std::mem::take(&mut self.words), slot, state }
    }

    pub(super) fn set_correlation_id(&mut self, correlation_id: &str) {
        self.change(|span| span.push_text(Tag::Correlation, correlation_id));
    }

    pub(super) fn push_kernel_event(
        &mut self,
        kernel_id: &str,
        duration: Duration,
        memory_bytes: u64,
        performance: &KernelPerformance,
    ) {
        let known = [
            (keys::KERNEL_ID, kernel_id.into()),
            (keys::DURATION_NS, u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX).into()),
            (keys::MEMORY_BYTES, memory_bytes.into()),
        ];
        let optional = [
            (keys::OPERATIONS_PER_SECOND, performance.operations_per_second),
            (keys::OCCUPANCY, performance.occupancy),
            (keys::CACHE_HIT_RATE, performance.cache_hit_rate),
            (keys::INSTRUCTION_THROUGHPUT, performance.instruction_throughput),
            (keys::MEMORY_BANDWIDTH, performance.memory_bandwidth),
        ];
        let given = optional.into_iter().filter_map(|(key, value)| Some((key, value?.into())));
        self.change(|span| span.push_event(keys::KERNEL_EXECUTION, known.into_iter().chain(given)));
    }

    /// Ends it, and gives what was written.
    pub(super) fn into_record(
        mut self,
        status: SpanStatus,
        message: Option<&str>,
    ) -> Option<SpanRecord> {
        let resource = self.sink.as_ref()?.resource.clone();
        self.end(status, message);
        record::decode(&self.words, &resource)
    }

    #[inline]
    fn end(&mut self, status: SpanStatus, message: Option<&str>) {
        let Some(sink) = &self.sink else { return };
        if !self.state.has_own_times {
            self.words[END] = sink.now_unix_ns().max(self.words[START]);
        }
        let State { kind, cut_attributes, cut_events, .. } = self.state;
        self.words[SUMMARY] = record::summary(kind, status, cut_attributes, cut_events);
        if let Some(message) = message {
            self.push_text(Tag::Message, message);
        }
        if let Some(sink) = self.sink.take() {
            sink.close(self.slot, &self.words);
        }
    }

    /// Makes a change if it is being recorded, and shows that in the file.
    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        if self.sink.is_some() {
            change(self);
            self.show();
        }
    }

    fn show(&self) {
        let spans = self.sink.as_ref().and_then(|sink| sink.spans());
        let Some((spans, slot)) = spans.zip(self.slot) else { return };
        spans.show_open(slot, &self.words);
        let State { offered_attributes, events, cut_attributes, cut_events, .. } = self.state;
        if self.words.len() > SHOWN_WORDS || cut_attributes > 0 || cut_events > 0 {
            let events = events.saturating_add(cut_events);
            let offered = Offered { attributes: offered_attributes, events };
            spans.show_offered(slot, self.context.span_id, offered);
        }
    }

    fn push_event<'v>(&mut self, name: &str, attributes: impl Iterator<Item = Attribute<'v>>) {
        let Some(sink) = &self.sink else { return };
        if self.state.events >= sink.options.max_events || self.words.len() > FULL_WORDS {
            self.state.cut_events = self.state.cut_events.saturating_add(1);
            return sink.count_cut(SpanHeaderWord::CutEvents);
        }
        let now = sink.now_unix_ns();
        self.state.events += 1;
        self.push_text(Tag::Event, name);
        self.words.extend_from_slice(&[Tag::Integer.head(8), now]);
        for (before, (key, value)) in attributes.enumerate() {
            self.push_attribute(Tag::EventKey, before, key, &value);
        }
    }

    fn push_attribute(&mut self, tag: Tag, before: usize, key: &str, value: &Value) {
        let Some(sink) = &self.sink else { return };
        self.state.offered_attributes = self.state.offered_attributes.saturating_add(1);
        if before >= sink.options.max_attributes.into() || self.words.len() > FULL_WORDS {
            self.state.cut_attributes = self.state.cut_attributes.saturating_add(1);
            return sink.count_cut(SpanHeaderWord::CutAttributes);
        }
        self.push_text(tag, key);
        let (tag, word) = match value {
            Value::Integer(integer) => (Tag::Integer, *integer as u64),
            Value::Float(float) => (Tag::Float, float.to_bits()),
            Value::Bool(bool) => (Tag::Bool, u64::from(*bool)),
            Value::Text(text) => return self.push_text(Tag::Text, text),
            other => return self.push_text(Tag::Text, &other.to_string()),
        };
        self.words.extend_from_slice(&[tag.head(8), word]);
    }

    #[inline(always)]
    fn push_text(&mut self, tag: Tag, mut text: &str) {
        if text.len() > MAX_TEXT_LEN {
            text = &text[..text.floor_char_boundary(MAX_TEXT_LEN)];
            self.sink.as_ref().inspect(|sink| sink.count_cut(SpanHeaderWord::CutTexts));
        }
        self.words.push(tag.head(text.len()));
        let (whole, rest) = text.as_bytes().as_chunks();
        whole.iter().for_each(|bytes| self.words.push(u64::from_le_bytes(*bytes)));
        if !rest.is_empty() {
            self.words.push(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }
}

impl Drop for Span<'_> {
    #[inline]
    fn drop(&mut self) {
        let has_failed = std::thread::panicking() && !self.state.was_panicking;
        match has_failed {
            true => self.end(SpanStatus::Error, Some("panicked")),
            false => self.end(SpanStatus::Ok, None),
        }
    }
}
