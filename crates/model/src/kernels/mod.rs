//! The totals of a kernel, which is any named, timed piece of work, on a CPU or a device.

mod metrics;

pub use metrics::{Figure, KernelMetrics};

use crate::histogram::bounds_of;

/// The number of buckets in [`LifetimeTotals::latency`].
pub const COARSE_BUCKETS: usize = 32;
/// The first coarse bucket counts the durations that fit in this many bits.
const FIRST_COARSE_BITS: usize = 10;

/// Returns the bucket of [`LifetimeTotals::latency`] that contains a histogram's `bucket`.
pub fn coarse_bucket(bucket: usize) -> usize {
    let bits = (u64::BITS - bounds_of(bucket).1.leading_zeros()) as usize;
    bits.saturating_sub(FIRST_COARSE_BITS).min(COARSE_BUCKETS - 1)
}

/// A kernel's counters since its first use. Resets do not affect them.
///
/// A kernel is any named, timed piece of work, on a CPU or a device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LifetimeTotals {
    /// The number of executions in each bucket. [`LifetimeTotals::highest_ns`] gives the buckets'
    /// bounds.
    pub latency: [u64; COARSE_BUCKETS],
    /// The sum of the executions' durations.
    pub total_ns: u64,
    /// The number of executions that failed.
    pub failed: u64,
    /// The bytes allocated.
    pub bytes_allocated: u64,
    /// The bytes freed.
    pub bytes_freed: u64,
    /// The number of messages processed.
    pub messages: u64,
    /// The total size of those messages in bytes.
    pub message_bytes: u64,
    /// The number of anomalies, as [`KernelMetrics::anomalies`] defines them.
    pub anomalies: u64,
}

impl LifetimeTotals {
    /// Returns the longest duration that `bucket` counts: 1,023 ns, 2,047 ns and so on. Returns
    /// `None` for the last bucket, which has no upper bound.
    pub fn highest_ns(bucket: usize) -> Option<u64> {
        (bucket < COARSE_BUCKETS - 1).then(|| (1 << (FIRST_COARSE_BITS + bucket)) - 1)
    }
}

/// The totals of one kernel in a file. A kernel is any named, timed piece of work, on a CPU or a
/// device.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelEntry {
    /// The kernel's id, or `(other)` for the sum of the kernels that the table had no room for.
    pub id: String,
    /// The prefix of the names of the kernel's rows.
    pub row_name: String,
    /// The kernel's figures since its last reset.
    pub metrics: KernelMetrics,
    /// The kernel's counters since its first use.
    pub lifetime: LifetimeTotals,
}

impl KernelEntry {
    /// Creates an entry from its fields.
    #[doc(hidden)]
    pub fn new(
        id: String,
        row_name: String,
        metrics: KernelMetrics,
        lifetime: LifetimeTotals,
    ) -> Self {
        Self { id, row_name, metrics, lifetime }
    }
}
