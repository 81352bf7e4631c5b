//! Finds a hang on a device, and weighs it against what the hosts' threads show.
//!
//! A host runs ahead of its device. So which collectives a rank has entered, and which range it is blocked
//! in, can both point at a rank that is only waiting.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::clocks::Moment;
use super::device_stall::{DeviceStall, Obstacle};
use super::failure::{Failures, Kind};
use super::finding::{Case, Finding};
use super::hang::SHORTEST_STALL;
use super::process::Life;
use super::{Verdict, device_words, places, words};

/// SIGILL, SIGBUS, SIGFPE and SIGSEGV.
const FAULTS: [i32; 4] = [4, 7, 8, 11];
/// A runtime can hold back the ends of kernels while a later kernel runs. CUDA's hook fetches them within this time.
const LATEST_END: u64 = 5 * words::SECOND;

impl<'a> Case<'a> {
    /// Returns whether a stall has lasted so long that the launches that look open really are.
    pub fn is_settled(&self, stall: &DeviceStall) -> bool {
        stall.device_length >= LATEST_END.min(self.patience)
    }

    /// Returns the process's stall, if its device has been held up for some time by this `obstacle`.
    pub fn stalled_by(&self, process: usize, obstacle: Obstacle) -> Option<&DeviceStall<'a>> {
        let stall = self.device_stalls[process].as_ref();
        stall.filter(|it| it.obstacle == obstacle && self.is_settled(it))
    }

    pub fn waits_on_device(&self, process: usize) -> bool {
        self.stalled_by(process, Obstacle::Collective).is_some()
    }

    pub fn is_in_collective(&self, process: usize) -> bool {
        self.waits.main(process).is_some() || self.waits_on_device(process)
    }

    fn waits_on_host(&self, process: usize) -> bool {
        let mut waits = self.waits.of_process(process);
        !self.job.processes[process].is_stopped
            && waits
                .any(|wait| !wait.is_standing && wait.length >= SHORTEST_STALL.min(self.patience))
    }

    fn all_stalled_by(&self, obstacle: Obstacle) -> Vec<&DeviceStall<'a>> {
        (0..self.job.processes.len()).filter_map(|it| self.stalled_by(it, obstacle)).collect()
    }

    /// Returns the ranks that are seen neither to wait nor to be in a kernel.
    fn ranks_elsewhere(&self) -> impl Iterator<Item = usize> {
        self.job.by_rank.values().copied().filter(|&rank| {
            self.stalled_by(rank, Obstacle::Kernel).is_none()
                && !self.waits_on_device(rank)
                && !self.waits_on_host(rank)
        })
    }

    fn is_silent(&self, process: usize) -> bool {
        self.job.processes[process].silence() >= self.patience / 2
    }

    /// While a rank gets on with its work, a child that is held up is no harm to it.
    pub fn is_owner_silent(&self, process: usize) -> bool {
        let rank = self.job.processes[process].identity.role.child_of_rank;
        rank.and(self.job.parents[process]).is_none_or(|owner| self.is_silent(owner))
    }

    fn is_hung_on_device(&self, stall: &DeviceStall) -> bool {
        let process = &self.job.processes[stall.process];
        // The work that the host has since gone on to may be what its launches are waiting for.
        let mut work = process.threads.iter().filter_map(|it| it.open.as_ref());
        let is_host_late = stall.obstacle == Obstacle::NothingRuns
            && work.any(|open| open.start > process.devices.launched_at);
        stall.is_overdue() && !is_host_late && self.is_owner_silent(stall.process)
    }
}

/// `on_host` is the hang that the collectives or the threads show.
pub(super) fn find<'a>(
    case: &Case<'a>,
    failures: &Failures,
    on_host: Option<Finding<'a>>,
) -> Option<Finding<'a>> {
    let overdue = overdue_before_failures(case, failures);
    let lengths = overdue.iter().map(|stall| stall.length);
    let length = lengths.chain(on_host.as_ref().map(|it| it.duration.unwrap_or(0))).max()?;
    let working = case.all_stalled_by(Obstacle::Kernel);
    let waiting = case.all_stalled_by(Obstacle::Collective);
    let named_on_host = on_host.as_ref().filter(|it| it.verdict == Verdict::Hung);
    let named_on_host = named_on_host.map_or(&[][..], |it| &it.culprits);
    let is_held_by_device =
        |&it: &usize| case.waits_on_device(it) || case.stalled_by(it, Obstacle::Kernel).is_some();
    let does_host_stand = !named_on_host.is_empty() && !named_on_host.iter().any(is_held_by_device);

    let mut finding = if does_host_stand {
        return on_host.map(|finding| add_stalls(case, finding, &working, &waiting));
    } else if !working.is_empty() {
        blame_kernels(case, &working, length)
    } else if waiting.is_empty() {
        if on_host.is_some() {
            return on_host;
        }
        blame_kernels(case, &overdue, length)
    } else if case.job.processes.len() == 1 && case.job.missing_ranks.is_empty() {
        blame_kernels(case, &waiting, length)
    } else {
        let suspects = absentees(case, named_on_host);
        match on_host {
            Some(it)
                if it.verdict == Verdict::Mismatch
                    || (suspects.is_empty() && it.culprits.is_empty()) =>
            {
                return Some(add_stalls(case, it, &[], &waiting));
            }
            _ => blame_absentees(case, suspects, &waiting, length),
        }
    };
    finding.duration = Some(length);
    finding.is_on_device = true;
    add_the_rest(case, failures, &mut finding);
    Some(finding)
}

/// Returns the stalls that are hangs, or none if a failure came first.
fn overdue_before_failures<'c, 'a>(
    case: &'c Case<'a>,
    failures: &Failures,
) -> Vec<&'c DeviceStall<'a>> {
    let stalls = case.device_stalls.iter().flatten();
    let overdue = Vec::from_iter(stalls.filter(|stall| case.is_hung_on_device(stall)));
    let hung_at = overdue
        .iter()
        .map(|it| Moment { process: it.process, time: it.since.saturating_add(it.limit) });
    let hung_at = hung_at.min_by_key(|&moment| case.clocks.estimate(moment));
    let is_first = hung_at.is_some_and(|moment| case.precedes_failures(moment, failures));
    let is_overdue = |process| overdue.iter().any(|it| it.process == process);
    if is_first && !has_failed_by_itself(case, failures, is_overdue) { overdue } else { Vec::new() }
}

/// A long kernel that ends in an error or a bad access has failed, and did not hang.
pub(super) fn has_failed_by_itself(
    case: &Case,
    failures: &Failures,
    is_overdue: impl Fn(usize) -> bool,
) -> bool {
    failures.all.first().is_some_and(|first| {
        let signal = case.job.processes[first.process].signal;
        let is_own = (first.kind == Kind::Error && !first.is_in_collective)
            || signal.is_some_and(|signal| FAULTS.contains(&signal));
        is_own && !case.waits_on_device(first.process) && is_overdue(first.process)
    })
}

/// Adds what the devices show to a hang whose culprits are held up by something else.
fn add_stalls<'a>(
    case: &Case,
    mut finding: Finding<'a>,
    working: &[&DeviceStall],
    waiting: &[&DeviceStall],
) -> Finding<'a> {
    let mut waiters = BTreeSet::from_iter(finding.waiting.iter().copied());
    // A rank that waits for the culprit may do so in a graph, or in a kernel of any name.
    let others =
        Vec::from_iter(working.iter().copied().filter(|it| !waiters.contains(&it.process)));
    if !others.is_empty() {
        finding
            .explain(format!("the cause may also be that {}", device_words::stuck(case, &others)));
        finding.is_certain = false;
        finding.culprits.extend(others.iter().map(|it| it.process));
    }
    let culprits = HashSet::<_>::from_iter(finding.culprits.iter().copied());
    let is_new = |it: &&DeviceStall| !culprits.contains(&it.process) && waiters.insert(it.process);
    let unmentioned = Vec::from_iter(waiting.iter().copied().filter(is_new));
    if !unmentioned.is_empty() {
        finding.explain(device_words::waiting(case, &unmentioned));
    }
    finding.waiting = waiters.into_iter().collect();
    finding.victims.retain(|it| !culprits.contains(it));
    finding
}

fn blame_kernels<'a>(case: &Case, stalls: &[&DeviceStall], length: u64) -> Finding<'a> {
    let job = &case.job;
    let what = words::sentence(&device_words::stuck(case, stalls));
    let mut finding =
        Finding::new(Verdict::Hung, format!("HUNG for {}. {what}", words::duration(length)));
    finding.culprits = rarest_kernel_first(stalls);
    if let [stall] = stalls {
        if let Some(front) = stall.front.filter(|front| front.usual.is_none()) {
            let name = device_words::name(&front.launch);
            finding
                .explain(format!("the process has never finished {name}, so it may only be long"));
        }
        if job.processes[stall.process].threads.iter().any(|thread| thread.open.is_some()) {
            finding.explain(case.whereabouts(stall.process));
        }
    }
    let has_ranks = job.by_rank.len() > 1 || !job.missing_ranks.is_empty();
    let is_awaited =
        job.by_rank.values().any(|&it| case.waits_on_device(it) || case.waits_on_host(it));
    if has_ranks && (stalls.len() > 1 || (!is_awaited && !job.missing_ranks.is_empty())) {
        finding.explain(
            "a kernel or a graph can wait for other ranks, so the fault may lie elsewhere",
        );
        finding.is_certain = false;
    }
    let blamed = HashSet::<_>::from_iter(finding.culprits.iter().copied());
    let is_suspect = |rank: &usize| {
        !blamed.contains(rank) && case.is_silent(*rank) && !job.processes[*rank].has_succeeded()
    };
    let suspects = Vec::from_iter(case.ranks_elsewhere().filter(is_suspect));
    if !suspects.is_empty() {
        let who = job.names(&suspects);
        finding
            .explain(format!("{who} went silent too, and the files can't tell who waits for whom"));
        finding.is_certain = false;
        finding.culprits.extend(suspects);
    }
    // A launch that only looks open proves no hang.
    finding.is_certain &= stalls.iter().all(|stall| {
        let is_seen = stall.front.is_some_and(|front| front.started_at.is_some());
        is_seen || !job.processes[stall.process].devices.has_losses()
    });
    finding
}

/// Many ranks in one kernel are more likely to be waiting in it than one rank is in another.
fn rarest_kernel_first(stalls: &[&DeviceStall]) -> Vec<usize> {
    let kernel = |stall: &DeviceStall| stall.front.map(|front| front.launch.id.clone());
    let mut counts = HashMap::<_, usize>::new();
    for stall in stalls {
        *counts.entry(kernel(stall)).or_default() += 1;
    }
    let mut stalls = stalls.to_vec();
    stalls.sort_by_cached_key(|stall| counts[&kernel(stall)]);
    stalls.iter().map(|stall| stall.process).collect()
}

/// Adds the processes that are still stuck in a kernel to a job's failure.
pub(super) fn add_to_failure(case: &Case, finding: &mut Finding) {
    let processes = case.job.processes;
    let culprits = HashSet::<_>::from_iter(finding.culprits.iter().copied());
    let mut stuck = case.all_stalled_by(Obstacle::Kernel);
    stuck.retain(|it| {
        it.is_overdue()
            && processes[it.process].life == Life::Running
            && !culprits.contains(&it.process)
    });
    if stuck.is_empty() {
        return;
    }
    finding.explain(device_words::stuck(case, &stuck));
    // With no witness, nothing shows for how long a process had waited when it was killed.
    let may_have_waited = |&it: &usize| {
        let is_waiting =
            case.device_stalls[it].is_some_and(|it| it.obstacle == Obstacle::Collective);
        is_waiting && processes[it].life == Life::Crashed && processes[it].gone_by.is_none()
    };
    if culprits.iter().all(may_have_waited) {
        finding.explain("the files don't show which came first");
        finding.is_certain = false;
        finding.culprits.extend(stuck.iter().map(|it| it.process));
    }
}

/// Returns the ranks that the collectives' kernels are most likely waiting for.
fn absentees(case: &Case, named_on_host: &[usize]) -> Vec<usize> {
    let named = named_on_host.iter().copied().filter(|&it| !case.waits_on_device(it));
    let is_gone = |&it: &usize| case.is_silent(it) || case.job.processes[it].has_ended();
    let gone = case.ranks_elsewhere().filter(is_gone);
    // A rank that is at work says little while other ranks can't be seen at all.
    let busy = case.ranks_elsewhere().filter(|_| case.job.missing_ranks.is_empty());
    let choices = [Vec::from_iter(named), Vec::from_iter(gone), Vec::from_iter(busy)];
    choices.into_iter().find(|ranks| !ranks.is_empty()).unwrap_or_default()
}

fn blame_absentees<'a>(
    case: &Case<'a>,
    suspects: Vec<usize>,
    waiting: &[&DeviceStall],
    length: u64,
) -> Finding<'a> {
    let job = &case.job;
    let length = words::duration(length);
    let Some(&first) = suspects.first() else {
        let what = words::sentence(&device_words::waiting(case, waiting));
        if !job.missing_ranks.is_empty() {
            let mut finding = Finding::new(Verdict::Unknown, format!("UNKNOWN. {what}"));
            let missing = words::ranks(&job.missing_ranks);
            finding
                .explain(format!("that is a hang of {length}, and its cause may lie in {missing}"));
            return finding;
        }
        let mut finding = Finding::new(Verdict::Hung, format!("HUNG for {length}. {what}"));
        finding.explain("the files can't tell which rank is at fault, and it may be the network");
        finding.is_certain = false;
        return finding;
    };
    let (who, has) =
        (words::capitalized(&job.names(&suspects)), words::agree(suspects.len(), "has", "have"));
    let conclusion =
        format!("HUNG for {length}. {who} {has} not joined a collective on the device.");
    let mut finding = Finding::new(Verdict::Hung, conclusion);
    let process = &job.processes[first];
    let is_busy = !process.has_ended() && !case.is_silent(first);
    finding.is_certain = suspects.len() == 1
        && job.missing_ranks.is_empty()
        && !is_busy
        && process.devices.missed == 0;
    if suspects.len() == 1 {
        if process.is_stopped || process.has_ended() {
            finding.explain(format!("it {}", places::fate(process)));
        }
        finding.explain(case.whereabouts(first));
        if is_busy {
            finding.explain("it is still recording, so it may only be busy");
        }
    }
    finding.culprits = suspects;
    finding
}

/// Adds the processes that wait, and those that have failed since.
pub(super) fn add_the_rest(case: &Case, failures: &Failures, finding: &mut Finding) {
    let culprits = HashSet::<_>::from_iter(finding.culprits.iter().copied());
    let is_other = |process: &usize| !culprits.contains(process);
    let others = (0..case.job.processes.len()).filter(is_other);
    finding.waiting =
        others.filter(|&it| case.waits_on_device(it) || case.waits_on_host(it)).collect();
    finding.victims = failures.all.iter().map(|it| it.process).filter(is_other).collect();
    if culprits.is_empty() {
        return;
    }
    let mut on_device = case.all_stalled_by(Obstacle::Collective);
    on_device.retain(|stall| is_other(&stall.process));
    if !on_device.is_empty() {
        finding.explain(device_words::waiting(case, &on_device));
    }
    let on_host =
        Vec::from_iter(finding.waiting.iter().copied().filter(|&it| !case.waits_on_device(it)));
    if !on_host.is_empty() {
        let is_running = on_host.iter().any(|&it| case.job.processes[it].life == Life::Running);
        let verb = if is_running { words::agree(on_host.len(), "waits", "wait") } else { "waited" };
        finding.explain(format!("{} {verb} in a collective", case.job.names(&on_host)));
    }
}
