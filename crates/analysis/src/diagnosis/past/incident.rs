//! A hang or a slowdown that has been found, and the episode that it makes.

use ringtap_reader::Window;

use crate::diagnosis::finding::{Case, Finding};
use crate::diagnosis::job::Job;
use crate::diagnosis::words::{self, SECOND};
use crate::diagnosis::{Diagnosis, Episode, ProcessReport, Verdict};

/// An incident that only touches a window for less than this belongs to the time around it.
const LEAST_OVERLAP: u64 = 2 * SECOND;

/// Times are on the job's clock, and a process is known by its index in the attempt.
#[derive(Debug, Clone)]
pub(super) struct Incident {
    pub verdict: Verdict,
    pub is_certain: bool,
    pub start: u64,
    pub end: u64,
    pub is_over: bool,
    /// Whether its times are known only to an interval.
    pub is_rough: bool,
    /// Whether it lasted for at least half of the time that was looked at.
    pub is_of_most: bool,
    /// The worst is first.
    pub culprits: Vec<Culprit>,
    pub waiting: Vec<usize>,
    pub remarks: Vec<String>,
}

#[derive(Debug, Clone)]
pub(super) struct Culprit {
    pub process: usize,
    /// How far its host's clock is ahead of the job's.
    pub ahead_by: i64,
    /// Such as `in load_batch`.
    pub place: Option<String>,
    /// For a slow process, how much time it loses each time, and its time divided by its peers'.
    pub lateness: Option<(u64, f64)>,
}

impl Incident {
    pub fn new(verdict: Verdict, period: Window, culprits: Vec<Culprit>) -> Self {
        Self {
            verdict,
            is_certain: true,
            start: period.since_unix_ns,
            end: period.until_unix_ns,
            is_over: true,
            is_rough: false,
            is_of_most: false,
            culprits,
            waiting: Vec::new(),
            remarks: Vec::new(),
        }
    }

    pub fn length(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Returns for how long it went on within `window`.
    pub fn overlap(&self, window: Window) -> u64 {
        self.end.min(window.until_unix_ns).saturating_sub(self.start.max(window.since_unix_ns))
    }

    pub fn is_in(&self, window: Window) -> bool {
        let length = window.until_unix_ns.saturating_sub(window.since_unix_ns).min(self.length());
        window.overlaps(Window::new(self.start, self.end))
            && self.overlap(window) >= LEAST_OVERLAP.min(length / 2)
    }

    pub fn covers(&self, time: u64) -> bool {
        (self.start..=self.end).contains(&time)
    }

    pub fn blames(&self, process: usize) -> bool {
        self.culprits.iter().any(|culprit| culprit.process == process)
    }

    /// Returns the time that the job lost to it.
    fn cost(&self) -> u64 {
        let lateness = self.culprits.first().and_then(|culprit| culprit.lateness);
        (self.length() as f64 * lateness.map_or(1.0, |(_, ratio)| 1.0 - 1.0 / ratio)) as u64
    }

    /// Returns the conclusion and the explanation.
    fn describe(&self, job: &Job, [start, end]: [u64; 2]) -> Finding<'static> {
        let about = if self.is_rough { "about " } else { "" };
        let length = format!("for {about}{}", words::duration(self.length()));
        let when = match self.is_over {
            true => format!("{length}, {}", words::period(start, end)),
            false => format!("since {about}{}, {length} so far", words::date_and_time(start)),
        };
        let processes = Vec::from_iter(self.culprits.iter().map(|culprit| culprit.process));
        let first = self.culprits.first();
        let place = first.and_then(|culprit| culprit.place.as_deref());
        let what = match (first, place) {
            (None, _) => "the files can't tell which rank held the job up".into(),
            (Some(Culprit { process, lateness: Some((late_by, _)), .. }), _) => {
                let place = place.map(|place| format!(" {place}")).unwrap_or_default();
                // The intervals at the two ends also have work that was not slow.
                let at_least = if self.is_rough { "at least " } else { "" };
                format!(
                    "{} lost {at_least}{} each time{place}",
                    job.name(*process),
                    words::duration(*late_by)
                )
            }
            (_, Some(place))
                if self.culprits.iter().all(|it| it.place.as_deref() == Some(place)) =>
            {
                format!("{} stalled {place}", job.names(&processes))
            }
            _ => format!("{} stalled", job.names(&processes)),
        };
        let verdict = self.verdict.name().to_uppercase();
        let conclusion = format!("{verdict} {when}. {}", words::sentence(&what));
        let mut finding = Finding::new(self.verdict, conclusion);
        let waiters = job.names(&self.waiting);
        match first.and_then(|culprit| culprit.lateness) {
            Some((_, ratio)) if self.waiting.is_empty() => {
                finding.explain(format!("it took {ratio:.1} times as long as its peers"));
            }
            Some((_, ratio)) => {
                let (share, their) =
                    (100.0 - 100.0 / ratio, words::agree(self.waiting.len(), "its", "their"));
                finding.explain(format!("{waiters} spent {share:.0}% of {their} time waiting"));
            }
            None if self.waiting.is_empty() => finding.explain("it then went on"),
            None => finding.explain(format!("{waiters} waited, and the job then went on")),
        }
        if let (Verdict::Slow, [_, others @ ..]) = (self.verdict, &processes[..])
            && !others.is_empty()
        {
            let verb = words::agree(others.len(), "was", "were");
            finding.explain(format!("{} {verb} slow too", job.names(others)));
        }
        self.remarks.iter().for_each(|remark| finding.explain(remark));
        finding
    }

    /// `report` returns what is known of a process apart from this incident.
    fn episode(&self, job: &Job, report: impl Fn(usize) -> Option<ProcessReport>) -> Episode {
        let times = |ahead_by| [self.start, self.end].map(|it| it.saturating_add_signed(ahead_by));
        let [start, end] = times(self.culprits.first().map_or(0, |culprit| culprit.ahead_by));
        let Finding { conclusion, explanation, .. } = self.describe(job, [start, end]);
        let culprit = |Culprit { process, ahead_by, place, lateness }: &Culprit| {
            let [since, _] = times(*ahead_by);
            let what = match lateness {
                Some((late_by, _)) if self.is_rough => {
                    format!("lost at least {} each time", words::duration(*late_by))
                }
                Some((late_by, _)) => format!("lost {} each time", words::duration(*late_by)),
                None => format!("stalled for {}", words::duration(self.length())),
            };
            Some(ProcessReport {
                part: Some("culprit"),
                place: place.clone(),
                thread_id: None,
                since: Some(words::instant(since)),
                since_unix_ns: Some(since),
                duration_ns: Some(self.length()),
                waits_for: Vec::new(),
                late_by_ns: lateness.map(|(late_by, _)| late_by),
                slowdown: lateness.map(|(_, ratio)| ratio),
                evidence: place.iter().fold(what, |what, place| format!("{what} {place}")),
                ..report(*process)?
            })
        };
        Episode {
            verdict: self.verdict,
            certain: self.is_certain,
            conclusion,
            explanation: explanation.join(" "),
            since: words::instant(start),
            since_unix_ns: start,
            until: self.is_over.then(|| words::instant(end)),
            until_unix_ns: self.is_over.then_some(end),
            duration_ns: self.length(),
            culprits: self.culprits.iter().filter_map(culprit).collect(),
        }
    }
}

fn is_same(one: &ProcessReport, other: &ProcessReport) -> bool {
    (one.pid, one.rank) == (other.pid, other.rank) && one.rings.contains(&other.ring)
}

/// Lists the incidents in the diagnosis of the window's end. If they `lead`, the gravest gives its verdict.
pub(super) fn add_episodes(
    diagnosis: &mut Diagnosis,
    outline: &Case,
    mut incidents: Vec<Incident>,
    lead: bool,
) {
    incidents.sort_by_key(|it| (it.verdict != Verdict::Hung, std::cmp::Reverse(it.cost())));
    let Some(gravest) = incidents.first() else { return };
    let job = &outline.job;
    // A host that has vanished has no process in the diagnosis.
    let mut everyone = Finding::new(Verdict::Healthy, String::new());
    everyone.culprits = (0..job.processes.len()).collect();
    let outlines = Diagnosis::of(outline, &everyone).culprits;
    let report = |process: usize| {
        let known = diagnosis.processes.iter().find(|it| is_same(&outlines[process], it));
        Some(known.unwrap_or(&outlines[process]).clone())
    };
    let episodes = Vec::from_iter(incidents.iter().map(|it| it.episode(job, report)));
    if lead {
        let episode = &episodes[0];
        if diagnosis.verdict == Verdict::Unknown {
            let doubt = diagnosis.conclusion.trim_start_matches("UNKNOWN. ");
            diagnosis
                .notes
                .insert(0, format!("{doubt} {}", diagnosis.explanation).trim_end().into());
        }
        let processes = Vec::from_iter(gravest.culprits.iter().map(|culprit| culprit.process));
        for culprit in &episode.culprits {
            diagnosis.processes.retain(|known| !is_same(culprit, known));
        }
        for process in &mut diagnosis.processes {
            let has_waited = gravest.waiting.iter().any(|&it| is_same(&outlines[it], process));
            process.part = has_waited.then_some("waiting");
            process.waits_for.clear();
            if has_waited && !processes.is_empty() {
                process.waits_for.extend(episode.culprits.iter().filter_map(|it| it.rank).take(64));
                process.evidence = format!("waited for {}", job.names(&processes));
            }
        }
        diagnosis.processes.extend(episode.culprits.iter().cloned());
        diagnosis.processes.sort_by_key(|it| {
            let rank = it.rank.or(it.child_of_rank);
            (rank.is_none(), rank, it.rank.is_none())
        });
        diagnosis.verdict = episode.verdict;
        diagnosis.certain = episode.certain;
        diagnosis.conclusion = episode.conclusion.clone();
        diagnosis.explanation = episode.explanation.clone();
        diagnosis.duration_ns = Some(episode.duration_ns);
        diagnosis.stalled_ns = None;
        diagnosis.culprits = episode.culprits.clone();
        diagnosis.victims.clear();
        let waiting = diagnosis.processes.iter().filter(|it| it.part == Some("waiting"));
        diagnosis.waiting = waiting.cloned().collect();
    }
    diagnosis.episodes = episodes;
}
