//! Finds the slowdowns, by looking in detail at the lags that the intervals' figures show.

use foldhash::HashSet;
use ringtap_reader::{Error, Window};
use ringtap_recording::{DeviceKernelRow, Table, Text};

use super::incident::{Culprit, Incident};
use super::subject::Subject;
use super::survey::{Lag, STEP, Survey};
use super::{MOST_EXAMINED, figures};
use crate::diagnosis::finding::{Case, Slowdown};
use crate::diagnosis::job::Job;
use crate::diagnosis::lateness::SHORTEST_PERIOD;
use crate::diagnosis::words::{self, SECOND};
use crate::diagnosis::{Verdict, slow};
use crate::recorded::replay::Sighting;

/// How much of the time before a lag the checks get, to see it begin.
const LEAD: u64 = 3 * STEP;
/// A lag that touches an end of the window is followed this far at first, and then ever further.
const FIRST_STRIDE: u64 = 30 * SECOND;

struct Search<'a> {
    subject: &'a Subject<'a>,
    job: &'a Job<'a>,
    on_devices: HashSet<Text>,
}

/// `latest` is the slowdown that the checks found at the window's end.
pub(super) fn find(
    subject: &Subject,
    job: &Job,
    latest: Option<Incident>,
    notes: &mut Vec<String>,
) -> Result<Vec<Incident>, Error> {
    if job.groups.is_empty() && job.by_rank.len() < 2 {
        return Ok(Vec::new());
    }
    let ends = subject.sight(subject.window)?;
    let end = |it: &Sighting| subject.part_of(it.ring.id()).common(it.observed_at());
    let last = ends.iter().map(end).max().unwrap_or(subject.window.until_unix_ns);
    let first = subject.window.since_unix_ns.max(subject.recorded().since_unix_ns);
    let range = Window::new(first, last);
    let mut search = Search { subject, job, on_devices: HashSet::default() };
    for part in subject.parts.iter().filter(|_| job.groups.is_empty()) {
        part.host.visit(
            Table::DeviceKernels,
            part.own(range),
            &["kernel"],
            |row: DeviceKernelRow| {
                search.on_devices.insert(row.kernel);
            },
        )?;
    }
    let survey = Survey::of(subject, job, range, &search.on_devices)?;
    if let Some(Window { since_unix_ns, until_unix_ns }) =
        survey.outage.filter(|_| !job.groups.is_empty())
    {
        notes.push(format!(
            "No recorder was running {}, so a brief fault then may not show.",
            words::period(since_unix_ns, until_unix_ns)
        ));
    }
    if !subject.has_detail_since(first) {
        notes.push("The recorder has removed some of the window's timelines, so only the intervals' figures show that part.".into());
    }

    let mut incidents = Vec::<Incident>::new();
    let mut examined = 0;
    let mut is_cut = survey.is_cut;
    for lag in &survey.lags {
        let is_known = |it: &Incident| it.blames(lag.process) && it.overlap(lag.period) > 0;
        if incidents.iter().any(is_known) {
            continue;
        }
        if examined == MOST_EXAMINED {
            is_cut |= lag.length() >= SHORTEST_PERIOD;
            continue;
        }
        examined += 1;
        let (lag, known_until) = search.follow(lag.clone(), &survey, range)?;
        if let Some(incident) = search.examine(&lag, known_until)? {
            add(&mut incidents, incident, job);
        }
    }
    if let Some(latest) = latest.filter(|it| is_long(subject, it)) {
        add(&mut incidents, latest, job);
    }
    if is_cut {
        notes.push(format!(
            "Only the {MOST_EXAMINED} periods in which a rank lagged most were examined. Choose a shorter window to see others."
        ));
    }
    Ok(incidents)
}

/// Ranks that were slow at the same time make one incident.
fn add(incidents: &mut Vec<Incident>, new: Incident, job: &Job) {
    let period = Window::new(new.start, new.end);
    let is_same =
        |it: &&mut Incident| match new.culprits.iter().all(|culprit| it.blames(culprit.process)) {
            true => it.overlap(period) > 0,
            false => it.overlap(period) >= it.length().max(new.length()) / 4 * 3,
        };
    let Some(known) = incidents.iter_mut().find(is_same) else { return incidents.push(new) };
    for culprit in new.culprits {
        if !known.blames(culprit.process) {
            known.waiting.retain(|&process| process != culprit.process);
            known.culprits.push(culprit);
        }
    }
    // If every rank is the slowest at something, some of that must be waiting under another name.
    known.is_certain &= known.culprits.len() < job.by_rank.len() || !job.groups.is_empty();
}

/// The checks see only a part of the job, so they can't tell whether it is a short one.
fn is_long(subject: &Subject, incident: &Incident) -> bool {
    let life = subject.life();
    let life = life.until_unix_ns.saturating_sub(life.since_unix_ns);
    let rings = || subject.parts.iter().flat_map(|part| &part.rings);
    let is_whole = subject.window.until_unix_ns == u64::MAX
        || rings().all(|it| it.ended_before(subject.window.until_unix_ns));
    // A short job's first seconds go to starting up.
    incident.length() >= SHORTEST_PERIOD
        || (is_whole && life < 3 * SHORTEST_PERIOD && !incident.is_rough && incident.is_of_most)
}

/// Returns the slowdown that the collectives of a case show. Nothing is known of them after `known_until`.
pub(super) fn in_case(subject: &Subject, case: &Case, known_until: u64) -> Option<Incident> {
    let finding = slow::find(case).filter(|_| !case.job.groups.is_empty())?;
    let index = |process: usize| subject.index_of(&case.job.processes[process]);
    let ahead_by =
        |process| subject.part_of_process(index(process)).map_or(0, |part| part.ahead_by);
    let period = |it: &Slowdown| {
        let since = it.since.saturating_add_signed(ahead_by(it.process).saturating_neg());
        // It began with the work that made the rank late.
        Window::new(since.saturating_sub(it.late_by), since.saturating_add(it.duration))
    };
    let worst = finding.slowdowns.first()?;
    let together = finding.slowdowns.iter().filter(|it| period(it).overlaps(period(worst)));
    let culprits = together.map(|it| Culprit {
        process: index(it.process),
        ahead_by: ahead_by(it.process),
        place: Some(it.place.clone()),
        lateness: Some((it.late_by, it.ratio)),
    });
    let mut incident = Incident::new(Verdict::Slow, period(worst), culprits.collect());
    let process = &case.job.processes[worst.process];
    let calls =
        process.calls().map(|call| Window::new(call.start, call.end())).reduce(Window::union)?;
    incident.is_of_most = worst.duration >= (calls.until_unix_ns - calls.since_unix_ns) / 2;
    incident.waiting = finding.waiting.iter().copied().map(index).collect();
    incident.is_rough = worst.is_cut;
    let round = (worst.late_by as f64 / (1.0 - 1.0 / worst.ratio)) as u64;
    let quiet = known_until.saturating_sub(incident.end);
    incident.is_over = process.has_ended() || quiet > round.saturating_mul(4).max(2 * SECOND);
    Some(incident)
}

impl Search<'_> {
    /// Follows a lag beyond the window, to where it began and ended. Also returns up to when it has looked.
    fn follow(&self, mut lag: Lag, survey: &Survey, range: Window) -> Result<(Lag, u64), Error> {
        let mut known_until = survey.covered.map_or(0, |covered| covered.until_unix_ns);
        for (side, mut touches) in survey.touches(&lag).into_iter().enumerate() {
            let mut edge = [range.since_unix_ns, range.until_unix_ns][side];
            let mut stride = FIRST_STRIDE;
            while touches {
                let beyond = match side {
                    0 => Window::new(edge.saturating_sub(stride), edge.saturating_sub(1)),
                    _ => Window::new(edge.saturating_add(1), edge.saturating_add(stride)),
                };
                let further = Survey::of(self.subject, self.job, beyond, &self.on_devices)?;
                known_until = known_until.max(further.covered.map_or(0, |it| it.until_unix_ns));
                let near = Window::new(
                    lag.period.since_unix_ns.saturating_sub(STEP),
                    lag.period.until_unix_ns.saturating_add(STEP),
                );
                let next = further
                    .lags
                    .iter()
                    .find(|it| it.process == lag.process && it.period.overlaps(near));
                let Some(next) = next else { break };
                lag.join(next);
                let reached = [beyond.since_unix_ns, beyond.until_unix_ns][side];
                touches = further.touches(next)[side] && reached != edge;
                edge = reached;
                stride = stride.saturating_mul(8);
            }
        }
        Ok((lag, known_until))
    }

    fn examine(&self, lag: &Lag, known_until: u64) -> Result<Option<Incident>, Error> {
        let Window { since_unix_ns: start, until_unix_ns: end } = lag.period;
        let has_detail = self.subject.has_detail_since(end.saturating_sub(SHORTEST_PERIOD + LEAD));
        if self.job.groups.is_empty() || !has_detail {
            return figures::examine(self.subject, self.job, lag, known_until, &self.on_devices);
        }
        if lag.length() + SECOND < SHORTEST_PERIOD {
            return Ok(None);
        }
        let look = |time: u64| -> Result<Option<Incident>, Error> {
            let processes =
                self.subject.at(time, time.saturating_sub(start).saturating_add(LEAD))?;
            let case = Case { is_past: true, ..Case::of(Job::of(&processes), None) };
            let found = in_case(self.subject, &case, known_until);
            Ok(found.filter(|it| it.blames(lag.process) && it.overlap(lag.period) > 0))
        };
        let after = end.saturating_add(STEP);
        let last = match look(after)? {
            Some(found) => Some(found),
            None => look_for_the_end(lag, after, &look)?,
        };
        let Some(last) = last else { return Ok(None) };
        // By then, later work may have pushed the slow work out of what the checks get.
        let mut incident =
            Incident { end: last.end, is_over: last.is_over, ..look(last.end)?.unwrap_or(last) };
        if incident.is_rough && start < incident.start {
            let early = start
                .saturating_add(SHORTEST_PERIOD + STEP)
                .min(incident.start.saturating_add(STEP));
            let early = if self.subject.has_detail_since(start) { look(early)? } else { None };
            let exact = early.filter(|it| !it.is_rough).map(|it| it.start);
            incident.is_rough = exact.is_none();
            incident.start = exact.unwrap_or(start);
        }
        Ok(Some(incident).filter(|it| is_long(self.subject, it)))
    }
}

/// A job that is fast again soon pushes a slowdown out of what the checks get. This finds about the latest time
/// before `too_late` at which they still see it, and returns what they see then.
fn look_for_the_end(
    lag: &Lag,
    mut too_late: u64,
    look: &dyn Fn(u64) -> Result<Option<Incident>, Error>,
) -> Result<Option<Incident>, Error> {
    let mut seen = None;
    for time in
        [lag.period.until_unix_ns.saturating_sub(STEP), lag.worst.1.saturating_sub(STEP / 2)]
    {
        if seen.is_none() {
            seen = look(time)?.map(|found| (time, found));
        }
    }
    let Some((mut time, mut found)) = seen else { return Ok(None) };
    while too_late.saturating_sub(time) > SECOND / 2 {
        let middle = time.midpoint(too_late);
        match look(middle)? {
            Some(later) => (time, found) = (middle, later),
            None => too_late = middle,
        }
    }
    Ok(Some(found))
}
