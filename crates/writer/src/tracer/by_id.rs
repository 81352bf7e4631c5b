//! Tracing by correlation id, for callers that can't hold a guard. These calls share one lock.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use ringtap_core::spans::SpanHeaderWord;
use ringtap_model::spans::TraceStore;

use super::sink::Sink;
use super::span::Parentage;
use super::store::Store;
use super::{Span, Tracer};
use crate::random;
use crate::trace::{Attribute, KernelPerformance, SpanContext, SpanKind, SpanStatus, Trace};

/// A live trace, as [`Tracer::start_trace`] returns it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceContext {
    /// The id by which the trace is looked up.
    pub correlation_id: String,
    /// The trace's root span, which stands for the whole operation.
    pub root: SpanContext,
}

fn set_attributes(span: &mut Span, attributes: &[Attribute]) {
    for (key, value) in attributes {
        span.set_attribute(key, value.clone());
    }
}

impl Tracer {
    /// Starts a trace, or continues the trace of `parent`. If no correlation id is given, one is
    /// generated. If a live trace already has the given id, that trace is returned.
    pub fn start_trace(
        &self,
        operation: &str,
        correlation_id: Option<&str>,
        parent: Option<SpanContext>,
        tags: &[Attribute],
    ) -> TraceContext {
        let mut locked = self.sink_and_store().filter(|(_, store)| !store.is_closed);
        if let Some((_, store)) = &locked
            && let Some(id) = correlation_id
            && let Some((_, root)) = store.trace(id)
        {
            return TraceContext { correlation_id: id.into(), root };
        }
        let parent = parent.filter(SpanContext::is_valid);
        let sink = self.sink().filter(|_| locked.is_some());
        let mut span = Span::start(sink, Parentage::of(parent, correlation_id), operation, "");
        let root = span.context();
        let correlation_id = match (correlation_id, parent) {
            (Some(id), _) => id.into(),
            (None, None) if root.is_valid() => root.trace_id.to_string(),
            (None, None) => format!("{:016x}{:016x}", random::seed(), random::seed()),
            // Several calls may continue one trace at once, so each needs an id of its own.
            (None, Some(_)) if locked.is_some() => {
                format!("{}-{:016x}", root.trace_id, random::next_id())
            }
            (None, Some(_)) => format!("{}-{:016x}", root.trace_id, random::seed()),
        };
        span.set_correlation_id(&correlation_id);
        set_attributes(&mut span, tags);
        if let Some((sink, store)) = &mut locked {
            if store.live_trace_count() >= sink.options.max_live_traces
                && let Some(oldest) = store.oldest_live_trace()
            {
                store.finish_trace(oldest, SpanStatus::Unfinished, &sink.options);
                sink.count_cut(SpanHeaderWord::CutTraces);
            }
            store.add_trace(&correlation_id, span.into_owned());
        }
        TraceContext { correlation_id, root }
    }

    /// Starts a span under a live trace's root. Returns `None` if the trace is unknown.
    pub fn start_span(
        &self,
        correlation_id: &str,
        name: &str,
        device_id: &str,
        kind: SpanKind,
        attributes: &[Attribute],
    ) -> Option<SpanContext> {
        self.start_under(|store| store.trace(correlation_id), name, device_id, kind, attributes)
    }

    /// Starts a span under `parent`. Returns `None` unless `parent` is an open span that these
    /// methods started. A parent that is not sampled is returned as it is.
    pub fn start_child_span(
        &self,
        parent: SpanContext,
        name: &str,
        device_id: &str,
        kind: SpanKind,
        attributes: &[Attribute],
    ) -> Option<SpanContext> {
        if !parent.sampled {
            return Some(parent);
        }
        let find_parent = |store: &mut Store| {
            let (_, number) = store.span(parent)?;
            Some((number, parent))
        };
        self.start_under(find_parent, name, device_id, kind, attributes)
    }

    /// Records that something happened now in an open span.
    pub fn record_event(&self, span: SpanContext, name: &str, attributes: &[Attribute]) {
        self.with_span(span, |span| span.record_event(name, attributes));
    }

    /// Like [`Span::record_kernel_execution`]. The kernel's totals count the execution even if the
    /// span is not sampled.
    pub fn record_kernel_execution(
        &self,
        span: SpanContext,
        kernel_id: &str,
        duration: Duration,
        memory_bytes: u64,
        performance: &KernelPerformance,
    ) {
        self.kernels().kernel(kernel_id).record_with_memory(duration, memory_bytes);
        self.with_span(span, |span| {
            span.push_kernel_event(kernel_id, duration, memory_bytes, performance)
        });
    }

    /// Replaces an open span's start and end times, as [`Span::set_times`] does.
    pub fn set_span_times(&self, span: SpanContext, start_unix_ns: u64, end_unix_ns: u64) {
        self.with_span(span, |span| span.set_times(start_unix_ns, end_unix_ns));
    }

    /// Ends an open span. It does nothing if the span is unknown or has already ended.
    pub fn finish_span(&self, span: SpanContext, status: SpanStatus, message: Option<&str>) {
        if let Some((_, mut store)) = self.sink_and_store()
            && store.span(span).is_some()
        {
            store.finish_span(span.span_id, status, message);
        }
    }

    /// Ends a live trace and returns it, or returns `None` if the trace is unknown. Spans that are
    /// still open end as unfinished. A trace that was not sampled has no spans.
    pub fn finish_trace(&self, correlation_id: &str, status: SpanStatus) -> Option<Arc<Trace>> {
        let (sink, mut store) = self.sink_and_store()?;
        let (number, _) = store.trace(correlation_id)?;
        store.finish_trace(number, status, &sink.options)
    }

    /// Returns the sink and the locked store, or `None` in a disabled tracer or a forked child.
    fn sink_and_store(&self) -> Option<(&Sink, MutexGuard<'_, Store>)> {
        let shared = self.0.as_ref()?;
        Some((&shared.sink, shared.lock_store()?))
    }

    fn with_span(&self, context: SpanContext, change: impl FnOnce(&mut Span)) {
        if let Some((_, mut store)) = self.sink_and_store()
            && let Some((span, _)) = store.span(context)
        {
            change(span);
        }
    }

    /// Starts a span under the parent that `find_parent` returns along with its trace's number.
    fn start_under(
        &self,
        find_parent: impl FnOnce(&mut Store) -> Option<(u64, SpanContext)>,
        name: &str,
        device_id: &str,
        kind: SpanKind,
        attributes: &[Attribute],
    ) -> Option<SpanContext> {
        let (sink, mut store) = self.sink_and_store()?;
        let (number, mut parent) = find_parent(&mut store)?;
        if store.span_count(number) >= sink.options.max_spans_per_trace {
            sink.count_cut(SpanHeaderWord::CutSpans);
            parent.sampled = false;
        }
        let mut span = Span::start(self.sink(), Parentage::Parent(parent), name, device_id);
        span.set_kind(kind);
        set_attributes(&mut span, attributes);
        let context = span.context();
        store.add_span(number, span.into_owned());
        Some(context)
    }
}

impl TraceStore for Tracer {
    fn recent_traces(&self, correlation_ids: Option<&[&str]>) -> Vec<Arc<Trace>> {
        self.sink_and_store()
            .map(|(sink, mut store)| store.recent(correlation_ids, &sink.options))
            .unwrap_or_default()
    }
}
