//! Sorts rings into processes, and processes into runs.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::process::Process;
use super::words::SECOND;

/// How far two hosts' clocks may be apart, for their parts of one job to be seen to overlap.
const CLOCK_SLACK: u64 = 60 * SECOND;

pub(super) struct Run {
    /// Its id, or those of its parts on different hosts.
    pub ids: Vec<String>,
    pub processes: Vec<Process>,
}

/// Returns the runs in the order of their latest rings' starts.
pub(super) fn group(rings: Vec<Process>) -> Vec<Run> {
    let mut by_id = BTreeMap::<_, Vec<Process>>::new();
    for process in processes(rings) {
        let role = &process.identity.role;
        // The first release recorded no run. Its ranks are taken for one, and any other ring for its own.
        let own = (role.run.is_empty() && role.rank.is_none()).then_some(process.identity.ring_id);
        by_id.entry((role.run.clone(), own)).or_default().push(process);
    }
    let runs = by_id.into_iter().map(|((id, _), processes)| Run { ids: vec![id], processes });
    let mut runs = join_parts(runs.collect());
    runs.sort_by_cached_key(|run| run.processes.iter().map(Process::started_at).max());
    runs
}

/// Keeps the newest copy of each ring, and merges the rings of each process.
pub(super) fn processes(mut rings: Vec<Process>) -> Vec<Process> {
    rings.sort_by_cached_key(|it| {
        let newness = std::cmp::Reverse((it.has_ended(), it.last_seen));
        (it.started_at(), it.identity.ring_id, newness, it.rings.clone())
    });
    rings.dedup_by_key(|ring| ring.identity.ring_id);
    let mut processes: Vec<Process> = Vec::new();
    let mut places = HashMap::new();
    for ring in rings {
        let role = &ring.identity.role;
        let Some(start_ticks) = role.start_ticks else {
            processes.push(ring);
            continue;
        };
        let process = (role.pid_namespace, ring.identity.pid, start_ticks);
        let key = (ring.identity.host.clone(), role.run.clone(), role.attempt, process);
        // One process can act as several ranks, each with a ring of its own.
        let same: &mut Vec<usize> = places.entry(key).or_default();
        let is_same_rank = |&&place: &&usize| {
            processes[place].rank().zip(ring.rank()).is_none_or(|(one, other)| one == other)
        };
        match same.iter().find(is_same_rank) {
            Some(&place) => processes[place].merge(ring),
            None => {
                same.push(processes.len());
                processes.push(ring);
            }
        }
    }
    processes.iter_mut().for_each(take_rank_from_groups);
    processes
}

/// A process that no launcher gave a rank still states one when it lists a group's members.
fn take_rank_from_groups(process: &mut Process) {
    let stated = process
        .memberships
        .iter()
        .filter_map(|membership| membership.key.members.0.get(membership.seat as usize).copied());
    if process.identity.role.rank_name().is_none()
        && let [rank] = Vec::from_iter(HashSet::<u32>::from_iter(stated))[..]
    {
        process.identity.role.rank = Some(rank);
    }
}

/// A run that has only some of its job's ranks, as when each host's launcher made up its own id.
struct Part {
    place: usize,
    ranks: HashSet<u32>,
    start: u64,
    end: u64,
}

/// Joins the runs that are parts of one job. They must have run at the same time, and no rank may be in two.
fn join_parts(runs: Vec<Run>) -> Vec<Run> {
    let mut by_job = BTreeMap::<_, Vec<Part>>::new();
    for (place, run) in runs.iter().enumerate() {
        let ranked = || run.processes.iter().filter(|it| it.rank().is_some());
        let (Some(first), Some(size)) = (ranked().next(), world_size(&run.processes)) else {
            continue;
        };
        let ranks = HashSet::from_iter(ranked().filter_map(Process::rank));
        if ranks.len() < size as usize {
            let start = ranked().map(Process::started_at).min().unwrap_or(0);
            let end = ranked().map(|it| it.last_seen).max().unwrap_or(0);
            let job = (first.identity.role.job.clone(), first.identity.role.world_size);
            by_job.entry(job).or_default().push(Part { place, ranks, start, end });
        }
    }
    let mut runs = Vec::from_iter(runs.into_iter().map(Some));
    for mut parts in by_job.into_values() {
        parts.sort_by_key(|part| part.start);
        for near in overlapping(&parts, CLOCK_SLACK) {
            let sets = if are_disjoint(near) { vec![near] } else { overlapping(near, 0) };
            for set in sets.into_iter().filter(|set| are_disjoint(set)) {
                let mut joined = Run { ids: Vec::new(), processes: Vec::new() };
                for mut run in set.iter().filter_map(|part| runs[part.place].take()) {
                    joined.ids.append(&mut run.ids);
                    joined.processes.append(&mut run.processes);
                }
                runs[set[0].place] = Some(joined);
            }
        }
    }
    runs.into_iter().flatten().collect()
}

/// Splits `parts`, which are in the order of their starts, wherever none of them ran for over `slack`.
fn overlapping(parts: &[Part], slack: u64) -> Vec<&[Part]> {
    let mut end = 0;
    let continues = |one: &Part, next: &Part| {
        end = one.end.max(end);
        next.start <= end.saturating_add(slack)
    };
    parts.chunk_by(continues).collect()
}

fn are_disjoint(parts: &[Part]) -> bool {
    let mut seen = HashSet::new();
    parts.iter().flat_map(|part| &part.ranks).all(|rank| seen.insert(rank))
}

/// Returns the number of ranks that the launcher gave, or else that the groups' members imply.
pub(super) fn world_size(processes: &[Process]) -> Option<u32> {
    let given = processes.iter().filter_map(|it| it.identity.role.world_size).max();
    given.or_else(|| {
        let groups = processes.iter().flat_map(|it| &it.memberships);
        let lists = HashSet::<_>::from_iter(groups.map(|it| &it.key.members));
        lists.into_iter().flat_map(|list| list.0.iter()).max().map(|last| last.saturating_add(1))
    })
}
