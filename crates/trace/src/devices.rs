//! When each device was busy.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{SpanRecord, share};

/// One device's part in a trace.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeviceUse {
    /// Its id.
    pub device_id: String,
    /// The spans that name it.
    pub span_count: usize,
    /// The union of their times.
    pub busy_ns: u64,
    /// That over the trace's total time, from 0 to 1.
    pub utilization: f64,
    /// The rest of the trace, in order.
    pub idle_gaps: Vec<IdleGap>,
}

/// A time in which a device had no span.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct IdleGap {
    /// From the start of the trace.
    pub offset_ns: u64,
    /// How long.
    pub duration_ns: u64,
}

/// Each device's use, and the time in which any was busy.
pub(crate) fn measure(spans: &[&SpanRecord], bounds: (u64, u64)) -> (Vec<DeviceUse>, u64) {
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    for span in spans.iter().filter(|span| !span.device_id.is_empty()) {
        by_device.entry(&span.device_id).or_default().push((span.start_unix_ns, span.end_unix_ns));
    }
    let total_ns = bounds.1 - bounds.0;
    let busy_ns = |gaps: &[IdleGap]| total_ns - gaps.iter().map(|gap| gap.duration_ns).sum::<u64>();
    let any_busy_ns = busy_ns(&gaps(by_device.values().flatten().copied().collect(), bounds));
    let devices = by_device.into_iter().map(|(device_id, times)| {
        let (span_count, idle_gaps) = (times.len(), gaps(times, bounds));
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

fn gaps(mut times: Vec<(u64, u64)>, (first, last): (u64, u64)) -> Vec<IdleGap> {
    times.retain(|(start, end)| start < end);
    times.sort_unstable();
    let (mut gaps, mut covered) = (Vec::new(), first);
    for (start, end) in times.into_iter().chain([(last, last)]) {
        if start > covered {
            gaps.push(IdleGap { offset_ns: covered - first, duration_ns: start - covered });
        }
        covered = covered.max(end);
    }
    gaps
}
