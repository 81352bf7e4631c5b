//! Each kernel's figures for one interval, which add up to its lifetime totals even if it is reset.

use ringtap_model::Histogram;
use ringtap_model::histogram::{BUCKETS, bounds_of, bucket_of};
use ringtap_model::kernels::{COARSE_BUCKETS, coarse_bucket};
use ringtap_reader::{KernelEntry, KernelMetrics, LifetimeTotals};
use ringtap_recording::KernelRow;
use serde::{Deserialize, Serialize};

use super::Interval;
use super::state::growth;

/// What the rows so far add up to for one kernel.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct KernelTotals {
    /// The buckets of [`LifetimeTotals::latency`], up to the last one that is not empty.
    coarse: Vec<u64>,
    total_ns: u64,
    failed: u64,
    bytes_allocated: u64,
    bytes_freed: u64,
    messages: u64,
    message_bytes: u64,
    anomalies: u64,
    /// This field and the later ones are as the last interval left them.
    resets: u64,
    in_flight: u64,
    /// The number and the count of each bucket of the histogram that is not empty. A reset clears them.
    buckets: Vec<(usize, u64)>,
}

/// Adds a row for each kernel that is new, has changed, or has executions in flight or bytes in use.
pub(super) fn add_rows(
    kernels: &[KernelEntry],
    totals: &mut Vec<KernelTotals>,
    interval: &Interval,
    rows: &mut Vec<KernelRow>,
) {
    let known = totals.len();
    totals.resize_with(known.max(kernels.len()), KernelTotals::default);
    for (index, (kernel, totals)) in kernels.iter().zip(totals).enumerate() {
        let before = totals.clone();
        let (metrics, total_ns) = totals.advance(kernel, interval.is_last);
        if index < known && *totals == before && metrics.in_flight == 0 && metrics.bytes_in_use == 0
        {
            continue;
        }
        let row = KernelRow {
            interval_start: interval.start,
            kernel: kernel.id.as_str().into(),
            row_name: kernel.row_name.as_str().into(),
            ..interval.row()
        };
        rows.push(KernelRow { total_ns, ..row.with_metrics(&metrics) });
    }
}

impl KernelTotals {
    /// Returns what `kernel` has done beyond these totals, and adds that to them. The total time is also
    /// returned by itself, because a histogram with no executions can't hold it.
    fn advance(&mut self, kernel: &KernelEntry, is_last: bool) -> (KernelMetrics, u64) {
        let KernelEntry { metrics: now, lifetime, .. } = kernel;
        let counts = self.advance_coarse(lifetime);
        let executions = counts.iter().copied().fold(0, u64::saturating_add);
        // A writer adds an execution's time and failure before it counts the execution. They wait for the
        // interval that has the count.
        let has_time = executions > 0 || is_last;
        let total_ns = if has_time { growth(&mut self.total_ns, lifetime.total_ns) } else { 0 };
        let failed = lifetime.failed.min(self.failed.saturating_add(executions));

        let mut metrics = now.clone();
        metrics.executions = executions;
        metrics.latency = self.histogram(now, counts, total_ns);
        metrics.failed = growth(&mut self.failed, failed);
        metrics.bytes_allocated = growth(&mut self.bytes_allocated, lifetime.bytes_allocated);
        metrics.bytes_freed = growth(&mut self.bytes_freed, lifetime.bytes_freed);
        metrics.messages = growth(&mut self.messages, lifetime.messages);
        metrics.message_bytes = growth(&mut self.message_bytes, lifetime.message_bytes);
        metrics.anomalies = growth(&mut self.anomalies, lifetime.anomalies);
        self.resets = now.resets;
        self.in_flight = now.in_flight;
        self.buckets = now.latency.buckets().filter(|&(_, count)| count > 0).collect();
        (metrics, total_ns)
    }

    /// Returns the interval's executions in each coarse bucket.
    fn advance_coarse(&mut self, lifetime: &LifetimeTotals) -> [u64; COARSE_BUCKETS] {
        self.coarse.resize(COARSE_BUCKETS, 0);
        let counts = std::array::from_fn(|at| growth(&mut self.coarse[at], lifetime.latency[at]));
        self.coarse.truncate(self.coarse.iter().rposition(|&it| it > 0).map_or(0, |last| last + 1));
        counts
    }

    /// Returns a histogram with exactly these `counts` in its coarse buckets. A reset leaves only the
    /// coarse bucket of the executions before it, so those go in the bucket of their mean, or else in the middle.
    fn histogram(
        &self,
        now: &KernelMetrics,
        mut counts: [u64; COARSE_BUCKETS],
        total_ns: u64,
    ) -> Histogram {
        if counts == [0; COARSE_BUCKETS] {
            return Histogram::new();
        }
        let mut before = [0; BUCKETS];
        for &(bucket, count) in self.buckets.iter().filter(|_| now.resets == self.resets) {
            if let Some(before) = before.get_mut(bucket) {
                *before = count;
            }
        }
        let mut buckets = [0u64; BUCKETS];
        for (bucket, count) in now.latency.buckets() {
            let left = &mut counts[coarse_bucket(bucket)];
            buckets[bucket] = count.saturating_sub(before[bucket]).min(*left);
            *left -= buckets[bucket];
        }
        let mut min = if now.executions > 0 { now.latency.min() } else { u64::MAX };
        let mut max = now.latency.max();
        let retired = counts.iter().copied().fold(0, u64::saturating_add);
        let retired_ns = total_ns.saturating_sub(now.latency.sum().try_into().unwrap_or(u64::MAX));
        for (coarse, count) in counts.into_iter().enumerate().filter(|&(_, count)| count > 0) {
            let ns = typical_ns(coarse, retired_ns / retired);
            buckets[bucket_of(ns)] = buckets[bucket_of(ns)].saturating_add(count);
            min = min.min(bounds_of(bucket_of(ns)).0);
            max = max.max(bounds_of(bucket_of(ns)).1);
        }
        Histogram::from_parts(&buckets, total_ns.into(), min, max)
    }
}

/// Returns `mean_ns` if the coarse bucket counts it, and otherwise the bucket's middle.
fn typical_ns(coarse: usize, mean_ns: u64) -> u64 {
    let lowest = coarse.checked_sub(1).and_then(LifetimeTotals::highest_ns).map_or(0, |ns| ns + 1);
    match LifetimeTotals::highest_ns(coarse) {
        Some(highest) if !(lowest..=highest).contains(&mean_ns) => lowest.midpoint(highest),
        _ => mean_ns.max(lowest),
    }
}
