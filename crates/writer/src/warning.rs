use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

/// A warning that a process gives once: to its logger, or to standard error if it has none.
pub(crate) struct WarnOnce(AtomicBool);

impl WarnOnce {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn warn(&self, message: impl Display) {
        // The flag guards no other data.
        if self.0.swap(true, Ordering::Relaxed) {
            return;
        }
        if log::max_level() == log::LevelFilter::Off {
            // Not `eprintln!`: it panics on a closed pipe, and takes a lock that a fork may strand.
            let line = format!("ringtap: {message}\n");
            let _ = rustix::io::write(std::io::stderr(), line.as_bytes());
        } else {
            log::warn!(target: "ringtap", "{message}");
        }
    }
}
