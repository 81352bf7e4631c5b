//! Sorts a run's processes into attempts.
//!
//! The launcher's count of restarts is not enough. It can differ between hosts, and a script can launch twice.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::process::Process;
use super::words::SECOND;

/// A rank that starts this long after all the others have ended belongs to another launch.
const LONGEST_GAP: u64 = 600 * SECOND;
/// Two processes of one rank that start this close together may belong to either of two launches.
const SIMULTANEOUS: u64 = 5 * SECOND;

/// One start of a run's ranks.
#[derive(Default)]
pub(super) struct Attempt {
    pub number: u32,
    pub processes: Vec<Process>,
    /// A rank that two processes had at once, so that it is not known which belong together.
    pub repeated_rank: Option<u32>,
}

impl Attempt {
    fn started_at(&self) -> Option<u64> {
        self.processes.iter().map(Process::started_at).min()
    }
}

/// Returns a run's attempts, oldest first. There is at least one.
pub(super) fn split(processes: Vec<Process>) -> Vec<Attempt> {
    let (ranks, others): (Vec<_>, Vec<_>) =
        processes.into_iter().partition(|it| it.rank().is_some());
    if ranks.is_empty() {
        return of_commands(others);
    }
    let mut jobs = BTreeMap::<_, BTreeMap<String, Vec<Process>>>::new();
    for process in ranks {
        let role = &process.identity.role;
        let hosts = jobs.entry((role.job.clone(), role.world_size)).or_default();
        hosts.entry(process.identity.host.clone()).or_default().push(process);
    }
    let by_job = jobs.into_values().map(|hosts| hosts.into_values().map(of_one_host).collect());
    let mut attempts = Vec::from_iter(by_job.flat_map(join_hosts));
    attempts.sort_by_cached_key(Attempt::started_at);
    let mut next = 0;
    let mut starts = Vec::new();
    for attempt in &mut attempts {
        let counted = attempt.processes.iter().map(|it| it.identity.role.attempt);
        attempt.number = counted.fold(next, u32::max);
        next = attempt.number.saturating_add(1);
        starts.push(attempt.started_at());
    }
    for process in others {
        // A launcher outlives its attempts, and belongs with the last of them.
        let is_child = process.identity.role.child_of_rank.is_some();
        let time = if is_child { process.started_at() } else { process.last_seen };
        let place = starts.partition_point(|start| *start <= Some(time)).saturating_sub(1);
        attempts[place].processes.push(process);
    }
    attempts
}

/// Returns one host's parts of the attempts, oldest first.
fn of_one_host(mut ranks: Vec<Process>) -> Vec<Attempt> {
    ranks.sort_by_key(|it| (it.identity.role.attempt, it.started_at()));
    let mut parts = Vec::new();
    let mut current = Attempt::default();
    // The place of each rank in the current part, and the latest time at which any of them ran.
    let mut places = HashMap::<Option<u32>, usize>::new();
    let mut end = 0u64;
    for process in ranks {
        let count = process.identity.role.attempt;
        let is_new = current.processes.first().is_some_and(|first| {
            first.identity.role.attempt != count
                || process.started_at() > end.saturating_add(LONGEST_GAP)
        });
        let repeated = places.get(&process.rank()).map(|&place| &current.processes[place]);
        if is_new || repeated.is_some() {
            let is_twin = repeated.is_some_and(|other| {
                process.started_at() < other.last_seen
                    && process.started_at().abs_diff(other.started_at()) < SIMULTANEOUS
            });
            let repeated_rank = process.rank().filter(|_| is_twin && !is_new);
            let processes =
                if is_new { Vec::new() } else { take_latecomers(&mut current.processes, &process) };
            current.repeated_rank = current.repeated_rank.or(repeated_rank);
            parts.push(std::mem::replace(
                &mut current,
                Attempt { number: 0, processes, repeated_rank },
            ));
            places = current.processes.iter().map(Process::rank).zip(0..).collect();
            end = 0;
        }
        end = end.max(process.last_seen);
        places.insert(process.rank(), current.processes.len());
        current.processes.push(process);
    }
    parts.push(current);
    parts.sort_by_cached_key(Attempt::started_at);
    parts
}

/// Removes the ranks that began after all the earlier ones had ended, and that ran along with `next`. A rank that
/// had no ring in one launch can be the first to start in the next.
fn take_latecomers(processes: &mut Vec<Process>, next: &Process) -> Vec<Process> {
    let mut end = 0;
    let first = processes.iter().enumerate().position(|(place, process)| {
        let is_late =
            place > 0 && process.started_at() > end && process.last_seen >= next.started_at();
        end = end.max(process.last_seen);
        is_late
    });
    let first = first.filter(|&first| processes[first..].iter().all(|it| it.rank() != next.rank()));
    first.map_or(Vec::new(), |first| processes.split_off(first))
}

/// Joins the hosts' parts of one job's attempts. If each host has the same number of parts, no clock is needed.
fn join_hosts(hosts: Vec<Vec<Attempt>>) -> Vec<Attempt> {
    let are_in_step = hosts.iter().all(|parts| parts.len() == hosts[0].len());
    let mut parts = Vec::new();
    for (host, own) in hosts.into_iter().enumerate() {
        parts.extend(
            (0..).zip(own).map(|(place, part)| (if are_in_step { place } else { 0 }, host, part)),
        );
    }
    parts.sort_by_cached_key(|(place, _, part)| (*place, part.started_at()));
    let mut attempts: Vec<Attempt> = Vec::new();
    let (mut hosts, mut ranks) = (HashSet::new(), HashSet::new());
    for (_, host, mut part) in parts {
        let fits =
            !hosts.contains(&host) && part.processes.iter().all(|it| !ranks.contains(&it.rank()));
        if !fits {
            hosts.clear();
            ranks.clear();
        }
        hosts.insert(host);
        ranks.extend(part.processes.iter().map(Process::rank));
        match attempts.last_mut().filter(|_| fits) {
            Some(attempt) => {
                attempt.processes.append(&mut part.processes);
                attempt.repeated_rank = attempt.repeated_rank.or(part.repeated_rank);
            }
            None => attempts.push(part),
        }
    }
    attempts
}

/// Returns the attempts of a run that has no ranks. A script can go on after one of its commands has failed, or
/// launch a group twice. After either, a process that starts once all the earlier ones have ended begins a new attempt.
fn of_commands(mut processes: Vec<Process>) -> Vec<Attempt> {
    processes.sort_by_key(Process::started_at);
    let mut attempts = Vec::new();
    let mut current = Attempt::default();
    let (mut is_complete, mut end) = (false, 0);
    for process in processes {
        if is_complete && end < process.started_at() {
            let next = Attempt { number: current.number.saturating_add(1), ..Attempt::default() };
            attempts.push(std::mem::replace(&mut current, next));
            is_complete = false;
        }
        is_complete |= !process.has_succeeded() || !process.memberships.is_empty();
        end = end.max(if process.has_ended() { process.last_seen } else { u64::MAX });
        current.number = current.number.max(process.identity.role.attempt);
        current.processes.push(process);
    }
    attempts.push(current);
    attempts
}
