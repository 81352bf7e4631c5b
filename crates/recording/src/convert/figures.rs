//! Events, and the figures of kernels and events.

use std::time::{Duration, UNIX_EPOCH};

use ringtap_model::histogram::{BUCKETS, bounds_of, bucket_of};
use ringtap_model::kernels::KernelMetrics;
use ringtap_model::{Category, Histogram, Name};

use crate::{EventRow, EventTotalsRow, KernelRow, Unsigned};

fn to_buckets(values: &Histogram) -> (Vec<Unsigned>, Vec<u64>) {
    let filled = values.buckets().filter(|&(_, count)| count > 0);
    filled.map(|(bucket, count)| (Unsigned(bounds_of(bucket).0), count)).unzip()
}

fn from_buckets(lows: &[Unsigned], counts: &[u64], sum: u128, min: u64, max: u64) -> Histogram {
    let mut buckets = [0u64; BUCKETS];
    let mut used = 0;
    for (&Unsigned(low), &count) in lows.iter().zip(counts) {
        let bucket = bucket_of(low);
        buckets[bucket] = buckets[bucket].saturating_add(count);
        used = used.max(bucket + 1);
    }
    Histogram::from_parts(&buckets[..used], sum, min, max)
}

impl KernelRow {
    /// Fills in the figures from `metrics`, which must cover only the interval.
    pub fn with_metrics(self, metrics: &KernelMetrics) -> Self {
        let latency = &metrics.latency;
        let (bucket_lows, bucket_counts) = to_buckets(latency);
        Self {
            executions: metrics.executions,
            failed: metrics.failed,
            total_ns: latency.sum().try_into().unwrap_or(u64::MAX),
            min_ns: latency.min(),
            p50_ns: latency.percentile(50.0),
            p90_ns: latency.percentile(90.0),
            p99_ns: latency.percentile(99.0),
            max_ns: latency.max(),
            bucket_lows,
            bucket_counts,
            bytes_allocated: metrics.bytes_allocated,
            bytes_freed: metrics.bytes_freed,
            messages: metrics.messages,
            message_bytes: metrics.message_bytes,
            anomalies: metrics.anomalies,
            in_flight: metrics.in_flight,
            bytes_in_use: metrics.bytes_in_use,
            peak_bytes: metrics.peak_bytes,
            resets: metrics.resets,
            ..self
        }
    }

    /// Returns the durations of the interval's executions.
    pub fn latency(&self) -> Histogram {
        let Self { bucket_lows, bucket_counts, .. } = self;
        from_buckets(bucket_lows, bucket_counts, self.total_ns.into(), self.min_ns, self.max_ns)
    }

    /// Returns the interval's figures.
    pub fn metrics(&self) -> KernelMetrics {
        let end = self.observed_at.unix_ns();
        let mut metrics = KernelMetrics::default();
        metrics.executions = self.executions;
        metrics.succeeded = self.executions.saturating_sub(self.failed);
        metrics.failed = self.failed;
        metrics.in_flight = self.in_flight;
        metrics.latency = self.latency();
        metrics.bytes_allocated = self.bytes_allocated;
        metrics.bytes_freed = self.bytes_freed;
        metrics.bytes_in_use = self.bytes_in_use;
        metrics.peak_bytes = self.peak_bytes;
        metrics.messages = self.messages;
        metrics.message_bytes = self.message_bytes;
        metrics.anomalies = self.anomalies;
        metrics.resets = self.resets;
        metrics.window = Duration::from_nanos(end.saturating_sub(self.interval_start.unix_ns()));
        metrics.taken_at = UNIX_EPOCH + Duration::from_nanos(end);
        metrics
    }
}

/// Returns the category and the name that two columns stand for, or `None` if no ring could hold them.
fn parse_key(category: &str, name: &str) -> Option<(Category, Name)> {
    Some((category.parse().ok()?, Name::from_text(name)?))
}

impl EventRow {
    /// Returns the event's category and name, or `None` if no ring could hold them.
    pub fn key(&self) -> Option<(Category, Name)> {
        parse_key(&self.category, &self.event_name)
    }
}

impl EventTotalsRow {
    /// Fills in the figures from the values of the interval's events.
    pub fn with_values(self, values: &Histogram) -> Self {
        let (bucket_lows, bucket_counts) = to_buckets(values);
        Self {
            count: values.count(),
            sum: values.sum(),
            min: Unsigned(values.min()),
            p50: Unsigned(values.percentile(50.0)),
            p90: Unsigned(values.percentile(90.0)),
            p99: Unsigned(values.percentile(99.0)),
            max: Unsigned(values.max()),
            bucket_lows,
            bucket_counts,
            ..self
        }
    }

    /// Returns the events' category and name, or `None` if no ring could hold them.
    pub fn key(&self) -> Option<(Category, Name)> {
        parse_key(&self.category, &self.event_name)
    }

    /// Returns the values of the interval's events.
    pub fn values(&self) -> Histogram {
        from_buckets(&self.bucket_lows, &self.bucket_counts, self.sum, self.min.0, self.max.0)
    }
}
