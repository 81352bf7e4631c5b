//! What one process has open on its devices, in a form that is small enough to keep for thousands of ranks.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet};
use ringtap_export::display_name;
use ringtap_model::collectives::is_named_as_wait;
use ringtap_reader::{Device, DeviceExecution, KernelEntry, LaunchState, Timeline};

use super::device_missed::Unlisted;
use super::ranges::{HostRange, RingRanges};
use super::threads::Usual;
use crate::HostRanges;

/// How many streams, and how many names, are kept of one device. The oldest are kept.
pub(super) const KEPT_PER_DEVICE: usize = 32;
const COLLECTIVE_KERNELS: [&str; 4] =
    ["ncclDevKernel", "ncclKernel", "rcclGenericKernel", "mscclKernel"];

type Totals<'a> = std::collections::HashMap<&'a str, &'a KernelEntry>;

/// A launch whose end has not been seen.
#[derive(Debug, Clone)]
pub(super) struct Launch {
    pub id: Arc<str>,
    /// The id, demangled.
    pub name: String,
    pub stream: u32,
    pub launched_at: u64,
    /// The id of the thread that launched it, or 0.
    pub thread: u32,
    pub range: HostRange,
}

/// A launch that was seen running, or that is next in its stream on a device that does not report starts.
#[derive(Debug, Clone)]
pub(super) struct Front {
    pub launch: Launch,
    /// When it began, if it was seen running.
    pub started_at: Option<u64>,
    /// How many launches of its stream have not been seen running, apart from itself.
    pub queued: u64,
    /// Whether something that was launched later has succeeded.
    pub is_overtaken: bool,
    /// Whether it is a collective's kernel, which runs until the other ranks have arrived.
    pub is_collective: bool,
    pub usual: Option<Usual>,
}

impl Front {
    /// Returns the earliest time from which it can have been running.
    pub fn since(&self) -> u64 {
        self.started_at.unwrap_or(self.launch.launched_at)
    }
}

/// Some launches, counted by their kernels.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    /// Each kernel's oldest launch, and its number of launches. The oldest is first.
    pub kernels: Vec<(Launch, u64)>,
    /// How many kernels there are, with those that were not kept.
    pub distinct: usize,
    pub launches: u64,
}

#[derive(Debug, Clone)]
pub(super) struct DeviceState {
    pub name: String,
    pub reports_starts: bool,
    /// They are in the order of their launches.
    pub fronts: Vec<Front>,
    /// The launches that are known not to have begun.
    pub waiting: Tally,
    /// The launches that may or may not have begun, and may even have ended.
    pub unsure: Tally,
    /// How many of those come after a launch of their stream that was seen running.
    pub behind: u64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Devices {
    /// The devices that have a launch whose end has not been seen.
    pub busy: Vec<DeviceState>,
    pub is_any_used: bool,
    /// When an execution last began or ended, or 0.
    pub progress_at: u64,
    /// The same for the launches of each thread.
    progress_of_threads: HashMap<u32, u64>,
    /// When the latest launch was made, or 0.
    pub launched_at: u64,
    pub open: u64,
    pub missed: u64,
    pub dropped: u64,
    pub unlisted: Unlisted,
    /// The ranges of each ring, for the launches of the others.
    ranges: Vec<RingRanges>,
}

impl Devices {
    pub fn of(timeline: &Timeline, totals: &Totals, has_ended: bool, gone_by: Option<u64>) -> Self {
        let ring_ranges = RingRanges::of(timeline, gone_by);
        let mut devices = Self { missed: timeline.launches_missed, ..Self::default() };
        for device in &timeline.devices {
            devices.add_activity(device);
        }
        let executions = || timeline.devices.iter().flat_map(|device| &device.executions);
        let is_unended = |it: &DeviceExecution| {
            // A process that is on its way out stops watching whatever it still has open.
            it.state.is_open() || (has_ended && it.state == LaunchState::Unobserved)
        };
        if executions().any(is_unended) {
            let succeeded = executions().filter(|it| it.state == LaunchState::Succeeded);
            let reader = Reader {
                totals,
                ranges: HostRanges::of(timeline),
                ring_ranges: &ring_ranges,
                last_success_launched_at: succeeded.map(|it| it.launched_unix_ns).max(),
            };
            devices
                .busy
                .extend(timeline.devices.iter().filter_map(|it| reader.state(it, is_unended)));
        }
        devices.ranges.push(ring_ranges);
        devices
    }

    fn add_activity(&mut self, device: &Device) {
        self.is_any_used = true;
        self.dropped = self.dropped.saturating_add(device.dropped);
        // The total also covers launches that found no room, but a running execution extends it to the present.
        if device.executions.iter().all(|it| it.state != LaunchState::Running) {
            self.progress_at = self.progress_at.max(device.busy_until_unix_ns);
        }
        for execution in &device.executions {
            self.open += u64::from(execution.state.is_open());
            self.launched_at = self.launched_at.max(execution.launched_unix_ns);
            let progress_at = match execution.state {
                LaunchState::Running => execution.start_unix_ns.unwrap_or(0),
                LaunchState::Succeeded => execution.end_unix_ns(),
                // A launch that was refused never reached the device.
                LaunchState::Failed if execution.duration_ns > 0 => execution.end_unix_ns(),
                _ => continue,
            };
            self.add_progress(execution.thread.id, progress_at);
        }
    }

    fn add_progress(&mut self, thread: u32, time: u64) {
        self.progress_at = self.progress_at.max(time);
        let of_thread = self.progress_of_threads.entry(thread).or_default();
        *of_thread = time.max(*of_thread);
    }

    pub fn merge(&mut self, mut other: Self) {
        self.look_for_ranges_in(&other.ranges);
        other.look_for_ranges_in(&self.ranges);
        self.ranges.append(&mut other.ranges);
        self.unlisted.merge(other.unlisted);
        self.busy.append(&mut other.busy);
        self.is_any_used |= other.is_any_used;
        self.progress_at = self.progress_at.max(other.progress_at);
        for (thread, time) in other.progress_of_threads {
            self.add_progress(thread, time);
        }
        self.launched_at = self.launched_at.max(other.launched_at);
        self.open += other.open;
        self.missed = self.missed.saturating_add(other.missed);
        self.dropped = self.dropped.saturating_add(other.dropped);
    }

    fn look_for_ranges_in(&mut self, rings: &[RingRanges]) {
        for DeviceState { fronts, waiting, unsure, .. } in &mut self.busy {
            let tallied = waiting.kernels.iter_mut().chain(&mut unsure.kernels).map(|it| &mut it.0);
            for launch in fronts.iter_mut().map(|it| &mut it.launch).chain(tallied) {
                for ring in rings {
                    launch.range.combine(ring.find(launch.thread, launch.launched_at));
                }
            }
        }
    }

    /// Returns when something was last launched, began or ended, or 0.
    pub fn active_at(&self) -> u64 {
        self.progress_at.max(self.launched_at)
    }

    /// Returns when something that this thread had launched last began or ended, or 0.
    pub fn progress_of(&self, thread: u32) -> u64 {
        self.progress_of_threads.get(&thread).copied().unwrap_or(0)
    }

    pub fn has_losses(&self) -> bool {
        self.missed > 0 || self.dropped > 0
    }
}

struct Reader<'a> {
    totals: &'a Totals<'a>,
    ranges: HostRanges,
    ring_ranges: &'a RingRanges,
    last_success_launched_at: Option<u64>,
}

impl Reader<'_> {
    fn state(
        &self,
        device: &Device,
        is_unended: impl Fn(&DeviceExecution) -> bool,
    ) -> Option<DeviceState> {
        // An execution whose launch was not seen has no known place in its stream.
        let executions = device.executions.iter().enumerate();
        let succeeded = executions
            .clone()
            .filter(|(_, it)| it.state == LaunchState::Succeeded && it.thread.id != 0);
        let last_successes = HashMap::<_, _>::from_iter(succeeded.map(|(at, it)| (it.stream, at)));
        let mut fronts = Vec::new();
        let mut waiting = Vec::new();
        let mut unsure = Vec::new();
        let mut running = HashSet::default();
        let mut behind = 0;
        // Each stream that has an open launch, with the number that are queued behind its front.
        let mut queues = HashMap::<u32, u64>::new();
        for (place, execution) in executions.filter(|(_, it)| is_unended(it)) {
            let is_passed = last_successes.get(&execution.stream).is_some_and(|&last| last > place);
            let unsure_before = unsure.len();
            match execution.state {
                LaunchState::Running => {
                    running.insert(execution.stream);
                    fronts.push(execution);
                    queues.entry(execution.stream).or_default();
                }
                LaunchState::Launched if device.reports_starts => {
                    waiting.push(execution);
                    *queues.entry(execution.stream).or_default() += 1;
                }
                // A stream is in order, so this one has ended, and the record of that was lost.
                _ if is_passed => {}
                LaunchState::Launched => {
                    unsure.push(execution);
                    queues
                        .entry(execution.stream)
                        .and_modify(|queued| *queued += 1)
                        .or_insert_with(|| {
                            fronts.push(execution);
                            0
                        });
                }
                _ => unsure.push(execution),
            }
            behind +=
                u64::from(unsure.len() > unsure_before && running.contains(&execution.stream));
        }
        // What was seen running has nothing left ahead of it in its stream.
        fronts.retain(|it| it.state == LaunchState::Running || !running.contains(&it.stream));
        fronts.truncate(KEPT_PER_DEVICE);
        (fronts.len() + waiting.len() + unsure.len() > 0).then(|| DeviceState {
            name: device.name.clone(),
            behind,
            reports_starts: device.reports_starts,
            fronts: fronts.iter().map(|it| self.front(it, queues[&it.stream])).collect(),
            waiting: self.tally(&waiting),
            unsure: self.tally(&unsure),
        })
    }

    fn front(&self, execution: &DeviceExecution, queued: u64) -> Front {
        let launch = self.launch(execution);
        let times = self.totals.get(&*execution.name).map(|kernel| &kernel.metrics.latency);
        Front {
            started_at: execution.start_unix_ns.filter(|_| execution.state == LaunchState::Running),
            queued,
            is_overtaken: self.last_success_launched_at > Some(execution.launched_unix_ns),
            is_collective: is_collective_kernel(&launch.name),
            usual: times.filter(|times| times.count() > 0).map(Usual::of),
            launch,
        }
    }

    fn tally(&self, executions: &[&DeviceExecution]) -> Tally {
        let mut places = HashMap::<&str, usize>::new();
        let mut kernels = Vec::new();
        for execution in executions {
            let next = places.len();
            let place = *places.entry(&execution.name).or_insert(next);
            if place == next && place < KEPT_PER_DEVICE {
                kernels.push((self.launch(execution), 0));
            }
            if let Some((_, count)) = kernels.get_mut(place) {
                *count += 1;
            }
        }
        Tally { kernels, distinct: places.len(), launches: executions.len() as u64 }
    }

    fn launch(&self, execution: &DeviceExecution) -> Launch {
        let (thread, launched_at) = (execution.thread.id, execution.launched_unix_ns);
        let range = match self.ranges.find(execution) {
            Some(it) => HostRange::Named { name: it.name.clone(), start: it.start_unix_ns },
            None if self.ring_ranges.may_have_lost(thread, launched_at) => HostRange::Unknown,
            None => HostRange::Outside,
        };
        Launch {
            id: execution.name.clone(),
            name: display_name(&execution.name).into_owned(),
            stream: execution.stream,
            launched_at,
            thread,
            range,
        }
    }
}

/// Takes a demangled name. A template's arguments say nothing of what the kernel does.
fn is_collective_kernel(name: &str) -> bool {
    let name = name.split('<').next().unwrap_or_default();
    // A name that could not be demangled still has the prefix within it.
    COLLECTIVE_KERNELS.iter().any(|prefix| name.contains(prefix)) || is_named_as_wait(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collectives_kernel_is_known_whether_or_not_it_is_mangled() {
        let is_collective = |id: &str| is_collective_kernel(&display_name(id));
        for id in [
            "ncclDevKernel_SendRecv",
            "ncclKernel_Reduce_RING_LL_Sum_float(ncclWorkElem)",
            "_Z22ncclDevKernel_SendRecv24ncclDevKernelArgsStorageILm4096EE",
            "_Z22ncclDevKernel_SendRecv24ncclDevKer",
            "(anonymous namespace)::one_shot_all_reduce<float>",
        ] {
            assert!(is_collective(id), "{id}");
        }
        for id in ["reduce", "gather", "at::native::reduce_kernel<512>", "gemm<cutlass::Barrier>"] {
            assert!(!is_collective(id), "{id}");
        }
    }
}
