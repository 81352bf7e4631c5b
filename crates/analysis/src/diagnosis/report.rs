//! The result of a diagnosis. It serializes as `ringtap diagnose --json` prints it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// What is wrong with a job, if anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// A process raised an exception, exited with an error, or was killed.
    Failed,
    /// Ranks wait for one that has not arrived, or a process is stuck in one piece of work.
    Hung,
    /// Ranks entered different collectives at one sequence number, or wait for each other in a cycle.
    Mismatch,
    /// A rank keeps arriving late.
    Slow,
    /// None of the above.
    Healthy,
    /// The files can't tell.
    Unknown,
}

impl Verdict {
    /// Every verdict.
    pub const ALL: &[Self] =
        &[Self::Failed, Self::Hung, Self::Mismatch, Self::Slow, Self::Healthy, Self::Unknown];

    /// Returns the word that stands for it in JSON and in a metric's label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Hung => "hung",
            Self::Mismatch => "mismatch",
            Self::Slow => "slow",
            Self::Healthy => "healthy",
            Self::Unknown => "unknown",
        }
    }

    /// Returns whether it says that something is wrong with the job.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Healthy | Self::Unknown)
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The diagnosis of one attempt of one run. Its texts can hold users' names, so escape them for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What is wrong.
    pub verdict: Verdict,
    /// Whether the files single out the culprits. Otherwise each one is only a candidate, or there is none.
    pub certain: bool,
    /// The verdict and the culprit, in a sentence or two.
    pub conclusion: String,
    /// A few more sentences, about where the culprit is and who waits for it. It can be empty.
    pub explanation: String,
    /// For how long the job has been hung or slow.
    pub duration_ns: Option<u64>,
    /// For how long processes that are still running have been held up, if that is long enough to be a hang.
    /// It does not depend on the verdict, so it also shows a wait for a dead rank or for another host.
    pub stalled_ns: Option<u64>,
    /// The processes that are to blame.
    pub culprits: Vec<ProcessReport>,
    /// The processes that wait because of them, or did so when they ended.
    pub waiting: Vec<ProcessReport>,
    /// The processes that failed because of them.
    pub victims: Vec<ProcessReport>,
    /// Every process, with the ranks first and in order.
    pub processes: Vec<ProcessReport>,
    /// The run's id. A file of the first release has none.
    pub run: Option<String>,
    /// The ids of the other runs that are parts of the same job, such as those of other hosts.
    pub joined_runs: Vec<String>,
    /// The job's name or id.
    pub job: Option<String>,
    /// How many times the run had restarted its ranks.
    pub attempt: u32,
    /// The number of ranks that the job has.
    pub world_size: Option<u32>,
    /// When the attempt's first ring was created.
    pub started_at: Option<String>,
    /// The ranks that have no ring. It lists at most 4,096.
    pub missing_ranks: Vec<u32>,
    /// Sentences about what limits the diagnosis.
    pub notes: Vec<String>,
    /// The diagnoses of the attempts before this one, oldest first.
    pub earlier_attempts: Vec<Diagnosis>,
    /// For a recording, the time that the processes' states are of, in RFC 3339.
    pub as_of: Option<String>,
    /// The slowdowns, and the hangs that cleared, that a recording shows in the window. The gravest is first,
    /// and gives the verdict unless the job was at fault at the window's end. Rings have none.
    pub episodes: Vec<Episode>,
}

/// A period in which a recorded job was hung or slow. Its times are on the clock of its first culprit's host.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Episode {
    /// It is [`Verdict::Hung`] or [`Verdict::Slow`].
    pub verdict: Verdict,
    /// Whether the files single out the culprits.
    pub certain: bool,
    /// The verdict, the culprit and the times, in a sentence or two.
    pub conclusion: String,
    /// A few more sentences. It can be empty.
    pub explanation: String,
    /// When it began, in RFC 3339. That can be before the window.
    pub since: String,
    /// The same time, in nanoseconds of Unix time.
    pub since_unix_ns: u64,
    /// When it ended, in RFC 3339, or `None` if it was still going on where the recording ends.
    pub until: Option<String>,
    /// The same time, in nanoseconds of Unix time.
    pub until_unix_ns: Option<u64>,
    /// For how long it is known to have lasted.
    pub duration_ns: u64,
    /// The processes that were to blame, each with its place and its times in the episode.
    pub culprits: Vec<ProcessReport>,
}

/// What the files show of one process.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ProcessReport {
    /// Its rank, if it is a rank.
    pub rank: Option<u32>,
    /// The rank that started it, if it is a rank's child.
    pub child_of_rank: Option<u32>,
    /// The name of its ring. Of several, it is the one with the collectives.
    pub ring: String,
    /// The names of all its rings.
    pub rings: Vec<String>,
    /// Its host's name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// The name of its executable.
    pub program: String,
    /// One of `culprit`, `victim` and `waiting`, or `None`. A victim may also have been waiting.
    pub part: Option<&'static str>,
    /// One of `running`, `stopped`, `exited`, `killed`, `crashed` and `unknown`. For a snapshot, it is the
    /// state when the snapshot was made.
    pub state: &'static str,
    /// Its exit code.
    pub exit_code: Option<i32>,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// Its uncaught exception or panic.
    pub exception: Option<String>,
    /// Where it is, or was when it ended: `in load_batch`, or `after AdamW.step` if nothing is open. For a
    /// slow rank, it is where the time is lost.
    #[serde(rename = "where")]
    pub place: Option<String>,
    /// The id of the thread that is there.
    pub thread_id: Option<u32>,
    /// Since when it has been there, or has been slow, in RFC 3339.
    pub since: Option<String>,
    /// The same time, in nanoseconds of Unix time on its host's clock.
    pub since_unix_ns: Option<u64>,
    /// For how long it is known to have been there, or to have been slow.
    pub duration_ns: Option<u64>,
    /// The ranks that it waits for. It lists at most 64.
    pub waits_for: Vec<u32>,
    /// For a slow rank, how much later than its peers it usually is.
    pub late_by_ns: Option<u64>,
    /// For a slow rank, its time divided by its peers'.
    pub slowdown: Option<f64>,
    /// Its state and its place, in words.
    pub evidence: String,
    /// Up to 32 kernels on its devices: those that are running, then the candidates, and then those that
    /// wait. It is empty for a process that succeeded.
    pub device_kernels: Vec<DeviceKernelReport>,
    /// How many of its launches on devices are not known to have ended.
    pub open_launches: u64,
    /// How many of its launches found no room in its ring.
    pub launches_missed: u64,
    /// How many records its devices' profiler has dropped.
    pub dropped_records: u64,
    /// The names of its work that includes waiting in collectives.
    #[serde(skip)]
    pub(crate) names_with_waits: BTreeSet<Arc<str>>,
    /// Whether its job records collectives, which show better than kernels do who is slow.
    #[serde(skip)]
    pub(crate) has_collectives: bool,
}

/// A kernel, a copy or a fill that a process has launched on a device, and whose end has not been seen.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceKernelReport {
    /// It is `running` if it was seen to begin, and `waiting` if it is known not to have. A `candidate` may
    /// be running, but its runtime can't say.
    pub state: &'static str,
    /// The kernel's id, as the runtime gave it.
    pub name: String,
    /// The id, demangled.
    pub display_name: String,
    /// The device's name, such as `cuda:0`.
    pub device: String,
    /// How many launches of the kernel this stands for. The fields below are those of the oldest.
    pub launches: u64,
    /// The number of its stream.
    pub stream: u32,
    /// The id of the thread that launched it.
    pub thread_id: Option<u32>,
    /// The innermost execution or span that the thread was in, of those that the ring still has.
    pub host_range: Option<String>,
    /// Whether the range is known. If it is, and there is no `host_range`, the thread was in none.
    pub host_range_known: bool,
    /// When it was launched, in nanoseconds of Unix time on its host's clock.
    pub launched_unix_ns: u64,
    /// When a running kernel began.
    pub start_unix_ns: Option<u64>,
    /// For at least how long a running kernel has run.
    pub duration_ns: Option<u64>,
}
