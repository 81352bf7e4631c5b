//! Which processes failed, and which of them went first.
//!
//! The order of exits is no guide. A rank that raises takes a while to exit, and its peers notice that
//! it has left before it does.

use std::collections::HashSet;

use super::calls::Status;
use super::clocks::Moment;
use super::finding::{Case, Finding};
use super::process::{Life, Process};
use super::words::{self, MILLISECOND, SECOND};
use super::{Verdict, places};

const SIGABRT: i32 = 6;
const SIGTERM: i32 = 15;
/// SIGHUP, SIGINT and SIGTERM.
const REQUESTS_TO_STOP: [i32; 3] = [1, 2, SIGTERM];
/// The exceptions that Python and torchrun raise for those signals.
const EXCEPTIONS_TO_STOP: [&str; 2] = ["KeyboardInterrupt", "SignalException"];
/// What gloo and NCCL say when another rank has gone.
const WORDS_OF_VICTIMS: [&str; 4] =
    ["closed by peer", "reset by peer", "Broken pipe", "remote process exited"];
/// One signal to a whole job kills its processes within this time of each other.
const AT_ONCE: u64 = 50 * MILLISECOND;
/// A process that is still recording this long after another has failed did not depend on it.
const SURVIVAL: u64 = 5 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It raised an exception, or exited with an error.
    Error,
    Killed,
    /// It was asked to stop, as a launcher does to the other ranks when one has failed.
    Stopped,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Failure {
    pub process: usize,
    pub kind: Kind,
    /// Whether it went wrong in a collective, which another process can make it do.
    is_in_collective: bool,
    /// Whether its exception says that another rank had gone.
    blames_a_peer: bool,
    /// Whether it ended as victims do. An exception while a collective is still open does not count.
    may_be_victim: bool,
    /// It went wrong at or after this time.
    pub earliest: Moment,
    /// It had gone wrong by this time. That is not known of a process that was killed with no witness.
    pub latest: Option<Moment>,
    /// When it had ended.
    exit: Option<Moment>,
}

impl Failure {
    fn of(case: &Case, index: usize) -> Option<Self> {
        let process = &case.job.processes[index];
        if process.exception.is_none() && (!process.has_ended() || process.has_succeeded()) {
            return None;
        }
        let headline = process.exception.as_deref().map(words::headline).unwrap_or_default();
        let class = headline.split(':').next().unwrap_or_default();
        let signal = process.signal.or(process.exit_code.map(|code| code - 128));
        let kind = match &process.exception {
            Some(_) if EXCEPTIONS_TO_STOP.iter().any(|name| class.ends_with(name)) => Kind::Stopped,
            Some(_) => Kind::Error,
            None if signal.is_some_and(|it| REQUESTS_TO_STOP.contains(&it)) => Kind::Stopped,
            None if process.exit_code.is_some() => Kind::Error,
            None => Kind::Killed,
        };
        let waits = || case.waits.of_process(index);
        let failed_calls = waits().filter(|wait| wait.call.status == Status::Failed);
        let first_failed = failed_calls.map(|wait| wait.call.end()).min();
        let exact = first_failed.into_iter().chain(process.exception_at).min();
        let moment = |time| Moment { process: index, time };
        let is_in_collective = match kind {
            Kind::Error => waits().any(|wait| wait.call.status != Status::Unobserved),
            // NCCL's watchdog aborts a rank whose collective has gone wrong.
            _ if process.signal == Some(SIGABRT) => waits().next().is_some(),
            _ => first_failed.is_some(),
        };
        let text = process.exception.as_deref().unwrap_or_default();
        let blames_a_peer = is_in_collective && WORDS_OF_VICTIMS.iter().any(|it| text.contains(it));
        let may_be_victim = match kind {
            Kind::Error => first_failed.is_some() || blames_a_peer,
            Kind::Killed => is_in_collective,
            Kind::Stopped => true,
        };
        Some(Self {
            process: index,
            may_be_victim,
            kind,
            is_in_collective,
            blames_a_peer,
            earliest: moment(exact.unwrap_or(process.last_seen)),
            latest: exact.or(process.gone_by).map(moment),
            exit: process.gone_by.map(moment),
        })
    }

    fn likely(&self) -> Moment {
        self.latest.unwrap_or(self.earliest)
    }
}

/// The failures that matter to the job, and the other processes that ended badly.
pub(super) struct Failures {
    pub all: Vec<Failure>,
    /// Those that the job went on without.
    pub survived: Vec<usize>,
}

impl Failures {
    pub fn of(case: &Case) -> Self {
        let job = &case.job;
        let parents = HashSet::<usize>::from_iter(job.parents.iter().flatten().copied());
        let ranks = || job.by_rank.values().copied();
        let latest_rank = ranks().max_by_key(|&rank| {
            case.clocks.estimate(Moment { process: rank, time: job.processes[rank].active_at() })
        });
        let have_ranks_succeeded = ranks().all(|rank| job.processes[rank].has_succeeded());
        let mut failures = Self { all: Vec::new(), survived: Vec::new() };
        for failure in (0..job.processes.len()).filter_map(|index| Failure::of(case, index)) {
            let (index, process) = (failure.process, &job.processes[failure.process]);
            let has_gone_on = |other: usize| {
                let time = failure.likely().time.saturating_add(SURVIVAL);
                let active = Moment { process: other, time: job.processes[other].active_at() };
                case.clocks.is_before(Moment { process: index, time }, active)
            };
            let is_unexplained = failure.kind == Kind::Killed && process.signal.is_none();
            let is_idle_worker = process.signal == Some(SIGTERM)
                && job.processes.len() > 1
                && !parents.contains(&index)
                && case.place(index).is_none_or(|place| !place.is_open);
            let has_survived = match job.parents[index] {
                _ if process.rank().is_some() => false,
                _ if job.is_helper(index) && (failure.kind == Kind::Stopped || is_unexplained) => {
                    continue;
                }
                _ if is_idle_worker => continue,
                Some(parent) => job.processes[parent].has_succeeded() || has_gone_on(parent),
                None => latest_rank.is_some_and(|rank| {
                    has_gone_on(rank) || (have_ranks_succeeded && !parents.contains(&index))
                }),
            };
            if has_survived { failures.survived.push(index) } else { failures.all.push(failure) }
        }
        failures.all.sort_by_key(|failure| case.clocks.estimate(failure.likely()));
        failures
    }

    /// Returns the failures that no other one explains, in their most likely order.
    pub fn first(&self, case: &Case) -> Vec<Failure> {
        let is_before = |one: Option<Moment>, other: Moment| {
            one.is_some_and(|one| case.clocks.is_before(one, other))
        };
        let mut left = Vec::from_iter(self.all.iter().copied().filter(|it| !it.blames_a_peer));

        // A launcher asks the others to stop once it has seen a process end.
        let ended = self.all.iter().filter(|it| it.kind != Kind::Stopped);
        let ended = ended.map(|it| it.exit.unwrap_or(it.earliest));
        if let Some(exit) = ended.min_by_key(|&exit| case.clocks.estimate(exit)) {
            left.retain(|it| it.kind != Kind::Stopped || is_before(it.latest, exit));
        }

        let is_own = |it: &&Failure| !it.is_in_collective;
        let own = left.iter().filter(is_own).min_by_key(|it| case.clocks.estimate(it.earliest));
        if let Some(own) = own.copied() {
            // A rank can close its connections while its exception is still on the way out.
            let noticed = |it: &Failure| if own.kind == Kind::Error { it.exit } else { it.latest };
            left.retain(|it| !it.is_in_collective || is_before(noticed(it), own.earliest));
        }

        // A parent reports its child's failure with one of its own.
        let reporting = left
            .iter()
            .filter_map(|child| Some((case.job.parents[child.process]?, child.earliest)));
        let reporting = std::collections::HashMap::<_, _>::from_iter(reporting.rev());
        left.retain(|it| {
            let child = reporting.get(&it.process).filter(|_| it.kind == Kind::Error);
            child.is_none_or(|&child| is_before(it.latest, child))
        });

        let Some(first) = left.iter().find(|it| it.latest.is_some()).copied() else { return left };
        left.retain(|it| !is_before(first.latest, it.earliest) || are_alike(case, &first, it));
        left
    }

    pub fn finding(&self, case: &Case) -> Option<Finding<'static>> {
        let earliest = self.all.first()?;
        let first = self.first(case);
        let may_be_elsewhere = first.iter().all(|it| it.may_be_victim);
        let mut finding = match &first[..] {
            _ if may_be_elsewhere && !case.job.missing_ranks.is_empty() => {
                point_elsewhere(case, earliest, &words::ranks(&case.job.missing_ranks))
            }
            first if first.iter().all(|it| it.is_in_collective) => {
                self.blame_the_absent(case, first.first().unwrap_or(earliest), first)
            }
            first => blame(case, first),
        };
        // A rank answers for its children.
        let parents = finding.culprits.iter().filter_map(|&it| {
            case.job.processes[it].identity.role.child_of_rank.and(case.job.parents[it])
        });
        let mut listed = HashSet::new();
        let culprits = parents.chain(finding.culprits.iter().copied());
        finding.culprits = culprits.filter(|it| listed.insert(*it)).collect();
        finding.victims = self.all.iter().map(|it| it.process).collect();
        finding.victims.retain(|it| !listed.contains(it));
        let is_waiting = |&it: &usize| !listed.contains(&it) && case.waits.main(it).is_some();
        finding.waiting = (0..case.job.processes.len()).filter(is_waiting).collect();
        if finding.verdict == Verdict::Failed {
            describe_the_rest(case, &mut finding);
        }
        Some(finding)
    }

    /// Every failure began in a collective, so the cause may be a member that left without failing.
    fn blame_the_absent(
        &self,
        case: &Case,
        earliest: &Failure,
        first: &[Failure],
    ) -> Finding<'static> {
        let job = &case.job;
        let Some(wait) = case.waits.main(earliest.process) else { return blame(case, first) };
        let meeting = &case.waits.meetings[wait.meeting];
        let collective = case.waits.describe(wait, job);
        let mut others = Vec::from_iter(meeting.absent.iter().chain(&meeting.present).copied());
        others.retain(|&it| {
            let process = &job.processes[it];
            let has_failed_too =
                case.waits.of_process(it).any(|it| it.call.status == Status::Failed);
            let left_at = Moment { process: it, time: process.last_seen };
            let left_later = earliest.exit.is_some_and(|exit| case.clocks.is_before(exit, left_at));
            let has_left = process.life != Life::Running && !left_later;
            let has_finished = process.has_succeeded() && !meeting.absent.contains(&it);
            it != earliest.process
                && !has_failed_too
                && !has_finished
                && (first.is_empty() || (has_left && Failure::of(case, it).is_none()))
        });
        let has_left = |&it: &usize| job.processes[it].life != Life::Running;
        if others.iter().any(has_left) {
            others.retain(has_left);
        }
        let failed = format!("{collective} failed on {}", job.name(earliest.process));
        if meeting.has_unknown_member && earliest.may_be_victim && others.len() != 1 {
            let missing = job.groups[meeting.group].unknown_members(meeting.parties.peer());
            return point_elsewhere(case, earliest, &missing);
        }
        let Some(&leaver) = others.first() else {
            let mut finding = blame(case, if first.is_empty() { &self.all } else { first });
            finding.is_certain &= !first.is_empty();
            return finding;
        };
        let process = &job.processes[leaver];
        let (who, fate) = (words::capitalized(&job.names(&others)), places::fate(process));
        let conclusion = match process.life {
            _ if others.len() > 1 => format!(
                "FAILED. {failed}, because a member had left. {who} did not fail in it, and the files can't tell which of them left first."
            ),
            Life::Unknown => format!(
                "FAILED. {failed}, because {} had left. Its file is a plain copy, which does not say how it ended.",
                job.name(leaver)
            ),
            _ if process.has_succeeded() => {
                format!("FAILED. {who} {fate} without entering {collective}.")
            }
            _ => {
                format!("FAILED. {failed}, because {} had closed its connection.", job.name(leaver))
            }
        };
        let mut finding = Finding::new(Verdict::Failed, conclusion);
        finding.is_certain = others.len() == 1;
        if finding.is_certain {
            finding.explain(case.whereabouts(leaver));
        }
        finding.culprits = others;
        finding
    }
}

/// Returns whether two processes failed in the same way at about the same time, so that neither is the
/// other's victim.
fn are_alike(case: &Case, first: &Failure, other: &Failure) -> bool {
    let [one, two] = [first, other].map(|it| &case.job.processes[it.process]);
    let cause = |process: &Process| match &process.exception {
        Some(text) => (words::headline(text), None, None),
        None => (String::new(), process.signal, process.exit_code),
    };
    let margin = if first.kind == Kind::Error { SECOND } else { AT_ONCE };
    let limit = Moment { time: first.likely().time.saturating_add(margin), ..first.likely() };
    let is_same =
        cause(one) == cause(two) || (first.kind == Kind::Stopped && other.kind == Kind::Stopped);
    is_same && !other.is_in_collective && !case.clocks.is_before(limit, other.likely())
}

/// Returns words such as `was killed by SIGKILL at 03:12:07 UTC`.
fn describe(process: &Process, failure: &Failure) -> String {
    let when = failure.latest.map(|at| format!(" at {}", words::time_of_day(at.time)));
    let when = when.unwrap_or_default();
    match &process.exception {
        Some(text) => format!("raised an exception{when}: {}", words::headline(text)),
        None => format!("{}{when}", places::fate(process)),
    }
}

fn point_elsewhere(case: &Case, earliest: &Failure, missing: &str) -> Finding<'static> {
    let conclusion = format!(
        "UNKNOWN. The job failed, but the cause may lie in {missing}, of which there is no record."
    );
    let mut finding = Finding::new(Verdict::Unknown, conclusion);
    let what = describe(&case.job.processes[earliest.process], earliest);
    finding.explain(format!("{} {what}", case.job.name(earliest.process)));
    finding
}

fn blame(case: &Case, first: &[Failure]) -> Finding<'static> {
    let job = &case.job;
    let culprits = Vec::from_iter(first.iter().map(|it| it.process));
    let who = words::capitalized(&job.names(&culprits));
    let mut finding = Finding::new(Verdict::Failed, format!("FAILED. {who} failed."));
    finding.culprits = culprits;
    let [failure, rest @ ..] = first else { return finding };
    let process = &job.processes[failure.process];
    let what = describe(process, failure);
    if rest.is_empty() {
        finding.conclusion = format!("FAILED. {}", words::sentence(&format!("{who} {what}")));
        finding.explain(case.whereabouts(failure.process));
        describe_its_wait(case, failure.process, &mut finding);
        return finding;
    }
    finding.is_certain = false;
    let why = if rest.iter().any(|it| !case.clocks.are_connected(failure.process, it.process)) {
        "they are on different hosts, and no collective relates the hosts' clocks"
    } else if first.iter().any(|it| it.latest.is_none()) {
        "no witness noted when they ended"
    } else if rest.iter().any(|it| job.processes[it.process].clock != process.clock) {
        "they failed too close together for their hosts' clocks to order"
    } else {
        "they failed at about the same time"
    };
    finding.conclusion =
        format!("FAILED. {who} failed, and the files can't tell which went first, because {why}.");
    finding.explain(format!("{} {what}", job.name(failure.process)));
    // Whoever the others were waiting for is the best place to start.
    let awaited = case.waits.all.iter().map(|wait| (wait, &case.waits.meetings[wait.meeting]));
    let awaited = awaited.filter(
        |(_, meeting)| matches!(meeting.absent[..], [only] if case.waits.main(only).is_none()),
    );
    if let Some((wait, meeting)) = awaited.min_by_key(|(wait, _)| wait.since) {
        let (absent, collective) = (meeting.absent[0], case.waits.describe(wait, job));
        let [waiter, name] = [wait.process, absent].map(|it| job.name(it));
        finding
            .explain(format!("{waiter} was waiting for {name}, which never entered {collective}"));
        finding.culprits.sort_by_key(|&it| it != absent);
    }
    finding
}

/// A wait that was too short to be a hang may still be why somebody killed the process.
fn describe_its_wait(case: &Case, process: usize, finding: &mut Finding) {
    let Some(wait) = case.waits.main(process).filter(|wait| wait.length >= SECOND) else { return };
    let absent = &case.waits.meetings[wait.meeting].absent;
    if !absent.is_empty() {
        let length = words::duration(wait.length);
        finding.explain(format!("it had waited {length} for {}", case.job.names(absent)));
    }
}

fn describe_the_rest(case: &Case, finding: &mut Finding) {
    let job = &case.job;
    if !finding.victims.is_empty() {
        let verb = words::agree(finding.victims.len(), "is a victim", "are victims");
        finding.explain(format!("{} {verb}", job.names(&finding.victims)));
    }
    let victims = HashSet::<_>::from_iter(&finding.victims);
    let mut waiting = finding.waiting.clone();
    waiting.retain(|it| job.processes[*it].life == Life::Running && !victims.contains(it));
    if !waiting.is_empty() {
        let verb = words::agree(waiting.len(), "is", "are");
        finding.explain(format!("{} {verb} still in a collective", job.names(&waiting)));
    }
}
