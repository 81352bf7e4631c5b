//! Finds processes that hang with no recorded collective to show it: those that are stopped, and those
//! that have been in one execution or span for far longer than usual.

use std::collections::HashSet;

use ringtap_model::collectives::is_named_as_wait_in_rank;

use super::Verdict;
use super::clocks::Moment;
use super::failure::{Failures, Kind};
use super::finding::{Case, DEFAULT_PATIENCE, Finding};
use super::hang::SHORTEST_STALL;
use super::places::Place;
use super::process::{Life, Process};
use super::threads::{Open, ThreadState};
use super::words;
use crate::stragglers::is_waiting;

/// Work is stuck once it has taken this many times as long as it has ever taken twice.
pub(super) const FAR_LONGER: u64 = 3;

struct Stuck<'a> {
    process: usize,
    /// It is `None` for a stopped process that has nothing open.
    work: Option<(&'a ThreadState, &'a Open)>,
    since: u64,
    length: u64,
    /// When it had been stuck for long enough to be hung.
    hung_at: u64,
}

impl Stuck<'_> {
    fn is_waiting(&self, case: &Case) -> bool {
        let process = &case.job.processes[self.process];
        !process.is_stopped
            && self.work.is_some_and(|(_, open)| is_waiting(&process.identity.role, &open.name))
    }
}

impl<'a> Case<'a> {
    fn stuck(&self, index: usize, was_interrupted: bool) -> Option<Stuck<'a>> {
        let patience = self.patience;
        let process = &self.job.processes[index];
        // While a rank gets on with its collectives, a thread or a child that waits is no harm to it.
        let is_child = process.identity.role.child_of_rank.is_some();
        let owner = self.job.parents[index]
            .filter(|_| is_child)
            .map_or(process, |it| &self.job.processes[it]);
        let last_call = owner.calls().map(|call| call.start).max().unwrap_or(0);
        let busy_until = if is_child { owner.active_at() } else { last_call };
        if process.has_succeeded() || process.last_seen.saturating_sub(busy_until) < patience {
            return None;
        }
        let is_waiting = self
            .waits
            .of_process(index)
            .any(|wait| wait.length >= SHORTEST_STALL && !wait.is_standing);
        let is_idle =
            |state: &ThreadState| process.last_seen.saturating_sub(state.active_at) >= patience;
        // While the main thread goes on, another is most likely a worker that waits for a task.
        let is_main_busy = process.thread(process.identity.pid).is_some_and(|main| !is_idle(main));
        // A thread may be waiting for a kernel that has not yet taken too long.
        let is_device_busy =
            self.device_stalls[index].is_some_and(|it| it.is_firm() && it.device_length < it.limit);
        let threads = process.threads.iter().filter(|_| !is_waiting && !is_device_busy);
        let in_work = threads.filter_map(|state| {
            let unwound = state.unwound.as_ref().filter(|_| was_interrupted);
            let open = unwound.or(state.open.as_ref().filter(|_| !is_main_busy))?;
            let usual = open.usual?.long.saturating_mul(FAR_LONGER);
            let limit = self.hang_after.unwrap_or(usual.max(DEFAULT_PATIENCE));
            let since = open.idle.0.max(process.devices.active_at());
            let length = open.idle.1.saturating_sub(since);
            (length >= limit).then(|| Stuck {
                process: index,
                work: Some((state, open)),
                since,
                length,
                hung_at: since + limit,
            })
        });
        let stopped = (process.is_stopped && process.silence() >= patience).then(|| Stuck {
            process: index,
            work: None,
            since: process.active_at(),
            length: process.silence(),
            hung_at: process.active_at() + patience,
        });
        in_work.min_by_key(|stuck| stuck.since).or(stopped)
    }
}

pub(super) fn find<'a>(case: &Case<'a>, failures: &Failures) -> Option<Finding<'a>> {
    let job = &case.job;
    let interrupted = failures.all.iter().filter(|it| it.kind == Kind::Stopped);
    let interrupted = HashSet::<_>::from_iter(interrupted.map(|it| it.process));
    let stuck = (0..job.processes.len())
        .filter_map(|index| case.stuck(index, interrupted.contains(&index)));
    let stuck = Vec::from_iter(stuck);
    let hung_at = stuck.iter().map(|it| Moment { process: it.process, time: it.hung_at });
    let hung_at = hung_at.min_by_key(|&moment| case.clocks.estimate(moment))?;
    let has_raised = |process| {
        failures.all.first().is_some_and(|it| it.kind == Kind::Error && it.process == process)
    };
    let (waiting, working): (Vec<_>, Vec<_>) = stuck.iter().partition(|it| it.is_waiting(case));
    if !case.precedes_failures(hung_at, failures) || working.iter().any(|it| has_raised(it.process))
    {
        return None;
    }
    let longest = stuck.iter().map(|it| it.length).max()?;
    let waiters = Vec::from_iter(waiting.iter().map(|it| it.process));
    let mut finding = match working[..] {
        [] => blame_those_outside(case, &waiting, &waiters, longest),
        _ => blame(case, &working, longest),
    };
    if !finding.culprits.is_empty()
        && let Some((_, open)) = waiting.first().and_then(|it| it.work)
    {
        let verb = words::agree(waiters.len(), "has", "have");
        finding.explain(format!("{} {verb} been waiting in {}", job.names(&waiters), open.name));
    }
    finding.duration = Some(longest);
    finding.waiting = waiters;
    finding.victims = failures.all.iter().map(|it| it.process).collect();
    finding.victims.retain(|it| finding.culprits.binary_search(it).is_err());
    Some(finding)
}

fn blame<'a>(case: &Case, stuck: &[&Stuck<'a>], longest: u64) -> Finding<'a> {
    let culprits = Vec::from_iter(stuck.iter().map(|it| it.process));
    let process = &case.job.processes[culprits[0]];
    let is = match process.life {
        Life::Running => words::agree(culprits.len(), "is", "are"),
        _ => words::agree(culprits.len(), "was", "were"),
    };
    let name = |stuck: &Stuck| stuck.work.map(|(_, open)| open.name.clone());
    let what = match stuck[0].work {
        _ if culprits.iter().all(|&it| case.job.processes[it].is_stopped) => {
            "stopped, as by SIGSTOP or a debugger".into()
        }
        Some((_, open)) if stuck.iter().all(|it| name(it) == name(stuck[0])) => {
            let usual = words::duration(open.usual.map_or(0, |usual| usual.median));
            format!("stuck in {}, which usually takes {usual}", open.name)
        }
        _ => "stuck".into(),
    };
    let who = words::capitalized(&case.job.names(&culprits));
    let conclusion = format!("HUNG for {}. {who} {is} {what}.", words::duration(longest));
    let mut finding = Finding::new(Verdict::Hung, conclusion);
    for stuck in stuck {
        let Some((state, open)) = stuck.work else { continue };
        finding.places.insert(stuck.process, Place::in_work(&state.thread, open));
    }
    if let [only] = culprits[..] {
        let place = finding.places.get(&only).map(|place| place.sentence(process));
        finding.explain(place.unwrap_or_else(|| case.whereabouts(only)));
        if process.life == Life::Running && process.silence() < SHORTEST_STALL {
            finding.explain(
                "its other threads are still recording, so it may only be waiting for them",
            );
        }
    }
    finding.culprits = culprits;
    finding
}

/// The stuck processes are all in work that is named after a collective, but has no group or number.
fn blame_those_outside<'a>(
    case: &Case,
    waiting: &[&Stuck<'a>],
    waiters: &[usize],
    longest: u64,
) -> Finding<'a> {
    let job = &case.job;
    let is_outside = |&process: &usize| {
        let is_in_wait = |open: &Open| is_named_as_wait_in_rank(&open.name);
        !job.processes[process].threads.iter().filter_map(|it| it.open.as_ref()).any(is_in_wait)
    };
    let mut outside = Vec::from_iter(job.by_rank.values().copied().filter(is_outside));
    outside.sort_unstable();
    if job.processes.len() == 1 && job.missing_ranks.is_empty() {
        return blame(case, waiting, longest);
    }
    let name = waiting[0].work.map(|(_, open)| &*open.name).unwrap_or_default();
    let length = words::duration(longest);
    let Some(&first) = outside.first() else {
        let (who, has) = (job.names(waiters), words::agree(waiters.len(), "has", "have"));
        let verdict = if job.missing_ranks.is_empty() { Verdict::Hung } else { Verdict::Unknown };
        let start =
            if verdict == Verdict::Hung { format!("HUNG for {length}") } else { "UNKNOWN".into() };
        let conclusion =
            format!("{start}. {} {has} waited in {name} for {length}.", words::capitalized(&who));
        let mut finding = Finding::new(verdict, conclusion);
        finding.is_certain = false;
        finding.explain(
            "it was not recorded as a collective, so the files can't tell who has not arrived",
        );
        return finding;
    };
    let (who, is) =
        (words::capitalized(&job.names(&outside)), words::agree(outside.len(), "has", "have"));
    let mut finding =
        Finding::new(Verdict::Hung, format!("HUNG for {length}. {who} {is} not entered {name}."));
    finding.is_certain = outside.len() == 1 && job.missing_ranks.is_empty();
    if outside.len() == 1 {
        finding.explain(case.whereabouts(first));
    }
    finding.culprits = outside;
    finding
}

/// Returns the work that a silent process has been in for long, if none of that name has ever ended.
pub(super) fn first_of_its_kind<'a>(case: &Case, process: &'a Process) -> Option<&'a Open> {
    let is_silent = process.silence() >= case.hang_after.unwrap_or(DEFAULT_PATIENCE);
    let open = process.threads.iter().filter_map(|state| state.open.as_ref());
    let newest = open.max_by_key(|open| open.start)?;
    (process.life == Life::Running && is_silent && newest.usual.is_none()).then_some(newest)
}
