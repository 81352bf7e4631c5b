//! What one process has open on its devices, in a form that is small enough to keep for thousands of ranks.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet};
use ringtap_export::display_name;
use ringtap_model::collectives::is_named_as_wait;
use ringtap_reader::{ActivityKind, Device, DeviceExecution, KernelEntry, LaunchState, Timeline};

use super::threads::Usual;
use crate::HostRanges;

/// How many streams, and how many names, are kept of one device. The oldest are kept.
pub(super) const KEPT_PER_DEVICE: usize = 32;
const COLLECTIVE_KERNELS: [&str; 4] =
    ["ncclDevKernel", "ncclKernel", "rcclGenericKernel", "mscclKernel"];

type Totals<'a> = std::collections::HashMap<&'a str, &'a KernelEntry>;

/// The range on the host that a launch was made in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum HostRange {
    Named(Arc<str>),
    /// Its thread was in no range.
    Outside,
    /// The ring may have lost the range, or the launch was not seen.
    Unknown,
}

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
}

impl Devices {
    pub fn of(timeline: &Timeline, totals: &Totals, has_ended: bool) -> Self {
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
                timeline,
                totals,
                ranges: HostRanges::of(timeline),
                last_success_launched_at: succeeded.map(|it| it.launched_unix_ns).max(),
            };
            devices
                .busy
                .extend(timeline.devices.iter().filter_map(|it| reader.state(it, is_unended)));
        }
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
    timeline: &'a Timeline,
    totals: &'a Totals<'a>,
    ranges: HostRanges,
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
        // Each stream that has an open launch, with the number that are queued behind its front.
        let mut queues = HashMap::<u32, u64>::new();
        for (place, execution) in executions.filter(|(_, it)| is_unended(it)) {
            let is_passed = last_successes.get(&execution.stream).is_some_and(|&last| last > place);
            match execution.state {
                LaunchState::Running => {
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
        }
        // What was seen running has nothing left ahead of it in its stream.
        let running = fronts.iter().filter(|it| it.state == LaunchState::Running);
        let running = HashSet::from_iter(running.map(|it| it.stream));
        fronts.retain(|it| it.state == LaunchState::Running || !running.contains(&it.stream));
        fronts.truncate(KEPT_PER_DEVICE);
        (fronts.len() + waiting.len() + unsure.len() > 0).then(|| DeviceState {
            name: device.name.clone(),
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
        let range = match self.ranges.find(execution) {
            Some(range) => HostRange::Named(range.name.clone()),
            None if self.may_have_lost_range(execution) => HostRange::Unknown,
            None => HostRange::Outside,
        };
        Launch {
            id: execution.name.clone(),
            name: display_name(&execution.name).into_owned(),
            stream: execution.stream,
            launched_at: execution.launched_unix_ns,
            thread: execution.thread.id,
            range,
        }
    }

    fn may_have_lost_range(&self, execution: &DeviceExecution) -> bool {
        let Timeline { threads, missed, overwritten, spans_overwritten, .. } = self.timeline;
        let thread = threads.iter().find(|it| it.thread.id == execution.thread.id);
        // Spans, collectives and the rest are each overwritten in their own order.
        let goes_back = |is_of_spans: bool| {
            let finished = thread.iter().flat_map(|thread| &thread.finished);
            let mut kept = finished.filter(|it| {
                it.collective.is_none() && (it.kind == ActivityKind::Span) == is_of_spans
            });
            kept.next().is_some_and(|oldest| oldest.end_unix_ns() < execution.launched_unix_ns)
        };
        execution.thread.id == 0
            || *missed > 0
            || (*overwritten > 0 && !goes_back(false))
            || (*spans_overwritten > 0 && !goes_back(true))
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
