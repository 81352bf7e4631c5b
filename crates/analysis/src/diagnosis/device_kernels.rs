//! Which kernels a process is running, may be running, or has waiting, as far as the files can tell.

use super::devices::{DeviceState, Front, Launch, Tally};
use super::finding::Case;
use super::process::Life;
use super::ranges::HostRange;
use super::report::DeviceKernelReport;

/// A process's report lists this many kernels.
const MOST_REPORTED: usize = 32;

/// What one device is doing.
pub(super) struct DeviceKernels<'a> {
    pub device: &'a DeviceState,
    pub running: Vec<&'a Front>,
    pub candidates: Candidates<'a>,
}

/// What may be running, apart from what was seen to.
pub(super) enum Candidates<'a> {
    /// Every end has had time to be reported, so only the oldest open launch of a stream can be running.
    Fronts(Vec<&'a Front>),
    /// The latest ends are missing, so any of these may be running, or none.
    Any(&'a Tally),
}

impl<'a> Case<'a> {
    /// Returns the devices that have something open. The one that holds the process up is first.
    pub fn device_kernels(&self, index: usize, is_in_hang: bool) -> Vec<DeviceKernels<'a>> {
        let process = &self.job.processes[index];
        if process.has_succeeded() {
            return Vec::new();
        }
        let stall = self.device_stalls[index].as_ref();
        // A stall can have ended just before a crash, so afterwards it only says where a hang was.
        let is_settled = stall.is_some_and(|it| self.is_settled(it))
            && (process.life == Life::Running || is_in_hang);
        let mut found = Vec::from_iter(process.devices.busy.iter().map(|device| {
            let (running, next) = device.fronts.iter().partition(|it| it.started_at.is_some());
            let candidates = match is_settled && !device.fronts.is_empty() {
                true => Candidates::Fronts(next),
                false => Candidates::Any(&device.unsure),
            };
            DeviceKernels { device, running, candidates }
        }));
        found.sort_by_key(|it| stall.is_none_or(|stall| !std::ptr::eq(stall.device, it.device)));
        found
    }
}

/// Returns the running kernels, then the candidates, and then those that wait.
pub(super) fn reports(devices: &[DeviceKernels], last_seen: u64) -> Vec<DeviceKernelReport> {
    let running = devices.iter().flat_map(|kernels| {
        kernels.running.iter().map(|front| DeviceKernelReport {
            start_unix_ns: front.started_at,
            duration_ns: Some(last_seen.saturating_sub(front.since())),
            ..report(kernels.device, "running", &front.launch, 1)
        })
    });
    let candidates = devices.iter().flat_map(|kernels| {
        let launches: Vec<_> = match &kernels.candidates {
            Candidates::Fronts(fronts) => fronts.iter().map(|front| (&front.launch, 1)).collect(),
            Candidates::Any(tally) => {
                tally.kernels.iter().map(|(it, count)| (it, *count)).collect()
            }
        };
        launches.into_iter().map(|(it, count)| report(kernels.device, "candidate", it, count))
    });
    let waiting = devices.iter().flat_map(|DeviceKernels { device, .. }| {
        device.waiting.kernels.iter().map(|(it, count)| report(device, "waiting", it, *count))
    });
    running.chain(candidates).chain(waiting).take(MOST_REPORTED).collect()
}

fn report(
    device: &DeviceState,
    state: &'static str,
    launch: &Launch,
    launches: u64,
) -> DeviceKernelReport {
    DeviceKernelReport {
        state,
        name: launch.id.to_string(),
        display_name: launch.name.clone(),
        device: device.name.clone(),
        launches,
        stream: launch.stream,
        thread_id: Some(launch.thread).filter(|&id| id != 0),
        host_range: match &launch.range {
            HostRange::Named { name, .. } => Some(name.to_string()),
            _ => None,
        },
        host_range_known: launch.range != HostRange::Unknown,
        launched_unix_ns: launch.launched_at,
        start_unix_ns: None,
        duration_ns: None,
    }
}
