//! A report's devices, with what each has spent its time on.

use ringtap_analysis::DeviceSummary;
use ringtap_export::short_name;
use ringtap_model::text::printable;

use super::Report;
use crate::output::devices::{device_table, kernel_table};
use crate::output::units::{self, counted};

const TOP_KERNELS: usize = 5;

/// Returns the tables after a blank line, or an empty string if there is no device.
pub fn render(report: &Report) -> String {
    if report.devices.is_empty() {
        return String::new();
    }
    let mut text = format!("\n{}", device_table(&report.devices, report.is_merged));
    for device in &report.devices {
        let table = kernel_table(&device.kernels, TOP_KERNELS);
        if !table.is_empty() || !device.running.is_empty() {
            text += &format!("\n{}\n{table}", printable(&heading(device, report.is_merged)));
        }
    }
    text
}

fn heading(device: &DeviceSummary, names_ring: bool) -> String {
    let mut line = format!("device {}", device.name);
    if names_ring {
        line += &format!(" of {}", device.ring);
    }
    if let [longest, others @ ..] = &device.running[..] {
        let verb = if device.at_least { "had" } else { "has" };
        let time = units::running_time(longest.duration_ns, device.at_least);
        line += &format!(" {verb} been running {} for {time}", short_name(&longest.name));
        if !others.is_empty() {
            line += &format!(", beside {}", counted(others.len() as u64, "other", "others"));
        }
    }
    line
}
