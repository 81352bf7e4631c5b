//! Finds a hang in a launch that found no room in the ring, and so shows only in its kernel's totals.

use std::collections::{BTreeMap, HashMap};

use ringtap_reader::{KernelEntry, Timeline};

use super::clocks::Moment;
use super::device_hang::{add_the_rest, has_failed_by_itself};
use super::failure::Failures;
use super::finding::{Case, Finding};
use super::stuck::FAR_LONGER;
use super::threads::Usual;
use super::{Verdict, device_words, words};

/// The launches that found no room, and have not ended.
#[derive(Debug, Clone, Default)]
pub(super) struct Unlisted {
    pub launches: u64,
    /// The ids of the kernels that they can be of.
    pub kernels: Vec<String>,
    /// The longest time that one of those has taken twice, or 0.
    long: u64,
}

impl Unlisted {
    /// Takes them out of `without_thread`, where the kernels' totals count them together with the executions
    /// on the host that have no known thread.
    pub fn take(
        without_thread: &mut BTreeMap<String, u64>,
        timeline: &Timeline,
        totals: &HashMap<&str, &KernelEntry>,
        on_devices: &foldhash::HashSet<&str>,
    ) -> Self {
        let sum = |counts: &BTreeMap<_, u64>| counts.values().copied().fold(0, u64::saturating_add);
        let times =
            |id: &str| totals.get(id).map(|it| &it.metrics.latency).filter(|it| it.count() > 0);
        let open = unaccounted(timeline);
        let (mut found, mut on_host): (BTreeMap<_, _>, BTreeMap<_, _>) =
            std::mem::take(without_thread)
                .into_iter()
                .partition(|(id, _)| on_devices.contains(&**id));
        // Nothing ties a kernel to a device before one of its launches has had room or has ended.
        if sum(&found) < open {
            found.extend(on_host.extract_if(.., |id, _| times(id).is_none()));
        }
        *without_thread = on_host;
        let launches = open.min(sum(&found));
        let kernels = Vec::from_iter(found.into_keys().filter(|_| launches > 0));
        let long = kernels.iter().filter_map(|id| times(id)).map(|it| Usual::of(it).long).max();
        Self { launches, kernels, long: long.unwrap_or(0) }
    }

    pub fn merge(&mut self, mut other: Self) {
        self.launches = self.launches.saturating_add(other.launches);
        self.kernels.append(&mut other.kernels);
        self.long = self.long.max(other.long);
    }
}

/// Returns at most how many launches that found no room are still open. A device's totals count every end, so
/// those that the slots don't account for are the ends of such launches.
fn unaccounted(timeline: &Timeline) -> u64 {
    let kernels = timeline.devices.iter().flat_map(|device| &device.kernels);
    let ends = kernels.flat_map(|it| [it.executions, it.unobserved]).fold(0, u64::saturating_add);
    let executions = timeline.devices.iter().flat_map(|device| &device.executions);
    let listed = executions.filter(|it| !it.state.is_open()).count() as u64;
    let in_slots = listed.saturating_add(timeline.launches_overwritten);
    timeline.launches_missed.saturating_sub(ends.saturating_sub(in_slots))
}

impl Case<'_> {
    /// Returns when a process that has only such launches open had been silent for long enough to be hung.
    fn hung_unlisted_at(&self, index: usize) -> Option<Moment> {
        let process = &self.job.processes[index];
        let unlisted = &process.devices.unlisted;
        let far_longer = unlisted.long.saturating_mul(FAR_LONGER);
        let limit = self.hang_after.unwrap_or(far_longer.max(self.patience));
        let is_hung = unlisted.launches > 0
            && self.device_stalls[index].is_none()
            && process.devices.busy.iter().all(|device| device.fronts.is_empty())
            && !process.has_succeeded()
            && !process.is_stopped
            && process.silence() >= limit
            && self.is_owner_silent(index);
        is_hung.then(|| Moment { process: index, time: process.active_at().saturating_add(limit) })
    }
}

pub(super) fn find<'a>(case: &Case<'a>, failures: &Failures) -> Option<Finding<'a>> {
    let processes = case.job.processes;
    let moments = Vec::from_iter((0..processes.len()).filter_map(|it| case.hung_unlisted_at(it)));
    let culprits = Vec::from_iter(moments.iter().map(|moment| moment.process));
    let hung_at = moments.into_iter().min_by_key(|&moment| case.clocks.estimate(moment))?;
    if !case.precedes_failures(hung_at, failures)
        || has_failed_by_itself(case, failures, |it| culprits.contains(&it))
    {
        return None;
    }
    let length = culprits.iter().map(|&it| processes[it].silence()).max()?;
    let what = words::sentence(&device_words::maybe_stuck(case, &culprits));
    let mut finding =
        Finding::new(Verdict::Hung, format!("HUNG for {}. {what}", words::duration(length)));
    finding.is_certain = false;
    finding.is_on_device = true;
    finding.duration = Some(length);
    finding.culprits = culprits;
    add_the_rest(case, failures, &mut finding);
    Some(finding)
}
