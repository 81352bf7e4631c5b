//! The traces that are looked up by correlation id: the live ones, and those lately completed.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use ringtap_model::spans::{SpanId, SpanRecord};

use super::Span;
use crate::TraceOptions;
use crate::trace::{SpanContext, SpanStatus, Trace};

#[derive(Debug, Default)]
pub(super) struct Store {
    /// Each live trace's number, which tells its age.
    numbers: HashMap<Arc<str>, u64>,
    live: BTreeMap<u64, Live>,
    open: HashMap<SpanId, (Span<'static>, u64)>,
    next_number: u64,
    completed: VecDeque<Completed>,
    completed_spans: usize,
    pub(super) is_closed: bool,
}

#[derive(Debug)]
struct Live {
    correlation_id: Arc<str>,
    root: SpanContext,
    open: HashSet<SpanId>,
    finished: Vec<SpanRecord>,
}

#[derive(Debug)]
struct Completed {
    correlation_id: Arc<str>,
    at: Instant,
    trace: Arc<Trace>,
}

impl Store {
    pub(super) fn live_traces(&self) -> usize {
        self.live.len()
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        self.live.keys().next().copied()
    }

    /// A live trace's number and its root.
    pub(super) fn trace(&self, correlation_id: &str) -> Option<(u64, SpanContext)> {
        let number = *self.numbers.get(correlation_id)?;
        Some((number, self.live.get(&number)?.root))
    }

    /// An open span, and its trace's number.
    pub(super) fn span(&mut self, context: SpanContext) -> Option<(&mut Span<'static>, u64)> {
        let (span, number) = self.open.get_mut(&context.span_id)?;
        (span.context() == context).then_some((span, *number))
    }

    pub(super) fn span_count(&self, number: u64) -> usize {
        self.live.get(&number).map_or(0, |live| live.open.len() + live.finished.len())
    }

    pub(super) fn add_trace(&mut self, correlation_id: &str, root: Span<'static>) {
        let (number, correlation_id) = (self.next_number, Arc::<str>::from(correlation_id));
        self.next_number += 1;
        self.numbers.insert(correlation_id.clone(), number);
        let live = Live {
            correlation_id,
            root: root.context(),
            open: HashSet::new(),
            finished: Vec::new(),
        };
        self.live.insert(number, live);
        self.add_span(number, root);
    }

    pub(super) fn add_span(&mut self, number: u64, span: Span<'static>) {
        let context = span.context();
        if let Some(live) = self.live.get_mut(&number).filter(|_| context.sampled) {
            live.open.insert(context.span_id);
            self.open.insert(context.span_id, (span, number));
        }
    }

    pub(super) fn finish_span(&mut self, id: SpanId, status: SpanStatus, message: Option<&str>) {
        if let Some((span, number)) = self.open.remove(&id)
            && let Some(live) = self.live.get_mut(&number)
        {
            live.open.remove(&id);
            live.finished.extend(span.into_record(status, message));
        }
    }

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
        let Live { correlation_id, finished, .. } = self.live.remove(&number)?;
        self.numbers.remove(&correlation_id);
        let trace = Arc::new(Trace::new(root.trace_id, finished));
        if root.sampled {
            self.completed_spans += trace.spans.len();
            self.completed.push_back(Completed {
                correlation_id,
                at: Instant::now(),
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
            |kept: &&Completed| ids.is_none_or(|ids| ids.contains(&&*kept.correlation_id));
        self.completed.iter().filter(is_wanted).map(|kept| kept.trace.clone()).collect()
    }

    fn forget_old(&mut self, options: &TraceOptions) {
        while let Some(oldest) = self.completed.front()
            && (self.completed_spans > options.retained_spans
                || oldest.at.elapsed() >= options.retention)
        {
            self.completed_spans -= oldest.trace.spans.len();
            self.completed.pop_front();
        }
    }
}
