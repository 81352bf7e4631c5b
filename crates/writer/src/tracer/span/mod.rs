//! The span guard.

mod mirror;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringtap_core::spans::record::{self, END, Offered, START, SUMMARY, Tag};
use ringtap_core::spans::{MAX_RECORD_WORDS, SpanHeaderWord};
use ringtap_model::spans::{FlaggedContext, SpanId, SpanRecord, TraceId, keys};
use smallvec::SmallVec;

pub use self::mirror::MirroredSpan;
use super::sink::{Sink, Slot};
use crate::kernel::Execution;
use crate::lanes::thread;
use crate::random::next_id;
use crate::trace::{Attribute, KernelPerformance, SpanContext, SpanKind, SpanStatus, Value};
use crate::{Kernel, Kernels, clock};

const MAX_TEXT_LEN: usize = 1024;
const MAX_FIELD_WORDS: usize = 1 + MAX_TEXT_LEN / 8;
/// A record that is longer than this takes no more attributes or events. The margin leaves room for
/// the last key and value, and for a message.
const FULL_WORDS: usize = MAX_RECORD_WORDS - 3 * MAX_FIELD_WORDS;
/// A record allocates memory only when it grows past this many words.
const INLINE_WORDS: usize = 20;

/// An open span, which shows in the file from its start. Dropping this guard, on any thread,
/// finishes the span. Its status is then an error if a panic dropped it, and ok otherwise.
#[derive(Debug)]
#[must_use = "the span ends when this is dropped"]
pub struct Span<'a> {
    /// `None` if the span is not being recorded, or has finished.
    sink: Option<Cow<'a, Arc<Sink>>>,
    context: FlaggedContext,
    /// The span's record, encoded as it is in the file. It is empty while the span is plain, and only
    /// its slot has the record.
    words: SmallVec<[u64; INLINE_WORDS]>,
    slot: Slot,
    state: State,
    timed: Option<Timed<'a>>,
}

/// The kernel's execution that a span also stands for.
#[derive(Debug)]
struct Timed<'a> {
    execution: Execution<'a>,
    /// The duration from `set_times`.
    own_ns: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default)]
struct State {
    kind: SpanKind,
    /// The number of calls to `set_attribute`.
    attributes: u16,
    /// The number of events that were kept.
    events: u16,
    /// The number of attributes that the span and its events were given, whether or not they were
    /// kept.
    offered_attributes: u16,
    cut_attributes: u16,
    cut_events: u16,
    /// Whether `set_times` was called.
    has_own_times: bool,
    /// Whether the thread was already panicking when the span started.
    was_panicking: bool,
    /// Whether the record will be replaced. The file counts only what is cut from the final one.
    is_draft: bool,
}

/// Where a new span belongs.
pub(super) enum Parentage {
    Parent(SpanContext),
    Correlated(TraceId),
    NewTrace,
}

impl Parentage {
    /// Chooses where a span belongs. A valid parent takes precedence over a correlation id.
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
        // A root's parent has no span id.
        let no_span = SpanId(0);
        let mut parent = match (parentage, &sink) {
            (Parentage::Parent(parent), _) => FlaggedContext::of(parent),
            (Parentage::Correlated(trace_id), Some(sink)) => {
                let sampled = sink.samples(trace_id);
                FlaggedContext::of(SpanContext { trace_id, span_id: no_span, sampled })
            }
            (Parentage::NewTrace, Some(sink)) => {
                let trace_id = TraceId(u128::from(next_id()) << 64 | u128::from(next_id()));
                let sampled = sink.samples(trace_id);
                // The id is random, but programs compare the flags of their own traces with `01`.
                FlaggedContext { trace_id, span_id: no_span, sampled, is_random: false }
            }
            // A valid context that is not sampled would turn tracing off downstream.
            (_, None) => FlaggedContext::INVALID,
        };
        match sink {
            Some(sink) if parent.sampled => Self::recorded(sink, parent, name, device_id),
            _ => {
                // A span that is not recorded takes its parent's id, so that its children do not
                // name a parent that is missing.
                if sink.is_some() && parent.span_id == no_span {
                    parent.span_id = SpanId(next_id());
                }
                Self::new(None, parent, Slot::Unlisted)
            }
        }
    }

    #[inline(always)]
    fn recorded(
        sink: Cow<'a, Arc<Sink>>,
        parent: FlaggedContext,
        name: &str,
        device_id: &str,
    ) -> Self {
        let context = FlaggedContext { span_id: SpanId(next_id()), sampled: true, ..parent };
        let TraceId(trace) = parent.trace_id;
        let ids = [(trace >> 64) as u64, trace as u64, context.span_id.0, parent.span_id.0];
        match sink.open_plain(ids, name, device_id) {
            Some(slot) => Self::new(Some(sink), context, Slot::Lane(slot)),
            None => Self::new(Some(sink), context, Slot::Unlisted).begin(ids, name, device_id),
        }
    }

    #[inline(always)]
    fn new(sink: Option<Cow<'a, Arc<Sink>>>, context: FlaggedContext, slot: Slot) -> Self {
        let state = State { was_panicking: std::thread::panicking(), ..State::default() };
        Self { sink, context, words: SmallVec::new(), slot, state, timed: None }
    }

    /// Builds the record, and shows the span in an open slot.
    #[inline(never)]
    fn begin(mut self, ids: [u64; START], name: &str, device_id: &str) -> Self {
        self.words.extend_from_slice(&ids);
        self.words.resize(record::FIXED_WORDS + 1, 0);
        self.push_text(Tag::Device, device_id);
        self.push_text(Tag::Name, name);
        let Some(sink) = &self.sink else { return self };
        let lane = sink.lanes.enter();
        self.words[record::FIXED_WORDS] = record::thread_field(thread::known_id());
        self.words[START] = sink.now_unix_ns();
        self.slot = sink.open(lane.as_deref(), &self.words);
        drop(lane);
        if self.words.len() > self.slot.shown_words() {
            self.show_in_slot();
        }
        self
    }

    /// Copies a plain span's record from its slot, so that it can be changed.
    fn load_record(&mut self) {
        if let (Some(sink), Slot::Lane(slot), true) = (&self.sink, self.slot, self.words.is_empty())
        {
            let record = slot.record(sink.lanes.heap()).unwrap_or_default();
            self.words.extend(record.iter().map(|word| word.load(Relaxed)));
        }
    }

    /// Also times the span as an execution of a kernel. It is for the Python package, whose spans can
    /// have correlation ids too. Other callers use [`Tracer::kernel_span`](crate::Tracer::kernel_span).
    #[doc(hidden)]
    pub fn with_execution(mut self, kernels: &'a Kernels, kernel_id: &str) -> Self {
        let execution = kernels.time(kernel_id);
        // With the same start, a timeline can tell that the two are one piece of work.
        if let (Some(sink), Some(started_ns)) = (&self.sink, execution.started_ns()) {
            let start_unix_ns = started_ns.wrapping_add(sink.epoch_offset_ns);
            self.update(|span| span.words[START] = start_unix_ns);
        }
        self.timed = Some(Timed { execution, own_ns: None });
        self
    }

    /// Starts a span within this one. `device_id` is empty for work on no device.
    #[inline(always)]
    pub fn child(&self, name: &str, device_id: &str) -> Span<'a> {
        match &self.sink {
            Some(sink) => Span::recorded(sink.clone(), self.context, name, device_id),
            None => Span::new(None, self.context, Slot::Unlisted),
        }
    }

    /// Returns the context that another thread or process needs to continue the trace.
    #[inline]
    pub fn context(&self) -> SpanContext {
        self.context.hand_on()
    }

    /// Returns the context in the form that is fit for keeping, as the Python package does.
    #[doc(hidden)]
    #[inline]
    pub fn flagged_context(&self) -> FlaggedContext {
        self.context
    }

    /// Sets the span's kind. The default is [`SpanKind::Internal`].
    pub fn set_kind(&mut self, kind: SpanKind) {
        if kind == self.state.kind {
            return;
        }
        self.update(|span| {
            span.state.kind = kind;
            span.words[SUMMARY] = record::summary(kind, SpanStatus::Open, 0, 0);
        });
    }

    /// Sets an attribute, or replaces its value. Each call counts against the limit on attributes.
    pub fn set_attribute<'v>(&mut self, key: &str, value: impl Into<Value<'v>>) {
        self.update(|span| {
            span.push_attribute(Tag::Key, span.state.attributes.into(), key, &value.into());
            span.state.attributes = span.state.attributes.saturating_add(1);
        });
    }

    /// Records that something happened now.
    pub fn record_event(&mut self, name: &str, attributes: &[Attribute]) {
        self.update(|span| span.push_event(name, None, attributes.iter().cloned()));
    }

    /// Records a kernel's execution as an event of this span, and in that kernel's totals. The
    /// totals count `memory_bytes` as allocated and then freed.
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

    /// Replaces the span's start and end times, for example with those from a device's timer. The
    /// times must be on the clock of [`Tracer::now_unix_ns`](crate::Tracer::now_unix_ns).
    pub fn set_times(&mut self, start_unix_ns: u64, end_unix_ns: u64) {
        if let Some(timed) = &mut self.timed {
            timed.own_ns = Some(end_unix_ns.saturating_sub(start_unix_ns));
        }
        self.update(|span| {
            span.words[START] = start_unix_ns;
            span.words[END] = end_unix_ns.max(start_unix_ns);
            span.state.has_own_times = true;
        });
    }

    /// Ends the span now, with the given status.
    pub fn finish(mut self, status: SpanStatus, message: Option<&str>) {
        self.end(status, message);
    }

    /// Abandons the span, as when a garbage collector finds it open. The span ends as unfinished,
    /// and the ring is kept as evidence.
    pub fn abandon(mut self) {
        if let Some(sink) = &self.sink {
            sink.kernels.writer().count_abandoned();
        } else if let Some(timed) = self.timed.take() {
            timed.execution.abandon();
        }
        self.finish(SpanStatus::Unfinished, None);
    }

    /// Returns a guard that does not borrow the tracer, for example to move into a completion
    /// callback.
    pub fn into_owned(mut self) -> Span<'static> {
        let sink = self.sink.take().map(|sink| Cow::Owned(sink.into_owned()));
        let Self { context, slot, state, .. } = self;
        let owned = |Timed { execution, own_ns }: Timed| Timed {
            execution: execution.into_owned(),
            own_ns,
        };
        let timed = self.timed.take().map(owned);
        Span { sink, context, words: std::mem::take(&mut self.words), slot, state, timed }
    }

    pub(super) fn set_correlation_id(&mut self, correlation_id: &str) {
        self.update(|span| span.push_text(Tag::Correlation, correlation_id));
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
        self.update(|span| {
            span.push_event(keys::KERNEL_EXECUTION, None, known.into_iter().chain(given))
        });
    }

    /// Ends the span, and returns the record that was written. Returns `None` if the span is not
    /// being recorded.
    pub(super) fn into_record(
        mut self,
        status: SpanStatus,
        message: Option<&str>,
    ) -> Option<SpanRecord> {
        let resource = self.sink.as_ref()?.resource.clone();
        self.load_record();
        self.end(status, message);
        record::decode(&self.words, &resource)
    }

    #[inline(always)]
    fn end(&mut self, status: SpanStatus, message: Option<&str>) {
        if let (Some(sink), Slot::Lane(slot)) = (&self.sink, self.slot)
            && self.words.is_empty()
            && self.timed.is_none()
            && (status, message) == (SpanStatus::Ok, None)
            && sink.close_plain(slot)
        {
            self.sink = None;
        } else if self.sink.is_some() || self.timed.is_some() {
            self.end_slowly(status, message);
        }
    }

    #[inline(never)]
    fn end_slowly(&mut self, status: SpanStatus, message: Option<&str>) {
        let now_ns = clock::now_ns();
        self.load_record();
        if let Some(timed) = self.timed.take() {
            timed.execution.finish_at(now_ns, timed.own_ns, status == SpanStatus::Ok);
        }
        let Some(sink) = &self.sink else { return };
        if !self.state.has_own_times {
            self.words[END] = now_ns.wrapping_add(sink.epoch_offset_ns).max(self.words[START]);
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

    /// Applies `change` and shows the result in the file, if the span is being recorded.
    fn update(&mut self, change: impl FnOnce(&mut Self)) {
        if self.sink.is_some() {
            self.load_record();
            change(self);
            self.show_in_slot();
        }
    }

    /// Copies the record to the span's open slot. If the slot can't show all that the span was
    /// given, this also stores the counts from which a reader works out what is missing.
    fn show_in_slot(&self) {
        let Some(sink) = &self.sink else { return };
        sink.show(self.slot, &self.words);
        let State { offered_attributes, events, cut_attributes, cut_events, .. } = self.state;
        if self.words.len() > self.slot.shown_words() || cut_attributes > 0 || cut_events > 0 {
            let events = events.saturating_add(cut_events);
            let offered = Offered { attributes: offered_attributes, events };
            sink.show_offered(self.slot, self.context.span_id, offered);
        }
    }

    /// Appends an event, unless a limit is reached. Without `unix_ns`, the event happens now.
    fn push_event<'v>(
        &mut self,
        name: &str,
        unix_ns: Option<u64>,
        attributes: impl Iterator<Item = Attribute<'v>>,
    ) {
        let Some(sink) = &self.sink else { return };
        if self.state.events >= sink.options.max_events || self.words.len() > FULL_WORDS {
            self.state.cut_events = self.state.cut_events.saturating_add(1);
            self.count_cut(SpanHeaderWord::CutEvents);
            return;
        }
        let unix_ns = unix_ns.unwrap_or_else(|| sink.now_unix_ns());
        self.state.events += 1;
        self.push_text(Tag::Event, name);
        self.words.extend_from_slice(&[Tag::Integer.head(8), unix_ns]);
        for (index, (key, value)) in attributes.enumerate() {
            self.push_attribute(Tag::EventKey, index, key, &value);
        }
    }

    /// Appends an attribute, unless a limit is reached. `earlier_attributes` is the number that the
    /// span or the event was given before this one.
    fn push_attribute(&mut self, tag: Tag, earlier_attributes: usize, key: &str, value: &Value) {
        let Some(sink) = &self.sink else { return };
        self.state.offered_attributes = self.state.offered_attributes.saturating_add(1);
        if earlier_attributes >= sink.options.max_attributes.into() || self.words.len() > FULL_WORDS
        {
            self.state.cut_attributes = self.state.cut_attributes.saturating_add(1);
            self.count_cut(SpanHeaderWord::CutAttributes);
            return;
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

    #[cold]
    fn count_cut(&self, counter: SpanHeaderWord) {
        if let (Some(sink), false) = (&self.sink, self.state.is_draft) {
            sink.count_cut(counter);
        }
    }

    /// Appends a text field, truncated to `MAX_TEXT_LEN` bytes and padded to whole words.
    #[inline(always)]
    fn push_text(&mut self, tag: Tag, mut text: &str) {
        if text.len() > MAX_TEXT_LEN {
            text = &text[..text.floor_char_boundary(MAX_TEXT_LEN)];
            self.count_cut(SpanHeaderWord::CutTexts);
        }
        self.words.push(tag.head(text.len()));
        let (whole, rest) = text.as_bytes().as_chunks();
        for bytes in whole {
            self.words.push(u64::from_le_bytes(*bytes));
        }
        if !rest.is_empty() {
            self.words.push(record::padded_word(rest));
        }
    }
}

impl Drop for Span<'_> {
    #[inline]
    fn drop(&mut self) {
        let has_failed = std::thread::panicking() && !self.state.was_panicking;
        if has_failed {
            self.end(SpanStatus::Error, Some("panicked"));
        } else {
            self.end(SpanStatus::Ok, None);
        }
    }
}
