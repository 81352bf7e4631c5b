use std::time::{Duration, SystemTime};

use crate::Histogram;
use crate::time::unix_ns;

/// The figures of one kernel, or of all kernels together, since the last reset.
///
/// A kernel is any named, timed piece of work, on a CPU or a device.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelMetrics {
    /// The number of executions that have ended, whether they succeeded or failed.
    pub executions: u64,
    /// The number of executions that succeeded.
    pub succeeded: u64,
    /// The number of executions that failed.
    pub failed: u64,
    /// The number of executions that have begun and not ended. A reset does not clear it.
    pub in_flight: u64,
    /// The executions' durations in nanoseconds: total, mean, minimum, maximum and percentiles.
    pub latency: Histogram,
    /// The bytes allocated.
    pub bytes_allocated: u64,
    /// The bytes freed. A deallocation counts only up to the bytes that were held.
    pub bytes_freed: u64,
    /// The bytes held now. A reset does not clear it.
    pub bytes_in_use: u64,
    /// The most bytes held at once.
    pub peak_bytes: u64,
    /// The number of messages processed.
    pub messages: u64,
    /// The total size of those messages in bytes.
    pub message_bytes: u64,
    /// The number of calls that made no sense: ends with no start, ends before their start, and
    /// deallocations of more than was held.
    pub anomalies: u64,
    /// How many times the kernel has been reset.
    pub resets: u64,
    /// The wall time over which rates are measured. It starts at the kernel's first use or last
    /// reset.
    pub window: Duration,
    /// When the snapshot was taken.
    pub taken_at: SystemTime,
}

/// One number of [`KernelMetrics::figures`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Figure {
    /// An exact integer.
    Whole(u128),
    /// A rate or a mean.
    Real(f64),
}

/// Returns an empty snapshot, taken now.
impl Default for KernelMetrics {
    fn default() -> Self {
        Self {
            executions: 0,
            succeeded: 0,
            failed: 0,
            in_flight: 0,
            latency: Histogram::new(),
            bytes_allocated: 0,
            bytes_freed: 0,
            bytes_in_use: 0,
            peak_bytes: 0,
            messages: 0,
            message_bytes: 0,
            anomalies: 0,
            resets: 0,
            window: Duration::ZERO,
            taken_at: SystemTime::now(),
        }
    }
}

fn ratio(part: u64, whole: f64) -> f64 {
    if whole > 0.0 { part as f64 / whole } else { 0.0 }
}

impl KernelMetrics {
    /// Returns the share of executions that succeeded, from 0 to 1. It is 0 if there were none.
    pub fn success_rate(&self) -> f64 {
        ratio(self.succeeded, self.executions as f64)
    }

    /// Returns the share of executions that failed, from 0 to 1. It is 0 if there were none.
    pub fn failure_rate(&self) -> f64 {
        ratio(self.failed, self.executions as f64)
    }

    /// Returns the mean number of bytes allocated per execution.
    pub fn bytes_per_execution(&self) -> f64 {
        ratio(self.bytes_allocated, self.executions as f64)
    }

    /// Returns the rate of messages over [`window`](Self::window).
    pub fn messages_per_second(&self) -> f64 {
        ratio(self.messages, self.window.as_secs_f64())
    }

    /// Returns every figure, with the name that it has in JSON, Python and C.
    pub fn figures(&self) -> Vec<(&'static str, Figure)> {
        let latency = &self.latency;
        let whole = |value: u64| Figure::Whole(value.into());
        vec![
            ("executions", whole(self.executions)),
            ("succeeded", whole(self.succeeded)),
            ("failed", whole(self.failed)),
            ("in_flight", whole(self.in_flight)),
            ("success_rate", Figure::Real(self.success_rate())),
            ("failure_rate", Figure::Real(self.failure_rate())),
            ("total_ns", Figure::Whole(latency.sum())),
            ("mean_ns", Figure::Real(latency.mean())),
            ("min_ns", whole(latency.min())),
            ("max_ns", whole(latency.max())),
            ("p50_ns", whole(latency.percentile(50.0))),
            ("p90_ns", whole(latency.percentile(90.0))),
            ("p99_ns", whole(latency.percentile(99.0))),
            ("p999_ns", whole(latency.percentile(99.9))),
            ("bytes_allocated", whole(self.bytes_allocated)),
            ("bytes_freed", whole(self.bytes_freed)),
            ("bytes_in_use", whole(self.bytes_in_use)),
            ("peak_bytes", whole(self.peak_bytes)),
            ("bytes_per_execution", Figure::Real(self.bytes_per_execution())),
            ("messages", whole(self.messages)),
            ("message_bytes", whole(self.message_bytes)),
            ("messages_per_second", Figure::Real(self.messages_per_second())),
            ("anomalies", whole(self.anomalies)),
            ("resets", whole(self.resets)),
            ("taken_at_unix_ns", whole(unix_ns(self.taken_at))),
        ]
    }

    /// Adds the figures of `other` to these. The peaks are added too, which gives an upper bound on
    /// the true peak.
    pub fn merge(&mut self, other: &Self) {
        self.combine_counters(other, u64::saturating_add);
        self.latency.merge(&other.latency);
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.bytes_in_use = self.bytes_in_use.saturating_add(other.bytes_in_use);
        self.peak_bytes = self.peak_bytes.saturating_add(other.peak_bytes);
        self.resets = self.resets.saturating_add(other.resets);
        self.window = self.window.max(other.window);
    }

    /// Returns what happened after `earlier`, an older snapshot of the same kernel. If the kernel
    /// was reset in between, it returns what happened after the last reset.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut since = self.clone();
        if self.resets == earlier.resets {
            since.combine_counters(earlier, u64::saturating_sub);
            since.latency = self.latency.since(&earlier.latency);
            since.window = self.window.saturating_sub(earlier.window);
        }
        since
    }

    fn combine_counters(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        for (counter, operand) in [
            (&mut self.executions, other.executions),
            (&mut self.succeeded, other.succeeded),
            (&mut self.failed, other.failed),
            (&mut self.bytes_allocated, other.bytes_allocated),
            (&mut self.bytes_freed, other.bytes_freed),
            (&mut self.messages, other.messages),
            (&mut self.message_bytes, other.message_bytes),
            (&mut self.anomalies, other.anomalies),
        ] {
            *counter = combine(*counter, operand);
        }
    }
}
