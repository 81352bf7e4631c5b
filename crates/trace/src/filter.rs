//! Chooses and orders traces by their durations, statuses and names.

use std::cmp::Reverse;
use std::time::Duration;

use crate::{SpanStatus, Trace, Tree};

/// Conditions that a trace must all meet. The default filter matches every trace.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct TraceFilter {
    /// The least time from the trace's earliest start to its latest end.
    pub min_duration: Option<Duration>,
    /// The most time from the trace's earliest start to its latest end.
    pub max_duration: Option<Duration>,
    /// If there are any, the trace must have one of these statuses.
    pub statuses: Vec<StatusFilter>,
    /// If there are any, one of the trace's roots must have one of these names.
    pub names: Vec<String>,
}

impl TraceFilter {
    /// Returns whether the trace meets every condition.
    pub fn matches(&self, trace: &Trace) -> bool {
        let duration = duration(trace);
        let has_name = || Tree::of(trace).roots().any(|root| self.names.contains(&root.name));
        self.min_duration.is_none_or(|min| duration >= min)
            && self.max_duration.is_none_or(|max| duration <= max)
            && (self.statuses.is_empty()
                || self.statuses.iter().any(|status| status.matches(trace)))
            && (self.names.is_empty() || has_name())
    }
}

/// A condition on how a trace ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatusFilter {
    /// The [main root](Tree::main_root) has this status.
    Root(SpanStatus),
    /// Any span has failed.
    Failed,
    /// Any span is open or unfinished, or the trace may have lost spans.
    Incomplete,
}

impl StatusFilter {
    /// Returns the condition that `failed`, `incomplete` or the name of a [`SpanStatus`] stands for.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "failed" => Some(Self::Failed),
            "incomplete" => Some(Self::Incomplete),
            _ => SpanStatus::from_name(name).map(Self::Root),
        }
    }

    fn matches(self, trace: &Trace) -> bool {
        match self {
            Self::Root(status) => Tree::of(trace).main_root().is_some_and(|it| it.status == status),
            Self::Failed => trace.spans.iter().any(|span| span.status.is_failure()),
            Self::Incomplete => {
                trace.may_have_lost_spans || trace.spans.iter().any(crate::tree::is_unfinished)
            }
        }
    }
}

/// An order of traces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TraceOrder {
    /// The oldest trace comes first.
    Start,
    /// The longest trace comes first.
    Duration,
    /// Traces whose main root failed come first. Then come the others that are not `ok`, those with any
    /// failed span, the incomplete ones, and the rest.
    Status,
}

impl TraceOrder {
    /// Sorts the traces. Those that tie keep their order.
    pub fn sort(self, traces: &mut [Trace]) {
        match self {
            Self::Start => traces.sort_by_cached_key(|trace| trace.bounds().0),
            Self::Duration => traces.sort_by_cached_key(|trace| Reverse(duration(trace))),
            Self::Status => traces.sort_by_cached_key(|trace| {
                let status =
                    Tree::of(trace).main_root().map(|root| root.status).unwrap_or_default();
                let is_failed = StatusFilter::Failed.matches(trace);
                let is_incomplete = StatusFilter::Incomplete.matches(trace);
                (!status.is_failure(), status == SpanStatus::Ok, status, !is_failed, !is_incomplete)
            }),
        }
    }
}

fn duration(trace: &Trace) -> Duration {
    let (start, end) = trace.bounds();
    Duration::from_nanos(end - start)
}
