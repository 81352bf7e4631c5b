use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::process::original_stderr;

/// A warning that is issued at most once in a process. It goes to the logger, or to standard error
/// if there is no logger.
#[derive(Debug, Default)]
pub struct WarnOnce(AtomicBool);

impl WarnOnce {
    /// Creates a warning that has not been issued.
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Issues the warning, unless it has been issued already.
    pub fn warn(&self, message: impl Display) {
        // The flag guards no other data.
        if self.0.swap(true, Ordering::Relaxed) {
            return;
        }
        if log::max_level() == log::LevelFilter::Off {
            write_to_stderr(&format!("ringtap: {message}\n"));
        } else {
            log::warn!(target: "ringtap", "{message}");
        }
    }
}

/// Writes a line to standard error, if that can't harm the host program.
///
/// `eprintln!` won't do. It panics on a closed pipe, and it takes a lock that a fork may leave held
/// forever.
fn write_to_stderr(line: &str) {
    let Some(stderr) = original_stderr() else { return };
    // Writing to a full pipe would block the host. Writing to a pipe with no reader would kill the
    // host with SIGPIPE.
    let mut polled = [PollFd::new(&stderr, PollFlags::OUT)];
    let _ = poll(&mut polled, Some(&Timespec::default()));
    if polled[0].revents() == PollFlags::OUT {
        let _ = rustix::io::write(stderr, line.as_bytes());
    }
}
