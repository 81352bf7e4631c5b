//! Finds the hangs that cleared. Each ends with an execution or a collective that took far too long.

use std::cmp::Reverse;

use ringtap_reader::{Error, Window};
use ringtap_recording::{KernelRow, Table, TimelineRow};

use super::ending::Ending;
use super::incident::{Culprit, Incident};
use super::long::{Long, Longs};
use super::subject::Subject;
use super::{HISTORY, MOST_EXAMINED};
use crate::diagnosis::finding::Case;
use crate::diagnosis::job::Job;
use crate::diagnosis::stuck::FAR_LONGER;
use crate::diagnosis::words::{self, SECOND};
use crate::diagnosis::{ProcessReport, Verdict, diagnose_case};
use crate::stragglers::is_waiting;

/// How far past the window to look for the end of a stall, and then of a hang.
const LOOKAHEADS: [u64; 2] = [60 * SECOND, 3600 * SECOND];
/// A process that has been silent for this long may be at the start of a hang.
const SHORTEST_SILENCE: u64 = 2 * SECOND;
/// A job is still starting up until it has entered this many collectives of some group.
const FIRST_COLLECTIVES: u64 = 16;
/// Work that ends this shortly before its job fails was cut short by that, and did not clear.
const UNWINDING: u64 = 5 * SECOND;
/// How much of the past the checks get.
const REACH: u64 = 30 * SECOND;

/// A long execution, with its times on the job's clock.
struct Suspect<'a> {
    long: &'a Long,
    process: usize,
    is_wait: bool,
    /// When it was going on, to within an interval.
    period: Window,
}

impl Suspect<'_> {
    /// Returns whether the two may be one stall, as two ranks or two nested pieces of work saw it.
    fn coincides_with(&self, other: &Self) -> bool {
        let [one, two] = [self, other].map(|it| it.long.length);
        self.period.overlaps(other.period) && one.min(two) >= one.max(two) / 2
    }
}

pub(super) fn find(
    subject: &Subject,
    job: &Job,
    in_window: &Longs,
    ending: &Ending,
    notes: &mut Vec<String>,
) -> Result<Vec<Incident>, Error> {
    let least = subject.least_hang();
    let Window { since_unix_ns: since, until_unix_ns: until } = subject.window;
    let mut longs = Longs::default();
    for part in &subject.parts {
        let own = part.rings.iter().flat_map(|ring| in_window.of_ring(ring.id()));
        own.for_each(|long| longs.add(long.clone()));
    }
    // A stall that is going on at the window's end shows in the figures only once it is over.
    let time = ending.time;
    let is_hung = ending.diagnosis.verdict == Verdict::Hung;
    let is_stalled = is_hung || ending.silence >= SHORTEST_SILENCE.min(least);
    let has_end = |it: &Suspect| it.long.length >= ending.silence && it.period.contains(time);
    for lookahead in &LOOKAHEADS[..usize::from(is_stalled) + usize::from(is_hung)] {
        if until >= subject.recorded().until_unix_ns
            || suspects(subject, &longs).iter().any(has_end)
        {
            break;
        }
        for part in &subject.parts {
            let later = Window::new(time, time.saturating_add(*lookahead));
            longs.read(part.host, part.own(later), least)?;
        }
    }
    let is_eligible = |it: &Suspect| it.long.length >= least && it.period.overlaps(subject.window);
    if !suspects(subject, &longs).iter().any(is_eligible) {
        return Ok(Vec::new());
    }
    let own = longs.clone();
    if subject.hang_after.is_none() && since > 0 {
        let first = since.saturating_sub(HISTORY).max(subject.recorded().since_unix_ns);
        for part in &subject.parts {
            longs.read(part.host, part.own(Window::new(first, since)), least)?;
        }
    }
    let all = suspects(subject, &longs);
    let mut eligible = suspects(subject, &own);
    eligible.retain(is_eligible);
    eligible.sort_by_key(|it| (!it.is_wait, Reverse(it.long.length), it.process));

    let mut incidents = Vec::<Incident>::new();
    let mut seen = Vec::<&Suspect>::new();
    let mut examined = 0;
    for suspect in &eligible {
        let is_known =
            |incident: &Incident| incident.overlap(suspect.period) >= suspect.long.length / 2;
        let is_same = |other: &&Suspect| {
            other.coincides_with(suspect)
                && (other.is_wait || other.long.kernel == suspect.long.kernel)
        };
        if incidents.iter().any(is_known) || seen.iter().any(is_same) {
            continue;
        }
        seen.push(suspect);
        if subject.hang_after.is_none() && is_usual(suspect, &all, &longs) {
            continue;
        }
        if examined == MOST_EXAMINED {
            notes.push(format!(
                "Only the {MOST_EXAMINED} longest stalls were examined. Choose a shorter window to see others."
            ));
            break;
        }
        examined += 1;
        incidents.extend(match exact_period(subject, suspect)? {
            Some((_, true)) => None,
            Some((period, _)) => in_detail(subject, suspect, period)?,
            None => from_figures(subject, job, suspect, &all)?,
        });
    }
    let has_ended =
        subject.attempt.processes.iter().any(|it| it.has_ended() && !it.has_succeeded());
    incidents.retain(|it| !has_ended || it.end.saturating_add(UNWINDING) < time);
    let is_unexplained = is_hung && !has_ended && !incidents.iter().any(|it| it.covers(time));
    let ends =
        eligible.iter().filter(|it| it.is_wait && has_end(it)).map(|it| it.period.until_unix_ns);
    if let Some(end) = ends.max().filter(|_| is_unexplained) {
        notes.push(format!("The wait had ended by {}.", words::date_and_time(end)));
    }
    Ok(incidents)
}

fn suspects<'a>(subject: &Subject, longs: &'a Longs) -> Vec<Suspect<'a>> {
    let mut found = Vec::new();
    for part in &subject.parts {
        for long in part.rings.iter().flat_map(|ring| longs.of_ring(ring.id())) {
            let Some(process) = subject.process_of(&long.ring) else { continue };
            let is_wait =
                is_waiting(&subject.attempt.processes[process].identity.role, &long.kernel);
            let start = long.interval.since_unix_ns.saturating_sub(long.length);
            let period = Window::new(part.common(start), part.common(long.interval.until_unix_ns));
            found.push(Suspect { long, process, is_wait, period });
        }
    }
    found
}

/// Applies the limits that hold for rings, but with the later executions too.
fn is_usual(suspect: &Suspect, all: &[Suspect], longs: &Longs) -> bool {
    let usual = |like: &Suspect| {
        let its_own =
            all.iter().filter(|it| it.process == like.process && it.coincides_with(suspect));
        let its_own = Vec::from_iter(its_own.map(|it| it.long.interval));
        longs.reached_twice(like.long, |other| !its_own.contains(&other.interval))
    };
    let length = suspect.long.length;
    let mut waits = all.iter().filter(|it| it.is_wait && it.long.length >= length - length / 3);
    waits.any(|wait| usual(wait) >= length - length / 3)
        || (!suspect.is_wait && usual(suspect) >= length / FAR_LONGER)
}

/// Returns when the execution began and ended, and whether it failed, if the recording still has it.
fn exact_period(subject: &Subject, suspect: &Suspect) -> Result<Option<(Window, bool)>, Error> {
    let Long { ring, kernel, length, interval } = suspect.long;
    let part = subject.part_of(ring);
    if !subject.has_detail_since(suspect.period.since_unix_ns) {
        return Ok(None);
    }
    let window = Window::new(interval.since_unix_ns, interval.until_unix_ns.saturating_add(SECOND));
    let columns = ["ring_id", "name", "start_unix_ns", "duration_ns", "status"];
    let mut longest = None;
    part.host.visit(Table::Timeline, window, &columns, |row: TimelineRow| {
        if (&row.ring_id, &row.name) == (ring, kernel) && row.duration_ns >= length / 2 {
            let has_failed = &*row.status == "failed";
            longest =
                longest.max(row.start_unix_ns.map(|start| (row.duration_ns, start, has_failed)));
        }
    })?;
    Ok(longest.map(|(length, start, has_failed)| {
        let start = part.common(start);
        (Window::new(start, start.saturating_add(length)), has_failed)
    }))
}

/// Runs the checks in the middle of the stall. By its end, the culprit has moved on.
fn in_detail(
    subject: &Subject,
    suspect: &Suspect,
    period: Window,
) -> Result<Option<Incident>, Error> {
    let (start, length) = (period.since_unix_ns, period.until_unix_ns - period.since_unix_ns);
    if length < subject.least_hang() {
        return Ok(None);
    }
    let processes = subject.at(start + length / 4 * 3, REACH.saturating_add(length))?;
    let case = Case { is_past: true, ..Case::of(Job::of(&processes), Some(length / 4)) };
    let diagnosis = diagnose_case(&case, None);
    let entered = processes.iter().flat_map(|it| &it.memberships).map(|it| it.last_sequence).max();
    let is_starting =
        subject.hang_after.is_none() && entered.is_some_and(|it| it <= FIRST_COLLECTIVES);
    if diagnosis.verdict != Verdict::Hung || is_starting {
        return Ok(None);
    }
    // Work that is only around the stall would give it the wrong times.
    let own_start = start.saturating_add_signed(subject.part_of(&suspect.long.ring).ahead_by);
    let is_stall = |it: &ProcessReport| {
        it.since_unix_ns.is_some_and(|since| since.abs_diff(own_start) <= SECOND)
    };
    if !suspect.is_wait && !diagnosis.culprits.iter().chain(&diagnosis.waiting).any(is_stall) {
        return Ok(None);
    }
    let index = |report: &ProcessReport| {
        let process =
            processes.iter().find(|it| it.rings == report.rings && it.identity.pid == report.pid);
        process.map(|process| subject.index_of(process))
    };
    let culprits = diagnosis
        .culprits
        .iter()
        .filter_map(|it| Some(culprit(subject, index(it)?, it.place.clone())));
    let mut incident = Incident::new(Verdict::Hung, period, culprits.collect());
    incident.is_certain = diagnosis.certain;
    incident.waiting = diagnosis.waiting.iter().filter_map(index).collect();
    match diagnosis.culprits.first() {
        Some(first) if first.state == "stopped" => {
            incident.remarks.push("it had been stopped, as by SIGSTOP or a debugger".into());
            Ok(Some(incident))
        }
        _ => weigh_the_work(subject, incident),
    }
}

/// The ranks that did not wait are the ones that the others waited for.
fn from_figures(
    subject: &Subject,
    job: &Job,
    suspect: &Suspect,
    all: &[Suspect],
) -> Result<Option<Incident>, Error> {
    let Long { length, interval, ring, .. } = suspect.long;
    let same = Vec::from_iter(all.iter().filter(|it| it.coincides_with(suspect)));
    let has_waited = |rank: &usize| same.iter().any(|it| it.is_wait && it.process == *rank);
    let (waiting, absent): (Vec<_>, Vec<_>) = job.by_rank.values().copied().partition(has_waited);
    let end = subject.part_of(ring).common(interval.since_unix_ns.midpoint(interval.until_unix_ns));
    let period = Window::new(end.saturating_sub(*length), end);
    let is_starting = period.since_unix_ns < subject.life().since_unix_ns.saturating_add(REACH);
    if !suspect.is_wait || absent.is_empty() || (is_starting && subject.hang_after.is_none()) {
        return Ok(None);
    }
    let culprits = absent.iter().map(|&process| {
        let work = same.iter().filter(|it| it.process == process).min_by_key(|it| it.long.length);
        culprit(subject, process, work.map(|work| format!("in {}", work.long.kernel)))
    });
    let mut incident = Incident::new(Verdict::Hung, period, culprits.collect());
    incident.is_certain = absent.len() == 1 && job.missing_ranks.is_empty();
    incident.is_rough = true;
    incident.waiting = waiting;
    incident.remarks.push(super::figures::NO_DETAIL.into());
    weigh_the_work(subject, incident)
}

fn culprit(subject: &Subject, process: usize, place: Option<String>) -> Culprit {
    let ahead_by = subject.part_of_process(process).map_or(0, |part| part.ahead_by);
    Culprit { process, ahead_by, place, lateness: None }
}

/// Returns `None` if the culprit's work always takes about that long, as a checkpoint does, or if it was
/// running for the first time, as when a model is compiled.
fn weigh_the_work(subject: &Subject, mut incident: Incident) -> Result<Option<Incident>, Error> {
    let first = incident.culprits.first().filter(|_| subject.hang_after.is_none());
    let Some((process, work, part)) = first.and_then(|it| {
        Some((
            it.process,
            it.place.as_ref()?.strip_prefix("in ")?,
            subject.part_of_process(it.process)?,
        ))
    }) else {
        return Ok(Some(incident));
    };
    let until = incident.end.saturating_add(HISTORY).min(subject.window.until_unix_ns);
    let until = until.max(incident.end.saturating_add(REACH));
    let window = part.own(Window::new(incident.start.saturating_sub(HISTORY), until));
    let stall = part.own(Window::new(incident.start, incident.end));
    let (mut count, mut total, mut has_run_before) = (0u64, 0u64, false);
    let columns = ["ring_id", "interval_start", "kernel", "executions", "total_ns", "max_ns"];
    part.host.visit(Table::Kernels, window, &columns, |row: KernelRow| {
        if *row.kernel == *work && subject.process_of(&row.ring_id) == Some(process) {
            count = count.saturating_add(row.executions);
            total = total.saturating_add(row.total_ns);
            let is_stall = row.max_ns >= incident.length() / 2;
            has_run_before |= row.interval_start.unix_ns() < stall.since_unix_ns
                && row.executions > u64::from(is_stall);
        }
    })?;
    let usual = total.saturating_sub(incident.length()).checked_div(count.saturating_sub(1));
    incident.remarks.extend(match usual {
        Some(usual) if !has_run_before || usual >= incident.length() / FAR_LONGER => {
            return Ok(None);
        }
        Some(_) => None,
        None if count == 0 => None,
        None => Some(format!(
            "that was the only run of {work}, so it may be meant to take {}",
            words::duration(incident.length())
        )),
    });
    Ok(Some(incident))
}
