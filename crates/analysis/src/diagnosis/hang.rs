//! Finds a wait that has lasted too long, and says who is to blame for it.

use std::collections::HashSet;

use ringtap_reader::Parties;

use super::calls::Status;
use super::chain::Chain;
use super::clocks::Moment;
use super::failure::{Failures, Kind};
use super::finding::{Case, Finding};
use super::places::Place;
use super::process::Life;
use super::waits::{Meeting, Wait};
use super::words::{self, SECOND};
use super::{Verdict, places};

/// A shorter wait is never taken for a timeout, or for a link in a chain.
pub(super) const SHORTEST_STALL: u64 = SECOND;
/// A wait of this length is no hang, but it may be why somebody killed the job.
const SUSPICIOUS_STALL: u64 = 2 * SECOND;
/// How many collectives the explanation names.
const MOST_DESCRIBED: usize = 3;

impl Case<'_> {
    /// Returns whether a collective gave up on a member, and did not fail for another reason.
    fn has_timed_out(&self, wait: &Wait) -> bool {
        let exception = self.job.processes[wait.process].exception.as_deref().unwrap_or_default();
        // The indented lines are frames, and a file's name proves nothing.
        let mut messages =
            exception.lines().filter(|line| !line.starts_with("  ")).map(str::to_lowercase);
        wait.call.status == Status::Failed
            && wait.length >= SHORTEST_STALL
            && messages.any(|message| message.contains("timed out") || message.contains("timeout"))
    }

    /// Returns whether a wait passes the blame on, though it may not be a hang by itself.
    fn is_link(&self, wait: &Wait) -> bool {
        let process = &self.job.processes[wait.process];
        // A receive that has been posted early again and again may be a prefetch that is now waited for.
        let is_listener = wait.is_standing && (wait.call.sequence <= 1 || process.is_stopped);
        let shortest = self.unusual_wait.max(SHORTEST_STALL).min(self.patience);
        !is_listener
            && (wait.length >= shortest
                || self.has_timed_out(wait)
                || self.has_unknown_length(wait))
    }

    /// Nothing shows for how long a process waited before it was killed with no witness.
    fn has_unknown_length(&self, wait: &Wait) -> bool {
        let process = &self.job.processes[wait.process];
        wait.call.status == Status::Open
            && process.life == Life::Crashed
            && process.gone_by.is_none()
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

/// The waits that lasted for some time before any process failed, and what they lead to.
struct Stall {
    chain: Chain,
    length: u64,
    /// When the first of them had lasted for that time.
    reached_at: Moment,
    has_timed_out: bool,
}

impl Stall {
    fn of(case: &Case, failures: &Failures, limit: u64) -> Option<Self> {
        let is_long =
            |wait: &&Wait| (wait.length >= limit && !wait.is_standing) || case.has_timed_out(wait);
        let long = Vec::from_iter(case.waits.all.iter().filter(is_long));
        let reached = long.iter().map(|wait| Moment {
            process: wait.process,
            time: wait.since.saturating_add(limit.min(wait.length - wait.length / 10)),
        });
        let reached_at = reached.min_by_key(|&moment| case.clocks.estimate(moment))?;
        case.precedes_failures(reached_at, failures).then(|| Self {
            chain: Chain::of(case, &long, |wait| case.is_link(wait)),
            length: long.iter().map(|wait| wait.length).max().unwrap_or(0),
            reached_at,
            has_timed_out: long.iter().any(|wait| case.has_timed_out(wait)),
        })
    }

    /// Finds a hang from the other end: a killed process was waiting for ranks that have been silent ever since.
    fn of_the_killed(case: &Case) -> Option<Self> {
        let waits =
            case.waits.all.iter().filter(|it| case.has_unknown_length(it) && !it.is_standing);
        let waits = Vec::from_iter(waits);
        let chain = Chain::of(case, &waits, |wait| case.is_link(wait));
        let (&end, _) =
            chain.ends.iter().min_by_key(|(end, _)| case.job.processes[**end].silence())?;
        let process = &case.job.processes[end];
        let reached_at = Moment { process: end, time: process.last_seen };
        let length = process.silence();
        (length >= case.patience && process.exception.is_none()).then_some(Self {
            chain,
            length,
            reached_at,
            has_timed_out: false,
        })
    }
}

/// Returns the processes that held the job up before it failed, though not for long enough to be a hang,
/// and for how long they did.
pub(super) fn awaited_before(case: &Case, failures: &Failures) -> Option<(Vec<usize>, u64)> {
    let stall = Stall::of(case, failures, case.unusual_wait.max(SUSPICIOUS_STALL))?;
    let ends = Vec::from_iter(stall.chain.ends.into_keys());
    (!ends.is_empty()).then_some((ends, stall.length))
}

pub(super) fn find<'a>(case: &Case<'a>, failures: &Failures) -> Option<Finding<'a>> {
    // In a job that was stopped as a whole, as by Ctrl-Z, some rank is always behind.
    if case.job.processes.iter().all(|it| it.is_stopped || it.rank().is_none())
        && case.job.by_rank.len() > 1
    {
        return None;
    }
    let Stall { chain, length, reached_at, has_timed_out } =
        Stall::of(case, failures, case.patience).or_else(|| Stall::of_the_killed(case))?;
    // A rank that kept the others waiting, and then raised by itself, has failed. An exit code alone may
    // come from its handler for SIGTERM.
    if let [only] = failures.first(case)[..]
        && only.kind == Kind::Error
        && case.job.processes[only.process].exception.is_some()
        && chain.ends.contains_key(&only.process)
    {
        return None;
    }
    let mut finding = chain.conclude(case, &words::duration(length));
    finding.duration = Some(length);
    let is_doubtful = |&it: &usize| case.waits.of_process(it).all(|wait| wait.is_standing);
    let mut doubtful = Vec::from_iter(chain.links.keys().copied().filter(is_doubtful));
    if finding.verdict == Verdict::Hung && !doubtful.is_empty() {
        doubtful.sort_unstable();
        let who = case.job.names(&doubtful);
        finding
            .explain(format!("{who} posted a receive early, and may be stuck in something else"));
        finding.is_certain = false;
        finding.culprits.extend(doubtful);
    }
    let culprits = HashSet::<_>::from_iter(finding.culprits.iter().copied());
    let is_other = |process: &usize| !culprits.contains(process);
    finding.waiting = chain.waiting.iter().copied().filter(is_other).collect();
    finding.victims = failures.all.iter().map(|it| it.process).filter(is_other).collect();
    let unordered =
        failures.all.iter().filter(|it| !case.clocks.is_before(reached_at, it.earliest));
    let unordered =
        unordered.filter(|it| it.latest.is_none() || !chain.waiting.contains(&it.process));
    let unordered = Vec::from_iter(unordered.filter(|it| !it.may_be_victim).map(|it| it.process));
    finding.is_certain &= unordered.iter().all(|process| culprits.contains(process));
    if has_timed_out {
        finding.explain("the wait timed out");
    }
    if !unordered.is_empty() {
        let who = case.job.names(&unordered);
        finding
            .explain(format!("the files don't show when {who} ended, so that may have come first"));
    } else if !failures.all.is_empty() && !has_timed_out {
        finding.explain("no process had ended before the hang");
    }
    Some(finding)
}

impl Chain {
    fn conclude<'a>(&self, case: &Case<'a>, length: &str) -> Finding<'a> {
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
        let is_running = inside.iter().any(|&it| case.job.processes[it].life == Life::Running);
        let has = if is_running { words::agree(inside.len(), "has", "have") } else { "had" };
        let who = words::capitalized(&who);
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
            finding.explain("that is a hang, and its cause lies outside these files");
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

    fn blame_ends<'a>(&self, case: &Case<'a>, length: &str) -> Finding<'a> {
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
            parties => {
                let wait = &case.waits.all[meeting.waits[0]];
                let (waiter, number) = (case.job.name(wait.process), wait.call.sequence);
                match parties {
                    Parties::SendTo(_) => format!("never received message #{number} from {waiter}"),
                    _ => format!("never sent message #{number} to {waiter}"),
                }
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
        for &culprit in &culprits {
            finding.places.extend(case.place_in_hang(culprit).map(|place| (culprit, place)));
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
            let phrase = |culprit| finding.places.get(culprit).map(Place::phrase);
            if let Some(place) = phrase(&culprits[0])
                && culprits.iter().all(|culprit| phrase(culprit).as_ref() == Some(&place))
            {
                finding.explain(format!("each of them stalled {place}"));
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
        // The processes that wait, for each set of processes that are waited for.
        let mut sets: Vec<(&[usize], Vec<usize>)> = Vec::new();
        for meeting in meetings {
            let absent =
                if meeting.absent.is_empty() { &finding.culprits } else { &meeting.absent };
            let place = sets.iter().position(|(known, _)| known == absent).unwrap_or(sets.len());
            let waiters = meeting.waits.iter().map(|&wait| case.waits.all[wait].process);
            let waiters = Vec::from_iter(
                waiters.filter(|&it| place < MOST_DESCRIBED && described.insert(it)),
            );
            match sets.get_mut(place) {
                Some((_, known)) => known.extend(waiters),
                None if waiters.is_empty() => {}
                None => sets.push((absent, waiters)),
            }
        }
        let mut parts = Vec::from_iter(sets.into_iter().map(|(absent, waiters)| {
            let is_running = waiters.iter().any(|&it| case.job.processes[it].life == Life::Running);
            let verb =
                if is_running { words::agree(waiters.len(), "waits", "wait") } else { "waited" };
            let whom = match absent == finding.culprits {
                true => words::agree(absent.len(), "it", "them").into(),
                false => case.job.names(absent),
            };
            format!("{} {verb} for {whom}", case.job.names(&waiters))
        }));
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

fn describe_culprit<'a>(
    case: &Case<'a>,
    culprit: usize,
    is_absent: bool,
    finding: &mut Finding<'a>,
) {
    let process = &case.job.processes[culprit];
    if process.is_stopped && is_absent {
        let verb = if process.life == Life::Running { "is" } else { "was" };
        finding.explain(format!("it {verb} stopped, as by SIGSTOP or a debugger"));
    } else if process.exit_code.is_some() && process.exception.is_none() {
        finding.explain(format!("it {}", places::fate(process)));
    }
    if is_absent {
        let place = finding.places.get(&culprit).map(|place| place.sentence(process));
        finding.explain(place.unwrap_or_else(|| case.whereabouts(culprit)));
    }
    if process.life == Life::Running && process.silence() < SHORTEST_STALL {
        finding.explain("it is still recording, so it may only be busy");
    }
}
