//! What one of the checks has found, before it is turned into a report.

use std::collections::HashMap;

use super::Verdict;
use super::clocks::Clocks;
use super::device_stall::DeviceStall;
use super::job::Job;
use super::places::Place;
use super::waits::Waits;
use super::words::SECOND;

/// A wait is a hang once it has lasted this long, unless such waits are usual in the job.
pub(super) const DEFAULT_PATIENCE: u64 = 10 * SECOND;

/// What every check looks at.
pub(super) struct Case<'a> {
    pub job: Job<'a>,
    pub clocks: Clocks,
    pub waits: Waits<'a>,
    /// For each process, what holds its devices up.
    pub device_stalls: Vec<Option<DeviceStall<'a>>>,
    /// The user's choice of how long a wait must last to be a hang.
    pub hang_after: Option<u64>,
    /// How long a wait must last to be out of the ordinary in this job.
    pub unusual_wait: u64,
    /// How long a wait must last to be a hang.
    pub patience: u64,
    /// Whether the processes are as a recording showed them. A slowdown then counts even if it is over.
    pub is_past: bool,
}

impl<'a> Case<'a> {
    pub fn of(job: Job<'a>, hang_after: Option<u64>) -> Self {
        let clocks = Clocks::of(&job);
        let waits = Waits::of(&job, &clocks);
        let usual_wait = job.processes.iter().map(|it| it.usual_wait).max().unwrap_or(0);
        let unusual_wait = usual_wait.saturating_add(usual_wait / 2);
        let patience = hang_after.unwrap_or(unusual_wait.max(DEFAULT_PATIENCE));
        let processes = job.processes.iter().enumerate();
        let device_stalls =
            processes.map(|(at, it)| DeviceStall::of(at, it, patience, hang_after)).collect();
        Self {
            job,
            clocks,
            waits,
            device_stalls,
            hang_after,
            unusual_wait,
            patience,
            is_past: false,
        }
    }
}

/// Processes are given by their indexes in the job.
pub(super) struct Finding<'a> {
    pub verdict: Verdict,
    /// Whether the files single out the culprits. Otherwise each of them is only a candidate.
    pub is_certain: bool,
    /// Whether it rests on the devices, so that the collectives don't say who waits for whom.
    pub is_on_device: bool,
    /// For how long the job has been hung or slow.
    pub duration: Option<u64>,
    pub conclusion: String,
    pub explanation: Vec<String>,
    pub culprits: Vec<usize>,
    pub victims: Vec<usize>,
    pub waiting: Vec<usize>,
    pub slowdowns: Vec<Slowdown>,
    /// Where some culprits went wrong, if that may not be where they are now.
    pub places: HashMap<usize, Place<'a>>,
}

/// How one process is slow.
#[derive(Debug, Clone)]
pub(super) struct Slowdown {
    pub process: usize,
    /// The work that takes longer than in its peers, or else the collective that it is late for.
    pub place: String,
    pub since: u64,
    pub duration: u64,
    /// How much longer than its peers it usually takes, each time.
    pub late_by: u64,
    /// Its time divided by theirs.
    pub ratio: f64,
    /// Whether it may have begun before the oldest collective that is known.
    pub is_cut: bool,
}

impl Finding<'_> {
    pub fn new(verdict: Verdict, conclusion: String) -> Self {
        Self {
            verdict,
            is_certain: verdict != Verdict::Unknown,
            is_on_device: false,
            duration: None,
            conclusion,
            explanation: Vec::new(),
            culprits: Vec::new(),
            victims: Vec::new(),
            waiting: Vec::new(),
            slowdowns: Vec::new(),
            places: HashMap::new(),
        }
    }

    /// Adds a sentence, for which it supplies the capital and the full stop.
    pub fn explain(&mut self, sentence: impl AsRef<str>) {
        self.explanation.push(super::words::sentence(sentence.as_ref()));
    }
}
