//! Devices and their kernels, as tables.

use ringtap_analysis::{DeviceSummary, Unit};
use ringtap_export::short_name;
use ringtap_reader::DeviceKernel;

use super::table::{self, Column};
use super::units::{self, Show, count};

/// `short_name` cuts a demangled name to this many characters, and leaves any other as it is.
const LONGEST_NAME: usize = 72;

/// Returns a table with a line for each device. It names their rings if `names_rings`.
pub fn device_table(devices: &[&DeviceSummary], names_rings: bool) -> String {
    let any = |figure: fn(&DeviceSummary) -> u64| devices.iter().any(|it| figure(it) > 0);
    let has_rank = devices.iter().any(|device| device.role.rank_name().is_some());
    let has_memory = devices.iter().any(|device| device.peak_bytes.is_some());
    let columns = [
        Column::text("DEVICE"),
        Column::text("RING").only_if(names_rings),
        Column::text("RANK").only_if(names_rings && has_rank),
        Column::number("BUSY"),
        Column::number("OF"),
        Column::number("EXECUTIONS"),
        Column::number("FAILED").only_if(any(DeviceSummary::failed)),
        Column::number("IN FLIGHT").only_if(any(|it| it.in_flight)),
        Column::number("UNOBSERVED").only_if(any(DeviceSummary::unobserved)),
        Column::number("DROPPED").only_if(any(|it| it.dropped_records)),
        Column::number("IN USE").only_if(has_memory).optional(),
        Column::number("PEAK").only_if(has_memory).optional(),
    ];
    let memory = |bytes: Option<u64>| bytes.map_or("-".into(), |it| Unit::Bytes.full(it.into()));
    let rows = devices.iter().map(|device| {
        [
            device.name.clone(),
            device.ring.clone(),
            units::rank(&device.role),
            units::share(device.busy_share()),
            Unit::Nanoseconds.full(device.window_ns.into()),
            count(device.executions()),
            count(device.failed()),
            count(device.in_flight),
            count(device.unobserved()),
            count(device.dropped_records),
            memory(device.bytes_in_use),
            memory(device.peak_bytes),
        ]
    });
    table::render(columns, rows)
}

/// Returns a table of the first `most` of `kernels`, with each one's share of the time of them all.
pub fn kernel_table(kernels: &[DeviceKernel], most: usize) -> String {
    let shown = Vec::from_iter(kernels.iter().filter(|it| it.executions > 0).take(most));
    let columns = [
        Column::number("TOTAL"),
        Column::number("SHARE"),
        Column::number("EXECUTIONS"),
        Column::number("FAILED").only_if(shown.iter().any(|it| it.failed > 0)),
        Column::number("MEAN"),
        Column::number("BYTES").only_if(shown.iter().any(|it| it.bytes > 0)),
        Column::text("DEVICE KERNEL"),
    ];
    let all_ns = total_ns(kernels);
    let rows = shown.iter().map(|kernel| {
        [
            Unit::Nanoseconds.full(kernel.total_ns.into()),
            units::share((all_ns > 0.0).then(|| kernel.total_ns as f64 / all_ns)),
            count(kernel.executions),
            count(kernel.failed),
            Unit::Nanoseconds.mean(kernel.total_ns as f64 / kernel.executions as f64),
            if kernel.bytes > 0 { Unit::Bytes.full(kernel.bytes.into()) } else { "-".into() },
            name_in_table(&kernel.name),
        ]
    });
    table::render(columns, rows)
}

fn name_in_table(id: &str) -> String {
    let name = short_name(id);
    match name.chars().nth(LONGEST_NAME) {
        Some(_) => name.chars().take(LONGEST_NAME - 1).chain(['…']).collect(),
        None => name.into(),
    }
}

pub fn total_ns(kernels: &[DeviceKernel]) -> f64 {
    kernels.iter().map(|kernel| kernel.total_ns as f64).sum()
}
