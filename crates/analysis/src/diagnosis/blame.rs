//! Says who is to blame for a job's failures, and who their victims are.

use std::collections::HashSet;

use super::calls::Status;
use super::clocks::Moment;
use super::failure::{Failure, Failures, Kind};
use super::finding::{Case, Finding};
use super::process::{Life, Process};
use super::{Verdict, device_hang, hang, places, slow, words};

impl Failures {
    pub fn finding(&self, case: &Case) -> Option<Finding<'static>> {
        let earliest = self.all.first()?;
        let first = self.first(case);
        let may_be_elsewhere = first.iter().all(|it| it.may_be_victim);
        let mut finding = match &first[..] {
            _ if may_be_elsewhere && !case.job.missing_ranks.is_empty() => {
                point_elsewhere(case, earliest, &words::ranks(&case.job.missing_ranks))
            }
            [_, _, ..]
                if self.all.iter().all(|it| it.kind == Kind::Stopped || it.may_be_victim)
                    && first.iter().all(|it| it.kind == Kind::Stopped) =>
            {
                blame_an_interruption(case, &first)
            }
            first if first.iter().all(|it| it.is_in_collective) => {
                self.blame_the_absent(case, first.first().unwrap_or(earliest), first)
            }
            first => blame(case, first),
        };
        if finding.verdict == Verdict::Failed {
            let is_own = first.iter().any(|it| it.kind == Kind::Error && !it.may_be_victim);
            self.add_earlier_trouble(case, is_own, &mut finding);
            device_hang::add_to_failure(case, &mut finding);
        }
        // A rank answers for its children.
        let parents = finding.culprits.iter().filter_map(|&it| {
            case.job.processes[it].identity.role.child_of_rank.and(case.job.parents[it])
        });
        let mut listed = HashSet::new();
        let culprits = parents.chain(finding.culprits.iter().copied());
        finding.culprits = culprits.filter(|it| listed.insert(*it)).collect();
        finding.victims = self.all.iter().map(|it| it.process).collect();
        finding.victims.retain(|it| !listed.contains(it));
        let is_waiting = |&it: &usize| !listed.contains(&it) && case.is_in_collective(it);
        finding.waiting = (0..case.job.processes.len()).filter(is_waiting).collect();
        if finding.verdict == Verdict::Failed {
            describe_the_rest(case, &mut finding);
        }
        Some(finding)
    }

    /// Somebody may have killed the job, or a rank may have given up, because it seemed to hang or was slow. That
    /// does not explain an error that `is_own` to the culprit.
    fn add_earlier_trouble(&self, case: &Case, is_own: bool, finding: &mut Finding) {
        let awaited = hang::awaited_before(case, self);
        if let Some((awaited, length)) = awaited.filter(|it| !is_own || it.0 == finding.culprits) {
            let (length, who) = (words::duration(length), case.job.names(&awaited));
            finding.explain(format!("before that, the job had waited {length} for {who}, which may have been the start of a hang"));
            finding.is_certain &= awaited == finding.culprits;
            finding.culprits.splice(..0, awaited);
        } else if !is_own && let Some(slow) = slow::find_current(case) {
            finding.explain(format!("before that, it was {}", slow.conclusion));
        }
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

fn blame_an_interruption(case: &Case, first: &[Failure]) -> Finding<'static> {
    let mut suspects = Vec::from_iter(first.iter().map(|it| it.process));
    suspects.sort_by_key(|&it| case.job.processes[it].identity.role.rank_order());
    let who = words::capitalized(&case.job.names(&suspects));
    let mut finding = Finding::new(
        Verdict::Failed,
        format!("FAILED. {who} were interrupted together, as when a job is cancelled."),
    );
    let what = describe(&case.job.processes[first[0].process], &first[0]);
    finding.explain(format!("{} {what}", case.job.name(first[0].process)));
    finding.is_certain = false;
    finding.culprits = suspects;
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
        return finding;
    }
    finding.culprits.sort_by_key(|&it| job.processes[it].identity.role.rank_order());
    let headline =
        |it: &Failure| job.processes[it.process].exception.as_deref().map(words::headline);
    if let Some(text) = headline(failure).filter(|_| first.iter().all(|it| !it.may_be_victim))
        && rest.iter().all(|it| headline(it).as_ref() == Some(&text))
    {
        finding.conclusion = format!("FAILED. {}", words::sentence(&format!("{who} each {what}")));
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
