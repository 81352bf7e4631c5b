//! Diagnoses recordings.
//!
//! The checks are those of rings, run on the processes as they were at chosen moments (`subject.rs`). One
//! moment is the window's end (`ending.rs`). The others are where the intervals' figures point to a hang
//! (`long.rs`, `hangs.rs`) or to a slowdown (`survey.rs`, `slowdowns.rs`), of which `incident.rs` makes episodes.

mod ending;
mod figures;
mod hangs;
mod incident;
mod long;
mod offsets;
mod slowdowns;
mod subject;
mod survey;

use foldhash::{HashMap, HashSet};
use ringtap_reader::{Error, Observer, Sources, Timeline, Window};
use ringtap_recording::{Recording, Table};

use self::long::Longs;
use self::subject::{Subject, facts, ring_id};
use super::attempts::Attempt;
use super::calls::MemberLists;
use super::finding::{Case, DEFAULT_PATIENCE};
use super::job::Job;
use super::process::Process;
use super::{Diagnosis, Options, Verdict, diagnose_attempt, for_each_attempt, words};
use crate::read_error;
use crate::recorded::replay::{self, RecordedRing, Sighting};
use crate::recorded::{damaged, report_empty_window, report_removed};

/// How far before the window to look for what is usual, once something seems to have hung.
const HISTORY: u64 = 6 * 3600 * words::SECOND;
/// How many periods of one attempt are looked at in detail for hangs, and how many for slowdowns.
const MOST_EXAMINED: usize = 8;
/// These show where to look. Without them, any job would seem healthy.
const NEEDED_TABLES: [Table; 3] = [Table::Status, Table::Kernels, Table::Groups];

/// What is read once for all the attempts.
#[derive(Default)]
struct Overview {
    rings: HashMap<u64, RecordedRing>,
    /// The rings that have data in the window.
    in_window: HashSet<u64>,
    longs: Longs,
}

/// Diagnoses the recordings among `sources`, together with the `live` rings among them.
pub(super) fn diagnose(
    sources: &Sources,
    live: Vec<Process>,
    lists: &MemberLists,
    options: &Options,
    errors: &mut Vec<Error>,
    observer: &mut dyn Observer,
) -> Vec<Diagnosis> {
    let mut overview = Overview::default();
    let mut outlines = live.clone();
    for path in sources.recordings() {
        let recording = Recording::open(path).map_err(read_error);
        match recording.and_then(|it| overview.add(sources, &it, lists, options, observer)) {
            Ok(found) => outlines.extend(found),
            Err(error) => errors.push(error),
        }
    }
    let live = HashMap::from_iter(live.iter().map(|ring| (ring.identity.ring_id, ring)));
    for_each_attempt(outlines, |attempt| {
        let ids = || attempt.processes.iter().flat_map(|process| &process.ring_ids);
        if !ids().any(|id| overview.in_window.contains(id)) {
            return ids()
                .any(|id| live.contains_key(id))
                .then(|| diagnose_attempt(attempt, options));
        }
        let rings = Vec::from_iter(ids().filter_map(|id| overview.rings.get(id)));
        let live = ids().filter_map(|id| live.get(id).copied()).collect();
        let subject = Subject::new(attempt, &rings, live, lists, options, sources.window());
        let diagnosis = diagnose_subject(subject, attempt, &overview.longs);
        // One damaged file can be in the way of many attempts.
        let is_new = |error: &Error| errors.iter().all(|known| known.path() != error.path());
        match diagnosis {
            Err(error) if is_new(&error) => errors.push(error),
            other => return other.ok(),
        }
        None
    })
}

impl Overview {
    /// Returns an outline of each ring, which is enough to sort it into a run and an attempt.
    fn add(
        &mut self,
        sources: &Sources,
        recording: &Recording,
        lists: &MemberLists,
        options: &Options,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Process>, Error> {
        let window = sources.window();
        report_removed(recording, Table::Kernels, window, observer);
        let mut missing = recording.hosts().iter().flat_map(|host| recording.missing_tables(host));
        if let Some(table) = missing.find(|table| NEEDED_TABLES.contains(table)) {
            return Err(read_error(damaged(
                recording,
                table,
                "the diagnosis needs this table, but it is missing",
            )));
        }
        let mut roster = replay::roster(sources, recording.path())?;
        roster.retain(|ring| !ring.row.is_nixl);
        let is_current = |ring: &RecordedRing| !ring.ended_before(window.since_unix_ns);
        // A run's earlier rings number its attempts, and a rank that has died may still be waited for.
        let runs = roster.iter().filter(|ring| is_current(ring)).map(|ring| ring.row.run.clone());
        let runs = HashSet::from_iter(runs);
        roster.retain(|ring| runs.contains(&ring.row.run));

        let mut outlines = Vec::new();
        let mut in_window = Vec::new();
        let least = options.hang_after_ns().unwrap_or(DEFAULT_PATIENCE);
        for (host, rings) in replay::by_host(&roster, |ring| *ring) {
            let current = Vec::from_iter(rings.iter().copied().filter(|ring| is_current(ring)));
            let sightings = replay::sight(host, &current, window)?;
            let sighted = HashSet::from_iter(sightings.iter().map(|it| it.ring.id()));
            let unsighted = rings.iter().filter(|ring| !sighted.contains(ring.id()));
            let unsighted = unsighted.map(|ring| (Sighting::listed(ring), Vec::new()));
            let groups = replay::groups_of(host, &sightings)?;
            for (sighting, groups) in sightings.iter().cloned().zip(groups).chain(unsighted) {
                let mut timeline = Timeline::default();
                timeline.groups = groups;
                timeline.end_unix_ns = sighting.time;
                outlines.push(Process::of(facts(&sighting, Some(timeline), Vec::new()), lists));
            }
            in_window.extend(sightings.iter().map(|it| ring_id(it.ring.id())));
            if let Some(last) = sightings.iter().map(Sighting::observed_at).max() {
                self.longs.read(host, Window::new(window.since_unix_ns, last), least)?;
            }
        }
        if in_window.is_empty() {
            report_empty_window(recording, "processes", window, observer);
        }
        self.in_window.extend(in_window);
        self.rings.extend(roster.into_iter().map(|ring| (ring_id(ring.id()), ring)));
        Ok(outlines)
    }
}

fn diagnose_subject(
    mut subject: Subject,
    attempt: &Attempt,
    longs: &Longs,
) -> Result<Diagnosis, Error> {
    let outline = Case { is_past: true, ..Case::of(Job::of(&attempt.processes), None) };
    let Window { since_unix_ns: start, until_unix_ns: end } = subject.life();
    // A script can run thousands of short commands.
    if let [only] = &attempt.processes[..]
        && only.has_succeeded()
        && end.saturating_sub(start) < subject.least_hang()
    {
        let as_of = Some(words::instant(end));
        return Ok(Diagnosis { as_of, ..super::diagnose_case(&outline, None) });
    }
    offsets::measure(&mut subject, &outline.job)?;
    let mut ending = ending::diagnose(&subject, &outline)?;
    if attempt.repeated_rank.is_some() {
        return Ok(ending.diagnosis);
    }
    let mut notes = Vec::new();
    let mut incidents = hangs::find(&subject, &outline.job, longs, &ending, &mut notes)?;
    incidents.extend(slowdowns::find(&subject, &outline.job, ending.slowdown.take(), &mut notes)?);
    incidents.retain(|incident| incident.is_in(subject.window));
    let has_cleared = ending.diagnosis.verdict == Verdict::Hung
        && incidents.iter().any(|it| it.verdict == Verdict::Hung && it.covers(ending.time));
    let lead = has_cleared || !ending.has_trouble();
    incident::add_episodes(&mut ending.diagnosis, &outline, incidents, lead);
    ending.diagnosis.notes.append(&mut notes);
    Ok(ending.diagnosis)
}
