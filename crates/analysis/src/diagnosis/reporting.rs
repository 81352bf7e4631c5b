//! Turns what the checks found into a report, with the evidence of each process.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::calls::{Blocked, Status};
use super::finding::{Case, Finding, Slowdown};
use super::places::{self, Place};
use super::process::{Life, Process};
use super::{Diagnosis, ProcessReport, Verdict, device_kernels, device_words, words};

const MOST_MISSING: usize = 4096;
const MOST_AWAITED: usize = 64;
/// A line of evidence has this many characters of an exception.
const LONGEST_QUOTE: usize = 60;

impl Diagnosis {
    /// Returns a diagnosis that is about no process.
    pub(super) fn of_nothing(finding: &Finding) -> Self {
        Self {
            verdict: finding.verdict,
            certain: finding.is_certain,
            conclusion: finding.conclusion.clone(),
            explanation: finding.explanation.join(" "),
            duration_ns: finding.duration,
            stalled_ns: None,
            culprits: Vec::new(),
            waiting: Vec::new(),
            victims: Vec::new(),
            processes: Vec::new(),
            run: None,
            joined_runs: Vec::new(),
            job: None,
            attempt: 0,
            world_size: None,
            started_at: None,
            missing_ranks: Vec::new(),
            notes: Vec::new(),
            earlier_attempts: Vec::new(),
            as_of: None,
            episodes: Vec::new(),
        }
    }

    pub(super) fn of(case: &Case, finding: &Finding) -> Self {
        let job = &case.job;
        let mut parts = vec![None; job.processes.len()];
        let lists = [&finding.waiting, &finding.victims, &finding.culprits];
        for (part, processes) in ["waiting", "victim", "culprit"].into_iter().zip(lists) {
            processes.iter().for_each(|&process| parts[process] = Some(part));
        }
        let reporter = Reporter::new(case, finding);
        let reports = parts.into_iter().enumerate().map(|(at, part)| reporter.report(at, part));
        let reports = Vec::from_iter(reports);
        let order = |&index: &usize| {
            let process = &job.processes[index];
            (process.identity.role.rank_order(), process.started_at())
        };
        let sorted = |processes: &mut dyn Iterator<Item = usize>| {
            let mut processes = Vec::from_iter(processes);
            processes.sort_by_key(order);
            Vec::from_iter(processes.into_iter().map(|process| reports[process].clone()))
        };
        let missing = job.missing_ranks.iter().flat_map(|&(first, last)| first..=last);
        let mut jobs = job.processes.iter().map(|it| &it.identity.role.job);
        Self {
            culprits: finding.culprits.iter().map(|&process| reports[process].clone()).collect(),
            waiting: sorted(&mut finding.waiting.iter().copied()),
            victims: sorted(&mut finding.victims.iter().copied()),
            processes: sorted(&mut (0..reports.len())),
            job: jobs.find(|name| !name.is_empty()).cloned(),
            stalled_ns: stalled(case, finding),
            world_size: job.world_size,
            started_at: job.processes.iter().map(Process::started_at).min().map(words::instant),
            missing_ranks: missing.take(MOST_MISSING).collect(),
            ..Self::of_nothing(finding)
        }
    }
}

fn stalled(case: &Case, finding: &Finding) -> Option<u64> {
    let is_running = |&process: &usize| case.job.processes[process].life == Life::Running;
    let waits = case.waits.all.iter().filter(|wait| is_running(&wait.process) && !wait.is_standing);
    let on_host = waits.map(|wait| wait.length).filter(|&it| it >= case.patience);
    let stalls = case.device_stalls.iter().flatten().filter(|stall| is_running(&stall.process));
    let on_device = stalls.filter(|it| case.waits_on_device(it.process) && it.is_overdue());
    let longest = on_host.chain(on_device.map(|stall| stall.length)).max();
    let is_held_up = finding.culprits.iter().chain(&finding.waiting).any(is_running);
    longest.or(finding.duration.filter(|_| is_held_up && finding.verdict != Verdict::Slow))
}

/// Some ranks that others wait for, as numbers and in words.
struct Awaited {
    ranks: Vec<u32>,
    names: String,
}

impl Awaited {
    fn of(case: &Case, processes: &[usize]) -> Self {
        let ranks = processes.iter().filter_map(|&it| case.job.processes[it].rank());
        let ranks = BTreeSet::from_iter(ranks).into_iter().take(MOST_AWAITED).collect();
        Self { ranks, names: case.job.names(processes) }
    }
}

struct Reporter<'a> {
    case: &'a Case<'a>,
    finding: &'a Finding<'a>,
    slowdowns: HashMap<usize, &'a Slowdown>,
    culprits: Awaited,
    /// Who is absent from each meeting.
    absent: Vec<Awaited>,
}

impl<'a> Reporter<'a> {
    fn new(case: &'a Case<'a>, finding: &'a Finding<'a>) -> Self {
        Self {
            case,
            finding,
            slowdowns: finding.slowdowns.iter().map(|it| (it.process, it)).collect(),
            culprits: Awaited::of(case, &finding.culprits),
            absent: case.waits.meetings.iter().map(|it| Awaited::of(case, &it.absent)).collect(),
        }
    }

    fn report(&self, index: usize, part: Option<&'static str>) -> ProcessReport {
        let process = &self.case.job.processes[index];
        let own_place = self.case.place(index);
        let place = self.finding.places.get(&index).or(own_place.as_ref());
        let wait = self.case.waits.main(index);
        let failed = wait.filter(|wait| wait.call.status == Status::Failed);
        let end = failed.map_or(process.last_seen, |wait| wait.call.end());
        let since = place.and_then(|place| place.since);
        let awaited = match (self.finding.verdict, part) {
            (Verdict::Slow, Some("waiting")) => Some(&self.culprits),
            (Verdict::Slow | Verdict::Healthy, _) => None,
            (_, Some("culprit")) if self.finding.is_on_device => None,
            (Verdict::Hung, Some("waiting" | "victim"))
                if self.case.is_in_collective(index)
                    && (self.finding.is_on_device || wait.is_none()) =>
            {
                Some(&self.culprits)
            }
            (Verdict::Hung, Some("waiting" | "victim"))
                if wait.is_some_and(|it| self.absent[it.meeting].names.is_empty()) =>
            {
                Some(&self.culprits)
            }
            _ => wait.map(|wait| &self.absent[wait.meeting]),
        };
        let awaited = awaited.filter(|awaited| !awaited.names.is_empty());
        let on_devices = self.case.device_kernels(index, self.finding.verdict == Verdict::Hung);
        let mut report = ProcessReport {
            rank: process.rank(),
            child_of_rank: process.identity.role.child_of_rank,
            ring: process.rings[0].clone(),
            rings: process.rings.clone(),
            host: process.identity.host.clone(),
            pid: process.identity.pid,
            program: process.identity.program.clone(),
            part,
            state: state(process),
            exit_code: process.exit_code,
            signal: process.signal,
            exception: process.exception.clone(),
            place: place.map(Place::phrase),
            thread_id: place.and_then(|place| place.thread).map(|thread| thread.id),
            since: None,
            since_unix_ns: since,
            duration_ns: since.map(|since| end.saturating_sub(since)),
            waits_for: awaited.map(|awaited| awaited.ranks.clone()).unwrap_or_default(),
            late_by_ns: None,
            slowdown: None,
            evidence: String::new(),
            device_kernels: device_kernels::reports(&on_devices, process.last_seen),
            open_launches: process.devices.open,
            launches_missed: process.devices.missed,
            dropped_records: process.devices.dropped,
            names_with_waits: names_with_waits(process),
            has_collectives: !self.case.job.groups.is_empty(),
        };
        let mut evidence = Vec::new();
        if let Some(slowdown) = self.slowdowns.get(&index) {
            report.place = Some(slowdown.place.clone());
            report.thread_id = None;
            report.since_unix_ns = Some(slowdown.since);
            report.duration_ns = Some(slowdown.duration);
            report.late_by_ns = Some(slowdown.late_by);
            report.slowdown = Some(slowdown.ratio);
            evidence.push(format!(
                "loses {} {}",
                words::duration(slowdown.late_by),
                slowdown.place
            ));
        } else if let Some(place) = place.filter(|it| it.is_open || !process.has_succeeded()) {
            let length = report.duration_ns.filter(|&ns| ns > 0).map(words::duration);
            evidence.push(match length {
                Some(length) if failed.is_some() && !self.finding.places.contains_key(&index) => {
                    format!("{} failed after {length}", place.name)
                }
                _ if place.may_have_raised => place.phrase(),
                Some(length) if place.is_open => format!("in {} for {length}", place.name),
                Some(_) if Some(process.devices.active_at()) > since => place.phrase(),
                Some(length) => format!("nothing recorded for {length} after {}", place.name),
                None => place.phrase(),
            });
        }
        evidence.extend(device_words::evidence(process, &on_devices));
        let waits = if process.life == Life::Running { "waits" } else { "waited" };
        evidence.extend(awaited.map(|awaited| format!("{waits} for {}", awaited.names)));
        match &process.exception {
            Some(text) => evidence.push(format!(
                "raised {}",
                words::shortened(&words::headline(text), LONGEST_QUOTE)
            )),
            None if process.has_ended() || evidence.is_empty() => {
                evidence.push(places::fate(process))
            }
            None => {}
        }
        report.since = report.since_unix_ns.map(words::instant);
        report.evidence = evidence.join("; ");
        report
    }
}

fn state(process: &Process) -> &'static str {
    match process.life {
        Life::Running if process.is_stopped => "stopped",
        Life::Running => "running",
        _ if process.signal.is_some() => "killed",
        Life::Crashed if process.exit_code.is_none() => "crashed",
        Life::Exited | Life::Crashed => "exited",
        Life::Unknown => "unknown",
    }
}

fn names_with_waits(process: &Process) -> BTreeSet<Arc<str>> {
    let work = Vec::from_iter(process.threads.iter().flat_map(|thread| &thread.finished));
    if process.memberships.is_empty() || work.is_empty() {
        return BTreeSet::new();
    }
    let blocked = Blocked::by(process.blocking_calls());
    let waiting = work.iter().filter(|it| blocked.between(it.start, it.end()) > it.duration / 4);
    waiting.map(|work| work.name.clone()).collect()
}
