//! Follows the chain of waits to the rank that has not arrived, or finds that it is a cycle.

use std::collections::{BTreeSet, HashMap, HashSet};

use ringtap_reader::Parties;

use super::calls::Status;
use super::clocks::Moment;
use super::failure::{Failures, Kind};
use super::finding::{Case, Finding};
use super::process::Life;
use super::waits::{Meeting, Wait};
use super::words::{self, MILLISECOND, SECOND};
use super::{Verdict, places};

/// A shorter wait is never taken for a timeout, or for a link in a chain.
const SHORTEST_STALL: u64 = SECOND;
/// A witness can see a process alive this long after its peers have noticed its death.
const WITNESS_LAG: u64 = 50 * MILLISECOND;
/// How many collectives the explanation names.
const MOST_DESCRIBED: usize = 3;

impl Case<'_> {
    /// Returns whether a collective gave up on a member, and did not fail because one had gone.
    fn has_timed_out(&self, wait: &Wait) -> bool {
        if wait.call.status != Status::Failed || wait.length < SHORTEST_STALL {
            return false;
        }
        let exception = self.job.processes[wait.process].exception.as_deref().unwrap_or_default();
        let headline = words::headline(exception).to_lowercase();
        let end =
            Moment { process: wait.process, time: wait.call.end().saturating_add(WITNESS_LAG) };
        let has_outlived = |&process: &usize| {
            let other = &self.job.processes[process];
            let time = other.exception_at.unwrap_or(other.last_seen);
            self.clocks.is_before(end, Moment { process, time })
        };
        let absent = &self.waits.meetings[wait.meeting].absent;
        headline.contains("timed out")
            || headline.contains("timeout")
            || (!absent.is_empty() && headline.is_empty() && absent.iter().all(has_outlived))
    }

    /// Returns whether the job was already hung at `moment`, and so before any process failed.
    pub fn precedes_failures(&self, moment: Moment, failures: &Failures) -> bool {
        let is_waiter_running = self.job.processes[moment.process].life == Life::Running;
        failures.all.iter().all(|failure| match failure.latest {
            _ if self.clocks.is_before(moment, failure.earliest) => true,
            _ if !self.clocks.are_connected(moment.process, failure.process) => {
                self.job.processes[failure.process].silence() >= self.patience
            }
            Some(latest) => !self.clocks.is_before(latest, moment),
            // With no witness, a process that has gone while another still waits is taken to have died.
            None => !is_waiter_running,
        })
    }
}

pub(super) fn find(case: &Case, failures: &Failures) -> Option<Finding<'static>> {
    let patience = case.patience;
    let is_long = |wait: &&Wait| wait.length >= patience || case.has_timed_out(wait);
    let long = Vec::from_iter(case.waits.all.iter().filter(is_long));
    let hung_at = long.iter().map(|wait| Moment {
        process: wait.process,
        time: wait.since.saturating_add(patience.min(wait.length - wait.length / 10)),
    });
    let hung_at = hung_at.min_by_key(|&moment| case.clocks.estimate(moment))?;
    if !case.precedes_failures(hung_at, failures) {
        return None;
    }
    let chain = Chain::follow(case, &long, case.unusual_wait.max(SHORTEST_STALL).min(patience));
    // A rank that kept the others waiting, and then raised by itself, has failed.
    let first = failures.first(case);
    if matches!(first[..], [only] if only.kind == Kind::Error && chain.ends.contains_key(&only.process))
    {
        return None;
    }
    let length = long.iter().map(|wait| wait.length).max()?;
    let mut finding = chain.conclude(case, &words::duration(length));
    finding.duration = Some(length);
    let culprits = HashSet::<_>::from_iter(finding.culprits.iter().copied());
    let is_other = |process: &usize| !culprits.contains(process);
    finding.waiting = chain.waiting.iter().copied().filter(is_other).collect();
    finding.victims = failures.all.iter().map(|it| it.process).filter(is_other).collect();
    if long.iter().any(|wait| case.has_timed_out(wait)) {
        finding.explain("the wait timed out");
    } else if !failures.all.is_empty() {
        finding.explain("the hang came before any process ended");
    }
    Some(finding)
}

/// Everything that the long waits lead to.
#[derive(Default)]
struct Chain {
    /// The indexes of the meetings.
    meetings: BTreeSet<usize>,
    /// For each process that waits, the meetings that it waits in.
    links: HashMap<usize, Vec<usize>>,
    waiting: BTreeSet<usize>,
    /// The processes that others wait for and that wait for nobody, each with the meeting that it
    /// holds up most directly.
    ends: std::collections::BTreeMap<usize, usize>,
}

impl Chain {
    /// A wait that has lasted for `shortest` is a link, though it is not yet a hang by itself.
    fn follow(case: &Case, long: &[&Wait], shortest: u64) -> Self {
        let mut chain = Self::default();
        let mut unvisited = Vec::from_iter(long.iter().map(|wait| wait.meeting));
        let is_link = |wait: &&Wait| wait.length >= shortest || case.has_timed_out(wait);
        let is_stopped = |process: usize| case.job.processes[process].is_stopped;
        while let Some(index) = unvisited.pop() {
            if !chain.meetings.insert(index) {
                continue;
            }
            let meeting = &case.waits.meetings[index];
            chain.waiting.extend(meeting.waits.iter().map(|&wait| case.waits.all[wait].process));
            // A rank that was stopped within the collective holds it up too.
            let stopped = meeting.present.iter().filter(|&&it| is_stopped(it));
            for &process in
                meeting.absent.iter().chain(stopped.filter(|_| meeting.absent.is_empty()))
            {
                let own = case.waits.of_process(process).filter(is_link).map(|wait| wait.meeting);
                let own = Vec::from_iter(own.filter(|&own| own != index || is_from_any(meeting)));
                if own.is_empty() || (is_stopped(process) && !chain.is_all_stopped(case, meeting)) {
                    let size = |index: usize| {
                        let meeting = &case.waits.meetings[index];
                        (meeting.absent.len() + meeting.present.len(), index)
                    };
                    let direct = chain.ends.entry(process).or_insert(index);
                    *direct = size(*direct).min(size(index)).1;
                } else {
                    unvisited.extend(&own);
                    chain.links.insert(process, own);
                }
            }
        }
        chain
    }

    /// A job that was stopped as a whole may have been hung before that.
    fn is_all_stopped(&self, case: &Case, meeting: &Meeting) -> bool {
        let is_stopped =
            |&wait: &usize| case.job.processes[case.waits.all[wait].process].is_stopped;
        !meeting.absent.is_empty() && meeting.waits.iter().all(is_stopped)
    }

    /// Returns the processes that wait for each other. It removes whatever nothing waits for, and
    /// whatever waits for nothing, until only cycles are left.
    fn cycle(&self, case: &Case) -> Vec<usize> {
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

    fn conclude(&self, case: &Case, length: &str) -> Finding<'static> {
        let meetings = || self.meetings.iter().map(|&index| &case.waits.meetings[index]);
        if !self.ends.is_empty() {
            return self.blame_ends(case, length);
        }
        let cycle = self.cycle(case);
        if !cycle.is_empty() {
            let who = words::capitalized(&case.job.names(&cycle));
            let conclusion = format!("MISMATCH. {who} have waited for each other for {length}.");
            let mut finding = Finding::new(Verdict::Mismatch, conclusion);
            for &process in cycle.iter().take(MOST_DESCRIBED) {
                let meeting = &case.waits.meetings[self.links[&process][0]];
                let [name, absent] = [&[process][..], &meeting.absent].map(|it| case.job.names(it));
                finding
                    .explain(format!("{name} waits for {absent} in {}", describe(case, meeting)));
            }
            finding.explain("the files can't tell which of them is out of order");
            finding.is_certain = false;
            finding.culprits = cycle;
            return finding;
        }
        let last = meetings().filter(|meeting| meeting.absent.is_empty());
        let meeting = last.min_by_key(|it| !it.has_unknown_member).or(meetings().next());
        let Some(meeting) = meeting else { return Finding::new(Verdict::Unknown, String::new()) };
        let inside = Vec::from_iter(meeting.waits.iter().map(|&it| case.waits.all[it].process));
        let (who, collective) = (case.job.names(&inside), describe(case, meeting));
        let (who, has) = (words::capitalized(&who), words::agree(inside.len(), "has", "have"));
        let group = &case.job.groups[meeting.group];
        if meeting.has_unknown_member {
            let why = match group.is_ambiguous {
                true => "several groups share that name, so its members are not known".into(),
                false => format!(
                    "no ring has the calls of {}",
                    group.unknown_members(meeting.parties.peer())
                ),
            };
            let conclusion =
                format!("UNKNOWN. {who} {has} waited in {collective} for {length}, but {why}.");
            let mut finding = Finding::new(Verdict::Unknown, conclusion);
            finding.explain("the job is hung, and these files can't tell on which rank");
            return finding;
        }
        let is_alone =
            inside.len() == 1 && meeting.present.len() > 1 && meeting.parties == Parties::All;
        let conclusion = match is_alone {
            true => format!(
                "HUNG for {length}. {who} never left {collective}, which the other members have finished."
            ),
            false => format!(
                "HUNG for {length}. Every member entered {collective}, but {} {has} not left it.",
                case.job.names(&inside)
            ),
        };
        let mut finding = Finding::new(Verdict::Hung, conclusion);
        finding.is_certain = is_alone;
        if is_alone {
            finding.culprits = inside;
            self.describe_waits(case, &mut finding);
        } else {
            finding
                .explain("the files can't tell which rank is at fault, and it may be the network");
        }
        finding
    }

    fn blame_ends(&self, case: &Case, length: &str) -> Finding<'static> {
        let culprits = Vec::from_iter(self.ends.keys().copied());
        let meeting = &case.waits.meetings[self.ends[&culprits[0]]];
        let same = self.ends.iter().filter(|(_, index)| **index == self.ends[&culprits[0]]);
        let same = Vec::from_iter(same.map(|(process, _)| *process));
        let who = words::capitalized(&case.job.names(&same));
        let collective = describe(case, meeting);
        let first = &case.job.processes[culprits[0]];
        let what = match meeting.parties {
            _ if meeting.absent.is_empty() => {
                let verb = match first.life {
                    Life::Running => words::agree(same.len(), "is", "are"),
                    _ => words::agree(same.len(), "was", "were"),
                };
                format!("{verb} stopped in {collective}")
            }
            Parties::All => format!("never entered {collective}"),
            _ => {
                let waiter = case.job.name(case.waits.all[meeting.waits[0]].process);
                format!("never answered {collective} on {waiter}")
            }
        };
        let mut finding = Finding::new(Verdict::Hung, format!("HUNG for {length}. {who} {what}."));
        finding.is_certain = culprits.len() == 1 || !is_from_any(meeting);
        if same.len() < culprits.len() {
            let others = Vec::from_iter(
                culprits.iter().copied().filter(|it| self.ends[it] != self.ends[&culprits[0]]),
            );
            let verb = words::agree(others.len(), "holds", "hold");
            finding.explain(format!("{} {verb} up the job too", case.job.names(&others)));
        }
        if let [culprit] = culprits[..] {
            describe_culprit(case, culprit, !meeting.absent.is_empty(), &mut finding);
        } else {
            let stopped = culprits.iter().copied().filter(|&it| case.job.processes[it].is_stopped);
            let stopped = Vec::from_iter(stopped.filter(|_| !meeting.absent.is_empty()));
            if !stopped.is_empty() {
                let verb = words::agree(stopped.len(), "has", "have");
                finding.explain(format!("{} {verb} been stopped", case.job.names(&stopped)));
            }
        }
        finding.culprits = culprits;
        self.describe_waits(case, &mut finding);
        finding
    }

    /// Adds a sentence such as `Rank 2 waits for it, and ranks 0 and 1 wait for ranks 2 and 3.`
    fn describe_waits(&self, case: &Case, finding: &mut Finding) {
        let mut meetings = Vec::from_iter(self.meetings.iter().map(|&it| &case.waits.meetings[it]));
        meetings.sort_by_key(|meeting| {
            meeting.absent.iter().filter(|it| !self.ends.contains_key(it)).count()
        });
        let mut described = HashSet::<usize>::from_iter(finding.culprits.iter().copied());
        let mut parts = Vec::new();
        for meeting in meetings {
            let waiters = meeting.waits.iter().map(|&wait| case.waits.all[wait].process);
            let waiters = Vec::from_iter(waiters.filter(|it| !described.contains(it)));
            if waiters.is_empty() || parts.len() == MOST_DESCRIBED {
                continue;
            }
            let is_running = waiters.iter().any(|&it| case.job.processes[it].life == Life::Running);
            let verb =
                if is_running { words::agree(waiters.len(), "waits", "wait") } else { "waited" };
            let whom = match meeting.absent.is_empty() || meeting.absent == finding.culprits {
                true => words::agree(finding.culprits.len(), "it", "them").into(),
                false => case.job.names(&meeting.absent),
            };
            parts.push(format!("{} {verb} for {whom}", case.job.names(&waiters)));
            described.extend(waiters);
        }
        let rest =
            Vec::from_iter(self.waiting.iter().copied().filter(|it| !described.contains(it)));
        if !rest.is_empty() {
            let verb = words::agree(rest.len(), "is", "are");
            parts.push(format!("{} {verb} held up in turn", case.job.names(&rest)));
        }
        if let Some(last) = parts.pop() {
            let first: String = parts.iter().map(|part| format!("{part}, ")).collect();
            finding.explain(format!("{first}{}{last}", if parts.is_empty() { "" } else { "and " }));
        }
    }
}

fn is_from_any(meeting: &Meeting) -> bool {
    meeting.parties == Parties::ReceiveFromAny
}

fn describe(case: &Case, meeting: &Meeting) -> String {
    case.waits.describe(&case.waits.all[meeting.waits[0]], &case.job)
}

fn describe_culprit(case: &Case, culprit: usize, is_absent: bool, finding: &mut Finding) {
    let process = &case.job.processes[culprit];
    if process.is_stopped && is_absent {
        let verb = if process.life == Life::Running { "is" } else { "was" };
        finding.explain(format!("it {verb} stopped, as by SIGSTOP or a debugger"));
    } else if process.has_succeeded() {
        finding.explain(format!("it {}", places::fate(process)));
    }
    if is_absent {
        finding.explain(case.whereabouts(culprit));
    }
    if process.life == Life::Running && process.silence() < SHORTEST_STALL {
        finding.explain("it is still recording, so it may only be busy");
    }
}
