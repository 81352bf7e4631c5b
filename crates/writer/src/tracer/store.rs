//! The traces that are looked up by correlation id: the live traces, and the recently completed
//! ones.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use ringtap_model::spans::{FlaggedContext, SpanId, SpanRecord};

use super::Span;
use crate::TraceOptions;
use crate::trace::{SpanContext, SpanStatus, Trace};

#[derive(Debug, Default)]
pub(super) struct Store {
    /// The number of each live trace, by correlation id. An older trace has a lower number.
    numbers: HashMap<Arc<str>, u64>,
    /// The live traces, by number.
    live: BTreeMap<u64, LiveTrace>,
    /// Each open span, with the number of its trace.
    open: HashMap<SpanId, (Span<'static>, u64)>,
    next_number: u64,
    /// The completed traces, oldest first.
    completed: VecDeque<CompletedTrace>,
    /// The number of spans in `completed`.
    completed_spans: usize,
    pub(super) is_closed: bool,
}

#[derive(Debug)]
struct LiveTrace {
    correlation_id: Arc<str>,
    root: FlaggedContext,
    open: HashSet<SpanId>,
    finished: Vec<SpanRecord>,
}

#[derive(Debug)]
struct CompletedTrace {
    correlation_id: Arc<str>,
    completed_at: Instant,
    trace: Arc<Trace>,
}

impl Store {
    pub(super) fn live_trace_count(&self) -> usize {
        self.live.len()
    }

    /// Returns the number of the oldest live trace.
    pub(super) fn oldest_live_trace(&self) -> Option<u64> {
        self.live.keys().next().copied()
    }

    /// Returns a live trace's number and the context of its root span.
    pub(super) fn trace(&self, correlation_id: &str) -> Option<(u64, SpanContext)> {
        let number = *self.numbers.get(correlation_id)?;
        Some((number, self.live.get(&number)?.root.hand_on()))
    }

    /// Returns an open span and the number of its trace.
    pub(super) fn span(&mut self, context: SpanContext) -> Option<(&mut Span<'static>, u64)> {
        let (span, number) = self.open.get_mut(&context.span_id)?;
        (span.context() == context).then_some((span, *number))
    }

    pub(super) fn span_count(&self, number: u64) -> usize {
        self.live.get(&number).map_or(0, |live| live.open.len() + live.finished.len())
    }

    pub(super) fn add_trace(&mut self, correlation_id: &str, root: Span<'static>) {
        let number = self.next_number;
        let correlation_id = Arc::<str>::from(correlation_id);
        self.next_number += 1;
        self.numbers.insert(correlation_id.clone(), number);
        let live = LiveTrace {
            correlation_id,
            root: root.flagged_context(),
            open: HashSet::new(),
            finished: Vec::new(),
        };
        self.live.insert(number, live);
        self.add_span(number, root);
    }

    pub(super) fn add_span(&mut self, number: u64, span: Span<'static>) {
        let context = span.flagged_context();
        if context.sampled
            && let Some(live) = self.live.get_mut(&number)
        {
            live.open.insert(context.span_id);
            self.open.insert(context.span_id, (span, number));
        }
    }

    pub(super) fn finish_span(&mut self, id: SpanId, status: SpanStatus, message: Option<&str>) {
        if let Some((span, number)) = self.open.remove(&id)
            && let Some(live) = self.live.get_mut(&number)
        {
            live.open.remove(&id);
            if let Some(record) = span.into_record(status, message) {
                live.finished.push(record);
            }
        }
    }

    /// Ends a live trace. The root span gets `status`, and other open spans end as unfinished.
    pub(super) fn finish_trace(
        &mut self,
        number: u64,
        status: SpanStatus,
        options: &TraceOptions,
    ) -> Option<Arc<Trace>> {
        let live = self.live.get_mut(&number)?;
        let root = live.root;
        for id in std::mem::take(&mut live.open).into_iter().filter(|&id| id != root.span_id) {
            self.finish_span(id, SpanStatus::Unfinished, None);
        }
        self.finish_span(root.span_id, status, None);
        let LiveTrace { correlation_id, finished, .. } = self.live.remove(&number)?;
        self.numbers.remove(&correlation_id);
        let trace = Arc::new(Trace::new(root.trace_id, finished));
        if root.sampled {
            self.completed_spans += trace.spans.len();
            self.completed.push_back(CompletedTrace {
                correlation_id,
                completed_at: Instant::now(),
                trace: trace.clone(),
            });
            self.forget_old(options);
        }
        Some(trace)
    }

    pub(super) fn recent(
        &mut self,
        ids: Option<&[&str]>,
        options: &TraceOptions,
    ) -> Vec<Arc<Trace>> {
        self.forget_old(options);
        let is_wanted =
            |kept: &&CompletedTrace| ids.is_none_or(|ids| ids.contains(&&*kept.correlation_id));
        self.completed.iter().filter(is_wanted).map(|kept| kept.trace.clone()).collect()
    }

    /// Drops the oldest completed traces until the rest are within the limits on spans and age.
    fn forget_old(&mut self, options: &TraceOptions) {
        while let Some(oldest) = self.completed.front()
            && (self.completed_spans > options.retained_spans
                || oldest.completed_at.elapsed() >= options.retention)
        {
            self.completed_spans -= oldest.trace.spans.len();
            self.completed.pop_front();
        }
    }
}
