//! What a [`Summary`](crate::Summary) says of the present: open executions and values' readings.

use std::sync::Arc;

use ringtap_reader::{Activity, Reading, Role};

/// An execution that has not ended. It serializes as `ringtap stats --json` prints it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct OpenExecution {
    /// The name of its ring.
    pub ring: String,
    /// Its kernel, its thread, its start, and how long it has run.
    pub activity: Activity,
    /// Whether it may have run for longer, because the writer is gone or the file is a copy.
    pub at_least: bool,
    /// The place of its ring's process in the job.
    pub role: Arc<Role>,
}

/// A value's latest reading in one ring. It serializes as `ringtap stats --json` prints it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LatestValue {
    /// The name of its ring.
    pub ring: String,
    /// The value's name, its reading, and the time of the reading.
    pub reading: Reading,
    /// The place of its ring's process in the job.
    pub role: Arc<Role>,
}
