//! Finds the critical path, which is the chain of spans that the root had to wait for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::{SpanId, SpanRecord, Tree, share};

/// A span on the critical path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Step {
    pub name: String,
    #[serde(serialize_with = "crate::as_text")]
    pub span_id: SpanId,
    /// The part of the span's time on the path that no child on the path covers.
    pub exclusive_ns: u64,
    pub device_id: String,
}

impl Step {
    pub(crate) fn of(span: &SpanRecord, exclusive_ns: u64) -> Self {
        Self {
            name: span.name.clone(),
            span_id: span.span_id,
            exclusive_ns,
            device_id: span.device_id.clone(),
        }
    }
}

/// The steps of the critical path that have the same name and device.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Bottleneck {
    pub name: String,
    pub device_id: String,
    /// The number of steps in the group.
    pub spans: usize,
    pub exclusive_ns: u64,
    /// The group's exclusive time as a fraction of the root's duration, from 0 to 1.
    pub share: f64,
}

/// A [`Step`] that refers to its span by its index in [`Tree::spans`].
pub(crate) struct IndexedStep {
    pub(crate) index: usize,
    pub(crate) exclusive_ns: u64,
}

/// Returns the critical path of the main root, in the order in which its spans start.
pub(crate) fn critical_path(tree: &Tree) -> Vec<IndexedStep> {
    // Returns a span's index, start and end, with both times clipped to `from..=to`.
    let clipped = |index: usize, from: u64, to: u64| {
        let span = tree.spans[index];
        let start = span.start_unix_ns.clamp(from, to);
        let end = span.end_unix_ns.max(span.start_unix_ns).clamp(from, to);
        (index, start, end)
    };
    let mut waiting = Vec::new();
    if let Some(&root) = tree.roots.first() {
        waiting.push(clipped(root, 0, u64::MAX));
    }
    let mut path = Vec::new();
    while let Some((index, start, end)) = waiting.pop() {
        let mut children: Vec<_> =
            tree.children[index].iter().map(|&child| clipped(child, start, end)).collect();
        children.sort_by_key(|&(child, start, end)| (Reverse(end), start, child));
        // The cursor only moves backwards in time, so a child that is skipped can never be chosen
        // later.
        let mut cursor = end;
        let mut exclusive_ns = end - start;
        for (child, child_start, child_end) in children {
            // A child may end after the cursor by less than 1% of the parent's duration. That is
            // treated as clock skew.
            let overrun_ns = child_end.saturating_sub(cursor);
            let ends_in_time = u128::from(overrun_ns) * 100 < u128::from(end - start);
            let child_end = child_end.min(cursor);
            if ends_in_time && child_start < child_end {
                waiting.push((child, child_start, child_end));
                exclusive_ns -= child_end - child_start;
                cursor = child_start;
            }
        }
        path.push(IndexedStep { index, exclusive_ns });
    }
    path
}

/// Groups the steps by name and device, and ranks the groups by their exclusive time.
pub(crate) fn bottlenecks(tree: &Tree, path: &[IndexedStep], root_ns: u64) -> Vec<Bottleneck> {
    let mut groups = BTreeMap::<_, (usize, u64)>::new();
    for step in path.iter().filter(|step| step.exclusive_ns > 0) {
        let span = tree.spans[step.index];
        let (spans, exclusive_ns) = groups.entry((&span.name, &span.device_id)).or_default();
        *spans += 1;
        *exclusive_ns += step.exclusive_ns;
    }
    let mut ranked = Vec::with_capacity(groups.len());
    for ((name, device_id), (spans, exclusive_ns)) in groups {
        ranked.push(Bottleneck {
            name: name.clone(),
            device_id: device_id.clone(),
            spans,
            exclusive_ns,
            share: share(exclusive_ns, root_ns),
        });
    }
    ranked.sort_by_key(|bottleneck| Reverse(bottleneck.exclusive_ns));
    ranked
}
