//! Looks through the intervals' figures for periods in which one process lagged behind its peers.
//!
//! A rank that is late spends less time in collectives than the others do. Without collectives, a process
//! lags if one of its kernels takes longer than theirs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ringtap_reader::{Error, Window};
use ringtap_recording::{GroupRow, KernelRow, Record, Table, Text, Timestamp};

use super::MOST_EXAMINED;
use super::subject::Subject;
use crate::diagnosis::job::Job;
use crate::diagnosis::lateness::SHORTEST_PERIOD;
use crate::diagnosis::words::SECOND;
use crate::stragglers::Peers;
use crate::{STRAGGLER_RATIO, Unit};

/// The hosts' intervals are compared in steps of this length.
pub(super) const STEP: u64 = 5 * SECOND;
/// It is somewhat less than the share that makes a rank slow, because the figures are rough.
const LEAST_SHARE: f64 = 0.07;
/// A lag that grows or shrinks by this factor is another one.
const CHANGE: f64 = 3.0;
/// A lag has ended once this many intervals in a row don't show it.
const MOST_MISSES: u32 = 3;
/// About this many rings' steps are held at once.
const MOST_HELD: u64 = 20_000;
/// A ring has about this many times as many kernels as groups.
const KERNELS_PER_GROUP: u64 = 32;

/// A period in which one process lagged. Its times are on the job's clock.
#[derive(Debug, Clone)]
pub(super) struct Lag {
    pub process: usize,
    pub period: Window,
    /// The time that it cost.
    pub cost: u64,
    /// How many collectives or executions that was in.
    pub count: u64,
    /// The cost and the end of its worst interval.
    pub worst: (u64, u64),
    /// The length of the intervals that show it.
    shown: u64,
    misses: u32,
}

impl Lag {
    pub fn length(&self) -> u64 {
        self.period.until_unix_ns.saturating_sub(self.period.since_unix_ns)
    }

    fn share(&self) -> f64 {
        self.cost as f64 / self.shown.max(1) as f64
    }

    /// One pause, such as a checkpoint, counts for nothing. Length counts only up to a point, so that a slight
    /// imbalance that lasts all day does not outweigh a real slowdown.
    fn weight(&self) -> (u64, u64) {
        let share = (self.cost - self.worst.0) as f64 / self.shown.max(1) as f64;
        let length = self.shown.min(6 * SHORTEST_PERIOD) as f64;
        ((share * length.sqrt()) as u64, self.cost)
    }

    pub fn join(&mut self, other: &Self) {
        self.period = self.period.union(other.period);
        self.cost = self.cost.saturating_add(other.cost);
        self.count = self.count.saturating_add(other.count);
        self.shown = self.shown.saturating_add(other.shown);
        self.worst = self.worst.max(other.worst);
        self.misses = 0;
    }
}

/// What one process did under one name in one step.
#[derive(Clone, Copy)]
struct Figure {
    period: Window,
    count: u64,
    total: u64,
    /// The sum of each interval's median times its count.
    typical_total: u64,
}

impl Figure {
    fn length(&self) -> u64 {
        self.period.until_unix_ns.saturating_sub(self.period.since_unix_ns).max(1)
    }

    fn share(&self) -> f64 {
        self.total as f64 / self.length() as f64
    }
}

/// A kernel's id, or a group's name and a hash of its members.
type Name = (Text, u64);
type Step = BTreeMap<(Name, usize), Figure>;

pub(super) struct Survey {
    /// The weightiest is first. A brief one is kept only if it touches an end of the range.
    pub lags: Vec<Lag>,
    /// The time that the intervals cover.
    pub covered: Option<Window>,
    /// The longest interval that was far longer than those before it.
    pub outage: Option<Window>,
    /// Whether it has left out some lags.
    pub is_cut: bool,
    open: HashMap<usize, Lag>,
    /// The longest interval so far, apart from outages.
    usual_length: Option<u64>,
}

impl Survey {
    /// Looks at the intervals that ended in `range`. It does not compare the kernels that are `on_devices`.
    pub fn of(
        subject: &Subject,
        job: &Job,
        range: Window,
        on_devices: &HashSet<Text>,
    ) -> Result<Self, Error> {
        let (lags, open) = Default::default();
        let mut survey =
            Self { lags, covered: None, outage: None, is_cut: false, open, usual_length: None };
        let has_groups = !job.groups.is_empty();
        let table = if has_groups { Table::Groups } else { Table::Kernels };
        let mut files = Vec::new();
        for part in &subject.parts {
            let windows =
                part.host.files(table, part.own(range))?.into_iter().map(|file| file.window);
            files.extend(
                windows.map(|it| (part.common(it.since_unix_ns), part.common(it.until_unix_ns))),
            );
        }
        let held = job.processes.len() as u64 * if has_groups { 1 } else { KERNELS_PER_GROUP };
        let length = (MOST_HELD / held).max(1) * STEP;
        let mut since = range.since_unix_ns;
        let next =
            |since: u64| files.iter().filter(|it| it.1 >= since).map(|it| it.0.max(since)).min();
        while let Some(start) = next(since).filter(|&start| start <= range.until_unix_ns) {
            // A slice ends in the middle of a step, where no host's interval is likely to.
            let end = (start / STEP * STEP).saturating_add(length + STEP / 2);
            let slice = Window::new(start, end.min(range.until_unix_ns));
            let steps = if has_groups {
                of_groups(subject, slice)
            } else {
                of_kernels(subject, slice, on_devices)
            };
            for step in steps?.values() {
                survey
                    .add(step, if has_groups { late_ranks(step) } else { slow_kernels(job, step) });
            }
            let Some(later) = end.checked_add(1) else { break };
            since = later;
        }
        for (_, lag) in std::mem::take(&mut survey.open) {
            survey.lags.push(lag);
        }
        survey.prune();
        Ok(survey)
    }

    /// Returns whether a lag may have begun before the range, and whether it may have gone on after it.
    pub fn touches(&self, lag: &Lag) -> [bool; 2] {
        let covered = self.covered.unwrap_or_default();
        [
            lag.period.since_unix_ns <= covered.since_unix_ns.saturating_add(STEP + SECOND),
            lag.period.until_unix_ns.saturating_add(STEP + SECOND) >= covered.until_unix_ns,
        ]
    }

    /// `shares` has the part of the step that each process cost, and the figure that shows it.
    fn add(&mut self, step: &Step, shares: BTreeMap<usize, (f64, Figure)>) {
        let Some(period) = step.values().map(|it| it.period).max_by_key(|it| it.since_unix_ns)
        else {
            return;
        };
        self.look_for_outage(period);
        let whole = step.values().map(|it| it.period).fold(period, Window::union);
        self.covered = Some(self.covered.map_or(whole, |covered| covered.union(whole)));
        if step.values().all(|figure| figure.count == 0) {
            return;
        }
        self.open.values_mut().for_each(|lag| lag.misses += 1);
        for (process, (share, figure)) in shares.into_iter().filter(|(_, it)| it.0 >= LEAST_SHARE) {
            let cost = (share.min(1.0) * figure.length() as f64) as u64;
            let Figure { period, count, .. } = figure;
            let worst = (cost, period.until_unix_ns);
            let new =
                Lag { process, period, cost, count, worst, shown: figure.length(), misses: 0 };
            match self.open.get_mut(&process) {
                Some(lag) if new.share() * CHANGE < lag.share() => {}
                Some(lag) if new.share() < lag.share() * CHANGE => lag.join(&new),
                _ => self.lags.extend(self.open.insert(process, new)),
            }
        }
        let ended = self.open.extract_if(|_, lag| lag.misses >= MOST_MISSES);
        self.lags.extend(ended.map(|(_, lag)| lag));
        if self.lags.len() > 1024 {
            self.prune();
        }
    }

    fn look_for_outage(&mut self, interval: Window) {
        let length = |it: Window| it.until_unix_ns.saturating_sub(it.since_unix_ns);
        let limit = self.usual_length.map(|usual| usual.saturating_mul(4));
        if limit.is_some_and(|limit| length(interval) > limit) {
            self.outage = self.outage.into_iter().chain([interval]).max_by_key(|&it| length(it));
        } else if self.covered.is_some() {
            // A ring's first interval can have any length.
            self.usual_length = self.usual_length.max(Some(length(interval).max(STEP)));
        }
    }

    fn prune(&mut self) {
        let mut lags = std::mem::take(&mut self.lags);
        lags.retain(|lag| {
            lag.length() + SECOND >= SHORTEST_PERIOD || self.touches(lag) != [false; 2]
        });
        lags.sort_by_key(|lag| (Reverse(lag.weight()), lag.process, lag.period.since_unix_ns));
        // Several ranks are often slow together, and one look finds them all.
        self.is_cut |= lags.len() > 16 * MOST_EXAMINED;
        lags.truncate(16 * MOST_EXAMINED);
        self.lags = lags;
    }
}

/// Sorts the rows of a slice into steps. `read` returns a row's name, start, count, total and median.
fn steps<T: Record>(
    subject: &Subject,
    (table, columns): (Table, &[&'static str]),
    slice: Window,
    read: impl Fn(T) -> Option<(Text, Name, Timestamp, [u64; 3])>,
) -> Result<BTreeMap<u64, Step>, Error> {
    let mut steps = BTreeMap::<u64, Step>::new();
    for part in &subject.parts {
        part.host.visit(table, part.own(slice), columns, |row: T| {
            let end = part.common(row.observed_at().unix_ns());
            let Some((ring, name, start, [count, total, median])) = read(row) else { return };
            let Some(process) = subject.process_of(&ring) else { return };
            let period = Window::new(part.common(start.unix_ns()).min(end), end);
            let step = steps.entry(end.saturating_add(STEP / 2) / STEP).or_default();
            let figure = step.entry((name, process)).or_insert(Figure {
                period,
                count: 0,
                total: 0,
                typical_total: 0,
            });
            figure.period = figure.period.union(period);
            figure.count = figure.count.saturating_add(count);
            figure.total = figure.total.saturating_add(total);
            figure.typical_total =
                figure.typical_total.saturating_add(median.saturating_mul(count));
        })?;
    }
    Ok(steps)
}

fn of_groups(subject: &Subject, slice: Window) -> Result<BTreeMap<u64, Step>, Error> {
    let columns = ["ring_id", "interval_start", "group_name", "members", "collectives", "total_ns"];
    steps(subject, (Table::Groups, &columns), slice, |row: GroupRow| {
        let members =
            std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), &row.members);
        Some((
            row.ring_id,
            (row.group_name, members),
            row.interval_start,
            [row.collectives, row.total_ns, 0],
        ))
    })
}

fn of_kernels(
    subject: &Subject,
    slice: Window,
    on_devices: &HashSet<Text>,
) -> Result<BTreeMap<u64, Step>, Error> {
    let columns = ["ring_id", "interval_start", "kernel", "executions", "total_ns", "p50_ns"];
    steps(subject, (Table::Kernels, &columns), slice, |row: KernelRow| {
        let figures = [row.executions, row.total_ns, row.p50_ns];
        (row.executions > 0 && !on_devices.contains(&row.kernel)).then_some((
            row.ring_id,
            (row.kernel, 0),
            row.interval_start,
            figures,
        ))
    })
}

fn keep_worst(worst: &mut BTreeMap<usize, (f64, Figure)>, process: usize, found: (f64, Figure)) {
    if worst.get(&process).is_none_or(|known| known.0 < found.0) {
        worst.insert(process, found);
    }
}

/// Compares each member with one that waits about as much as most do. A member that is late because it
/// waited in another group is not to blame.
fn late_ranks(step: &Step) -> BTreeMap<usize, (f64, Figure)> {
    let mut in_all = HashMap::<usize, f64>::default();
    for ((_, process), figure) in step {
        *in_all.entry(*process).or_default() += figure.share();
    }
    let mut worst = BTreeMap::new();
    let mut entries = Vec::from_iter(step);
    for members in entries.chunk_by_mut(|one, next| one.0.0 == next.0.0) {
        members.sort_by(|one, other| one.1.share().total_cmp(&other.1.share()));
        let ((_, other), typical) = members[members.len() / 2];
        for ((_, process), figure) in &members[..members.len() / 2] {
            let share = (typical.share() - figure.share()).min(in_all[other] - in_all[process]);
            keep_worst(&mut worst, *process, (share, **figure));
        }
    }
    worst
}

fn slow_kernels(job: &Job, step: &Step) -> BTreeMap<usize, (f64, Figure)> {
    let role = |process: &usize| &job.processes[*process].identity.role;
    let median = |figure: &Figure| figure.typical_total as f64 / figure.count as f64;
    let of_ranks = || step.iter().filter(|((_, process), _)| role(process).rank.is_some());
    let peers = Peers::of(of_ranks().map(|(((name, _), process), figure)| {
        (role(process), &**name, Unit::Nanoseconds, median(figure))
    }));
    let mut worst = BTreeMap::new();
    for (((name, _), process), figure) in of_ranks() {
        if let Some(ratio) =
            peers.ratio(role(process), name, median(figure)).filter(|it| *it >= STRAGGLER_RATIO)
        {
            let cost = figure.typical_total as f64 * (1.0 - 1.0 / ratio);
            keep_worst(&mut worst, *process, (cost / figure.length() as f64, *figure));
        }
    }
    worst
}
