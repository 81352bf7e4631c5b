//! Starts a command with recording set up for it and its descendants, and stays out of its way.
//!
//! 1. [`Recording::for_launch`] installs the hooks, and chooses the variables that load them.
//! 2. [`Job::start`] starts the command, and [`Job::wait`] passes signals on until it ends.
//! 3. Meanwhile a [`Watch`] witnesses the job's rings, from which a [`Report`] is made at the end.

mod descriptors;
mod hook_directory;
mod job;
mod job_rings;
mod recording;
mod report;
mod sentinel;
mod signals;
mod watch;

pub use job::{Ended, Host, Job};
pub use job_rings::JobRings;
pub use recording::{Recording, Source};
pub use report::{KernelTime, Process, Report};
pub use watch::{FoundRings, Watch, Watched};
