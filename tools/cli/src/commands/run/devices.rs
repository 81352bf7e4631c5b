//! The devices in the summary that `ringtap run` prints.

use std::collections::HashMap;
use std::path::Path;

use ringtap_analysis::DeviceSummary;
use ringtap_launch::{KernelTime, Watched};
use ringtap_model::text::printable_path;
use ringtap_reader::{DeviceKernel, Error, ReadOptions, Ring};

use crate::output::devices::{device_table, kernel_table};
use crate::output::units::counted;

const MAX_DEVICES: usize = 8;
const MAX_KERNELS: usize = 10;

/// The devices that a job's processes have used.
pub struct Devices {
    devices: Vec<DeviceSummary>,
    /// The totals over all the devices.
    kernels: Vec<DeviceKernel>,
}

impl Devices {
    /// Leaves out a ring that can't be read, which the rest of the summary reports.
    pub fn of(watched: &Watched) -> Self {
        let found = watched.paths.iter().filter_map(|path| read(path).ok());
        let mut devices = Vec::from_iter(found.flatten());
        devices.sort_by_key(|device| (device.role.rank_order(), device.ring.clone()));
        let kernels = DeviceSummary::sum_kernels(devices.iter().flat_map(|it| &it.kernels));
        Self { devices, kernels }
    }

    /// Returns the `kernels` that have not run only on devices.
    pub fn on_host<'a>(&self, kernels: &'a [KernelTime]) -> Vec<&'a KernelTime> {
        let counts: HashMap<_, _> =
            self.kernels.iter().map(|it| (&*it.name, it.executions)).collect();
        let on_devices = |id: &str| counts.get(id).copied().unwrap_or(0);
        kernels.iter().filter(|it| it.metrics.executions > on_devices(&it.id)).collect()
    }

    /// Returns the tables, or an empty string if there is no device.
    pub fn render(&self) -> String {
        let shown = Vec::from_iter(self.devices.iter().take(MAX_DEVICES));
        let names_rings = self.devices.windows(2).any(|pair| pair[0].ring != pair[1].ring);
        let mut text = device_table(&shown, names_rings);
        if let more @ 1.. = (self.devices.len() - shown.len()) as u64 {
            text += &format!(
                "`ringtap stats` shows {}\n",
                counted(more, "more device", "more devices")
            );
        }
        let kernels = kernel_table(&self.kernels, MAX_KERNELS);
        if !kernels.is_empty() {
            text += &format!("\n{kernels}");
        }
        let ended = self.kernels.iter().filter(|kernel| kernel.executions > 0).count();
        if let more @ 1.. = ended.saturating_sub(MAX_KERNELS) as u64 {
            text += &format!(
                "`ringtap stats` shows {}\n",
                counted(more, "more kernel", "more kernels")
            );
        }
        text.lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect()
    }
}

fn read(path: &Path) -> Result<Vec<DeviceSummary>, Error> {
    let ring = Ring::open(path, &ReadOptions::new())?;
    if ring.devices()?.is_empty() {
        return Ok(Vec::new());
    }
    let name = printable_path(path.file_name().map_or(path, Path::new));
    DeviceSummary::read(&ring, &name, &ring.kernels()?.unwrap_or_default().kernels)
}
