//! One kernel's series, which go on through resets and restarts.

use std::sync::{Arc, LazyLock};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_model::kernels::COARSE_BUCKETS;
use ringtap_reader::{KernelEntry, LifetimeTotals};

use crate::names::*;

/// The lines that one kernel has on the page.
pub const SERIES: usize = 10 + COARSE_BUCKETS + 2;

static BOUNDS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    (0..).map_while(LifetimeTotals::highest_ns).map(|ns| ns as f64 / 1e9).collect()
});

const SCALARS: usize = 7;

/// The counters of one entry of one file, or the sum of several.
#[derive(Clone, Copy)]
pub struct Counters([u64; SCALARS + COARSE_BUCKETS]);

impl Default for Counters {
    fn default() -> Self {
        Self([0; _])
    }
}

#[derive(Default)]
pub struct KernelTotals {
    counters: Counters,
    /// In flight, in use and at peak.
    pub gauges: [u64; 3],
}

impl KernelTotals {
    /// Adds how far `entry` has got past `seen`, its highest so far. Tells whether it has moved.
    pub fn catch_up(&mut self, entry: &KernelEntry, seen: &mut Counters) -> bool {
        let (ever, now) = (&entry.lifetime, &entry.metrics);
        let scalars: [u64; SCALARS] = [
            ever.total_ns,
            ever.failed,
            ever.bytes_allocated,
            ever.bytes_freed,
            ever.messages,
            ever.message_bytes,
            ever.anomalies,
        ];
        let mut has_moved = false;
        for ((total, seen), found) in
            self.counters.0.iter_mut().zip(&mut seen.0).zip(scalars.into_iter().chain(ever.latency))
        {
            has_moved |= found > *seen;
            (*total, *seen) = (total.saturating_add(found.saturating_sub(*seen)), found.max(*seen));
        }
        for (gauge, found) in
            self.gauges.iter_mut().zip([now.in_flight, now.bytes_in_use, now.peak_bytes])
        {
            *gauge = gauge.saturating_add(found);
        }
        has_moved
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>, id: &Arc<str>) {
        let (labels, (scalars, counts)) =
            ([("kernel", id.clone())], self.counters.0.split_at(SCALARS));
        let mut add = |metric, sample| snapshot.add(&metric, origin, &labels, sample);
        add(EXECUTIONS, Sample::Whole(counts.iter().map(|&count| u128::from(count)).sum()));
        add(
            DURATION,
            Sample::Histogram {
                bounds: &BOUNDS,
                counts: counts.into(),
                sum: scalars[0] as f64 / 1e9,
            },
        );
        let metrics = [
            FAILURES,
            ALLOCATED,
            FREED,
            MESSAGES,
            MESSAGE_BYTES,
            ANOMALIES,
            IN_FLIGHT,
            IN_USE,
            PEAK,
        ];
        for (metric, &value) in metrics.into_iter().zip(scalars[1..].iter().chain(&self.gauges)) {
            add(metric, Sample::Whole(value.into()));
        }
    }
}
