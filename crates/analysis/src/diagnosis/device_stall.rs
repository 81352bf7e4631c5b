//! Finds the launch that holds a process up, and for how long it has done so.

use super::devices::{DeviceState, Front};
use super::process::Process;
use super::stuck::FAR_LONGER;

/// What holds a device up. The firmest evidence of a fault is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    /// A kernel that waits for no other rank.
    Kernel,
    /// A collective's kernel, which waits for other ranks.
    Collective,
    /// A kernel that may be meant to run for ever.
    MaybePersistent,
    /// Nothing runs, but launches wait.
    NothingRuns,
}

/// Launches that are open while nothing begins or ends on any of their process's devices.
#[derive(Clone, Copy)]
pub(super) struct DeviceStall<'a> {
    pub process: usize,
    pub obstacle: Obstacle,
    pub device: &'a DeviceState,
    /// It is `None` if nothing runs.
    pub front: Option<&'a Front>,
    /// For how long the devices have made no progress.
    pub device_length: u64,
    /// From when, and for how long, the host has made none either.
    pub since: u64,
    pub length: u64,
    /// The length at which it is a hang.
    pub limit: u64,
}

impl<'a> DeviceStall<'a> {
    pub fn of(
        index: usize,
        process: &'a Process,
        patience: u64,
        hang_after: Option<u64>,
    ) -> Option<Self> {
        // A process that is stopped does not learn that its kernels have ended.
        if process.has_succeeded() || process.is_stopped {
            return None;
        }
        let devices = process.devices.busy.iter();
        let found =
            devices.filter_map(|device| Some((obstacle(process, device, patience)?, device)));
        let ((obstacle, front), device) = found.min_by_key(|((obstacle, _), _)| *obstacle)?;
        let launch =
            front.map(|it| &it.launch).or(device.waiting.kernels.first().map(|it| &it.0))?;
        let usual = front.and_then(|front| front.usual);
        // A kernel that has ended before is not persistent, so a thread that only logs does not excuse it.
        let counts = |id| usual.is_none() || [launch.thread, process.identity.pid].contains(&id);
        let threads = process.threads.iter().filter(|it| counts(it.thread.id));
        let device_since = process.devices.progress_at.max(launch.launched_at);
        let since = threads.map(|it| it.active_at).fold(device_since, u64::max);
        let far_longer = usual.map_or(0, |usual| usual.long.saturating_mul(FAR_LONGER));
        Some(Self {
            process: index,
            obstacle,
            device,
            front,
            device_length: process.last_seen.saturating_sub(device_since),
            since,
            length: process.last_seen.saturating_sub(since),
            limit: hang_after.unwrap_or(far_longer.max(patience)),
        })
    }

    /// Returns whether the device is known to be in a kernel that ought to end.
    pub fn is_firm(&self) -> bool {
        self.obstacle <= Obstacle::Collective
    }

    pub fn is_overdue(&self) -> bool {
        self.length >= self.limit
    }
}

fn obstacle<'a>(
    process: &Process,
    device: &'a DeviceState,
    patience: u64,
) -> Option<(Obstacle, Option<&'a Front>)> {
    if device.fronts.is_empty() {
        return (device.waiting.launches > 0).then_some((Obstacle::NothingRuns, None));
    }
    let fronts = device.fronts.iter().filter(|front| !is_persistent(process, front, patience));
    let classified = fronts.map(|front| match front {
        Front { is_collective: true, .. } => (Obstacle::Collective, Some(front)),
        Front { usual: None, queued: 0, is_overtaken: true, .. } => {
            (Obstacle::MaybePersistent, Some(front))
        }
        _ => (Obstacle::Kernel, Some(front)),
    });
    // A stream can wait for an earlier launch of another stream, as a computation does for a collective's
    // result. So unless the device says what runs, only the oldest launch is known not to be waiting.
    classified.min_by_key(|(obstacle, _)| match device.reports_starts {
        true => *obstacle,
        false => Obstacle::Collective.max(*obstacle),
    })
}

/// Returns whether the process went on for long beside a launch that has nothing queued behind it, and that is
/// not known ever to end. A collective's kernel that is left like that listens for a message.
pub(super) fn is_persistent(process: &Process, front: &Front, patience: u64) -> bool {
    let threads = process.threads.iter().map(|it| it.active_at);
    let progress_at = threads.fold(process.devices.progress_at, u64::max);
    front.queued == 0
        && (front.usual.is_none() || (front.is_collective && front.is_overtaken))
        && progress_at.saturating_sub(front.since()) >= patience
}
