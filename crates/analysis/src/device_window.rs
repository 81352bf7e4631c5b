//! The last few intervals of each device, for a dashboard.

use std::collections::VecDeque;

use ringtap_reader::{DeviceExecution, DeviceKernel};

use crate::{DeviceSummary, RollingWindow};

/// One device of one ring in an [`Overview`](crate::Overview).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeviceActivity {
    /// The index of its ring in [`Overview::rings`](crate::Overview::rings).
    pub ring: usize,
    /// Its name in the process, such as `cuda:0`.
    pub name: String,
    /// The share of the last interval in which it was busy, from 0 to 1. It is `None` until a whole
    /// interval has been seen, while a launch may be running unseen, and after its ring has ended.
    pub busy_share: Option<f64>,
    /// Its launches that have not ended.
    pub in_flight: u64,
    /// The bytes of its memory that the process holds, or `None` if no allocation was recorded.
    pub bytes_in_use: Option<u64>,
    /// All its launches whose ends were not seen.
    pub unobserved: u64,
    /// All the records that its runtime's profiler has dropped.
    pub dropped_records: u64,
    /// Its kernels' totals over the window, with the most time first.
    pub kernels: Vec<DeviceKernel>,
    /// The execution that has been running for longest, if any is known to be.
    pub longest_running: Option<DeviceExecution>,
}

#[derive(Debug, Default)]
pub(crate) struct DeviceHistory {
    /// It has no ring and no kernels.
    latest: DeviceActivity,
    /// Each interval's kernels, oldest first.
    recent: VecDeque<Vec<DeviceKernel>>,
}

impl DeviceHistory {
    /// Unless `is_interval`, the summary covers all that happened before the ring was found.
    pub(crate) fn update(&mut self, device: &DeviceSummary, is_interval: bool) {
        let latest = &mut self.latest;
        latest.name.clone_from(&device.name);
        latest.busy_share = device.busy_share().filter(|_| is_interval);
        latest.in_flight = device.in_flight;
        latest.longest_running = device.running.first().cloned();
        latest.bytes_in_use = device.bytes_in_use;
        latest.unobserved = latest.unobserved.saturating_add(device.unobserved());
        latest.dropped_records = latest.dropped_records.saturating_add(device.dropped_records);
        if self.recent.len() == RollingWindow::INTERVALS {
            self.recent.pop_front();
        }
        self.recent.push_back(device.kernels.clone());
    }

    /// A device whose ring has ended keeps its last kernels.
    pub(crate) fn end(&mut self) {
        self.latest.busy_share = None;
    }

    pub(crate) fn activity(&self, ring: usize) -> DeviceActivity {
        let kernels = DeviceSummary::sum_kernels(self.recent.iter().flatten());
        DeviceActivity { ring, kernels, ..self.latest.clone() }
    }
}
