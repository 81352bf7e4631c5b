//! Finds the traces that may have lost spans when a span log wrapped.
//!
//! An overwritten span leaves no trace id behind, only a time by which it had ended. So a trace may
//! have lost a span if it began before that time, and if it could have reached that span's ring. A recording
//! also knows a time before which the span had not ended.

use std::collections::{HashMap, HashSet};

use ringtap_model::spans::{SpanKind, Trace};

use super::origin::Origins;

/// Sets [`Trace::may_have_lost_spans`].
pub(super) fn mark(traces: &mut [Trace], origins: &Origins) {
    let losses = Vec::from_iter(origins.all.iter().map(|origin| origin.overwritten_until_ns));
    let mut periods = Vec::new();
    for (ring, origin) in origins.all.iter().enumerate() {
        periods.extend(origin.overwritten_until_ns.map(|until| (origin.started_ns, until, ring)));
        let recorded = origin.lost_periods.iter();
        periods.extend(recorded.map(|period| (period.since_unix_ns, period.until_unix_ns, ring)));
    }
    if periods.is_empty() {
        return;
    }
    let teams = find_teams(traces, origins);
    let mut in_team = HashMap::<usize, Periods>::new();
    let mut anywhere = Periods::default();
    periods.sort_unstable();
    for (start, end, ring) in periods {
        in_team.entry(teams[ring]).or_default().push(start, end);
        anywhere.push(start, end);
    }
    for trace in traces {
        let bounds = trace.bounds();
        let has_lost_near = |ring: usize| {
            losses[ring].is_some_and(|until_ns| bounds.0 < until_ns)
                || in_team.get(&teams[ring]).is_some_and(|periods| periods.overlap(bounds))
        };
        trace.may_have_lost_spans =
            trace.spans.iter().filter_map(|span| origins.index_of(span)).any(has_lost_near)
                || (anywhere.overlap(bounds) && has_loose_end(trace));
    }
}

/// The periods from which rings have lost spans, in the order of their starts. Each holds its start,
/// and the latest end so far.
#[derive(Default)]
struct Periods(Vec<(u64, u64)>);

impl Periods {
    fn push(&mut self, start: u64, end: u64) {
        let latest_end = self.0.last().map_or(0, |period| period.1);
        self.0.push((start, end.max(latest_end)));
    }

    fn overlap(&self, (start, end): (u64, u64)) -> bool {
        let begun = &self.0[..self.0.partition_point(|period| period.0 <= end)];
        begun.last().is_some_and(|period| start < period.1)
    }
}

/// Returns a number for each ring, which is the same for rings that work together. Those are rings
/// that share a trace, directly or through others, and the ranks of one run.
fn find_teams(traces: &[Trace], origins: &Origins) -> Vec<usize> {
    let mut leaders = Vec::from_iter(0..origins.all.len());
    let mut join = |one: usize, other: usize| {
        let leader = leader_of(&mut leaders, one);
        let follower = leader_of(&mut leaders, other);
        leaders[follower] = leader;
    };
    for trace in traces {
        let mut rings = trace.spans.iter().filter_map(|span| origins.index_of(span));
        let Some(first) = rings.next() else { continue };
        for ring in rings {
            join(first, ring);
        }
    }
    let mut first_of_run = HashMap::new();
    for (ring, role) in origins.all.iter().map(|origin| &origin.role).enumerate() {
        if role.rank.is_some() && !role.run.is_empty() {
            join(*first_of_run.entry((&role.run, role.attempt)).or_insert(ring), ring);
        }
    }
    (0..leaders.len()).map(|ring| leader_of(&mut leaders, ring)).collect()
}

fn leader_of(leaders: &mut [usize], mut ring: usize) -> usize {
    while leaders[ring] != ring {
        leaders[ring] = leaders[leaders[ring]];
        ring = leaders[ring];
    }
    ring
}

/// Returns whether the trace goes on in a process that it has no span of. A missing parent shows that,
/// and so does a call or a message with no child.
fn has_loose_end(trace: &Trace) -> bool {
    let ids: HashSet<_> = trace.spans.iter().map(|span| span.span_id).collect();
    let parents: HashSet<_> = trace.spans.iter().filter_map(|span| span.parent_id).collect();
    let mut calls = trace
        .spans
        .iter()
        .filter(|span| matches!(span.kind, SpanKind::Client | SpanKind::Producer));
    !parents.is_subset(&ids) || calls.any(|span| !parents.contains(&span.span_id))
}
