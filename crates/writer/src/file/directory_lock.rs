//! Makes writers create their rings in a directory one at a time, so that each writer sees the
//! others' rings when it checks the budget.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::directory::Directory;

/// If the directory has not changed for this long, the lock's holder is assumed to be stopped.
const STALLED_AFTER: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// An exclusive `flock` on a directory.
pub(super) struct DirectoryLock(File);

impl DirectoryLock {
    /// Waits for the lock. Returns `None` if locking fails or the wait times out.
    ///
    /// The writer then goes on without the lock. No data is lost that way, but racing writers may
    /// exceed the budget.
    pub(super) fn acquire(directory: &Directory) -> Option<Self> {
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
            let now_modified = listing.metadata().and_then(|metadata| metadata.modified()).ok();
            if now_modified != modified {
                modified = now_modified;
                changed_at = Instant::now();
            }
            if changed_at.elapsed() > STALLED_AFTER || started.elapsed() > LONGEST_WAIT {
                return None;
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Unlock explicitly. If another thread has forked, the child shares this lock, and closing
        // the file would not release it.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}
