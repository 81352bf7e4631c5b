//! Says which rank of a job hung, died or is slow, in what, and since when.
//!
//! ```no_run
//! use ringtap_analysis::diagnosis::{Options, diagnose};
//! use ringtap_reader::{Notice, ReadOptions, Sources};
//!
//! let sources = Sources::new(["/dev/shm/job7"], &ReadOptions::new());
//! let mut observer = |notice: Notice| eprintln!("{notice}");
//! if let Some(latest) = diagnose(&sources, &Options::new(), &mut observer).runs.last() {
//!     println!("{}", latest.conclusion);
//! }
//! ```

mod attempts;
mod blame;
mod calls;
mod chain;
mod clocks;
mod device_hang;
mod device_kernels;
mod device_missed;
mod device_stall;
mod device_words;
mod devices;
mod facts;
mod failure;
mod finding;
mod gaps;
mod hang;
mod job;
mod lateness;
mod mismatch;
mod past;
mod places;
mod process;
mod ranges;
mod reading;
mod report;
mod reporting;
mod runs;
#[cfg(test)]
mod simulation;
mod slow;
mod stuck;
mod threads;
mod waits;
mod words;

use std::time::Duration;

use ringtap_reader::{Observer, Sources, Window};

use self::attempts::Attempt;
use self::calls::MemberLists;
use self::failure::Failures;
use self::finding::{Case, Finding};
use self::job::Job;
use self::process::Process;
pub use self::report::{DeviceKernelReport, Diagnosis, Episode, ProcessReport, Verdict};
use self::runs::Run;
use crate::Error;
use crate::recorded::refuse_untimed;

const MOST_THREADS: usize = 8;

/// How to diagnose.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    hang_after: Option<Duration>,
    on_one_thread: bool,
}

impl Options {
    /// Creates the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how long a wait must last to be a hang. With `None`, that is 10 seconds, or longer if such
    /// waits are usual in the job.
    pub fn hang_after(mut self, hang_after: Option<Duration>) -> Self {
        self.hang_after = hang_after;
        self
    }

    /// Sets whether to read on the calling thread alone, which suits a caller that watches a running job. By
    /// default, up to eight threads read.
    pub fn on_one_thread(mut self, on_one_thread: bool) -> Self {
        self.on_one_thread = on_one_thread;
        self
    }

    fn hang_after_ns(&self) -> Option<u64> {
        self.hang_after.map(|it| u64::try_from(it.as_nanos()).unwrap_or(u64::MAX))
    }
}

/// What [`diagnose`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Diagnoses {
    /// The diagnosis of each run's latest attempt. The run that started a process last is last.
    pub runs: Vec<Diagnosis>,
    /// One error for each named path that could not be read.
    pub errors: Vec<ringtap_reader::Error>,
    has_recordings: bool,
}

/// Which diagnoses [`Diagnoses::select`] returns. By default, it is that of the latest run.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Whether to return every run.
    pub all: bool,
    /// The id of the run or of the job to return.
    pub run: Option<String>,
    /// The attempt to return, in place of the latest.
    pub attempt: Option<u32>,
}

/// Reads the rings, and diagnoses each run that they belong to. It changes nothing.
///
/// A recording is diagnosed as of the end of the sources' [window](Sources::within), with the
/// [episodes](Diagnosis::episodes) in it. With a window, any other path is an error.
pub fn diagnose(sources: &Sources, options: &Options, observer: &mut dyn Observer) -> Diagnoses {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if options.on_one_thread { 1 } else { cores.min(MOST_THREADS) };
    let lists = MemberLists::default();
    let (rings, mut errors) = match sources.window() {
        Window::ALL => reading::read(&sources.without_recordings(), &lists, threads, observer),
        _ => (Vec::new(), refuse_untimed(sources)),
    };
    let has_recordings = !sources.recordings().is_empty();
    let runs = match has_recordings {
        true => past::diagnose(sources, rings, &lists, options, &mut errors, observer),
        false => diagnose_rings(rings, options),
    };
    Diagnoses { runs, errors, has_recordings }
}

impl Diagnoses {
    /// Returns the selected diagnoses, oldest first. If there is no run at all, it returns one whose
    /// verdict is unknown.
    pub fn select(&self, selection: &Selection) -> Result<Vec<Diagnosis>, Error> {
        let mut runs = Vec::from_iter(&self.runs);
        if let Some(id) = &selection.run {
            let ids = |it: &Diagnosis| {
                it.run.iter().chain(&it.joined_runs).chain(&it.job).any(|own| own == id)
            };
            runs.retain(|run| ids(run));
            runs.first().ok_or_else(|| Error::UnknownRun(id.clone()))?;
        }
        if runs.is_empty() && self.has_recordings {
            let conclusion =
                "UNKNOWN. The recording has no process that used ringtap at that time.";
            return Ok(vec![Diagnosis::of_nothing(&Finding::new(
                Verdict::Unknown,
                conclusion.into(),
            ))]);
        }
        if runs.is_empty() {
            let conclusion = "UNKNOWN. There is no ring that ringtap wrote.".into();
            let mut finding = Finding::new(Verdict::Unknown, conclusion);
            finding.explain(
                "record the job with `ringtap run -- COMMAND`, or name the directory of its rings",
            );
            return Ok(vec![Diagnosis::of_nothing(&finding)]);
        }
        if !selection.all {
            runs.drain(..runs.len() - 1);
        }
        let Some(wanted) = selection.attempt else {
            return Ok(runs.into_iter().cloned().collect());
        };
        let attempts = runs.into_iter().flat_map(|run| run.earlier_attempts.iter().chain([run]));
        let found = Vec::from_iter(attempts.filter(|it| it.attempt == wanted).cloned());
        if found.is_empty() { Err(Error::UnknownAttempt(wanted)) } else { Ok(found) }
    }
}

fn diagnose_rings(rings: Vec<Process>, options: &Options) -> Vec<Diagnosis> {
    for_each_attempt(rings, |attempt| Some(diagnose_attempt(attempt, options)))
}

/// Sorts rings into runs and attempts, and leaves out the attempts for which `diagnose` returns `None`.
fn for_each_attempt(
    rings: Vec<Process>,
    mut diagnose: impl FnMut(&Attempt) -> Option<Diagnosis>,
) -> Vec<Diagnosis> {
    let of_run = |Run { mut ids, processes }| {
        let run = Some(ids.remove(0)).filter(|id| !id.is_empty());
        let attempts = attempts::split(processes).into_iter().filter_map(|attempt| {
            Some(Diagnosis {
                run: run.clone(),
                joined_runs: ids.clone(),
                attempt: attempt.number,
                ..diagnose(&attempt)?
            })
        });
        let mut attempts = Vec::from_iter(attempts);
        let latest = attempts.pop()?;
        Some(Diagnosis { earlier_attempts: attempts, ..latest })
    };
    runs::group(rings).into_iter().filter_map(of_run).collect()
}

fn diagnose_attempt(attempt: &Attempt, options: &Options) -> Diagnosis {
    let case = Case::of(Job::of(&attempt.processes), options.hang_after_ns());
    diagnose_case(&case, attempt.repeated_rank)
}

fn diagnose_case(case: &Case, repeated_rank: Option<u32>) -> Diagnosis {
    let failures = Failures::of(case);
    // A mismatch leads to a hang, and a hang to failures. Each check steps back if a failure came first.
    let on_host = || hang::find(case, &failures).or_else(|| stuck::find(case, &failures));
    let mut finding = repeated_rank
        .map(gaps::of_repeated_rank)
        .or_else(|| mismatch::find(case, &failures))
        .or_else(|| device_hang::find(case, &failures, on_host()))
        .or_else(|| device_missed::find(case, &failures))
        .or_else(|| failures.finding(case))
        .or_else(|| slow::find_current(case))
        .unwrap_or_else(|| gaps::conclude(case));
    device_words::explain(case, &mut finding);
    let notes = [gaps::notes(case, &failures), device_words::notes(case, &finding)].concat();
    Diagnosis { notes, ..Diagnosis::of(case, &finding) }
}
