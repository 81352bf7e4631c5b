//! One kernel's series. Their counters keep growing through resets and restarts.

use std::sync::{Arc, LazyLock};

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_model::kernels::COARSE_BUCKETS;
use ringtap_reader::{KernelEntry, LifetimeTotals};

use crate::names::*;

/// How many series one kernel has: ten plain metrics, and a histogram's buckets, sum and count.
pub const SERIES: usize = 10 + COARSE_BUCKETS + 2;

/// The upper bounds of the histogram's buckets, in seconds.
static BOUNDS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    (0..).map_while(LifetimeTotals::highest_ns).map(|ns| ns as f64 / 1e9).collect()
});

/// The sums of one or more kernel entries, which may be in different files.
#[derive(Default)]
pub struct KernelTotals {
    counters: LifetimeTotals,
    gauges: Gauges,
}

#[derive(Default)]
struct Gauges {
    in_flight: u64,
    bytes_in_use: u64,
    peak_bytes: u64,
}

impl KernelTotals {
    /// Adds `entry`'s gauges, and the growth of its counters. Returns whether any counter grew.
    ///
    /// `counted` holds the highest value that each of the entry's counters has had, and is updated.
    pub fn add_entry(&mut self, entry: &KernelEntry, counted: &mut LifetimeTotals) -> bool {
        let mut has_grown = false;
        let mut add_growth = |total: &mut u64, counted: &mut u64, current: u64| {
            if current > *counted {
                *total = total.saturating_add(current - *counted);
                *counted = current;
                has_grown = true;
            }
        };
        let total = &mut self.counters;
        let now = &entry.lifetime;
        add_growth(&mut total.total_ns, &mut counted.total_ns, now.total_ns);
        add_growth(&mut total.failed, &mut counted.failed, now.failed);
        add_growth(&mut total.bytes_allocated, &mut counted.bytes_allocated, now.bytes_allocated);
        add_growth(&mut total.bytes_freed, &mut counted.bytes_freed, now.bytes_freed);
        add_growth(&mut total.messages, &mut counted.messages, now.messages);
        add_growth(&mut total.message_bytes, &mut counted.message_bytes, now.message_bytes);
        add_growth(&mut total.anomalies, &mut counted.anomalies, now.anomalies);
        for (bucket, &count) in now.latency.iter().enumerate() {
            add_growth(&mut total.latency[bucket], &mut counted.latency[bucket], count);
        }

        let gauges = &mut self.gauges;
        gauges.in_flight = gauges.in_flight.saturating_add(entry.metrics.in_flight);
        gauges.bytes_in_use = gauges.bytes_in_use.saturating_add(entry.metrics.bytes_in_use);
        gauges.peak_bytes = gauges.peak_bytes.saturating_add(entry.metrics.peak_bytes);
        has_grown
    }

    /// Sets the gauges to zero, so that [`add_entry`](Self::add_entry) can sum them again.
    pub fn clear_gauges(&mut self) {
        self.gauges = Gauges::default();
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>, id: &Arc<str>) {
        let Self { counters, gauges } = self;
        let labels = [("kernel", id.clone())];
        let mut add = |metric, sample| snapshot.add(&metric, origin, &labels, sample);
        let executions = counters.latency.iter().map(|&count| u128::from(count)).sum();
        add(EXECUTIONS, Sample::Whole(executions));
        let durations = Sample::Histogram {
            bounds: &BOUNDS,
            counts: counters.latency.into(),
            sum: counters.total_ns as f64 / 1e9,
        };
        add(DURATION, durations);
        for (metric, value) in [
            (FAILURES, counters.failed),
            (ALLOCATED, counters.bytes_allocated),
            (FREED, counters.bytes_freed),
            (MESSAGES, counters.messages),
            (MESSAGE_BYTES, counters.message_bytes),
            (ANOMALIES, counters.anomalies),
            (IN_FLIGHT, gauges.in_flight),
            (IN_USE, gauges.bytes_in_use),
            (PEAK, gauges.peak_bytes),
        ] {
            add(metric, Sample::Whole(value.into()));
        }
    }
}
