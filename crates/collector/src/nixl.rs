//! The series that NIXL's own Prometheus exporter has, with its names, types, labels and buckets.

use std::sync::{Arc, LazyLock};

use ringtap_export::metrics::{Kind, Metric, Origin, Sample, Snapshot};
use ringtap_model::nixl::EVENTS;
use ringtap_reader::Name;

/// How many series one NIXL agent has.
pub const SERIES: usize =
    COUNTERS.len() + GAUGES.len() + ERROR_SERIES + HISTOGRAMS.len() * SERIES_PER_HISTOGRAM;
/// One for each of the [`ERROR_STATUSES`].
const ERROR_SERIES: usize = 12;
/// One for each bound, and three more for the `+Inf` bucket, the sum and the count.
const SERIES_PER_HISTOGRAM: usize = BOUNDS.len() + 3;

/// The upper bounds of the histograms' buckets, in microseconds.
const BOUNDS: [f64; 18] = [
    10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1e3, 2.5e3, 5e3, 1e4, 2.5e4, 5e4, 1e5, 2.5e5, 5e5, 1e6,
    5e6, 1e7,
];

/// A metric that is computed from the values of one of NIXL's events.
struct EventMetric {
    /// The event's index in [`EVENTS`].
    code: usize,
    name: &'static str,
    help: &'static str,
}

/// Each of these is the sum of its event's values.
const COUNTERS: [EventMetric; 9] = [
    EventMetric { code: 0, name: "agent_tx_bytes_total", help: "Bytes sent." },
    EventMetric { code: 1, name: "agent_rx_bytes_total", help: "Bytes received." },
    EventMetric { code: 2, name: "agent_tx_requests_num_total", help: "Requests to send data." },
    EventMetric { code: 3, name: "agent_rx_requests_num_total", help: "Requests to receive data." },
    EventMetric { code: 4, name: "agent_memory_registered_total", help: "Bytes registered." },
    EventMetric { code: 5, name: "agent_memory_deregistered_total", help: "Bytes deregistered." },
    EventMetric {
        code: 6,
        name: "agent_xfer_time_total",
        help: "Microseconds spent in transfers.",
    },
    EventMetric {
        code: 7,
        name: "agent_xfer_post_time_total",
        help: "Microseconds spent posting transfers.",
    },
    EventMetric {
        code: 20,
        name: "agent_telemetry_events_dropped_total",
        help: "A lower bound on the events that NIXL dropped before they reached its ring.",
    },
];
/// Each of these is its event's latest value.
const GAUGES: [EventMetric; 6] = [
    EventMetric { code: 0, name: "agent_tx_last_bytes", help: "Bytes in the latest send." },
    EventMetric { code: 1, name: "agent_rx_last_bytes", help: "Bytes in the latest receive." },
    EventMetric {
        code: 4,
        name: "agent_memory_registered_last_bytes",
        help: "Bytes in the latest registration.",
    },
    EventMetric {
        code: 5,
        name: "agent_memory_deregistered_last_bytes",
        help: "Bytes in the latest deregistration.",
    },
    EventMetric {
        code: 6,
        name: "agent_xfer_time",
        help: "Microseconds spent in the latest transfer.",
    },
    EventMetric {
        code: 7,
        name: "agent_xfer_post_time",
        help: "Microseconds spent posting the latest transfer.",
    },
];
/// [`AgentTotals::add`] relies on these having consecutive codes.
const HISTOGRAMS: [EventMetric; 2] = [
    EventMetric {
        code: 6,
        name: "agent_xfer_time_us",
        help: "Microseconds spent in each transfer.",
    },
    EventMetric {
        code: 7,
        name: "agent_xfer_post_time_us",
        help: "Microseconds spent posting each transfer.",
    },
];
const ERRORS: Metric =
    Metric { name: "agent_errors_total", kind: Kind::Counter, help: "Errors, by status." };

/// One of NIXL's error events.
struct ErrorStatus {
    /// The event's index in [`EVENTS`].
    code: usize,
    /// The value of the `status` label, which is the event's name without `agent_err_`.
    label: Arc<str>,
}

static ERROR_STATUSES: LazyLock<Vec<ErrorStatus>> = LazyLock::new(|| {
    let mut statuses = Vec::new();
    for (code, (_, name)) in EVENTS.iter().enumerate() {
        if let Some(label) = name.to_text().strip_prefix("agent_err_") {
            statuses.push(ErrorStatus { code, label: label.into() });
        }
    }
    statuses
});

/// Returns the code of NIXL's event with this name, or `None` if NIXL has no such event.
///
/// An error may also have its older name, such as `NIXL_ERR_BACKEND` for `agent_err_backend`.
pub fn code_of(name: &Name) -> Option<usize> {
    if let Some(code) = EVENTS.iter().position(|(_, known)| known == name) {
        return Some(code);
    }
    let label = name.as_bytes().strip_prefix(b"NIXL_ERR_")?;
    let status =
        ERROR_STATUSES.iter().find(|status| status.label.as_bytes().eq_ignore_ascii_case(label))?;
    Some(status.code)
}

/// The totals of one NIXL agent's events.
#[derive(Default)]
pub struct AgentTotals {
    /// The sum of each event's values, indexed by the event's code.
    sums: [u128; EVENTS.len()],
    /// Each event's latest value, indexed by the event's code.
    latest: [u64; EVENTS.len()],
    /// The bucket counts for each of the [`HISTOGRAMS`].
    buckets: [[u64; BOUNDS.len() + 1]; HISTOGRAMS.len()],
}

impl AgentTotals {
    #[inline]
    pub fn add(&mut self, code: usize, value: u64) {
        self.sums[code] += u128::from(value);
        self.latest[code] = value;
        // This index is out of range for an event that has no histogram.
        let histogram = code.wrapping_sub(HISTOGRAMS[0].code);
        if let Some(buckets) = self.buckets.get_mut(histogram) {
            buckets[BOUNDS.partition_point(|&bound| bound < value as f64)] += 1;
        }
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        let mut add = |kind, metric: &EventMetric, sample| {
            snapshot.add(
                &Metric { name: metric.name, kind, help: metric.help },
                origin,
                &[],
                sample,
            )
        };
        for metric in &COUNTERS {
            add(Kind::Counter, metric, Sample::Whole(self.sums[metric.code]));
        }
        for metric in &GAUGES {
            add(Kind::Gauge, metric, Sample::Whole(self.latest[metric.code].into()));
        }
        for (metric, counts) in HISTOGRAMS.iter().zip(self.buckets) {
            let sum = self.sums[metric.code] as f64;
            let sample = Sample::Histogram { bounds: &BOUNDS, counts: counts.into(), sum };
            add(Kind::Histogram, metric, sample);
        }
        for status in ERROR_STATUSES.iter() {
            let labels = [("status", status.label.clone())];
            snapshot.add(&ERRORS, origin, &labels, Sample::Whole(self.sums[status.code]));
        }
    }
}
