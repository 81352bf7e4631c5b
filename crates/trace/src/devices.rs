//! Measures when each device was busy.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{SpanRecord, share};

/// How busy one device was during a trace.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeviceUse {
    /// The device's id.
    pub device_id: String,
    /// The number of spans on the device.
    pub span_count: usize,
    /// The time in which at least one of those spans was running.
    pub busy_ns: u64,
    /// The busy time as a fraction of the trace's total time, from 0 to 1.
    pub utilization: f64,
    /// The periods in which the device was idle, earliest first.
    pub idle_gaps: Vec<IdleGap>,
}

/// A period in which no span was running on a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IdleGap {
    /// The time from the start of the trace to the start of the gap.
    pub offset_ns: u64,
    /// The length of the gap.
    pub duration_ns: u64,
}

/// Returns each device's use, and the time in which any device was busy. `bounds` is the start and
/// the end of the trace.
pub(crate) fn measure(spans: &[&SpanRecord], bounds: (u64, u64)) -> (Vec<DeviceUse>, u64) {
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for span in spans.iter().filter(|span| !span.device_id.is_empty()) {
        by_device.entry(&span.device_id).or_default().push((span.start_unix_ns, span.end_unix_ns));
    }
    let total_ns = bounds.1 - bounds.0;
    let busy_ns = |gaps: &[IdleGap]| total_ns - gaps.iter().map(|gap| gap.duration_ns).sum::<u64>();
    let all_times = by_device.values().flatten().copied().collect();
    let any_busy_ns = busy_ns(&find_gaps(all_times, bounds));
    let devices = by_device.into_iter().map(|(device_id, times)| {
        let span_count = times.len();
        let idle_gaps = find_gaps(times, bounds);
        let busy_ns = busy_ns(&idle_gaps);
        DeviceUse {
            device_id: device_id.clone(),
            span_count,
            busy_ns,
            utilization: share(busy_ns, total_ns),
            idle_gaps,
        }
    });
    (devices.collect(), any_busy_ns)
}

/// Returns the periods from `first` to `last` that none of the intervals in `times` covers.
fn find_gaps(mut times: Vec<(u64, u64)>, (first, last): (u64, u64)) -> Vec<IdleGap> {
    times.retain(|(start, end)| start < end);
    times.sort_unstable();
    let mut gaps = Vec::new();
    let mut covered_until = first;
    // The empty interval at the end produces the gap after the last span.
    for (start, end) in times.into_iter().chain([(last, last)]) {
        if start > covered_until {
            gaps.push(IdleGap {
                offset_ns: covered_until - first,
                duration_ns: start - covered_until,
            });
        }
        covered_until = covered_until.max(end);
    }
    gaps
}
