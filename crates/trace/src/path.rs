//! The critical path, which is the chain of spans that the trace had to wait for, and its bottlenecks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::{SpanId, Tree, share};

const GAP_NAME: &str = "(gap)";

/// A span on the critical path, or a gap before one of its roots.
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
    pub service: String,
    /// The rank of the span's process, if it has one.
    pub rank: Option<u32>,
    /// Whether the step is time that no span accounts for. Its name is then `(gap)`, and it has the
    /// id, the service and the rank of the root that follows it.
    pub is_gap: bool,
}

impl Step {
    pub(crate) fn of(tree: &Tree, step: &IndexedStep) -> Self {
        let span = tree.spans[step.index];
        Self {
            name: if step.is_gap { GAP_NAME.into() } else { span.name.clone() },
            span_id: span.span_id,
            exclusive_ns: step.exclusive_ns,
            device_id: if step.is_gap { String::new() } else { span.device_id.clone() },
            service: span.resource.service.clone(),
            rank: span.resource.rank(),
            is_gap: step.is_gap,
        }
    }
}

/// The steps of the critical path that have the same name, device and rank.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Bottleneck {
    pub name: String,
    pub device_id: String,
    /// The number of steps in the group.
    pub spans: usize,
    pub exclusive_ns: u64,
    /// The group's exclusive time as a fraction of the path's length, from 0 to 1.
    pub share: f64,
    pub rank: Option<u32>,
}

/// A [`Step`] that refers to its span by its index in [`Tree::spans`].
pub(crate) struct IndexedStep {
    pub(crate) index: usize,
    pub(crate) exclusive_ns: u64,
    pub(crate) is_gap: bool,
}

#[derive(Default)]
pub(crate) struct Path {
    /// The steps, in the order in which they come onto the path.
    pub(crate) steps: Vec<IndexedStep>,
    /// The spans on the path that other ranks waited for.
    pub(crate) late_spans: Vec<usize>,
}

impl Path {
    pub(crate) fn length_ns(&self) -> u64 {
        self.steps.iter().map(|step| step.exclusive_ns).sum()
    }

    /// Returns the steps that are spans.
    pub(crate) fn spans(&self) -> impl Iterator<Item = &IndexedStep> {
        self.steps.iter().filter(|step| !step.is_gap)
    }
}

/// Groups the steps by name, device and rank, and ranks the groups by their exclusive time.
pub(crate) fn bottlenecks(steps: &[Step], root_ns: u64) -> Vec<Bottleneck> {
    let mut groups = BTreeMap::<_, (usize, u64)>::new();
    for step in steps.iter().filter(|step| step.exclusive_ns > 0) {
        let (spans, exclusive_ns) =
            groups.entry((&step.name, &step.device_id, step.rank)).or_default();
        *spans += 1;
        *exclusive_ns += step.exclusive_ns;
    }
    let mut ranked = Vec::with_capacity(groups.len());
    for ((name, device_id, rank), (spans, exclusive_ns)) in groups {
        ranked.push(Bottleneck {
            name: name.clone(),
            device_id: device_id.clone(),
            spans,
            exclusive_ns,
            share: share(exclusive_ns, root_ns),
            rank,
        });
    }
    ranked.sort_by_key(|bottleneck| Reverse(bottleneck.exclusive_ns));
    ranked
}
