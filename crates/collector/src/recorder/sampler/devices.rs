//! Each device's figures for one interval.

use ringtap_reader::{Device, KernelEntry, Timeline};
use ringtap_recording::{DeviceKernelRow, DeviceRow, Tables, Text};
use serde::{Deserialize, Serialize};

use super::Interval;
use super::state::growth;

/// What the rows so far add up to for one device.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct DeviceTotals {
    busy_ns: u64,
    window_ns: u64,
    dropped_records: u64,
    /// In the order of the device's kernels.
    kernels: Vec<Tally>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Tally {
    executions: u64,
    failed: u64,
    total_ns: u64,
    bytes: u64,
    unobserved: u64,
}

/// Adds a row for each device, and for each of its kernels that has changed. `kernels` are the ring's kernel
/// totals, which count the devices' memory.
pub(super) fn add_rows(
    timeline: &Timeline,
    kernels: &[KernelEntry],
    totals: &mut Vec<DeviceTotals>,
    interval: &Interval,
    tables: &mut Tables,
) {
    totals.resize_with(totals.len().max(timeline.devices.len()), DeviceTotals::default);
    for (device, totals) in timeline.devices.iter().zip(totals) {
        let name = Text::from(device.name.as_str());
        let memory_id = Device::memory_id(&device.name);
        let memory = kernels.iter().find(|kernel| kernel.id == memory_id);
        let known = |unix_ns: u64| (unix_ns > 0).then_some(unix_ns);
        tables.devices.push(DeviceRow {
            interval_start: interval.start,
            device: name.clone(),
            reports_starts: device.reports_starts,
            busy_ns: growth(&mut totals.busy_ns, device.busy_ns),
            window_ns: growth(&mut totals.window_ns, device.window_ns(timeline.end_unix_ns)),
            dropped_records: growth(&mut totals.dropped_records, device.dropped),
            in_flight: device.executions.iter().filter(|it| it.state.is_open()).count() as u64,
            bytes_in_use: memory.map(|kernel| kernel.metrics.bytes_in_use),
            peak_bytes: memory.map(|kernel| kernel.metrics.peak_bytes),
            busy_since_unix_ns: known(device.busy_since_unix_ns),
            busy_until_unix_ns: known(device.busy_until_unix_ns),
            ..interval.row()
        });
        totals.kernels.resize(totals.kernels.len().max(device.kernels.len()), Tally::default());
        for (kernel, tally) in device.kernels.iter().zip(&mut totals.kernels) {
            let before = *tally;
            let row = DeviceKernelRow {
                interval_start: interval.start,
                device: name.clone(),
                kernel: kernel.name.clone(),
                executions: growth(&mut tally.executions, kernel.executions),
                failed: growth(&mut tally.failed, kernel.failed),
                total_ns: growth(&mut tally.total_ns, kernel.total_ns),
                bytes: growth(&mut tally.bytes, kernel.bytes),
                unobserved: growth(&mut tally.unobserved, kernel.unobserved),
                ..interval.row()
            };
            if *tally != before {
                tables.device_kernels.push(row);
            }
        }
    }
}

/// Returns how many executions have ended on the `devices`, whether or not they had slots.
pub(super) fn count_ended(devices: &[Device]) -> u64 {
    let kernels = devices.iter().flat_map(|device| &device.kernels);
    kernels.flat_map(|it| [it.executions, it.unobserved]).fold(0, u64::saturating_add)
}
