//! The totals of a kernel, which is any named, timed piece of work, on a CPU or a device.

mod metrics;

pub use metrics::{Figure, KernelMetrics};

use crate::histogram::bounds_of;

/// The number of buckets in [`LifetimeTotals::latency`].
pub const COARSE_BUCKETS: usize = 32;
const FIRST_COARSE_BITS: usize = 10;

/// Returns the bucket of [`LifetimeTotals::latency`] that contains a histogram's `bucket`.
pub fn coarse_bucket(bucket: usize) -> usize {
    let bits = (u64::BITS - bounds_of(bucket).1.leading_zeros()) as usize;
    bits.saturating_sub(FIRST_COARSE_BITS).min(COARSE_BUCKETS - 1)
}

/// A kernel's counters since its first use, whatever resets there were.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "as in `KernelMetrics`")]
pub struct LifetimeTotals {
    /// Executions by [`LifetimeTotals::highest_ns`].
    pub latency: [u64; COARSE_BUCKETS],
    pub total_ns: u64,
    pub failed: u64,
    pub bytes_allocated: u64,
    pub bytes_freed: u64,
    pub messages: u64,
    pub message_bytes: u64,
    pub anomalies: u64,
}

impl LifetimeTotals {
    /// The longest execution that a bucket counts: 1,023 ns, 2,047 ns and so on. The last has no end.
    pub fn highest_ns(bucket: usize) -> Option<u64> {
        (bucket < COARSE_BUCKETS - 1).then(|| (1 << (FIRST_COARSE_BITS + bucket)) - 1)
    }
}

/// One kernel in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelEntry {
    /// Its id, or `(other)` for the sum of the kernels that the table had no room for.
    pub id: String,
    /// What its rows' names start with.
    pub row_name: String,
    /// Its figures since its last reset.
    pub metrics: KernelMetrics,
    /// Its counters since its first use.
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
