//! The critical path.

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
    /// Its time on the path that no child on the path covers.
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

/// The steps that share a name and a device.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Bottleneck {
    pub name: String,
    pub device_id: String,
    /// How many steps.
    pub spans: usize,
    pub exclusive_ns: u64,
    /// Of the root's duration, from 0 to 1.
    pub share: f64,
}

/// Each span on the path, by its index, and its own time.
pub(crate) fn walk(tree: &Tree) -> Vec<(usize, u64)> {
    let clipped = |index: usize, from: u64, to: u64| {
        let span = tree.spans[index];
        (
            index,
            span.start_unix_ns.clamp(from, to),
            span.end_unix_ns.max(span.start_unix_ns).clamp(from, to),
        )
    };
    let mut waiting = Vec::from_iter(tree.roots.first().map(|&root| clipped(root, 0, u64::MAX)));
    let mut path = Vec::new();
    while let Some((index, start, end)) = waiting.pop() {
        let mut children: Vec<_> =
            tree.children[index].iter().map(|&child| clipped(child, start, end)).collect();
        children.sort_by_key(|&(child, start, end)| (Reverse(end), start, child));
        // The cursor only goes back, so a child that is passed over can never be taken later.
        let (mut cursor, mut own_ns) = (end, end - start);
        for (child, child_start, child_end) in children {
            // An overrun of less than 1% of the parent is put down to clock skew.
            let overrun_ns = child_end.saturating_sub(cursor);
            let ends_in_time = u128::from(overrun_ns) * 100 < u128::from(end - start);
            let child_end = child_end.min(cursor);
            if ends_in_time && child_start < child_end {
                waiting.push((child, child_start, child_end));
                own_ns -= child_end - child_start;
                cursor = child_start;
            }
        }
        path.push((index, own_ns));
    }
    path
}

pub(crate) fn bottlenecks(tree: &Tree, path: &[(usize, u64)], root_ns: u64) -> Vec<Bottleneck> {
    let mut groups = BTreeMap::<_, (usize, u64)>::new();
    for &(index, ns) in path.iter().filter(|(_, ns)| *ns > 0) {
        let group =
            groups.entry((&tree.spans[index].name, &tree.spans[index].device_id)).or_default();
        *group = (group.0 + 1, group.1 + ns);
    }
    let describe =
        |((name, device_id), (spans, exclusive_ns)): ((&String, &String), _)| Bottleneck {
            name: name.clone(),
            device_id: device_id.clone(),
            spans,
            exclusive_ns,
            share: share(exclusive_ns, root_ns),
        };
    let mut ranked: Vec<_> = groups.into_iter().map(describe).collect();
    ranked.sort_by_key(|bottleneck| Reverse(bottleneck.exclusive_ns));
    ranked
}
