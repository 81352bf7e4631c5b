//! Follows waits from rank to rank, to those that wait for nobody or to a cycle.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ringtap_model::collectives::is_named_as_wait_in_rank;
use ringtap_reader::Parties;

use super::finding::Case;
use super::waits::Wait;

/// Everything that some long waits lead to.
#[derive(Default)]
pub(super) struct Chain {
    /// The indexes of the meetings.
    pub meetings: BTreeSet<usize>,
    /// For each process that waits, the meetings that it waits in.
    pub links: HashMap<usize, Vec<usize>>,
    pub waiting: BTreeSet<usize>,
    /// The processes that others wait for and that wait for nobody, each with the meeting that it
    /// holds up most directly.
    pub ends: BTreeMap<usize, usize>,
}

impl Chain {
    /// Starts at the `long` waits, and goes on through each wait that `is_link` accepts.
    pub fn of(case: &Case, long: &[&Wait], is_link: impl Fn(&Wait) -> bool) -> Self {
        let chain = Self::follow(case, long, &is_link, &HashSet::new());
        if !chain.ends.is_empty() {
            return chain;
        }
        // A call may be asynchronous. Then its process is not waiting, though the call is open.
        let is_stopped = |process: &usize| case.job.processes[*process].is_stopped;
        let mut ends = HashSet::from_iter(chain.links.keys().copied().filter(is_stopped));
        if ends.is_empty() {
            let cycle = chain.cycle(case);
            ends.extend(cycle.iter().copied().filter(|&process| has_gone_on(case, process)));
            if ends.is_empty() || ends.len() == cycle.len() {
                return chain;
            }
        }
        Self::follow(case, long, &is_link, &ends)
    }

    fn follow(
        case: &Case,
        long: &[&Wait],
        is_link: impl Fn(&Wait) -> bool,
        ends: &HashSet<usize>,
    ) -> Self {
        let mut chain = Self::default();
        let mut unvisited = Vec::from_iter(long.iter().map(|wait| wait.meeting));
        while let Some(index) = unvisited.pop() {
            if !chain.meetings.insert(index) {
                continue;
            }
            let meeting = &case.waits.meetings[index];
            chain.waiting.extend(meeting.waits.iter().map(|&wait| case.waits.all[wait].process));
            // A rank that was stopped within the collective holds it up too.
            let stopped = meeting.present.iter().filter(|&&it| case.job.processes[it].is_stopped);
            for &process in
                meeting.absent.iter().chain(stopped.filter(|_| meeting.absent.is_empty()))
            {
                if chain.links.contains_key(&process) {
                    continue;
                }
                let own = case.waits.of_process(process).filter(|wait| is_link(wait));
                let is_other =
                    |&own: &usize| own != index || meeting.parties == Parties::ReceiveFromAny;
                let own = Vec::from_iter(own.map(|wait| wait.meeting).filter(is_other));
                if own.is_empty() || ends.contains(&process) {
                    let size = |index: usize| {
                        let meeting = &case.waits.meetings[index];
                        (
                            meeting.absent.is_empty(),
                            meeting.absent.len() + meeting.present.len(),
                            index,
                        )
                    };
                    let direct = chain.ends.entry(process).or_insert(index);
                    *direct = size(*direct).min(size(index)).2;
                } else {
                    unvisited.extend(&own);
                    chain.links.insert(process, own);
                }
            }
        }
        chain
    }

    /// Returns the processes that wait for each other. It removes whatever nothing waits for, and
    /// whatever waits for nothing, until only cycles are left.
    pub fn cycle(&self, case: &Case) -> Vec<usize> {
        let processes = case.job.processes.len();
        let nodes = processes + case.waits.meetings.len();
        let mut edges = [vec![Vec::new(); nodes], vec![Vec::new(); nodes]];
        let to_meetings = self.links.iter().flat_map(|(&process, meetings)| {
            meetings.iter().map(move |meeting| (process, processes + meeting))
        });
        let to_processes = self.meetings.iter().flat_map(|&meeting| {
            case.waits.meetings[meeting].absent.iter().map(move |&it| (processes + meeting, it))
        });
        for (from, to) in to_meetings.chain(to_processes) {
            edges[0][from].push(to);
            edges[1][to].push(from);
        }
        let mut counts = edges.each_ref().map(|edges| Vec::from_iter(edges.iter().map(Vec::len)));
        let mut is_left = vec![true; nodes];
        let is_loose = |&node: &usize| counts[0][node] == 0 || counts[1][node] == 0;
        let mut loose = Vec::from_iter((0..nodes).filter(is_loose));
        while let Some(node) = loose.pop() {
            if !std::mem::take(&mut is_left[node]) {
                continue;
            }
            for direction in [0, 1] {
                for &other in &edges[direction][node] {
                    counts[1 - direction][other] -= 1;
                    loose.extend((counts[1 - direction][other] == 0).then_some(other));
                }
            }
        }
        (0..processes).filter(|&process| is_left[process]).collect()
    }
}

/// Returns whether a process has gone on to something else after each of its open calls.
fn has_gone_on(case: &Case, process: usize) -> bool {
    case.waits.of_process(process).filter(|wait| !wait.is_standing).all(|wait| {
        let thread = case.job.processes[process].thread(wait.call.thread);
        thread.and_then(|thread| thread.open.as_ref()).is_some_and(|open| {
            let is_wait =
                open.name.to_lowercase().contains("wait") || is_named_as_wait_in_rank(&open.name);
            open.start > wait.call.start && !is_wait
        })
    })
}
