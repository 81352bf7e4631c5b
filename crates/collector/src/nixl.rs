//! The series of NIXL's own Prometheus exporter, by its names, types, labels and buckets.

use std::sync::{Arc, LazyLock};

use ringtap_export::metrics::{Kind, Metric, Origin, Sample, Snapshot};
use ringtap_model::nixl::EVENTS;
use ringtap_reader::Name;

/// The lines that one agent has on the page.
pub const SERIES: usize = COUNTERS.len() + GAUGES.len() + 12 + 2 * (BOUNDS.len() + 3);

const BOUNDS: [f64; 18] = [
    10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1e3, 2.5e3, 5e3, 1e4, 2.5e4, 5e4, 1e5, 2.5e5, 5e5, 1e6,
    5e6, 1e7,
];

/// An event's code, and a metric's name and help.
type Described = (usize, &'static str, &'static str);

const COUNTERS: [Described; 9] = [
    (0, "agent_tx_bytes_total", "Bytes sent."),
    (1, "agent_rx_bytes_total", "Bytes received."),
    (2, "agent_tx_requests_num_total", "Requests that sent."),
    (3, "agent_rx_requests_num_total", "Requests that received."),
    (4, "agent_memory_registered_total", "Bytes registered."),
    (5, "agent_memory_deregistered_total", "Bytes deregistered."),
    (6, "agent_xfer_time_total", "Microseconds in transfers."),
    (7, "agent_xfer_post_time_total", "Microseconds in posting transfers."),
    (
        20,
        "agent_telemetry_events_dropped_total",
        "Events that NIXL dropped before its ring, at the least.",
    ),
];
const GAUGES: [Described; 6] = [
    (0, "agent_tx_last_bytes", "Bytes of the latest send."),
    (1, "agent_rx_last_bytes", "Bytes of the latest receive."),
    (4, "agent_memory_registered_last_bytes", "Bytes of the latest registration."),
    (5, "agent_memory_deregistered_last_bytes", "Bytes of the latest deregistration."),
    (6, "agent_xfer_time", "Microseconds of the latest transfer."),
    (7, "agent_xfer_post_time", "Microseconds in posting the latest transfer."),
];
const HISTOGRAMS: [Described; 2] = [
    (6, "agent_xfer_time_us", "Microseconds of each transfer."),
    (7, "agent_xfer_post_time_us", "Microseconds in posting each transfer."),
];
const ERRORS: Metric =
    Metric { name: "agent_errors_total", kind: Kind::Counter, help: "Errors, by status." };

/// Each error's code and its status.
static STATUSES: LazyLock<Vec<(usize, Arc<str>)>> = LazyLock::new(|| {
    let status = |(code, (_, name)): (usize, &(_, Name))| {
        Some((code, name.to_text().strip_prefix("agent_err_")?.into()))
    };
    EVENTS.iter().enumerate().filter_map(status).collect()
});

/// The code of an event of NIXL's, in either spelling of its errors.
pub fn code_of(name: &Name) -> Option<usize> {
    let old_spelling = || {
        let status = name.as_bytes().strip_prefix(b"NIXL_ERR_")?;
        STATUSES
            .iter()
            .find(|(_, known)| known.as_bytes().eq_ignore_ascii_case(status))
            .map(|(code, _)| *code)
    };
    EVENTS.iter().position(|(_, known)| known == name).or_else(old_spelling)
}

#[derive(Default)]
pub struct AgentTotals {
    sums: [u128; EVENTS.len()],
    latest: [u64; EVENTS.len()],
    buckets: [[u64; BOUNDS.len() + 1]; HISTOGRAMS.len()],
}

impl AgentTotals {
    #[inline]
    pub fn add(&mut self, code: usize, value: u64) {
        self.sums[code] += u128::from(value);
        self.latest[code] = value;
        if let Some(buckets) = self.buckets.get_mut(code.wrapping_sub(HISTOGRAMS[0].0)) {
            buckets[BOUNDS.partition_point(|&bound| bound < value as f64)] += 1;
        }
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Arc<Origin>) {
        let mut add = |kind, (_, name, help): Described, sample| {
            snapshot.add(&Metric { name, kind, help }, origin, &[], sample)
        };
        COUNTERS.into_iter().for_each(|it| add(Kind::Counter, it, Sample::Whole(self.sums[it.0])));
        GAUGES
            .into_iter()
            .for_each(|it| add(Kind::Gauge, it, Sample::Whole(self.latest[it.0].into())));
        for (it, counts) in HISTOGRAMS.into_iter().zip(self.buckets) {
            add(
                Kind::Histogram,
                it,
                Sample::Histogram {
                    bounds: &BOUNDS,
                    counts: counts.into(),
                    sum: self.sums[it.0] as f64,
                },
            );
        }
        for (code, status) in STATUSES.iter() {
            snapshot.add(
                &ERRORS,
                origin,
                &[("status", status.clone())],
                Sample::Whole(self.sums[*code]),
            );
        }
    }
}
