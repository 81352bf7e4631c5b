//! Writers that start together take turns at a directory, so that each sees the others' rings.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::directory::Directory;

/// A holder that has not changed the directory for this long is taken to be stopped.
const STALLED: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// An exclusive `flock` on a directory.
pub(super) struct Turn(File);

impl Turn {
    /// Waits for the turn. Returns `None` if it can't be had, and the writer then goes on without
    /// it: nothing is lost that way, but racing writers may pass the budget.
    pub(super) fn wait(directory: &Directory) -> Option<Self> {
        let listing = directory.open_listing().ok()?;
        let started = Instant::now();
        let mut changed_at = started;
        let mut modified = None;
        let mut pause = FIRST_PAUSE;
        loop {
            match flock(&listing, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Some(Self(listing)),
                Err(Errno::WOULDBLOCK) => {}
                Err(_) => return None,
            }
            let now_modified = listing.metadata().and_then(|it| it.modified()).ok();
            if std::mem::replace(&mut modified, now_modified) != now_modified {
                changed_at = Instant::now();
            }
            if changed_at.elapsed() > STALLED || started.elapsed() > LONGEST_WAIT {
                return None;
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing would not be enough if another thread has forked meanwhile.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}
