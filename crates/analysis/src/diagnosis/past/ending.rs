//! Diagnoses an attempt as of the window's end, although its hosts' data may end at different times.

use std::collections::BTreeMap;

use ringtap_reader::{Error, Window, WriterState};
use ringtap_recording::{KernelRow, Table};

use super::incident::Incident;
use super::subject::{Subject, ids_of, ring_id};
use crate::diagnosis::finding::{Case, Finding};
use crate::diagnosis::job::Job;
use crate::diagnosis::process::{Life, Process};
use crate::diagnosis::words::{self, SECOND};
use crate::diagnosis::{Diagnosis, Verdict, diagnose_case, runs};
use crate::recorded::replay::{Sighting, sight};
use crate::stragglers::is_waiting;

/// Rings whose data end this close together are taken as of one moment.
const TOGETHER: u64 = 2 * SECOND;
/// A host's recorder can be this far behind the others, and only not have written its files yet.
const LONGEST_LAG: u64 = 60 * SECOND;
/// How much of the past the checks get.
const REACH: u64 = 30 * SECOND;
/// The notes name this many hosts whose data end early.
const MOST_NAMED: usize = 3;

pub(super) struct Ending {
    pub diagnosis: Diagnosis,
    /// The time that it is of.
    pub time: u64,
    pub has_failure: bool,
    /// The longest time for which a running process has recorded nothing.
    pub silence: u64,
    /// A slowdown in the latest collectives, which the intervals may be too long to show.
    pub slowdown: Option<Incident>,
}

impl Ending {
    pub fn has_trouble(&self) -> bool {
        self.diagnosis.verdict.is_fault() || self.diagnosis.stalled_ns.is_some() || self.has_failure
    }
}

pub(super) fn diagnose(subject: &Subject, outline: &Case) -> Result<Ending, Error> {
    let window = subject.window;
    let sightings = subject.sight(window)?;
    let times = sightings.iter().map(|it| subject.time_of(it));
    let latest = times.chain(subject.live.iter().map(|it| it.last_seen)).max();
    let Some(latest) = latest.filter(|time| time.saturating_add(REACH) >= window.since_unix_ns)
    else {
        return Ok(of_lost_window(subject, outline));
    };
    let is_live = |id: &str| subject.live.iter().any(|it| it.identity.ring_id == ring_id(id));
    let (stale, fresh): (Vec<_>, Vec<_>) = sightings.into_iter().partition(|it| {
        it.writer() == WriterState::Alive && subject.time_of(it).saturating_add(TOGETHER) < latest
    });
    let stale = Vec::from_iter(stale.into_iter().filter(|it| !is_live(it.ring.id())));
    let mut ending = look(subject, &fresh, latest, true)?;

    // For each host, the processes that were running when their data ended, and when that was.
    let mut silent = BTreeMap::<&str, (Vec<usize>, Option<u64>)>::new();
    let heard = ids_of(&fresh);
    for ring in subject.parts.iter().flat_map(|part| &part.rings) {
        let is_heard = heard.contains(&ring_id(ring.id())) || is_live(ring.id());
        let process = subject.process_of(ring.id()).filter(|&it| !outline.job.is_helper(it));
        if let Some(process) = process.filter(|_| !is_heard && ring.started_at() <= latest) {
            let (processes, end) = silent.entry(&ring.host.name).or_default();
            processes.extend(Some(process).filter(|it| !processes.contains(it)));
            *end = stale.iter().find(|it| it.ring.id() == ring.id()).map(|it| it.time).max(*end);
        }
    }
    let is_principal = |it: &&Sighting| silent.contains_key(&*it.ring.host.name);
    let mut has_vanished = true;
    if let Some(time) = stale.iter().filter(is_principal).map(|it| subject.time_of(it)).min() {
        let sightings = subject.sight(Window::new(window.since_unix_ns.min(time), time))?;
        let together = look(subject, &sightings, time, false)?;
        let is_brief = latest - time <= LONGEST_LAG;
        let is_better = match together.diagnosis.verdict.is_fault() {
            true => is_brief || (ending.has_trouble() && !ending.diagnosis.verdict.is_fault()),
            false => is_brief && !ending.has_trouble(),
        };
        if is_better {
            ending = together;
            has_vanished = false;
        }
    }
    let mut sentences = silent.iter().take(MOST_NAMED).map(|(host, (processes, end))| {
        let who = outline.job.names(processes);
        match end.map(words::date_and_time) {
            Some(end) => {
                format!("The recording of host {host} ends at {end}, with {who} still running.")
            }
            None => format!("The recording of host {host} does not show {who} at this time."),
        }
    });
    let diagnosis = &mut ending.diagnosis;
    if has_vanished && !silent.is_empty() {
        diagnosis.notes.retain(|note| !note.starts_with("There is no ring of"));
        if diagnosis.verdict == Verdict::Unknown
            && let Some(first) = sentences.next()
        {
            let others = std::mem::replace(&mut diagnosis.conclusion, format!("UNKNOWN. {first}"));
            diagnosis.explanation = match (ending.has_failure, diagnosis.stalled_ns) {
                (false, None) => {
                    "The other processes went on, so it may only be the recorder that stopped."
                        .into()
                }
                _ => format!(
                    "That host may have gone down. {}",
                    others.trim_start_matches("UNKNOWN. ")
                ),
            };
        }
    }
    diagnosis.notes.extend(sentences);
    let is_running = diagnosis.processes.iter().any(|it| matches!(it.state, "running" | "stopped"));
    if is_running && subject.live.is_empty() {
        let time = words::date_and_time(ending.time);
        diagnosis.notes.push(match ending.time.saturating_add(TOGETHER) < window.until_unix_ns {
            true => format!("The states are as of {time}. The recording does not show what the job did after that."),
            false => format!("The states are as of {time}."),
        });
    }
    Ok(ending)
}

fn of_lost_window(subject: &Subject, outline: &Case) -> Ending {
    let conclusion = "UNKNOWN. The recording has lost what the job did in this window.";
    let mut finding = Finding::new(Verdict::Unknown, conclusion.into());
    finding.explain("no recorder was running, or it could not keep up");
    let diagnosis = Diagnosis { processes: Vec::new(), ..Diagnosis::of(outline, &finding) };
    Ending {
        diagnosis,
        time: subject.window.until_unix_ns,
        has_failure: false,
        silence: 0,
        slowdown: None,
    }
}

/// Runs the checks. A ring that was also read directly is taken from there, if the moment is the latest.
fn look<'a>(
    subject: &Subject<'a>,
    sightings: &[Sighting<'a>],
    time: u64,
    is_latest: bool,
) -> Result<Ending, Error> {
    let recorded = ids_of(sightings);
    let live =
        subject.live.iter().filter(|it| is_latest || !recorded.contains(&it.identity.ring_id));
    let live = Vec::from_iter(live.map(|&ring| ring.clone()));
    let mut sightings = sightings.to_vec();
    sightings.retain(|it| live.iter().all(|ring| ring.identity.ring_id != ring_id(it.ring.id())));
    let check = |with_totals| -> Result<Ending, Error> {
        let mut rings = subject.processes(&sightings, REACH, with_totals)?;
        rings.extend(live.iter().cloned());
        let processes = runs::processes(rings);
        let case = Case { is_past: true, ..Case::of(Job::of(&processes), subject.hang_after) };
        let diagnosis = diagnose_case(&case, subject.attempt.repeated_rank);
        let running = processes
            .iter()
            .enumerate()
            .filter(|(at, it)| it.life == Life::Running && !case.job.is_helper(*at));
        let has_failed =
            |it: &Process| it.rank().is_some() && it.has_ended() && !it.has_succeeded();
        Ok(Ending {
            diagnosis: Diagnosis { as_of: Some(words::instant(time)), ..diagnosis },
            time,
            has_failure: processes.iter().any(has_failed),
            silence: running.map(|(_, process)| process.silence()).max().unwrap_or(0),
            slowdown: super::slowdowns::in_case(subject, &case, time),
        })
    };
    let mut ending = check(false)?;
    if !subject.has_detail_since(time.saturating_sub(subject.least_hang())) && live.is_empty() {
        without_detail(subject, &mut ending)?;
    } else if matches!(ending.diagnosis.verdict, Verdict::Hung | Verdict::Unknown)
        || ending.diagnosis.stalled_ns.is_some()
    {
        ending = check(true)?;
    }
    Ok(ending)
}

/// Replaces what the checks say of processes that seem to them to have no timeline.
fn without_detail(subject: &Subject, ending: &mut Ending) -> Result<(), Error> {
    let Ending { diagnosis, time, .. } = ending;
    diagnosis.notes.retain(|note| !note.starts_with("No collectives were recorded"));
    if diagnosis.verdict == Verdict::Failed {
        diagnosis.certain &= diagnosis.victims.is_empty();
        diagnosis.explanation =
            "The timelines have been removed, so a hang or a failed collective before that would not show.".into();
    }
    if diagnosis.verdict != Verdict::Unknown
        || !diagnosis.missing_ranks.is_empty()
        || ending.has_failure
    {
        return Ok(());
    }
    let running = subject.attempt.processes.iter().filter(|it| it.life == Life::Running);
    let has_collectives = running.clone().any(|process| !process.memberships.is_empty());
    let recent = Window::new(time.saturating_sub(subject.least_hang()), *time);
    let mut has_progressed = false;
    for part in &subject.parts {
        let sightings = sight(part.host, &part.rings, part.own(recent))?;
        let last = sightings.iter().map(Sighting::observed_at).max().unwrap_or(0);
        let window = Window::new(part.own(recent).since_unix_ns, last);
        part.host.visit(
            Table::Kernels,
            window,
            &["ring_id", "kernel", "executions"],
            |row: KernelRow| {
                let Some(process) = subject.process_of(&row.ring_id) else { return };
                let role = &subject.attempt.processes[process].identity.role;
                has_progressed |=
                    row.executions > 0 && (!has_collectives || is_waiting(role, &row.kernel));
            },
        )?;
    }
    let what = if has_collectives { "collectives" } else { "work" };
    diagnosis.certain = has_progressed;
    if has_progressed {
        diagnosis.verdict = Verdict::Healthy;
        diagnosis.conclusion = format!("HEALTHY. The job was still getting through its {what}.");
        diagnosis.explanation = String::new();
    } else {
        let length = words::duration(subject.least_hang());
        diagnosis.conclusion =
            format!("UNKNOWN. The job had finished no {what} for at least {length}.");
        diagnosis.explanation =
            "That may be a hang, but the timelines that would show it have been removed.".into();
    }
    Ok(())
}
