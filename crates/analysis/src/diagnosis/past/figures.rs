//! Judges a lag by the kernels' figures, where there are no collectives to compare one by one.

use std::collections::BTreeMap;

use foldhash::HashSet;
use ringtap_reader::{Error, Window};
use ringtap_recording::{KernelRow, Table, Text, TimelineRow};

use super::incident::{Culprit, Incident};
use super::subject::{Part, Subject};
use super::survey::{Lag, STEP};
use crate::diagnosis::Verdict;
use crate::diagnosis::job::Job;
use crate::diagnosis::lateness::{LEAST_LATENESS, LEAST_SHARE, SHORTEST_PERIOD};
use crate::diagnosis::slow::FEWEST_EXECUTIONS;
use crate::diagnosis::words::SECOND;
use crate::stragglers::is_waiting;

pub(super) const NO_DETAIL: &str =
    "the recording lacks the timelines of that time, so this rests on the intervals' figures";

/// What the lagging process and a typical peer did under one name.
struct Work {
    name: Text,
    executions: u64,
    total: u64,
    /// The peers' mean time, or 0 if none of them does this work.
    usual: u64,
}

impl Work {
    fn cost(&self) -> u64 {
        self.total.saturating_sub(self.usual.saturating_mul(self.executions))
    }
}

pub(super) fn examine(
    subject: &Subject,
    job: &Job,
    lag: &Lag,
    known_until: u64,
    on_devices: &HashSet<Text>,
) -> Result<Option<Incident>, Error> {
    let process = &job.processes[lag.process];
    let life = process.last_seen.saturating_sub(process.started_at());
    let is_long = lag.length() + SECOND >= SHORTEST_PERIOD || lag.length() >= life / 2;
    let is_costly = lag.cost >= lag.length() / LEAST_SHARE as u64;
    let Some(part) = subject.part_of_process(lag.process).filter(|_| is_long && is_costly) else {
        return Ok(None);
    };
    let has_groups = !job.groups.is_empty();
    let least = if has_groups { LEAST_LATENESS as u64 } else { 0 };
    let work = slow_work(subject, job, lag, on_devices)?;
    let (cost, count) =
        work.as_ref().map_or((lag.cost, lag.count), |it| (it.cost(), it.executions));
    let late_by = cost / count.max(1);
    // Work that the others don't do, or that is rare, is something like a checkpoint.
    let is_shared = work.as_ref().map_or(has_groups, |work| work.usual > 0);
    if count < FEWEST_EXECUTIONS || late_by < least || !is_shared {
        return Ok(None);
    }
    let ratio = match &work {
        Some(work) if !has_groups => 1.0 + late_by as f64 / work.usual as f64,
        _ => 1.0 / (1.0 - lag.cost as f64 / lag.length() as f64).max(0.01),
    };
    let place = work.as_ref().map(|work| format!("in {}", work.name));
    let lateness = Some((late_by, ratio));
    let culprit = Culprit { process: lag.process, ahead_by: part.ahead_by, place, lateness };
    let mut incident = Incident::new(Verdict::Slow, lag.period, vec![culprit]);
    incident.is_certain = work.is_some();
    incident.is_rough = true;
    incident.is_over = process.has_ended() || incident.end.saturating_add(SECOND) < known_until;
    if has_groups {
        incident.waiting = job.by_rank.values().copied().filter(|&it| it != lag.process).collect();
        incident.remarks.push(NO_DETAIL.into());
    } else if let Some(work) = work.filter(|_| subject.has_detail_since(incident.start)) {
        let least = work.usual.saturating_add(late_by / 2);
        let edge = |time| slow_executions(subject, part, lag.process, &work.name, least, time);
        if let Some((first, last)) = edge(incident.start)?.zip(edge(incident.end)?) {
            incident.start = first.since_unix_ns;
            incident.end = last.until_unix_ns;
            incident.is_rough = false;
        }
        if incident.length() < SHORTEST_PERIOD.min(life / 2) {
            return Ok(None);
        }
    }
    Ok(Some(incident))
}

/// Returns the innermost work that accounts for at least half of the lag.
fn slow_work(
    subject: &Subject,
    job: &Job,
    lag: &Lag,
    on_devices: &HashSet<Text>,
) -> Result<Option<Work>, Error> {
    let period = Window::new(lag.period.since_unix_ns.saturating_add(1), lag.period.until_unix_ns);
    let mut sums = BTreeMap::<Text, BTreeMap<usize, (u64, u64)>>::new();
    for part in &subject.parts {
        let columns = ["ring_id", "kernel", "executions", "total_ns"];
        part.host.visit(Table::Kernels, part.own(period), &columns, |row: KernelRow| {
            let rank =
                subject.process_of(&row.ring_id).filter(|&it| job.processes[it].rank().is_some());
            if let Some(process) = rank.filter(|_| row.executions > 0) {
                let sum = sums.entry(row.kernel).or_default().entry(process).or_default();
                *sum = (sum.0.saturating_add(row.executions), sum.1.saturating_add(row.total_ns));
            }
        })?;
    }
    let role = &job.processes[lag.process].identity.role;
    sums.retain(|name, _| !is_waiting(role, name) && !on_devices.contains(name));
    let work = sums.into_iter().filter_map(|(name, mut sums)| {
        let (executions, total) = sums.remove(&lag.process)?;
        let mut means = Vec::from_iter(sums.values().map(|(executions, total)| total / executions));
        means.sort_unstable();
        let usual = means.get(means.len().saturating_sub(1) / 2).map_or(0, |&mean| mean.max(1));
        Some(Work { name, executions, total, usual })
    });
    Ok(work.filter(|work| work.cost() >= lag.cost / 2).min_by_key(|work| work.total))
}

/// Returns the time that the slow executions around `time` cover. One or two alone are only noise.
fn slow_executions(
    subject: &Subject,
    part: &Part,
    process: usize,
    name: &str,
    least: u64,
    time: u64,
) -> Result<Option<Window>, Error> {
    let around = Window::new(time.saturating_sub(2 * STEP), time.saturating_add(2 * STEP));
    let mut found: Option<Window> = None;
    let (mut first, mut in_a_row) = (0, 0u64);
    let columns = ["ring_id", "name", "start_unix_ns", "duration_ns"];
    part.host.visit(Table::Timeline, part.own(around), &columns, |row: TimelineRow| {
        let is_own = *row.name == *name && subject.process_of(&row.ring_id) == Some(process);
        let Some(start) = row.start_unix_ns.filter(|_| is_own).map(|it| part.common(it)) else {
            return;
        };
        in_a_row = if row.duration_ns >= least { in_a_row + 1 } else { 0 };
        if in_a_row == 1 {
            first = start;
        } else if in_a_row >= 3 {
            let period = Window::new(first, start.saturating_add(row.duration_ns));
            found = Some(found.map_or(period, |found| found.union(period)));
        }
    })?;
    Ok(found)
}
