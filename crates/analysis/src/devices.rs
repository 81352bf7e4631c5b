//! How busy each device has been, and with what.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_reader::{
    Device, DeviceExecution, DeviceKernel, Error, KernelEntry, LaunchState, Ring, Role, WriterState,
};

/// One device, as one process has used it. It serializes as `ringtap stats --json` prints it.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct DeviceSummary {
    /// The name of its ring.
    pub ring: String,
    /// The place of its ring's process in the job.
    pub role: Arc<Role>,
    /// Its name in the process, such as `cuda:0`.
    pub name: String,
    /// For how long it ran at least one of the process's executions. Overlaps count once.
    ///
    /// An execution that was not seen running counts only when it ends. So in an interval, this can be
    /// more than [`window_ns`](Self::window_ns), if the execution overlapped shorter ones.
    pub busy_ns: u64,
    /// The time from its first execution until now or, if the writer is gone, until the writer was last
    /// known to be running. In an interval, it is how much that time has grown.
    ///
    /// It stops early while a launch may be running unseen, so that an end that is reported late does
    /// not pass for idle time.
    pub window_ns: u64,
    /// The launches that have not ended.
    pub in_flight: u64,
    /// The records that its runtime's profiler has dropped.
    pub dropped_records: u64,
    /// The bytes of its memory that the process holds, or `None` if no allocation was recorded.
    pub bytes_in_use: Option<u64>,
    /// The most bytes that the process has held at once, or `None` if no allocation was recorded.
    pub peak_bytes: Option<u64>,
    /// The totals of the kernels, copies and fills that have ended on it, with the most time first.
    pub kernels: Vec<DeviceKernel>,
    /// The executions that are known to be running, the longest first.
    pub running: Vec<DeviceExecution>,
    /// Whether those may have run for longer, because the writer is gone or the file is a copy.
    pub at_least: bool,
}

impl DeviceSummary {
    /// Reads the devices of `ring`, whose name is `source`. `kernels` are the ring's kernel totals, which
    /// count the devices' memory.
    pub fn read(ring: &Ring, source: &str, kernels: &[KernelEntry]) -> Result<Vec<Self>, Error> {
        let Some((devices, end_unix_ns)) = ring.devices_with_end()? else { return Ok(Vec::new()) };
        let role = Arc::new(ring.identity().map(|it| it.role.clone()).unwrap_or_default());
        let at_least = ring.writer_state()? != WriterState::Alive;
        let summarize = |device: Device| {
            let memory_id = Device::memory_id(&device.name);
            let memory = kernels.iter().find(|kernel| kernel.id == memory_id);
            let window_ns = device.window_ns(end_unix_ns);
            let mut summary = Self {
                ring: source.into(),
                role: role.clone(),
                name: device.name,
                busy_ns: device.busy_ns,
                window_ns,
                in_flight: device.executions.len() as u64,
                dropped_records: device.dropped,
                bytes_in_use: memory.map(|kernel| kernel.metrics.bytes_in_use),
                peak_bytes: memory.map(|kernel| kernel.metrics.peak_bytes),
                kernels: device.kernels,
                running: device.executions,
                at_least,
            };
            summary.running.retain(|execution| execution.state == LaunchState::Running);
            summary.sort();
            summary
        };
        Ok(devices.into_iter().map(summarize).collect())
    }

    /// Returns the share of the window in which it was busy, from 0 to 1. Returns `None` if the window is
    /// empty, as when nothing is known to have run yet.
    pub fn busy_share(&self) -> Option<f64> {
        (self.window_ns > 0).then(|| (self.busy_ns as f64 / self.window_ns as f64).min(1.0))
    }

    /// Returns how many executions have succeeded or failed.
    pub fn executions(&self) -> u64 {
        self.sum(|kernel| kernel.executions)
    }

    /// Returns how many executions have failed.
    pub fn failed(&self) -> u64 {
        self.sum(|kernel| kernel.failed)
    }

    /// Returns how many launches ended without their times and their outcome being seen.
    pub fn unobserved(&self) -> u64 {
        self.sum(|kernel| kernel.unobserved)
    }

    /// Returns the sums of the `kernels` that have the same id, with the most time first.
    pub fn sum_kernels<'a>(
        kernels: impl IntoIterator<Item = &'a DeviceKernel>,
    ) -> Vec<DeviceKernel> {
        let mut sums = HashMap::<&str, DeviceKernel>::default();
        for kernel in kernels {
            sums.entry(&kernel.name)
                .and_modify(|sum| combine(sum, kernel, u64::saturating_add))
                .or_insert_with(|| kernel.clone());
        }
        let mut kernels = Vec::from_iter(sums.into_values());
        rank_kernels(&mut kernels);
        kernels
    }

    /// Puts the kernels and the running executions in their documented order.
    pub(crate) fn sort(&mut self) {
        self.running.sort_by_key(|execution| Reverse(execution.duration_ns));
        rank_kernels(&mut self.kernels);
    }

    fn sum(&self, figure: impl Fn(&DeviceKernel) -> u64) -> u64 {
        self.kernels.iter().map(figure).fold(0, u64::saturating_add)
    }

    /// Returns what happened since the device was as `earlier`.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let before: HashMap<_, _> = earlier.kernels.iter().map(|it| (&it.name, it)).collect();
        let mut since = self.clone();
        since.window_ns = self.window_ns.saturating_sub(earlier.window_ns);
        since.busy_ns = self.busy_ns.saturating_sub(earlier.busy_ns);
        since.dropped_records = self.dropped_records.saturating_sub(earlier.dropped_records);
        for kernel in &mut since.kernels {
            if let Some(before) = before.get(&kernel.name) {
                combine(kernel, before, u64::saturating_sub);
            }
        }
        rank_kernels(&mut since.kernels);
        since
    }
}

/// Replaces each of `kernel`'s totals by its combination with `other`'s.
fn combine(kernel: &mut DeviceKernel, other: &DeviceKernel, by: fn(u64, u64) -> u64) {
    kernel.executions = by(kernel.executions, other.executions);
    kernel.failed = by(kernel.failed, other.failed);
    kernel.total_ns = by(kernel.total_ns, other.total_ns);
    kernel.bytes = by(kernel.bytes, other.bytes);
    kernel.unobserved = by(kernel.unobserved, other.unobserved);
}

/// Leaves out the kernels that did nothing, and puts the one with the most time first.
fn rank_kernels(kernels: &mut Vec<DeviceKernel>) {
    kernels.retain(|kernel| kernel.executions > 0 || kernel.unobserved > 0);
    kernels.sort_by_key(|kernel| (Reverse(kernel.total_ns), kernel.name.clone()));
}
