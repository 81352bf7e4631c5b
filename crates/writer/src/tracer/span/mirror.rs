//! Copies of spans that another tracing library owns, with that library's ids and times.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::SystemTime;

use ringtap_core::spans::record::{self, END, START, SUMMARY, Tag};
use ringtap_model::spans::{FlaggedContext, SpanRecord};
use ringtap_model::time::unix_ns;

use super::{Sink, Slot, Span, State};
use crate::lanes::thread;
use crate::trace::{SpanContext, SpanStatus};

/// Two clocks that differ by no more than this agree, so a span keeps its exact times.
const SAME_TIME_NS: u64 = 1_000_000;

/// The copy of an open span that another tracing library owns, from
/// [`Tracer::mirror_span`](crate::Tracer::mirror_span).
///
/// Dropping it without calling [`finish`](Self::finish) [abandons](Span::abandon) the span.
#[derive(Debug)]
#[must_use = "the span is abandoned when this is dropped"]
pub struct MirroredSpan(Option<Span<'static>>);

impl MirroredSpan {
    pub(in crate::tracer) fn start(sink: Option<&Arc<Sink>>, original: &SpanRecord) -> Self {
        let SpanRecord { trace_id, span_id, .. } = *original;
        let context = SpanContext { trace_id, span_id, sampled: true };
        let Some(sink) = sink.filter(|_| context.is_valid()) else { return Self(None) };
        let context = FlaggedContext::of(context);
        let mut span = Span::new(Some(Cow::Owned(sink.clone())), context, Slot::Unlisted);
        span.state.is_draft = true;
        let parent_id = original.parent_id.map_or(0, |id| id.0);
        let step_ns = wall_clock_step_ns(sink);
        span.words.extend([(trace_id.0 >> 64) as u64, trace_id.0 as u64, span_id.0, parent_id]);
        span.words.resize(record::FIXED_WORDS + 1, 0);
        span.words[START] = original.start_unix_ns.saturating_add_signed(-step_ns);
        span.words[SUMMARY] = record::summary(original.kind, SpanStatus::Open, 0, 0);
        span.push_fields_of(original, step_ns);
        let lane = sink.lanes.enter();
        span.words[record::FIXED_WORDS] = record::thread_field(thread::known_id());
        span.slot = sink.open(lane.as_deref(), &span.words);
        drop(lane);
        span.show_in_slot();
        Self(Some(span))
    }

    /// Ends the span as `original` describes it now. The span keeps only the ids and the start time
    /// that it began with.
    pub fn finish(mut self, original: &SpanRecord) {
        let Some(mut span) = self.0.take() else { return };
        let step_ns = span.sink.as_ref().map_or(0, |sink| wall_clock_step_ns(sink));
        // The slot keeps the draft. Rewriting it could show a reader a mix of the two records.
        span.words.truncate(record::FIXED_WORDS + 1);
        span.state = State { has_own_times: true, ..State::default() };
        span.push_fields_of(original, step_ns);
        span.words[END] =
            original.end_unix_ns.saturating_add_signed(-step_ns).max(span.words[START]);
        let message = Some(&*original.message).filter(|message| !message.is_empty());
        span.finish(original.status, message);
    }
}

impl Drop for MirroredSpan {
    fn drop(&mut self) {
        if let Some(span) = self.0.take() {
            span.abandon();
        }
    }
}

impl Span<'_> {
    fn push_fields_of(&mut self, original: &SpanRecord, step_ns: i64) {
        self.state.kind = original.kind;
        self.state.cut_attributes = original.dropped_attributes.try_into().unwrap_or(u16::MAX);
        self.state.offered_attributes = self.state.cut_attributes;
        self.state.cut_events = original.dropped_events.try_into().unwrap_or(u16::MAX);
        self.push_text(Tag::Device, &original.device_id);
        self.push_text(Tag::Name, &original.name);
        if !original.correlation_id.is_empty() {
            self.push_text(Tag::Correlation, &original.correlation_id);
        }
        for (index, (key, value)) in original.attributes.iter().enumerate() {
            self.push_attribute(Tag::Key, index, key, value);
        }
        for event in &original.events {
            let attributes = event.attributes.iter().map(|(key, value)| (&**key, value.clone()));
            let unix_ns = event.unix_ns.saturating_add_signed(-step_ns);
            self.push_event(&event.name, Some(unix_ns), attributes);
        }
    }
}

/// Returns how far the wall clock has been set forward since the ring was made. A reader adds that
/// to every time in the file, so it must be taken off a time that came from the wall clock.
fn wall_clock_step_ns(sink: &Sink) -> i64 {
    let before = sink.now_unix_ns();
    let wall = unix_ns(SystemTime::now());
    step_ns(before, wall, sink.now_unix_ns())
}

/// `before` and `after` are the tracer's times around the reading of the wall clock.
fn step_ns(before: u64, wall: u64, after: u64) -> i64 {
    let agreeing = before.saturating_sub(SAME_TIME_NS)..=after.saturating_add(SAME_TIME_NS);
    if agreeing.contains(&wall) { 0 } else { wall.wrapping_sub(before.midpoint(after)) as i64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_the_wall_clock_is_told_from_a_pause_between_the_readings() {
        const SECOND: u64 = 1_000_000_000;
        assert_eq!(step_ns(10 * SECOND, 10 * SECOND - 500, 10 * SECOND), 0);
        assert_eq!(step_ns(10 * SECOND, 11 * SECOND, 15 * SECOND), 0);
        assert_eq!(step_ns(10 * SECOND, 12 * SECOND, 10 * SECOND), 2 * SECOND as i64);
        assert_eq!(step_ns(10 * SECOND, 7 * SECOND, 10 * SECOND), -3 * SECOND as i64);
    }
}
