//! What each thread is doing and what it did last, as plain values.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::collectives::{Collective, Group};
use crate::devices::Device;

/// A thread of a ring's writer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[non_exhaustive]
pub struct Thread {
    /// The Linux thread id, as the writer's own process namespace numbers it.
    pub id: u32,
    /// The thread's name. It is empty if the file does not have it.
    pub name: Arc<str>,
}

impl Thread {
    /// Creates a thread from its fields.
    #[doc(hidden)]
    pub fn new(id: u32, name: Arc<str>) -> Self {
        Self { id, name }
    }
}

/// What an [`Activity`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[non_exhaustive]
pub enum ActivityKind {
    /// One run of a kernel, which is any named, timed piece of work, on a CPU or a device.
    #[default]
    Execution,
    /// One timed operation in a trace.
    Span,
    /// A named instant.
    Mark,
    /// A reading of a named number, such as a loss.
    Value,
    /// An operation that a group of ranks performs together, or a send or a receive between two.
    Collective,
}

impl ActivityKind {
    /// Returns the word that stands for this kind in text.
    pub fn name(self) -> &'static str {
        match self {
            Self::Execution => "execution",
            Self::Span => "span",
            Self::Mark => "mark",
            Self::Value => "value",
            Self::Collective => "collective",
        }
    }
}

/// One thing that a thread did, or is still doing.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Activity {
    /// Whether it is an execution, a span, a mark, a value or a collective.
    pub kind: ActivityKind,
    /// The kernel's id, the collective's operation, or the name of the span, the mark or the value.
    pub name: Arc<str>,
    /// The thread that started it.
    pub thread: Thread,
    /// When it started, in nanoseconds of Unix time.
    pub start_unix_ns: u64,
    /// How long it lasted. It is 0 for a mark and a value. For an open activity, it is the time from
    /// its start to [`Timeline::end_unix_ns`].
    pub duration_ns: u64,
    /// Whether it had not ended when the file was read.
    pub is_open: bool,
    /// Whether it ended as a failure.
    pub failed: bool,
    /// A value's reading, which can be NaN or infinite. It is `None` for the other kinds.
    pub value: Option<f64>,
    /// A collective's group, sequence number and bytes. It is `None` for the other kinds.
    pub collective: Option<Box<Collective>>,
}

impl Activity {
    /// Returns its name. A collective's is followed by its sequence number and its group.
    pub fn describe(&self) -> String {
        match &self.collective {
            Some(collective) => collective.describe(&self.name),
            None => self.name.to_string(),
        }
    }

    /// Returns `open`, `failed`, `unobserved` or `ok`. Only a collective can be unobserved.
    pub fn status(&self) -> &'static str {
        match &self.collective {
            _ if self.is_open => "open",
            _ if self.failed => "failed",
            Some(collective) if collective.is_unobserved => "unobserved",
            _ => "ok",
        }
    }

    /// Returns when it ended or, if it is open, when it was last known to be running.
    pub fn end_unix_ns(&self) -> u64 {
        self.start_unix_ns.saturating_add(self.duration_ns)
    }
}

/// The latest reading of a named value.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Reading {
    /// The value's name.
    pub name: String,
    /// The reading, which can be NaN or infinite.
    pub value: f64,
    /// When it was recorded, in nanoseconds of Unix time.
    pub unix_ns: u64,
}

/// One thread's part of a [`Timeline`].
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct ThreadTimeline {
    /// The thread.
    pub thread: Thread,
    /// The executions, spans and collectives that the thread started and that have not ended, oldest first.
    pub open: Vec<Activity>,
    /// The newest activities that have ended, in the order of their ends.
    pub finished: Vec<Activity>,
}

impl ThreadTimeline {
    /// Returns when the thread last started or ended an activity, or `None` if it has no activity.
    #[doc(hidden)]
    pub fn active_unix_ns(&self) -> Option<u64> {
        let last_start = self.open.last().map(|activity| activity.start_unix_ns);
        self.finished.last().map(Activity::end_unix_ns).max(last_start)
    }
}

/// A copy of what one ring's threads are doing, and what they did last.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Timeline {
    /// The threads that have an activity in the file, in the order of their ids.
    pub threads: Vec<ThreadTimeline>,
    /// When the file was read, if its writer is alive. Otherwise it is the latest time at which the
    /// file shows that the writer was running, so an open activity lasted *at least* until then.
    pub end_unix_ns: u64,
    /// The executions, marks and values that newer ones have replaced.
    pub overwritten: u64,
    /// The executions, marks and values that are missing because their thread could not use a
    /// lane, or because their name found no room. Kernel totals include those executions.
    pub missed: u64,
    /// The finished spans that newer ones have replaced.
    pub spans_overwritten: u64,
    /// The threads that got no lane, and so are missing from [`threads`](Self::threads), apart from
    /// their spans.
    pub threads_without_lane: u64,
    /// How many executions of each kernel are open, with no known thread or start. They were started
    /// by id, or found no room in a lane. It is `None` if the kernel totals are damaged.
    pub open_without_thread: Option<BTreeMap<String, u64>>,
    /// The groups that the process has joined, oldest first.
    pub groups: Vec<Arc<Group>>,
    /// The finished collectives that newer ones have replaced.
    pub collectives_overwritten: u64,
    /// The collectives that found no room, and so show only as executions.
    pub collectives_missed: u64,
    /// The devices that the process has used, oldest first, with their executions.
    pub devices: Vec<Device>,
    /// The ended executions on devices that newer ones have replaced.
    pub launches_overwritten: u64,
    /// The executions on devices that found no room, and so count only in the totals.
    pub launches_missed: u64,
}

impl Timeline {
    /// Adds `ns` to every time.
    pub fn shift(&mut self, ns: i64) {
        for thread in &mut self.threads {
            for activity in thread.open.iter_mut().chain(&mut thread.finished) {
                activity.start_unix_ns = activity.start_unix_ns.saturating_add_signed(ns);
            }
        }
        for device in &mut self.devices {
            device.shift(ns);
        }
        // A timeline whose end is not known keeps its 0.
        if self.end_unix_ns > 0 {
            self.end_unix_ns = self.end_unix_ns.saturating_add_signed(ns);
        }
    }
}

/// How a ring's threads have used its lanes, and what there was no room for. Nothing that is counted
/// here is missing from the totals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct LaneUsage {
    /// The lanes that threads have taken. A lane passes to a new thread once its thread has ended.
    pub lanes: u64,
    /// The most lanes that the ring can have.
    pub max_lanes: u64,
    /// The threads that got no lane, and so use the slower shared path and have no timeline.
    pub threads_without_lane: u64,
    /// The lanes that had no room for rows or spans of their own, and so use the shared path for them.
    pub partial_lanes: u64,
    /// The count for [`Timeline::missed`].
    pub missed_records: u64,
    /// The executions that were added to the totals by the shared path, since the last reset.
    pub shared_executions: u64,
    /// Those of the shared executions whose durations the percentiles know only to a power of two.
    pub coarse_executions: u64,
    /// Whether a new name found no room. Later kernels are then summed under `(other)`.
    pub is_out_of_room_for_names: bool,
}
