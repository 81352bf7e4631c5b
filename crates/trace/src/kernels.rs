//! What the kernel executions in a trace say of memory.

use std::collections::BTreeMap;

use ringtap_model::spans::{SpanEvent, Value, keys};
use serde::Serialize;

use crate::SpanRecord;

/// The executions of one kernel, or on one device.
#[derive(Debug, Clone, PartialEq, Default, Serialize)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The kernel's id, or the device's.
    pub id: String,
    /// How many.
    pub executions: u64,
    /// Their time.
    pub total_ns: u64,
    /// Their bytes.
    pub memory_bytes: u64,
    /// The most bytes of any one.
    pub peak_bytes: u64,
    /// Their bandwidths, weighted by time. One that reported none has its bytes over its time.
    pub bytes_per_second: f64,
}

/// The event that `record_kernel_execution` makes.
pub(crate) struct Execution<'a>(&'a SpanEvent);

impl<'a> Execution<'a> {
    pub(crate) fn all_in(span: &'a SpanRecord) -> impl Iterator<Item = Self> {
        span.events.iter().filter(|event| event.name == keys::KERNEL_EXECUTION).map(Self)
    }

    fn get(&self, key: &str) -> Option<&'a Value<'static>> {
        self.0.attributes.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub(crate) fn kernel_id(&self) -> String {
        self.get(keys::KERNEL_ID).map(Value::to_string).unwrap_or_default()
    }

    pub(crate) fn whole(&self, key: &str) -> u64 {
        self.get(key).and_then(|value| value.to_string().parse().ok()).unwrap_or(0)
    }

    pub(crate) fn real(&self, key: &str) -> Option<f64> {
        self.get(key)?.to_string().parse().ok().filter(|real: &f64| real.is_finite())
    }
}

/// By kernel, and by device.
pub(crate) fn memory(spans: &[&SpanRecord]) -> (Vec<MemoryUse>, Vec<MemoryUse>) {
    let mut groups: [BTreeMap<String, (MemoryUse, f64)>; 2] = Default::default();
    for (span, execution) in
        spans.iter().flat_map(|span| Execution::all_in(span).map(move |it| (span, it)))
    {
        let (ns, bytes) = (execution.whole(keys::DURATION_NS), execution.whole(keys::MEMORY_BYTES));
        let moved = execution
            .real(keys::MEMORY_BANDWIDTH)
            .map_or(bytes as f64, |rate| rate * ns as f64 / 1e9);
        for (group, id) in groups.iter_mut().zip([execution.kernel_id(), span.device_id.clone()]) {
            let (all, all_moved) = group.entry(id).or_default();
            all.executions += 1;
            all.total_ns = all.total_ns.saturating_add(ns);
            all.memory_bytes = all.memory_bytes.saturating_add(bytes);
            all.peak_bytes = all.peak_bytes.max(bytes);
            *all_moved += moved;
        }
    }
    let finish = |(id, (all, moved)): (String, (MemoryUse, f64))| {
        let bytes_per_second =
            if all.total_ns > 0 { moved * 1e9 / all.total_ns as f64 } else { 0.0 };
        MemoryUse { id, bytes_per_second, ..all }
    };
    groups.map(|group| group.into_iter().map(finish).collect()).into()
}
