//! Summarizes many traces: how long each operation takes, and what its slowest traces spend more on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::waits::Waits;
use crate::{SpanStatus, Step, Trace, TraceId, Tree, late, share, walk};

/// One trace in this many counts as one of the slowest.
const TRACES_FOR_EACH_SLOW_ONE: usize = 20;
/// How many of the slowest traces are named.
const NAMED_TRACES: usize = 3;

/// The traces whose first root has one name and service. It serializes to a line of the JSON that
/// `ringtap trace analyze --summary --json` prints.
#[derive(Debug, Clone, PartialEq, Default, Serialize)]
#[non_exhaustive]
pub struct OperationSummary {
    /// The root's name.
    pub name: String,
    /// The root's service.
    pub service: String,
    /// The number of traces that the figures cover.
    pub traces: usize,
    /// How many of those have a span that failed.
    pub failed: usize,
    /// The other traces, whose times would be wrong.
    pub left_out: LeftOut,
    /// The lengths of the critical paths, or `None` if every trace was left out.
    pub durations: Option<Durations>,
    /// The number of typical traces, which are the middle half by duration.
    pub typical_traces: usize,
    /// The number of slowest traces, which are the slowest 5%, and at least one.
    pub slowest_traces: usize,
    /// The ids of up to three of the slowest traces, the slowest first.
    pub slowest_trace_ids: Vec<String>,
    /// The stages on those traces' critical paths. The stage that grows most comes first.
    pub stages: Vec<Stage>,
    /// The ranks that kept the others waiting. The rank that did so most often comes first.
    pub late_ranks: Vec<LateRank>,
}

/// Counts of the traces that a summary leaves out. Each trace is counted for the first reason that fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct LeftOut {
    /// Traces that [mix runs](Trace::mixes_runs).
    pub mixes_runs: usize,
    /// Traces that [may have lost spans](Trace::may_have_lost_spans).
    pub may_have_lost_spans: usize,
    /// Traces whose critical path has an open span.
    pub open: usize,
}

/// Exact percentiles. Each is the lowest duration that so many percent of the traces are at or below.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Durations {
    pub min_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p95_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

/// The steps that have one name and service, in typical traces and in the slowest.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Stage {
    pub name: String,
    pub service: String,
    /// The mean of the stage's exclusive time in the typical traces.
    pub typical_ns: u64,
    /// That time as a fraction of their critical paths, from 0 to 1.
    pub typical_share: f64,
    /// The mean of the stage's exclusive time in the slowest traces.
    pub slowest_ns: u64,
    /// That time as a fraction of their critical paths, from 0 to 1.
    pub slowest_share: f64,
}

/// A rank that kept the others waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct LateRank {
    pub rank: u32,
    /// The number of traces whose analysis names it as late.
    pub traces: usize,
}

/// One trace's critical path.
struct Measured {
    trace_id: TraceId,
    ns: u64,
    steps: Vec<Step>,
}

/// What has been gathered for one operation.
#[derive(Default)]
struct Operation {
    measured: Vec<Measured>,
    failed: usize,
    left_out: LeftOut,
    late_ranks: BTreeMap<u32, usize>,
}

/// Returns a summary for each operation. The operation with the most traces comes first.
pub fn summarize_traces<'a>(traces: impl IntoIterator<Item = &'a Trace>) -> Vec<OperationSummary> {
    let mut operations = BTreeMap::<_, Operation>::new();
    for trace in traces {
        let tree = Tree::of(trace);
        // The longest root could differ between a fast trace and a slow one.
        let Some(root) = tree.first_root() else { continue };
        operations.entry((&root.name, &root.resource.service)).or_default().add(trace, &tree);
    }
    let summaries =
        operations.into_iter().map(|((name, service), operation)| operation.finish(name, service));
    let mut summaries = Vec::from_iter(summaries);
    summaries.sort_by_key(|summary| Reverse(summary.traces));
    summaries
}

impl Operation {
    fn add(&mut self, trace: &Trace, tree: &Tree) {
        if trace.mixes_runs {
            self.left_out.mixes_runs += 1;
            return;
        }
        if trace.may_have_lost_spans {
            self.left_out.may_have_lost_spans += 1;
            return;
        }
        let waits = Waits::of(tree);
        let path = walk::critical_path(tree, &waits);
        if path.spans().any(|step| tree.spans[step.index].status == SpanStatus::Open) {
            self.left_out.open += 1;
            return;
        }
        self.failed += usize::from(tree.spans.iter().any(|span| span.status.is_failure()));
        for rank in late::late_ranks(tree, &waits, &path).iter().filter_map(|late| late.rank) {
            *self.late_ranks.entry(rank).or_default() += 1;
        }
        let steps = path.steps.iter().filter(|step| step.exclusive_ns > 0);
        let steps = steps.map(|step| Step::of(tree, step)).collect();
        self.measured.push(Measured { trace_id: trace.trace_id, ns: path.length_ns(), steps });
    }

    fn finish(mut self, name: &str, service: &str) -> OperationSummary {
        self.measured.sort_by_key(|trace| (trace.ns, trace.trace_id));
        let count = self.measured.len();
        let first_slow = count - count.div_ceil(TRACES_FOR_EACH_SLOW_ONE);
        let slowest = &self.measured[first_slow..];
        // A single trace is both typical and the slowest.
        let typical_end = (count - count / 4).min(first_slow.max(1));
        let typical = &self.measured[count / 4..typical_end];
        let late_ranks =
            self.late_ranks.into_iter().map(|(rank, traces)| LateRank { rank, traces });
        let mut late_ranks = Vec::from_iter(late_ranks);
        late_ranks.sort_by_key(|late| Reverse(late.traces));
        let named = slowest.iter().rev().take(NAMED_TRACES);
        OperationSummary {
            name: name.into(),
            service: service.into(),
            traces: count,
            failed: self.failed,
            left_out: self.left_out,
            durations: durations(&self.measured),
            typical_traces: typical.len(),
            slowest_traces: slowest.len(),
            slowest_trace_ids: named.map(|trace| trace.trace_id.to_string()).collect(),
            stages: stages(typical, slowest),
            late_ranks,
        }
    }
}

fn durations(sorted: &[Measured]) -> Option<Durations> {
    let percentile = |percent: usize| sorted[(sorted.len() * percent).div_ceil(100) - 1].ns;
    Some(Durations {
        min_ns: sorted.first()?.ns,
        p50_ns: percentile(50),
        p90_ns: percentile(90),
        p95_ns: percentile(95),
        p99_ns: percentile(99),
        max_ns: percentile(100),
    })
}

fn stages(typical: &[Measured], slowest: &[Measured]) -> Vec<Stage> {
    let mut totals = BTreeMap::<_, [u128; 2]>::new();
    for (side, traces) in [typical, slowest].into_iter().enumerate() {
        for step in traces.iter().flat_map(|trace| &trace.steps) {
            totals.entry((&step.name, &step.service)).or_default()[side] +=
                u128::from(step.exclusive_ns);
        }
    }
    let mean = |total: u128, traces: &[Measured]| (total / traces.len().max(1) as u128) as u64;
    let mean_length =
        |traces: &[Measured]| mean(traces.iter().map(|it| u128::from(it.ns)).sum(), traces);
    let typical_length_ns = mean_length(typical);
    let slowest_length_ns = mean_length(slowest);
    let mut stages = Vec::with_capacity(totals.len());
    for ((name, service), [in_typical, in_slowest]) in totals {
        let typical_ns = mean(in_typical, typical);
        let slowest_ns = mean(in_slowest, slowest);
        stages.push(Stage {
            name: name.clone(),
            service: service.clone(),
            typical_ns,
            typical_share: share(typical_ns, typical_length_ns),
            slowest_ns,
            slowest_share: share(slowest_ns, slowest_length_ns),
        });
    }
    stages.sort_by_key(|it| {
        Reverse((i128::from(it.slowest_ns) - i128::from(it.typical_ns), it.slowest_ns))
    });
    stages
}
