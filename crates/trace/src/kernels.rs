//! Sums the memory use and bandwidth of the kernel executions in a trace.

use std::collections::BTreeMap;

use ringtap_model::spans::{SpanEvent, Value, keys};
use serde::Serialize;

use crate::SpanRecord;

/// The totals for the executions of one kernel, or for the executions on one device.
#[derive(Debug, Clone, PartialEq, Default, Serialize)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The kernel's id, or the device's id.
    pub id: String,
    /// The number of executions.
    pub executions: u64,
    /// The sum of the executions' durations.
    pub total_ns: u64,
    /// The sum of the memory that the executions used.
    pub memory_bytes: u64,
    /// The most memory that any one execution used.
    pub peak_bytes: u64,
    /// The mean of the executions' bandwidths, weighted by their durations. An execution that
    /// reported no bandwidth counts as its bytes divided by its duration.
    pub bytes_per_second: f64,
}

/// A span event that `record_kernel_execution` recorded.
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

    /// Returns an attribute as an integer, or 0 if it is missing or is not a `u64`.
    pub(crate) fn integer(&self, key: &str) -> u64 {
        self.get(key).and_then(|value| value.to_string().parse().ok()).unwrap_or(0)
    }

    /// Returns an attribute as a float, or `None` if it is missing or is not a finite number.
    pub(crate) fn float(&self, key: &str) -> Option<f64> {
        self.get(key)?.to_string().parse().ok().filter(|float: &f64| float.is_finite())
    }
}

/// The running totals for one kernel or one device.
#[derive(Default)]
struct Totals {
    memory: MemoryUse,
    /// The sum of each execution's bandwidth multiplied by its duration.
    moved_bytes: f64,
}

impl Totals {
    fn add(&mut self, ns: u64, bytes: u64, moved_bytes: f64) {
        let memory = &mut self.memory;
        memory.executions += 1;
        memory.total_ns = memory.total_ns.saturating_add(ns);
        memory.memory_bytes = memory.memory_bytes.saturating_add(bytes);
        memory.peak_bytes = memory.peak_bytes.max(bytes);
        self.moved_bytes += moved_bytes;
    }

    fn finish(self, id: String) -> MemoryUse {
        let total_ns = self.memory.total_ns;
        let bytes_per_second =
            if total_ns > 0 { self.moved_bytes * 1e9 / total_ns as f64 } else { 0.0 };
        MemoryUse { id, bytes_per_second, ..self.memory }
    }
}

/// Returns the memory use of each kernel, and the memory use of each device.
pub(crate) fn memory_use(spans: &[&SpanRecord]) -> (Vec<MemoryUse>, Vec<MemoryUse>) {
    let mut by_kernel = BTreeMap::<String, Totals>::new();
    let mut by_device = BTreeMap::<String, Totals>::new();
    for span in spans {
        for execution in Execution::all_in(span) {
            let ns = execution.integer(keys::DURATION_NS);
            let bytes = execution.integer(keys::MEMORY_BYTES);
            let moved_bytes = match execution.float(keys::MEMORY_BANDWIDTH) {
                Some(bandwidth) => bandwidth * ns as f64 / 1e9,
                None => bytes as f64,
            };
            by_kernel.entry(execution.kernel_id()).or_default().add(ns, bytes, moved_bytes);
            by_device.entry(span.device_id.clone()).or_default().add(ns, bytes, moved_bytes);
        }
    }
    let finish = |groups: BTreeMap<String, Totals>| {
        groups.into_iter().map(|(id, totals)| totals.finish(id)).collect()
    };
    (finish(by_kernel), finish(by_device))
}
