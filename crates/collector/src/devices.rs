//! The series of one ring's devices. Their counters keep growing through restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringtap_analysis::DeviceSummary;
use ringtap_export::metrics::{Metric, Origin, Sample, Snapshot};
use ringtap_reader::DeviceKernel;

use crate::labels;
use crate::names::*;

/// A writer may have a label of this name too, which keeps the name in every other metric.
const LABEL: &str = "device";

/// A counter's metric, how to read it, and how to export it.
type Counter<T> = (Metric, fn(&T) -> u64, fn(u64) -> Sample);

const COUNTERS: [Counter<DeviceSummary>; 5] = [
    (DEVICE_BUSY, |device| device.busy_ns, seconds),
    (DEVICE_WINDOW, |device| device.window_ns, seconds),
    (DEVICE_FAILURES, DeviceSummary::failed, whole),
    (DEVICE_UNOBSERVED, DeviceSummary::unobserved, whole),
    (DEVICE_DROPPED, |device| device.dropped_records, whole),
];
const KERNEL_COUNTERS: [Counter<DeviceKernel>; 2] = [
    (DEVICE_KERNEL_EXECUTIONS, |kernel| kernel.executions, whole),
    (DEVICE_KERNEL_TIME, |kernel| kernel.total_ns, seconds),
];

/// How many series a device has, apart from those of its kernels.
const SERIES: usize = COUNTERS.len() + 1;

/// The sums of the devices of one or more rings, by the device's name.
#[derive(Default)]
pub struct DeviceTotals(BTreeMap<Arc<str>, Totals>);

#[derive(Default)]
struct Totals {
    counters: [u64; COUNTERS.len()],
    in_flight: u64,
    kernels: BTreeMap<Arc<str>, [u64; KERNEL_COUNTERS.len()]>,
}

impl DeviceTotals {
    /// Adds one ring's gauges, and the growth of its counters.
    ///
    /// `counted` holds the highest value that each of the ring's counters has had, and is updated. New
    /// series are left out unless `reserve`, which takes their number and whether they are a kernel's,
    /// returns true.
    pub fn add(
        &mut self,
        devices: &[DeviceSummary],
        counted: &mut Self,
        mut reserve: impl FnMut(usize, bool) -> bool,
    ) {
        for device in devices {
            if !self.0.contains_key(&*device.name) && !reserve(SERIES, false) {
                continue;
            }
            let name = Arc::<str>::from(&*device.name);
            let counted = counted.0.entry(name.clone()).or_default();
            let totals = self.0.entry(name).or_default();
            add_growth(&COUNTERS, device, &mut totals.counters, &mut counted.counters);
            totals.in_flight = totals.in_flight.saturating_add(device.in_flight);
            for kernel in &device.kernels {
                if totals.kernels.contains_key(&kernel.name) || reserve(KERNEL_COUNTERS.len(), true)
                {
                    let totals = totals.kernels.entry(kernel.name.clone()).or_default();
                    let counted = counted.kernels.entry(kernel.name.clone()).or_default();
                    add_growth(&KERNEL_COUNTERS, kernel, totals, counted);
                }
            }
        }
    }

    /// Sets the gauges to zero, so that [`add`](Self::add) can sum them again.
    pub fn clear_gauges(&mut self) {
        for totals in self.0.values_mut() {
            totals.in_flight = 0;
        }
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Origin) {
        if self.0.is_empty() {
            return;
        }
        let labels = labels::making_way_for(LABEL, &origin.labels);
        let origin = Arc::new(Origin { labels, start_unix_ns: origin.start_unix_ns });
        for (name, totals) in &self.0 {
            let labels = [(LABEL, name.clone())];
            snapshot.add(&DEVICE_IN_FLIGHT, &origin, &labels, whole(totals.in_flight));
            for ((metric, _, sample), total) in COUNTERS.iter().zip(totals.counters) {
                snapshot.add(metric, &origin, &labels, sample(total));
            }
            for (id, totals) in &totals.kernels {
                let labels = [(LABEL, name.clone()), ("kernel", id.clone())];
                for ((metric, _, sample), total) in KERNEL_COUNTERS.iter().zip(totals) {
                    snapshot.add(metric, &origin, &labels, sample(*total));
                }
            }
        }
    }
}

fn add_growth<T>(counters: &[Counter<T>], now: &T, totals: &mut [u64], counted: &mut [u64]) {
    for (((_, read, _), total), counted) in counters.iter().zip(totals).zip(counted) {
        *total = total.saturating_add(read(now).saturating_sub(*counted));
        *counted = read(now).max(*counted);
    }
}

fn seconds(ns: u64) -> Sample {
    Sample::Real(ns as f64 / 1e9)
}

fn whole(count: u64) -> Sample {
    Sample::Whole(count.into())
}
