//! Finds the traces whose correlation id was used by more than one run.
//!
//! Different run ids don't show that. Processes that are started by hand have different run ids, and
//! share a correlation id in order to share a trace.

use std::collections::HashMap;

use ringtap_model::spans::Trace;

use super::origin::{Origin, Origins};

/// Returns whether the trace's roots come from two attempts of a run, or from a process and one that
/// took its place.
pub(super) fn mixes_runs(trace: &Trace, origins: &Origins) -> bool {
    let mut attempts = HashMap::new();
    // For each kind of root, the process that ended first and the process that started last.
    let mut extremes = HashMap::<_, (&Origin, &Origin)>::new();
    for root in trace.spans.iter().filter(|span| span.parent_id.is_none()) {
        let Some(ring) = origins.index_of(root) else { continue };
        let origin = &origins.all[ring];
        let role = &origin.role;
        if let Some(attempt) = role.known_attempt()
            && *attempts.entry(&role.run).or_insert(attempt) != attempt
        {
            return true;
        }
        let kind = (&root.resource.service, &root.name, role.rank, role.child_of_rank);
        let (first, last) = extremes.entry(kind).or_insert((origin, origin));
        if origin.ended_ns < first.ended_ns {
            *first = origin;
        }
        if origin.started_ns > last.started_ns {
            *last = origin;
        }
    }
    extremes.values().any(|(first, last)| is_replaced_by(first, last))
}

fn is_replaced_by(earlier: &Origin, later: &Origin) -> bool {
    // One run may start workers in turn, but it has each rank only once.
    let are_workers_of_one_run = !earlier.role.run.is_empty()
        && earlier.role.run == later.role.run
        && earlier.role.rank.is_none();
    earlier.ring_id != later.ring_id
        && earlier.ended_ns <= later.started_ns
        && !are_workers_of_one_run
}
